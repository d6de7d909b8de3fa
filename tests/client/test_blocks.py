"""Whatever NumPy shows of a block is what is stored, measured and read back."""

import random
import shutil
import subprocess

import h5py
import numpy as np
import pytest

import empress
from tests.model import DTYPES, assert_same, decomposition, random_box, random_values

CODECS = [None, "gzip", "zstd", "blosc"]
LAYOUTS = {
    "plain": lambda a: a,
    "transposed": lambda a: a.T,
    "fortran": np.asfortranarray,
    "reversed": lambda a: a[::-1],
    "rolled": lambda a: a.transpose(1, 2, 0),
    "strided": lambda a: a[:, ::2, ::-1],
    "broadcast": lambda a: np.broadcast_to(a[0], a.shape),
    "big-endian": lambda a: a.astype(">f8"),
    "big-endian fortran": lambda a: a.astype(">f8", order="F"),
    "masked": lambda a: np.ma.masked_greater(a, 0.5),
    "masked fortran": lambda a: np.ma.masked_greater(a, 0.5).T,
}


def stored(path, blocks, compression=None):
    with empress.create(path) as run, run.step(0):
        for var, block in blocks.items():
            run.define(var, compression=compression)
            empress.write(var, block)
    return empress.open(path)["run"]


def noise(*shape):
    return np.random.default_rng(0).normal(size=shape)


def assert_holds(run, var, block):
    (chunk,) = run.chunks(var)
    assert_same(chunk.read(), block)
    assert_same(run.read(var), block)
    cells = np.ma.compressed(np.abs(block) if block.dtype.kind == "c" else block)
    assert (chunk.min, chunk.max, chunk.nans) == (cells.min(), cells.max(), 0)
    assert chunk.mean == pytest.approx(cells.mean(dtype="f8"), rel=1e-3)
    box = random_box(random.Random(1), block.shape).slices
    assert_same(run.read(var, box=box), block[*box, ...])


