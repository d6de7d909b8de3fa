import shutil

import numpy as np
import pytest

import empress
from empress.core.errors import DamagedError, NotFoundError, QueryError, UsageError
from empress.live import Event, Follower, Watcher, watch
from empress.storage import compaction, garbage, layout
from empress.storage.log import Log

HOT = "chunks where max > 900"


def write(run, steps):
    """Step n has chunks whose maxima are 100 n and 50 n."""
    for n in steps:
        with run.step(n, time=0.1 * n):
            chunk = empress.write("t", np.full((2, 4), 100.0 * n), start=(0, 0), shape=(4, 4))
            empress.write("t", np.full((2, 4), 50.0 * n), start=(2, 0), shape=(4, 4))
            if n > 2:
                empress.write("p", np.array([0.1, np.nan if n % 2 else 0], "f4"))
            if n % 4 == 3:
                empress.tag("blob", True, on=chunk)
            empress.tag("energy", n / 2)


def finished(path, steps=12, name="a"):
    with empress.create(path, name, params={"dt": 0.1}) as run:
        write(run, range(steps))
    return empress.open(path)[name]


def plain(*tables):
    return [repr([row[c] for c in t.columns]) for t in tables for row in t]


def outline(events):
    return [(event.kind, event.step) for event in events]


@pytest.fixture(scope="module")
def long_run(tmp_path_factory):
    return finished(tmp_path_factory.mktemp("watch"), 21)


@pytest.mark.parametrize(
    ("text", "filters"),
    [
        (HOT, {}),
        ("chunks", {"steps": range(3, 18, 2)}),
        ("chunks", {"time": 0.5}),
        ("chunks where max >= 0.1 and max <= 0.1", {"var": "p"}),
        ("chunks where max != 300 and min < 500", {"var": "t", "box": np.s_[3:, :]}),
        ("chunks where not tag.blob", {}),
        ("chunks where tag.blob or tag.energy > 9", {"var": "t"}),
        ("chunks where param.dt < 1 and step > 18", {}),
        ("tags where value > 4", {}),
        ("tags where name = 'blob'", {"var": "t", "box": np.s_[:1]}),
        ("steps", {"var": "p"}),
        ("steps where max > 900 and tag.energy < 8", {"var": "t"}),
        ("steps where nans > 0 or time > 1.85 or param.dt > 1", {}),
        ("steps where mean < 400 and not tag.blob", {"var": "t", "box": np.s_[:2]}),
        ("cells where t > 1900 ", {}),
        ("cells where p > 0", {}),
    ],
)
def test_the_events_add_up_to_the_query(long_run, text, filters):
    events = [Event.from_bytes(e.to_bytes()) for e in long_run.watch(text, **filters)]
    assert events
    assert [e.seq for e in events] == sorted({e.seq for e in events})
    assert all(set(e.rows["step"]) == {e.step} and e.time == 0.1 * e.step for e in events)
    expected = long_run.query(text, **filters)
    if "max" in expected:  # one step's variables may share a narrower type than all do
        found = [(r.step, r.var, r.start, float(r.max)) for e in events for r in e.rows]
        assert found == [(r.step, r.var, r.start, float(r.max)) for r in expected]
    else:
        assert plain(*(e.rows for e in events)) == plain(expected)


def test_a_watch_begins_after_any_record(long_run):
    every = [e.seq for e in long_run.watch("steps")]
    for since in (0, 1, 7, 16, 17, 23, 99):
        assert [e.seq for e in long_run.watch("steps", since=since)] == [
            n for n in every if n > since
        ]
    assert list(long_run.watch("steps", since=None)) == []


def test_order_and_limit_apply_to_each_event_and_chunks_can_be_read(long_run):
    events = list(long_run.watch("chunks where max > $x order by max limit 1", {"x": 900}))
    assert [e.rows[0].read()[0, 0] for e in events[-3:]] == [1800, 950, 1000]


def test_following_survives_compaction_and_finds_new_runs(path):
    with empress.create(path, "a") as run:
        follower, entries = Follower(path), []
        for first in range(0, 70, 7):
            write(run, range(first, first + 7))
            entries.append(next(follower.poll()))
        entries += follower.poll()
    assert [e.snapshot.state.head for e in entries] == list(range(1, 72))
    finished(path, 1, "b")
    assert follower.wait(0)
    assert [e.run for e in follower.poll()] == ["a", "b", "b", "b"]
    assert follower.cursor == {"a": 72, "b": 3}
    assert not follower.wait(0.01)


