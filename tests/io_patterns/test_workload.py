import numpy as np
import pytest

from io_patterns.workload.fields import Workload
from io_patterns.workload.grid import box_of


@pytest.mark.parametrize("chunks", [1, 2, 27, 1000, 2000, 4000, 4096])
def test_blocks_cover_the_domain_once(chunks):
    grid = Workload(chunks, 512, seed=chunks).grid
    covered = np.zeros(grid.shape, int)
    for start, stop in zip(grid.start, grid.stop, strict=True):
        covered[box_of(start, stop)] += 1

    assert len(grid) == chunks
    assert covered.nbytes >= chunks * 512
    assert (covered == 1).all()


def test_blocks_are_uneven_and_tagged_as_published():
    blocks = Workload(1000, 4096, seed=1).blocks(0)

    assert len({block.values.shape for block in blocks}) > 10
    assert np.mean([len(block.tags) for block in blocks]) == pytest.approx(2.641, abs=0.03)
