import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=int(os.environ.get("EMPRESS_EXAMPLES", 60)),
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Folders whose tests need more than Python. They run when they are named, and then fail without it.
ON_REQUEST = {"browser": "Chromium", "slurm": "Debian and root"}


def _left_out(config):
    named = [(config.invocation_params.dir / a.partition("::")[0]).resolve() for a in config.args]
    folders = (Path(__file__).parent.resolve() / name for name in ON_REQUEST)
    return [
        folder
        for folder in folders
        if any(path in folder.parents for path in named)
        and not any(path.is_relative_to(folder) for path in named)
    ]


def pytest_ignore_collect(collection_path, config):
    return collection_path.resolve() in _left_out(config) or None


def pytest_terminal_summary(terminalreporter, config):
    for name in (folder.name for folder in _left_out(config)):
        terminalreporter.write_line(
            f"not run: tests/{name}, which needs {ON_REQUEST[name]}; see make test-{name}"
        )


@pytest.fixture
def path(tmp_path):
    """Where a test's store goes."""
    return tmp_path / "out.empress"


@pytest.fixture
def real_data():
    """Files written by other programs. They are not part of the project."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("EMPRESS_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("set EMPRESS_TEST_DATA to a folder of the real sample files")
    return folder
