import numpy as np
import pytest

from empress.core import stats

SHAPES = [(7,), (300_001,), (9000, 3), (3, 9000), (131, 77), (67, 70, 65), (5, 9, 1, 20, 23)]


def sample(shape, dtype, holes):
    rng = np.random.default_rng(0)
    values = (rng.random(shape) * 100 * (rng.random(shape) < 0.9)).astype(dtype)
    if holes and values.dtype.kind in "fc":
        values[rng.random(shape) < 0.01] = np.nan
    return values


def assert_measures(found, values, mask=False):
    shown = (np.abs(values) if values.dtype.kind == "c" else values)[~np.asarray(mask)]
    low, high, total, nans, masked = found
    assert (nans, masked) == (np.isnan(shown).sum(), np.sum(mask))
    if (valid := shown[~np.isnan(shown)]).size:
        assert (low, high) == (valid.min(), valid.max())
        assert total is None or total == pytest.approx(valid.sum(dtype="f8"))
    else:
        assert low > high


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f8", "c8"])
@pytest.mark.parametrize("holes", [False, True])
def test_each_tile_is_measured_as_numpy_would(shape, dtype, holes):
    values, tile = sample(shape, dtype, holes), stats.tile_shape(shape)
    mask = np.zeros(shape, bool)
    mask[: shape[0] // 2] = holes
    measures = stats.measure_tiles(values[None], tile, mask[None] if holes else None)
    low, high, _, nans, masked = (measure[0] for measure in measures)
    for index in np.ndindex(low.shape):
        cells = tuple(slice(i * n, (i + 1) * n) for i, n in zip(index, tile, strict=True))
        found = low[index], high[index], None, nans[index], masked[index]
        assert_measures(found, values[cells], mask[cells])
    assert_measures([m[0] for m in stats.combine([measures], [measures.low.size])], values, mask)


@pytest.mark.parametrize("dtype", ["?", "i1", "f4", "c16"])
def test_chunks_in_a_pack_are_measured_apart(dtype):
    flat, firsts = sample((1000,), dtype, holes=True), np.array([0, 1, 2, 500, 999])
    measures = stats.measure_runs(flat, firsts)
    for row, chunk in enumerate(np.split(flat, firsts[1:])):
        assert_measures([m[row] for m in measures], chunk)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_pieces_cover_an_array_in_c_order_within_their_limit(shape):
    cells = np.arange(np.prod(shape)).reshape(shape)
    parts = [cells[piece].ravel() for piece in stats.pieces(shape, 500)]
    assert max(map(len, parts)) <= 500
    assert np.array_equal(np.concatenate(parts), cells.ravel())
