"""These tests start a real Slurm cluster, which needs Debian and root."""

import shutil
import tempfile

import pytest

from tests.jobs.launch import ROOT, launch, output_of
from tests.slurm.cluster import SCRIPT, Cluster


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
