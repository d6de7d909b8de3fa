"""These tests start a real Slurm cluster, which needs Debian and root.

They run only when this folder, or a file in it, is named, and then they fail without a cluster.
Any other run says at its end that it left them out.
"""

import shutil
import tempfile
from pathlib import Path

import pytest

from tests.jobs.launch import ROOT, launch, output_of
from tests.slurm.cluster import SCRIPT, Cluster

HERE = Path(__file__).parent


def is_asked_for(config):
    paths = (config.invocation_params.dir / arg.partition("::")[0] for arg in config.args)
    return any(path.resolve().is_relative_to(HERE.resolve()) for path in paths)


def pytest_ignore_collect(config):
    return None if is_asked_for(config) else True


def pytest_terminal_summary(terminalreporter, config):
    if not is_asked_for(config):
        terminalreporter.write_line("not run: tests/slurm, which needs root; see make test-slurm")


@pytest.fixture(scope="session")
def cluster_folder():
    folder = tempfile.mkdtemp(prefix="empress-slurm-", dir="/tmp")  # short, and open to munge
    try:
        output_of(launch(SCRIPT, "start", folder, cwd=ROOT, timeout_s=600))
        yield folder
    finally:
        launch(SCRIPT, "stop", folder, cwd=ROOT)
        shutil.rmtree(folder)


@pytest.fixture
def cluster(cluster_folder, tmp_path):
    """Jobs are submitted from a folder that looks like a checkout."""
    for name in ("slurm", "examples"):
        (tmp_path / name).symlink_to(ROOT / name)
    cluster = Cluster(cluster_folder, tmp_path)
    yield cluster
    cluster.run("scancel", "--partition=test")


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.timeout(780))  # the first test may have to install Slurm