@pytest.mark.parametrize("compression", [None, "gzip"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_dtype_reads_back_from_scalars_to_five_axes(path, dtype, compression):
    values = np.abs(noise(3, 2, 4, 2, 5) * 20).astype(dtype)
    blocks = {f"v{ndim}": values[*(0,) * (5 - ndim), ...] for ndim in range(6)}
    run = stored(path, blocks, compression)
    for var, block in blocks.items():
        assert_holds(run, var, block)


@pytest.mark.parametrize("compression", [None, "zstd"])
@pytest.mark.parametrize("shape", [(3, 4, 5), (30, 31, 33), (50, 83, 70)], ids=str)
def test_any_memory_layout_stores_the_values_that_numpy_shows(path, shape, compression):
    blocks = {name: arrange(noise(*shape)) for name, arrange in LAYOUTS.items()}
    run = stored(path, blocks, compression)
    for var, block in blocks.items():
        assert_holds(run, var, block)


@pytest.mark.parametrize(
    ("shape", "order", "compression"),
    [
        ((130, 131, 132), "C", None),
        ((130, 131, 132), "F", None),
        ((130, 131, 132), "C", "blosc"),
        ((2, 2_200_000), "C", None),
    ],
)
def test_a_block_larger_than_the_mapping_window_reads_whole_and_in_parts(
    path, shape, order, compression
):
    block = np.arange(np.prod(shape), dtype="f8").reshape(shape, order=order)
    run = stored(path, {"v": block}, compression)
    assert_holds(run, "v", block)
    for box in (np.s_[1:, 1:], np.s_[1], np.s_[..., 7], np.s_[:, 1:]):
        assert_same(run.read("v", box=box), block[box])


@pytest.mark.parametrize("compression", CODECS)
def test_uneven_blocks_of_all_sizes_assemble_into_any_box(path, compression):
    rng, whole = random.Random(3), noise(70, 90, 100)
    whole[whole > 3.5] = np.nan
    boxes = decomposition(rng, empress.Box((0, 0, 0), whole.shape), 60)
    with empress.create(path) as run:
        run.define("v", whole.shape, compression=compression)
        with run.step(0):
            for box in boxes:
                empress.write("v", whole[box.slices], box.start)
    hits = run.chunks("v")
    assert hits.nbytes == whole.nbytes
    for chunk, values, box in zip(hits, hits.read(), boxes, strict=True):
        assert_same(values, whole[box.slices])
        assert (chunk.min, chunk.max) == (np.nanmin(values), np.nanmax(values))
        assert chunk.nans == np.isnan(values).sum()
        assert chunk.mean == pytest.approx(np.nanmean(values))
    for box in [random_box(rng, whole.shape) for _ in range(8)]:
        assert_same(run.read("v", box=box), whole[box.slices])


def test_many_tiny_blocks_span_several_packs(path):
    whole = noise(400, 400)
    with empress.create(path) as run, run.step(0):
        for i, j in np.ndindex(200, 100):
            block = whole[2 * i : 2 * i + 2, 4 * j : 4 * j + 4]
            chunk = empress.write("v", block, (2 * i, 4 * j), whole.shape)
            if block.min() < -2:
                empress.tag("low", True, on=chunk)
    blocks = whole.reshape(200, 2, 100, 4)
    wanted = (blocks.max(axis=(1, 3)) > 2) & ~(blocks.min(axis=(1, 3)) < -2)
    hits = run.chunks("v", "max > 2 and not tag.low")
    assert np.array_equal(hits["start"], np.argwhere(wanted) * (2, 4))
    assert_same(run.read("v"), whole)
    assert_same(run.read("v", box=np.s_[1:399, 5]), whole[1:-1, 5])


@pytest.mark.parametrize("edge", [6, 400])
def test_statistics_see_the_interior_and_not_the_halo(path, edge):
    padded = np.pad(noise(edge, edge), 1, constant_values=1e30)
    run = stored(path, {"v": padded[1:-1, 1:-1]})
    assert_holds(run, "v", padded[1:-1, 1:-1])
    assert not run.chunks("v", "max > 1e29")


@pytest.mark.parametrize("cells", [4, 200_000])
def test_the_caller_may_change_a_block_as_soon_as_write_returns(path, cells):
    block = np.ones(cells)
    with empress.create(path) as run, run.step(0):
        empress.write("v", block)
        block[:] = 2
    assert_holds(run, "v", np.ones(cells))


@pytest.mark.parametrize("dtype", ["?", "i8", "f4", "c16"])
def test_a_wholly_masked_chunk_has_no_value_to_compare(path, dtype):
    run = stored(path, {"v": np.ma.MaskedArray(np.ones(3, dtype), True)})
    for test in ("max > 0", "max <= 0", "min != 1", "mean >= 0", "nans > 0"):
        assert (len(run.chunks("v", test)), len(run.chunks("v", f"not {test}"))) == (0, 1)
    for subject in ("chunks", "steps"):
        assert len(run.query(f"{subject} where isnan(max)")) == 1
    assert np.isnan(run.chunks("v")[0].max)
    assert run.read("v").mask.all()
    assert not run.read("v", fill=0).any()


def test_python_numbers_and_lists_take_the_type_of_their_variable(path):
    with empress.create(path) as run:
        run.define("v", dtype="f4")
        for number, value in enumerate([[1, 2], [0.1, 2], np.array([3, 4], "i2")]):
            with run.step(number):
                empress.write("v", value)
            assert_same(run.read("v"), np.array(value, "f4"))


def test_a_shape_may_change_and_even_hold_no_cell(path):
    counts = [0, 5, 0, 9]
    with empress.create(path) as run:
        for number, count in enumerate(counts):
            with run.step(number):
                empress.write("x", np.ones((count, 3), "f4"), (0, 0), (count, 3))
    assert run.variables["x"].shape == (9, 3)
    assert run.steps(var="x")["step"].tolist() == [0, 1, 2, 3]
    assert run.chunks("x")["step"].tolist() == [1, 3]
    for number, count in enumerate(counts):
        assert run.variables["x"].shape_at(number) == (count, 3)
        assert_same(run.read("x", number), np.ones((count, 3), "f4"))


def test_an_empty_block_adds_nothing_whatever_its_type(path):
    with empress.create(path) as run:
        with run.step(0):
            empress.tag("seen", True, on=empress.write("ids", [], start=0, shape=2))
            empress.write("ids", np.array([7, 8]), start=0, shape=2)
        with run.step(1):
            empress.write("ids", [])
    assert (len(run.chunks()), len(run.tags())) == (1, 0)
    assert_same(run.read("ids", 1), np.empty(0, "i8"))


def test_an_empty_first_block_does_not_fix_the_type(path):
    with empress.create(path) as run:
        for number, ids in enumerate([[], np.array([2**60 + 1])]):
            with run.step(number):
                empress.write("ids", ids)
        with run.step(2):
            empress.write("ids", [])
        with run.step(3), pytest.raises(empress.UsageError, match="int64"):
            empress.write("ids", np.ones(1))
    assert_same(run.read("ids", 1), np.array([2**60 + 1]))


@pytest.mark.parametrize("corner", [-7, 2**31 - 2, -(2**40), 2**63 - 9, -(2**63)])
def test_a_variable_without_a_shape_takes_any_coordinates(path, corner):
    whole = noise(8, 3)
    with empress.create(path) as run, run.step(0):
        for row in (0, 4):
            empress.write("v", whole[row : row + 4], start=(corner + row, -1))
        empress.tag("edge", 1, var="v", box=np.s_[corner + 5, -1])
    assert run.variables["v"].shape is None
    assert_same(run.read("v"), whole)
    assert_same(run.read("v", box=np.s_[corner + 2 : corner + 6, -1]), whole[2:6, 0])
    assert [c.start for c in run.chunks("v", box=np.s_[corner + 3])] == [(corner, -1)]
    assert [c.stop for c in run.chunks("v", "tag.edge")] == [(corner + 8, 2)]
    with pytest.raises(empress.UsageError, match="never counts from the end"):
        run.read("v", box=np.s_[:, 1:-1])


def test_a_huge_shape_costs_only_what_is_written(path):
    with empress.create(path) as run, run.step(0):
        empress.write("v", np.ones((2, 2)), start=(2**40, 2**33), shape=(2**41, 2**41))
    assert run.read("v", box=np.s_[2**40, 2**33 + 1]) == 1
    with pytest.raises(empress.UsageError, match="memory"):
        run.read("v", fill=0)


@pytest.mark.parametrize("compression", CODECS)
def test_h5py_reads_the_data_files(path, compression):
    rng = random.Random(0)
    blocks = {dtype: random_values(rng, dtype, (3, 4)) for dtype in DTYPES}
    blocks |= {"large": noise(60, 50, 50), "a/b": noise(2), "..": noise(3), "ρ": noise(4)}
    stored(path, blocks, compression)
    (name,) = path.rglob("*.h5")
    with h5py.File(name) as file:
        assert set(file) == {var.replace("/", "%2F") for var in blocks}
        for var, block in blocks.items():
            assert_same(file[var.replace("/", "%2F")]["0/0"][...], block)


def test_a_data_file_describes_its_packed_chunks(path):
    whole = noise(6, 4)
    with empress.create(path) as run, run.step(0):
        for row in (4, 0, 2):
            empress.write("v", whole[row : row + 2], (row, 0), whole.shape)
    with h5py.File(next(path.rglob("*.h5"))) as file:
        assert file["v/chunks"]["start"].tolist() == [[4, 0], [0, 0], [2, 0]]
        assert_same(file["v/0/0"][...], whole[[4, 5, 0, 1, 2, 3]].ravel())


@pytest.mark.skipif(not shutil.which("h5dump"), reason="h5dump is not installed")
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_h5dump_reads_the_data_files(path, compression):
    stored(path, {"v": np.array([11, 22, 33]), "m": np.ma.masked_equal([1, 2], 2)}, compression)
    command = ["h5dump", next(path.rglob("*.h5"))]
    assert (
        "11, 22, 33" in subprocess.run(command, capture_output=True, text=True, check=True).stdout
    )


def test_a_real_field_reads_back_bit_for_bit(path, real_data):
    with h5py.File(real_data / "openpmd_femm_3d.h5", locking=False) as file:
        (iteration,) = file["data"].values()
        whole = iteration["meshes/B/z"][...]
    boxes = decomposition(random.Random(0), empress.Box((0, 0, 0), whole.shape), 40)
    with empress.create(path) as run, run.step(0):
        for box in boxes:
            empress.write("B/z", whole[box.slices], box.start, whole.shape)
    assert_same(run.read("B/z"), whole)
    level = np.quantile(whole, 0.99)
    hits = run.chunks("B/z", "max > $x", params={"x": level})
    assert [c.box for c in hits] == [box for box in boxes if whole[box.slices].max() > level]


def test_a_start_of_narrow_integers_or_an_iterator_is_taken_at_its_value(path):
    with empress.create(path) as run, run.step(0), np.errstate(all="raise"):
        empress.write("v", np.ones(10), start=(0,), shape=(255,))
        empress.write("v", np.array([1e-310, 0, 0]), start=reversed([10]))
        with pytest.raises(empress.UsageError, match="from \\(250,\\) to \\(260,\\)"):
            empress.write("v", np.ones(10), start=np.array([250], "u1"))
    assert run.chunks()["stop"].tolist() == [[10], [13]]


def test_a_variable_without_cells_can_be_tagged(path):
    with empress.create(path) as run, run.step(0):
        empress.write("particles", np.ones((0, 3)))
        empress.tag("count\u200d", 0, var="particles")
    assert [(tag.name, tag.stop, tag.value) for tag in run.tags()] == [("count\u200d", (0, 3), 0)]


def test_a_dataset_path_may_have_its_leading_slash(path):
    with empress.create(path) as run, run.step(0):
        for name, value in (("g/a", 1), ("b", 2), ("/b", 3)):
            empress.write(name, value)
    assert [run.read(name) for name in ("/g/a", "b", "/b")] == [1, 2, 3]
    assert len(run.chunks("/g/a")) == 1
    assert run.variables["/g/a"].name == "g/a"
