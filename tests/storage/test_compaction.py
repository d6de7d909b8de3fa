import numpy as np

import empress
from empress.storage import compaction
from empress.storage.records import Commit
from tests.storage.runs import check_steps, log_of, write_step, write_steps


def catalog_files(path):
    return [f for f in path.glob("runs/r/*/*") if f.parent.name != "data"]


def test_the_catalogs_files_grow_like_the_logarithm_of_the_steps(path):
    write_steps(path, range(340))
    spans = log_of(path).listing().spans
    assert [(s.first, s.last) for s in spans] == [(1, 256), (257, 320), (321, 336)]
    assert len(catalog_files(path)) == 3 + 6 + 5
    check_steps(empress.open(path)["r"], range(340))


def test_an_open_reader_keeps_its_snapshot_while_its_files_are_merged_away(path):
    with empress.create(path, "r") as writer:
        for step in range(5):
            write_step(writer, step)
        untouched, used = empress.open(path), empress.open(path)["r"]
        check_steps(used, range(5))
        writer.rewind(3)
        for step in range(3, 80):
            write_step(writer, step)
        for run in (untouched["r"], used):
            check_steps(run, range(5))
            check_steps(run.refresh(), range(80))


def test_a_table_still_loads_its_columns_after_its_shard_is_merged_away(path):
    values = np.random.default_rng(0).random(400)
    with empress.create(path, "r") as writer:
        with writer.step(0):
            for cell, value in enumerate(values):
                empress.write("v", np.array([value]), start=(cell,), shape=(400,))
        hits = empress.open(path)["r"].chunks("v", "max > 0.5")
        for step in range(1, 40):  # more shards than stay open
            write_step(writer, step)
            writer.chunks("u", steps=step)["max"]
    np.testing.assert_array_equal(hits["min"], values[values > 0.5])
    assert [chunk.read()[0] for chunk in hits] == values[values > 0.5].tolist()


def test_large_shards_stay_where_they_are(path, monkeypatch):
    monkeypatch.setattr(compaction, "_KEEP_BYTES", 0)
    write_steps(path, range(70))
    assert len(list(path.glob("runs/r/shards/*"))) == 70
    run = empress.open(path)["r"]
    run.tag("late", 1, var="u", step=2, box=np.s_[0:1])
    assert run.chunks("u", "tag.late", steps=2)["start"].tolist() == [[0, 0]]
    check_steps(run, range(70))


def test_spans_stop_growing_at_a_size_that_bounds_the_pause(path, monkeypatch):
    monkeypatch.setattr(compaction, "_MAX_MERGED_BYTES", 0)
    write_steps(path, range(70))
    assert [span.last - span.first for span in log_of(path).listing().spans] == [15] * 4
    check_steps(empress.open(path)["r"], range(70))


def test_a_span_of_the_last_records_gives_way_to_the_next_full_one(path):
    for steps, spans in (
        (range(3), [(1, 5)]),
        (range(3, 6), [(1, 10)]),
        (range(6, 20), [(1, 16), (17, 26)]),
    ):
        write_steps(path, steps, resume=True)
        compaction.compact(log_of(path), tail=True)
        assert list(log_of(path).listing().spans) == spans
        assert len(catalog_files(path)) == len(spans)
        check_steps(empress.open(path)["r"], range(steps.stop))


def test_a_step_of_very_many_small_shards_is_not_copied():
    def step(servers):
        return Commit(tx="j0-000001", step=0, shards=dict.fromkeys(range(servers), 200_000))

    assert not compaction.stays(step(32))
    assert compaction.stays(step(800))
