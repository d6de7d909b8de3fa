"""Every test here runs on five ranks at once:

    mpiexec -n 5 python -m pytest --with-mpi tests/mpi

Without --with-mpi, the only test is one that runs that command, so that none is skipped.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import pytest

RANKS = 5
LAUNCHER = "test_under_mpiexec.py"


def pytest_ignore_collect(collection_path, config):
    if collection_path.name.startswith("test_"):
        return (collection_path.name == LAUNCHER) == config.getoption("--with-mpi") or None
    return None


def pytest_itemcollected(item):
    if item.config.getoption("--with-mpi"):
        item.add_marker(pytest.mark.mpi)
        item.add_marker(pytest.mark.timeout(60, method="thread"))  # no signal gets into MPI


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """pytest-mpi would skip all that is in a folder named mpi. Let it run, or fail."""
    for item in items:
        if item.path.parent == Path(__file__).parent:
            item.own_markers[:] = [
                mark
                for mark in item.own_markers
                if "--with-mpi" not in mark.kwargs.get("reason", "")
            ]


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """The other ranks would wait for ever for one that has failed, so end them all."""
    report = yield
    if report.failed and item.config.getoption("--with-mpi"):
        from mpi4py import MPI

        item.config.pluginmanager.getplugin("capturemanager").suspend_global_capture()
        rank = MPI.COMM_WORLD.rank
        print(f"\nFAILED on rank {rank}: {item.nodeid}\n{report.longreprtext}", file=sys.stderr)
        sys.stderr.flush()
        time.sleep(0.5)  # for the launcher to pass that on
        MPI.COMM_WORLD.Abort(1)
    return report


@pytest.fixture
def comm():
    from mpi4py import MPI

    if MPI.COMM_WORLD.size != RANKS:
        pytest.fail(f"run this with: mpiexec -n {RANKS} python -m pytest --with-mpi", pytrace=False)
    return MPI.COMM_WORLD


@pytest.fixture
def path(comm):
    """Where a test's store goes: the same place on every rank."""
    folder = Path(comm.bcast(tempfile.mkdtemp(prefix="empress-") if comm.rank == 0 else None))
    yield folder.resolve() / "out.empress"
    comm.Barrier()
    if comm.rank == 0:
        shutil.rmtree(folder)