def test_events_outlast_the_files_that_they_came_from(path):
    with empress.create(path, "a") as run:
        write(run, [10])
        event = next(run.watch(HOT))
        write(run, range(11, 30))
    assert event.rows[0].read().max() == 1000


def test_tags_added_afterwards_match_once(path):
    run = finished(path, 3)
    head = Follower(path, since=None).cursor
    for _ in range(2):
        run.tag("seen", True, var="t", step=1, box=np.s_[:1])
    run.tag("seen", True, step=1)
    run.tag("seen", True)
    sizes = {
        "chunks where tag.seen": [(1, 1), (1, 1), (None, 4)],
        "steps where tag.seen": [(1, 1), (None, 2)],
        "tags where name = 'seen'": [(1, 1), (1, 1), (1, 1), (None, 1)],
        "select name from tags where name = 'seen'": [(1, 1), (1, 1), (1, 1), (None, 1)],
        "runs where tag.seen": [(1, 1)],
        "tag_types": [(1, 1)],
        "chunks": [],
    }
    for text, expected in sizes.items():
        assert [(e.step, len(e.rows)) for e in run.watch(text, since=head)] == expected, text


def test_a_tag_on_the_run_applies_to_later_steps(path):
    with empress.create(path, "a") as run:
        write(run, [0])
        run.tag("good", True)
        write(run, [1, 2])
    assert outline(watch(path, "chunks where tag.good", run="a")) == [
        ("match", n) for n in range(3)
    ]


def test_rewinds_and_deletes_are_events(path):
    finished(path)
    with empress.create(path, "a", resume=True) as run:
        run.rewind(11)
        write(run, [11])
    run = empress.open(path)["a"]
    run.hide(3)
    run.show(3)
    run.delete_steps([4, 5])
    run.delete()
    events = list(watch(path, HOT, run="a"))
    assert outline(events) == [
        *[("match", 10), ("match", 11), ("rewind", 11), ("match", 11)],
        *[("hide", 3), ("show", 3), ("delete", 4), ("delete", 0)],
    ]
    assert (events[2].more, events[3].more, events[6].steps) == (True, False, (4, 5))


def test_a_collected_step_is_an_event_and_damage_is_an_error(path, monkeypatch):
    monkeypatch.setattr(compaction, "_KEEP_BYTES", 0)
    run = finished(path, 16)
    run.delete_steps(10)
    folder = layout.run_folder(str(path), "a")
    garbage.collect(Log(folder))
    found = outline(run.watch(HOT))
    assert (found[:2], found[-1]) == ([("collected", 10), ("match", 11)], ("delete", 10))
    min((path / "runs/a/shards").iterdir()).unlink()
    with pytest.raises(DamagedError):
        list(run.watch(HOT))


def test_names_may_come_later_but_mistakes_are_refused(path):
    with empress.create(path, "a") as run:
        early = run.watch("chunks where tag.blob", var="p", timeout=0)
        assert (list(early), early.timed_out) == ([], True)
        for text in ("chunks where", "chunks where mx > 1", "select nope from chunks", "chunk"):
            with pytest.raises(QueryError):
                run.watch(text)
        for options in ({"since": -1}, {"timeout": "1"}, {"window": 2}, {"name": ""}):
            with pytest.raises(UsageError):
                run.watch(HOT, **options)
        write(run, [1])
    with pytest.raises(NotFoundError, match="tmp"):
        list(watch(path / "runs" / "a", HOT, var="tmp"))
    with pytest.raises(QueryError, match="cannot be compared"):
        list(watch(path, "steps where tag.energy = 'x'", run="a"))


def test_sql_joins_and_aggregates_over_a_window(path):
    run = finished(path, 4)
    text = """select count(*) as n, sum(t.value) as e from chunks c join tags t using (step)
              where t.name = $name and c.var = 't'"""
    found = [(e.rows[0].n, e.rows[0].e) for e in run.watch(text, {"name": "energy"}, window=2)]
    assert found == [(2, 0), (4, 1), (4, 3), (4, 5)]
    once = run.watch("select step from steps", window=3, only_new=True)
    assert [e.rows.values("step") for e in once] == [[0], [1], [2], [3]]


def test_a_named_watch_repeats_only_what_was_not_handled(path, tmp_path):
    run = finished(path, 4)
    options = {"name": "a/b", "state_dir": tmp_path / "state"}
    events = run.watch("steps", **options)
    assert [next(events).step, next(events).step] == [0, 1]
    with run.watch("steps", **options) as events:
        assert next(events).step == 1
    assert [e.step for e in run.watch("steps", **options)] == [2, 3]
    with pytest.raises(UsageError, match="another name"):
        run.watch("chunks", **options)
    shutil.rmtree(path)
    assert [e.step for e in finished(path, 2).watch("steps", **options)] == [0, 1]


