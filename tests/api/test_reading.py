import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

import empress
from tests.model import assert_same


def places(hits):
    return [(chunk.step, chunk.start[0]) for chunk in hits]


def test_a_store_maps_names_to_runs(store, run):
    assert list(store) == ["blast", "calm"]
    assert store.get("other") is None
    assert (run.last_step, store["calm"].last_step) == (3, None)
    assert run.params["dt"] == 0.01
    variable = run.variables["temperature"]
    assert (variable.shape, variable.dtype, variable.units) == ((8, 6, 4), "f8", "K")
    assert "blast" in repr(store)
    assert "4 steps" in repr(run)


def test_tables_have_the_documented_columns(run):
    assert " ".join(run.chunks().columns) == "run step time var rank start stop min max mean nans"
    assert " ".join(run.tags().columns) == "run step name var start stop value"
    row = ["blast", 1, 0.1, "temperature", 0, (4, 0, 0), (8, 6, 4), 1096, 1191, 1143.5, 0]
    assert list(dict(run.chunks()[3]).values()) == row


def test_filters_combine(run):
    where = "max > 900 and not tag.blob"
    assert places(run.chunks("temperature", where)) == [(1, 0), (2, 0), (2, 4), (3, 0)]
    assert places(run.chunks("temperature", where, box=np.s_[4:], steps=range(3))) == [(2, 4)]
    assert places(run.chunks(order_by="max desc", limit=2)) == [(3, 4), (3, 0)]
    fronts = run.tags("front", var="temperature", where="value > 0.2", box=np.s_[0:3, :, :])
    assert fronts["value"].tolist() == [0.25, 0.5]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (2, [2]),
        ([3, 0, 99], [0, 3]),
        ([], []),
        (np.array([1]), [1]),
        (range(3, 0, -2), [1, 3]),
        (range(0), []),
        (np.s_[2:], [2, 3]),
        (np.s_[::2], [0, 2]),
    ],
)
def test_steps_are_chosen_by_number_list_range_or_slice(run, steps, expected):
    assert run.steps(steps=steps)["step"].tolist() == expected


def test_a_tag_applies_by_overlap_step_or_run(run):
    assert places(run.chunks(where="tag.front > 0.6")) == [(3, 0)]
    assert places(run.chunks(where="tag.energy > 4")) == [(3, 0), (3, 4)]
    assert len(run.chunks(where="tag.converged")) == 8


def test_a_bare_tag_is_there_and_not_false_while_has_takes_any_value(run):
    assert places(run.chunks(where="tag.blob")) == [(1, 4), (3, 4)]
    assert len(run.chunks(where="has(tag.blob)")) == 4
    assert len(run.chunks(where="tag.energy", steps=0)) == 2  # 0.0 is not False


def test_steps_are_found_by_tags_and_statistics(run):
    def steps(where, **filters):
        return run.steps(where, **filters)["step"].tolist()

    assert steps("tag.energy > 3") == [3]
    assert steps("tag.blob", var="temperature", box=np.s_[5]) == [1, 3]
    assert steps("tag.blob", var="temperature", box=np.s_[0]) == []
    assert steps("mean = 1095.5") == [1]
    assert steps("max < 1100") == [0]


def test_runs_are_found_by_parameters_and_tags(store):
    def runs(where):
        return store.runs(where)["run"].tolist()

    assert runs(None) == ["blast", "calm"]
    assert runs("param.dt < 0.02 and tag.converged") == ["blast"]
    assert runs("not tag.converged") == ["calm"]
    assert runs("param.mesh.kind like 'a%'") == ["blast"]


def test_columns_and_parameters_compare_with_each_other(store, run):
    assert len(run.chunks(where="run < var")) == 8
    assert len(run.chunks(where="time > param.dt")) == len(run.chunks(where="param.dt < time")) == 6
    assert len(run.steps("min > param.dt")) == len(run.steps("param.dt < min")) == 3
    assert len(run.tags("energy", "step < value")) == 3
    assert store.runs("last_step > param.dt")["run"].tolist() == ["blast"]
    assert store.runs("param.mesh.kind < run")["run"].tolist() == ["blast"]


def test_every_where_takes_params(store, run):
    params = {"x": 3000, "some": [1, 2]}
    assert len(store.query("chunks where max > $x", params=params)) == 2
    assert len(run.chunks(where="step in $some", params=params)) == 4
    assert len(run.tags("energy", "value < $x", params=params)) == 4
    assert len(run.steps("step in $some", params=params)) == 2
    assert len(store.runs("param.dt < $x", params=params)) == 2


@pytest.mark.parametrize("subject", ["chunks", "tags", "steps", "runs", "variables", "tag_types"])
@pytest.mark.parametrize("where", ["", "where run = 'calm'", "where run = 'none'"])
def test_every_answer_converts_and_prints_even_without_rows(store, subject, where):
    table = store.query(f"{subject} {where} order by run")
    assert table.to_arrow().shape == table.to_pandas().shape == (len(table), len(table.columns))
    assert repr(table).split()[: len(table.columns)] == list(table.columns)


