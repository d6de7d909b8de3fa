"""Catalogs of many batches, in which large shards stay as they are while small ones merge."""

import shutil
import tracemalloc

import numpy as np
import pytest

import empress
from empress.core import table
from empress.query import ordering

COUNTS = [6000, 3, 70_000, *[5] * 20, 6000, 2]


def test_queries_agree_with_numpy_across_batches_and_compaction(path):
    rng = np.random.default_rng(0)
    values = [rng.normal(size=count).astype("f4") for count in COUNTS]
    marked = [rng.random(count) < 0.3 for count in COUNTS]
    with empress.create(path) as run:
        for number, cells in enumerate(values):
            with run.step(number):
                for index in range(len(cells)):
                    empress.write("v", cells[index : index + 1], (index,), cells.shape)
            # Each step is tagged afterwards, so that its tags lie in another commit's shard.
            start = np.flatnonzero(marked[number])
            run.tag_boxes("mark", start, var="v", step=number, start=start, stop=start + 1)
    run = empress.open(path)["run"]
    step, index = np.repeat(range(len(COUNTS)), COUNTS), np.concatenate([*map(np.arange, COUNTS)])
    value, mark = np.concatenate(values), np.concatenate(marked)
    for where, filters, expected in [
        ("max > 2 and not tag.mark", {}, (value > 2) & ~mark),
        ("tag.mark > 5000 or min < -3", {}, (mark & (index > 5000)) | (value < -3)),
        ("tag.mark", {"box": np.s_[4:66_000]}, mark & (index >= 4) & (index < 66_000)),
        ("not max > 0", {"steps": [1, 2, 23]}, (value <= 0) & np.isin(step, [1, 2, 23])),
    ]:
        hits = run.chunks("v", where, **filters)
        assert np.array_equal(hits["step"], step[expected]), where
        assert np.array_equal(hits["start"][:, 0], index[expected]), where
        assert np.array_equal(hits["max"], value[expected]), where
    assert np.array_equal(run.tags("mark")["value"], index[mark])
    assert np.array_equal(run.read("v", 2), values[2])


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    """Two runs, whose variables differ in type, with ties, NaN and tags."""
    path, rng = tmp_path_factory.mktemp("mixed"), np.random.default_rng(1)
    for name in "ab":
        with empress.create(path, name) as run:
            for step in range(3):
                with run.step(step):
                    for var, dtype in (("f", "f4"), ("g", "f8"), ("i", "i2")):
                        for at, value in enumerate(rng.integers(-40, 40, 150)):
                            cell = np.nan if var == "f" and value % 7 == 0 else value
                            chunk = empress.write(var, np.full(1, cell, dtype), (at,), (150,))
                            empress.tag("mark", int(value) if step else value / 2, on=chunk)
    return path


@pytest.mark.parametrize("run", ["a", None])
@pytest.mark.parametrize("limit", [0, 1, 7, 90, 5000])
@pytest.mark.parametrize(
    "text",
    [
        "chunks",
        "chunks where max > -30 order by max desc",
        "chunks order by abs(min), step desc",
        "chunks order by var desc, mean",
        "chunks order by start desc",
        "tags order by value",
    ],
)
def test_a_limit_loads_in_stretches_what_a_whole_sort_gives(mixed, monkeypatch, run, limit, text):
    whole = empress.open(mixed).query(text, run=run).arrays()
    monkeypatch.setattr(table, "LONG_ROWS", 25)
    monkeypatch.setattr(ordering, "_ROWS_AT_ONCE", 100)
    first = empress.open(mixed).query(f"{text} limit {limit}", run=run)
    for name, column in first.arrays().items():
        np.testing.assert_array_equal(column, whole[name][:limit], name)


def test_a_long_table_gives_the_same_rows_page_by_page(mixed, monkeypatch):
    def contents(hits):
        rows = [*hits, *(hits[at] for at in (0, 700, 9, 10, -1))]
        return list(map(repr, rows)), list(map(repr, hits.read())), hits.nbytes

    whole = contents(empress.open(mixed).query("chunks where var != 'i'"))
    monkeypatch.setattr(table, "LONG_ROWS", 25)
    monkeypatch.setattr(table, "_LONE_ROWS", 3)
    assert contents(empress.open(mixed).query("chunks where var != 'i'")) == whole


def test_the_first_rows_of_many_take_little_memory(path):
    with empress.create(path) as run:
        for step in range(8):
            with run.step(step):
                for at in range(2**14):
                    empress.write("v", np.full(1, float(at * 8 + step)), (at,), (2**14,))
    shutil.copytree(path / "runs/run", path / "runs/twin")
    hits = empress.open(path).query("chunks")
    tracemalloc.start()
    try:
        assert hits[-3:].arrays()["max"].tolist() == [2**17 - 17, 2**17 - 9, 2**17 - 1]
        assert (hits[5].max, hits[:0].arrays()["start"].shape) == (40, (0, 1))
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()
