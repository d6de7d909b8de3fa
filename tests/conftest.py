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
