import contextlib

import pytest

from tests.remote.server import Server


@contextlib.contextmanager
def _servers(folders):
    with contextlib.ExitStack() as stack:

        def start(store, *options):
            server = Server(store, folders.mktemp("server"), *options)
            stack.callback(server.stop)
            return server

        yield start


@pytest.fixture
def serve(tmp_path_factory):
    """`serve(store, "--max-seconds", 1)` gives a `Server`, which ends with the test."""
    with _servers(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def serve_for_module(tmp_path_factory):
    """As `serve`, for a server that the tests of a module share, since it is slow to start."""
    with _servers(tmp_path_factory) as start:
        yield start
