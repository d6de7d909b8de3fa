import functools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

import empress
from empress.live.events import Event
from empress.remote.relay.feed import Feed, Reader
from empress.remote.relay.profiles import CannotMatch, Everyone, Predicates
from empress.remote.watches.client import profile_of
from empress.remote.watches.frames import Mark, Record
from tests.remote.watching import finished_store, plain

PROFILES = Predicates()
NUMBERS = [-1, 0, 0.1, 0.10000000149, 0.1000000001, 1, 2.5, 2**24, 2**24 + 1]

comparisons = st.builds(
    "{} {} {}".format,
    st.sampled_from(["min", "max", "max", "mean", "nans", "step"]),
    st.sampled_from(["<", "<=", ">", ">=", "=="]),
    st.sampled_from(NUMBERS),
)
conditions = st.recursive(
    comparisons,
    lambda inner: (
        st.builds("not ({})".format, inner)
        | st.builds("({}) {} ({})".format, inner, st.sampled_from(["and", "or"]), inner)
    ),
    max_leaves=4,
)


def profile(text, **options):
    return profile_of(text, None, "blast", **options)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Variables of three types, with values on the edges of their rounding."""
    path = tmp_path_factory.mktemp("profiles") / "s.empress"
    with empress.create(path, run="blast") as run, run.step(1) as step:
        for dtype in ("f4", "f8", "i8"):
            values = [*NUMBERS, *([np.nan, np.inf] if dtype != "i8" else [])]
            for i, value in enumerate(values):
                step.write(dtype, np.array([value]).astype(dtype), start=(i,), shape=(16,))
    return empress.open(path)["blast"]


@settings(max_examples=100, deadline=None)
@given(st.lists(conditions, min_size=2, max_size=5))
def test_a_merged_profile_never_loses_a_match(run, wheres):
    profiles = [profile(f"chunks where {where}") for where in wheres]
    assert len({PROFILES.topic(each) for each in profiles}) == 1
    merged = functools.reduce(PROFILES.merge, profiles)
    rows = run._reader.ask(lambda: replace(merged.query, run="blast"))
    for each, where in zip(profiles, wheres, strict=True):
        assert PROFILES.merge(merged, each) is merged
        found = PROFILES.match(Event(1, "blast", "match", rows=rows), each)
        own = run.chunks(where=where)
        assert plain([found] if found else []) == plain(
            [Event(1, "blast", "match", rows=own)] if own else []
        )


def test_thresholds_merge_into_the_lowest_and_a_crowd_into_everything():
    def merged(op):
        profiles = (profile(f"chunks where max {op} {x}") for x in range(100, 0, -1))
        return functools.reduce(PROFILES.merge, profiles).key()

    assert merged(">") == profile("chunks where max > 1").key()
    assert merged("==") == profile("chunks").key()


@pytest.mark.parametrize(
    "text", ["chunks where tag.blob", "chunks where max > 1 limit 2", "select 1", "steps"]
)
def test_what_rows_cannot_answer_is_shared_only_with_its_equal(text):
    assert PROFILES.topic(profile(text)) == PROFILES.topic(profile(text))
    assert PROFILES.topic(profile(text)) != PROFILES.topic(profile("chunks where max > 1"))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return empress.open(finished_store(tmp_path_factory.mktemp("fed") / "s.empress"))["blast"]


def filled(run, profiles, text):
    feed, by_record = Feed(profiles, profile(text), {}, {}), {}
    for event in run.watch(text):
        by_record.setdefault(event.seq, []).append(event.to_bytes())
    for seq, events in by_record.items():
        feed.add(Record("blast", Mark(seq), tuple(events)))
    return feed


def drained(feed, wanted):
    feed.attach(reader := Reader(wanted, {}, {}))
    while record := feed.next_for(reader):
        reader.position[record.run] = record.mark
        yield from map(Event.from_bytes, record.events)


def test_a_reader_of_a_wider_feed_gets_its_own_events_and_every_rewind(written):
    text = "chunks where max > 98 or step == 1"
    found = list(drained(filled(written, PROFILES, "chunks"), profile(text)))
    assert plain(found) == plain(written.watch(text))
    assert "rewind" in [event.kind for event in found]


def test_a_full_feed_forgets_only_what_its_fastest_reader_has_had(written):
    feed = filled(written, PROFILES, "chunks")
    feed.attach(slow := Reader(profile("chunks"), {}, {}))
    assert not feed.make_room(0)
    list(drained(feed, profile("chunks")))
    assert feed.make_room(0)
    assert feed.has_left_behind(slow)
    assert not feed.spans({})


def test_rows_that_cannot_show_a_match_are_never_guessed_at():
    rows = empress.Table.of({"value": np.array(["hot", 3], object)})
    with pytest.raises(CannotMatch):
        PROFILES.match(Event(1, "blast", "match", rows=rows), profile("tags where value > 1"))


def test_an_application_supplies_its_own_match_and_index(written):
    class OnlyEarly(Everyone):
        def match(self, event):
            return super().match(event) if event.step < 7 else set()

    class EveryNth(Predicates):
        def match(self, event, profile):
            return None if event.step % profile.extra else event

        def index(self):
            return OnlyEarly()

    found = drained(filled(written, EveryNth(), "steps"), profile("steps", extra=3))
    assert [event.step for event in found if event.kind == "match"] == [0, 3, 6]
