import pytest

import empress


@pytest.fixture
def run(path):
    """An open run with the stitched int32 variable "s", whose fill is -1."""
    with empress.create(path) as run:
        run.define("s", dtype="i4", stitch=True, fill=-1)
        yield run
