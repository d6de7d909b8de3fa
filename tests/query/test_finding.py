"""`find` against NumPy on whole arrays."""

import random
import tempfile
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import empress
from tests.cell_model import check_find, write_fields


@given(seed=st.integers(0, 2**32))
def test_find_agrees_with_a_full_scan(seed):
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as path:
        with empress.create(path) as writer:
            steps = write_fields(writer, rng)
        run = empress.open(path)["run"]
        for _ in range(8):
            check_find(run, steps, rng)


def one_step(path, run="run", **fields):
    with empress.create(path, run) as writer, writer.step(0):
        for var, values in fields.items():
            empress.write(var, values)
    return empress.open(path)[run]


def test_a_selective_search_reads_few_bytes(path):
    field = np.zeros((256, 256, 128), "f4")
    for corner in (10, 100, 200):
        field[corner : corner + 3, 250 - corner, 60:63] = 9
    cells = one_step(path, T=field).find("T > 1")
    assert np.array_equal(cells.index, np.argwhere(field > 1))
    cost = cells.explain()
    assert (cost.chunks_read, cost.bytes_considered) == (1, field.nbytes)
    assert cost.bytes_read < field.nbytes / 300


@pytest.fixture(scope="module")
def dense(tmp_path_factory):
    """Eight million cells, whose indices take 190 MiB."""
    field = np.ones((128, 256, 256), "i1")
    field[77, 3, 5] = 2
    return one_step(tmp_path_factory.mktemp("dense"), T=field)


def peak_bytes(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_batches_take_bounded_memory(dense):
    count, size_bytes = peak_bytes(lambda: sum(map(len, dense.find_batches("T > 0"))))
    assert count == 2**23
    assert size_bytes < 64 * 2**20


def test_top_k_takes_bounded_memory(dense):
    cells, size_bytes = peak_bytes(lambda: dense.find("T > 0", order_by="T desc", limit=2))
    assert cells.index.tolist() == [[77, 3, 5], [0, 0, 0]]
    assert size_bytes < 64 * 2**20


def test_a_limit_ends_the_reading(dense):
    cells = dense.find("T > 0", limit=2)
    assert cells.index.tolist() == [[0, 0, 0], [0, 0, 1]]
    assert cells.explain().bytes_read <= 2**20


def test_a_batch_explains_the_search_so_far(dense):
    assert next(dense.find_batches("T > 0", rows=np.int64(5))).explain().bytes_read == 2**20


def test_an_answer_larger_than_memory_is_refused(dense, monkeypatch):
    monkeypatch.setattr("empress.query.find.memory_bytes", lambda: 2**24)
    with pytest.raises(empress.UsageError, match="find_batches"):
        dense.find("T > 0")


@pytest.mark.parametrize(
    ("where", "options", "message"),
    [
        ("t > 0", {}, 'did you mean "T"'),
        ("T > 0 and step = 0", {}, "steps="),
        ("T > 'a'", {}, "cannot be compared"),
        ("T > 0", {"order_by": "P"}, 'no column "P"'),
        ("T > 0", {"also": "P"}, 'no variable "P"'),
        ("T > 0", {"limit": 1, "deal": True}, "not both"),
        ("T > 0", {"steps": [True]}, "steps takes"),
        ("T > 0", {"time": (2, 1)}, "earlier one first"),
        ("T > 0", {"time": [1, 2]}, "tuple"),
        ("T > 0", {"box": {"x": 1}}, "axes="),
    ],
)
def test_a_bad_search_says_what_is_wrong(dense, where, options, message):
    with pytest.raises(empress.EmpressError, match=message):
        dense.find(where, **options)


def test_a_search_over_runs_passes_over_those_that_do_not_suit(path):
    one_step(path, "flat", T=np.arange(4), P=np.ones(4))
    one_step(path, "other", Q=np.arange(4))
    with empress.create(path, "named") as run:
        run.define("T", axes=("x", "y"), spacing=0.5)
        with run.step(0):
            empress.write("T", np.arange(4.0).reshape(2, 2))
    store = empress.open(path)
    cells = store.query("cells where T > 2", also="P")
    assert [(c.run, c.index, c.T) for c in cells] == [("flat", (3,), 3), ("named", (1, 1), 3)]
    np.testing.assert_array_equal(cells["P"], [1, np.nan])
    assert store.query("cells where T > 0", box={"x": 0}).index.tolist() == [[0, 1]]


def test_variables_may_have_the_names_of_columns(path):
    cells = one_step(path, index=np.arange(3), step=np.ones(3)).find("index > 1", also="step")
    assert (cells.index.tolist(), cells["var.index"].tolist()) == ([[2]], [2])
    assert cells.variables == ["index", "step"]


def test_cells_far_apart_are_found_without_a_shape(path):
    starts = [(-(2**62), 5), (0, -3), (2**62, 2**62)]
    with empress.create(path) as run:
        with run.step(0):
            for start in reversed(starts):
                empress.write("T", np.ones((1, 1)), start=start)
        assert run.find("T > 0").values("index") == starts


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_the_most_extreme_cells_are_found_without_reading_the_rest(path, dtype, descending):
    rng = np.random.default_rng(0)
    values = rng.integers(-50, 50, (3, 8, 2**19)).astype(dtype)
    for step, row in ((0, 5), (2, 1), (2, 7)):  # with ties among them
        values[step, row, rng.integers(2**19, size=40)] = rng.choice([-1, 1], 40) * rng.integers(
            80, 90, 40
        )
    if dtype == "f4":
        values[:, :2, ::2] = values[1, 4:6] = np.nan
    with empress.create(path) as run:
        for step in range(3):
            with run.step(step):
                for row in range(8):
                    empress.write("v", values[step, row : row + 1], (row, 0), values.shape[1:])
        cells = run.find("v != 0", order_by="v desc" if descending else "v", limit=12)
    flat = np.argsort(-values if descending else values, axis=None, kind="stable")[:12]
    assert np.array_equal(
        np.column_stack([cells.step, cells.index]).T, np.unravel_index(flat, values.shape)
    )
    assert cells.explain().bytes_read <= values.nbytes / 10