def test_queries_come_and_go_and_share_their_work(path):
    with empress.create(path, "a") as run, Watcher(path) as watcher:
        one, same = watcher.add(HOT), watcher.add("chunks  WHERE max > $x", {"x": 900})
        assert len(watcher) == 1
        write(run, [10])
        (event,) = one.new(timeout=60)
        assert same.new()[0] is event
        one.close()
        late = watcher.add("steps")
        write(run, [11])
        assert outline(late.new(timeout=60)) == outline(same.new()) == [("match", 11)]
        assert one.new(timeout=None) == []


def test_one_failing_query_stops_no_other(path):
    finished(path, 2)
    watcher = Watcher(path, "a", since=0)
    bad, good = watcher.add("steps where tag.energy = 'x'"), watcher.add("steps")
    watcher.poll()
    assert {e.kind for e in bad.new()} == {"error"}
    assert len(good.new()) == 2


def test_a_buffer_answers_by_time_and_owns_up_to_gaps(path):
    with empress.create(path, "a") as run:
        watcher = Watcher(path)
        steps = watcher.add("steps", capacity=4)
        write(run, range(2))
        watcher.poll()
        assert len(steps.new()) == 2
        write(run, range(2, 10))
        watcher.poll()
        gap, *rest = steps.new()
        assert [e.step for e in [*steps.replay(gap), *rest]] == list(range(2, 10))
        assert steps.new() == []
        assert (steps.at(0.75).step, steps.at(0.3).kind, steps.at(-1)) == (7, "gap", None)
        assert outline(steps.between(0.6, 0.7)) == [("match", 6), ("match", 7)]
        assert outline(steps.between(0.5, 0.6)) == [("gap", None), ("match", 6)]
        assert steps.at(rest[0].date, clock="date") is rest[0]
        run.rewind(8)
        write(run, [8])
        watcher.poll()
        assert [e.seq for e in steps.between(0.8, None)] == [12]


def test_a_run_that_is_removed_and_made_anew_is_followed_from_its_start(path):
    finished(path, 3)
    follower = Follower(path, since=None)
    assert not follower.wait(0)
    shutil.rmtree(path / "runs" / "a")
    finished(path, 1)
    assert follower.wait(0)
    assert [entry.record.number for entry in follower.poll()] == [1, 2, 3]


def test_thresholds_are_exact_for_every_type(path):
    blocks = {
        "half": np.array([0.1, 2049], "f2"),
        "wide": np.array([2**62 + 1]),
        "masked": np.ma.masked_all(2, "i4"),
        "nan": np.array([np.nan]),
        "far": np.array([-np.inf, np.inf], "f4"),
        "flag": np.array([True]),
    }
    with empress.create(path, "a") as run:
        for n, (var, block) in enumerate(blocks.items()):
            with run.step(n):
                empress.write(var, block)
                empress.tag("n", 2**62 + n)
                empress.tag("word", var)
    values = (0, 0.1, 1, 2049, 2**62, 2**62 + 1, float(2**62), -1e200)
    columns = "chunks where min", "chunks where max", "chunks where mean", "steps where max"
    columns += "tags where value", "steps where tag.n"
    watcher, run = Watcher(path, since=0), empress.open(path)["a"]
    texts = [f"{c} {op} {x}" for c in columns for op in ("<", ">=", ">", "=") for x in values]
    buffers = {text: watcher.add(text) for text in texts}
    watcher.poll()
    for text, buffer in buffers.items():
        assert [e.step for e in buffer.new()] == run.query(text).values("step"), text


def test_removing_a_tag_is_an_event_and_may_make_a_match(path):
    run = finished(path, 2)
    run.tag("seen", True, step=1)
    head = Follower(path, since=None).cursor
    run.untag("seen", step=1)
    found = outline(run.watch("steps where not tag.seen", since=head))
    assert found == [("untag", None), ("match", 1)]
    assert list(run.watch("steps", since=head)) == []


def test_a_store_is_watched_past_a_close_and_into_new_runs(path):
    finished(path, 1)
    events = empress.open(path).watch("steps where tag.energy >= 0", timeout=60)
    assert next(events).run == "a"
    with empress.create(path, "b") as run, run.step(0):
        empress.tag("energy", "of another type")
    finished(path, 1, "c")
    assert next(events).run == "c"
    assert events.cursor == {"a": 3, "b": 3, "c": 2}