def test_no_hits_are_still_chunks(path, run):
    empress.create(path.with_name("bare")).close()
    shutil.rmtree(path.with_name("bare") / "runs")
    for hits in (run.chunks(where="max < 0"), empress.open(path.with_name("bare")).query("chunks")):
        assert (list(hits.read()), hits.nbytes) == ([], 0)


@pytest.mark.parametrize(
    "box",
    [np.s_[:, :, 2], np.s_[3:5], np.s_[..., 1:], np.s_[5, 2, 1], np.s_[6:99], np.s_[2:2], 7, ()],
    ids=str,
)
def test_a_box_reads_as_numpy_indexes(run, field, box):
    assert_same(run.read("temperature", step=0, box=box), np.asarray(field[box]))


def test_a_read_is_at_a_step_a_time_or_the_newest(run, field):
    assert_same(run.read("temperature"), field + 3000)
    assert_same(run.read("temperature", time=0.3), field + 3000)  # 0.1 * 3 is not quite 0.3
    with pytest.raises(empress.NotFoundError, match=r"0\.1 and 0\.2"):
        run.read("temperature", time=0.1 + 1e-9)


def test_out_is_filled_whatever_its_strides(run, field):
    for out in (np.empty((8, 4)), np.empty((4, 8)).T, np.empty((16, 4))[::-2]):
        assert run.read("temperature", 0, np.s_[:, 1], out=out) is out
        assert_same(out, field[:, 1])


def test_a_gap_raises_and_is_named_while_the_rest_reads(path):
    with empress.create(path) as run, run.step(0):
        empress.write("v", np.ones(3), start=0, shape=10)
        empress.write("v", np.ones(5), start=5, shape=10)
    with pytest.raises(empress.UnwrittenError, match=r"\[3:5\].*fill="):
        run.read("v")
    assert run.read("v", box=np.s_[5:]).all()
    assert run.read("v", box=np.s_[2:6], fill=-1).tolist() == [1, -1, -1, 1]


def test_a_handle_sees_one_snapshot_until_refresh(path, store, run, field):
    hits = run.chunks(steps=3)
    with empress.create(path, "blast", resume=True) as writer:
        writer.rewind(3)
        for n in range(3, 40):  # far enough for compaction to move the handle's files
            with writer.step(n):
                empress.write("temperature", field)
    assert hits["max"].tolist() == [3095, 3191]
    assert (run.last_step, len(run.chunks()), len(run.tags("energy"))) == (3, 8, 4)
    assert_same(run.read("temperature"), field + 3000)
    assert (run.refresh().last_step, len(run.tags("energy"))) == (39, 3)


def test_anyone_can_tag_afterwards(path, run):
    run.tag("reviewed", True, var="temperature", step=2, box=np.s_[:2, :2, :2])
    run.tag("reviewed", True, on=run.chunks(where="max > 3100"))
    run.tag("note", "odd", step=1)
    run.tag("picked", on=[chunk for chunk in run.chunks() if chunk.min == 0])
    run.tag_boxes(
        "peak", [1, 2], var="temperature", step=0, start=[[0] * 3] * 2, stop=[[1] * 3] * 2
    )
    for handle in (run, empress.open(path)["blast"]):
        assert places(handle.chunks(where="tag.reviewed")) == [(2, 0), (3, 4)]
        assert places(handle.chunks(where="tag.picked")) == [(0, 0)]
        assert handle.steps("tag.note = 'odd'")["step"].tolist() == [1]
        assert handle.tags("peak")["value"].tolist() == [1, 2]


def test_a_run_folder_can_be_moved_and_queried_without_its_data(path, store, field):
    moved = shutil.move(path / "runs" / "blast", path.with_name("elsewhere"))
    assert_same(empress.open(moved)["elsewhere"].read("temperature", 0), field)
    shutil.rmtree(moved / "data")
    hits = empress.open(moved).query("chunks where tag.blob")
    with pytest.raises(empress.DamagedError, match="missing"):
        hits[0].read()


def test_a_query_and_a_read_import_neither_mpi4py_nor_h5py(path, store):
    script = (
        "import sys, empress, empress.cli.main;"
        "run = empress.open(sys.argv[1])['blast'];"
        "run.chunks(where='max > 9 and tag.blob')[0].read(); run.read('temperature');"
        "assert not {'mpi4py', 'h5py', 'pandas', 'pyarrow'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script, path], check=True)


def test_thin_slices_of_a_large_chunk_leave_little_memory_behind(path):
    with empress.create(path) as run, run.step(0):
        empress.write("v", np.broadcast_to(np.arange(2**18, dtype="f4"), (128, 2**18)))
    run = empress.open(path)["run"]
    tracemalloc.start()
    try:
        assert all((run.read("v", 0, np.s_[:, at]) == at).all() for at in range(40))
        assert tracemalloc.get_traced_memory()[0] < 2**21
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("shape", [(30,), (1000, 1000)], ids=str)
def test_the_mean_of_equal_values_is_that_value(path, shape):
    with empress.create(path) as run:
        with run.step(0):
            empress.write("v", np.full(shape, 0.1))
        assert run.chunks("v").values("mean") == [0.1]
