import contextlib
import os
import random
import signal
import subprocess
import sys

import numpy as np
import pytest

import empress
from empress.live.cycles import (
    IllegalTransitionError,
    LifeCycle,
    Move,
    Net,
    Subscription,
    failures,
)
from empress.storage import journal
from empress.storage.journal import Journal
from tests.live.cycles.killing import killed_at

NET = Net("n", [("write", "created", "written"), ("read", "written", "written")])


@pytest.fixture
def cycle(tmp_path):
    return LifeCycle(tmp_path / "journal", NET, actor="me")


def test_a_batch_is_published_whole_or_not_at_all(cycle):
    cycle.publish("create", ["a", "b"])
    with pytest.raises(IllegalTransitionError, match='cannot read "b": that needs'):
        cycle.publish_all([("write", "a"), ("read", "b")])
    assert LifeCycle(cycle.journal.folder).items("created") == ["a", "b"]


@pytest.mark.parametrize(
    "move", [("create", 5), ("create",), ("create", "a", "x"), Move("create", "a", 0, {"k": NET})]
)
def test_a_malformed_move_is_refused(cycle, move):
    with pytest.raises(empress.UsageError):
        cycle.publish_all([move])


def test_provenance_is_a_table_that_takes_conditions(cycle):
    cycle.publish("create", np.array(["a", "b"]))
    cycle.publish("write", "b", detail={"bytes": np.int64(9)})

    assert cycle.history("b").values("transition") == ["create", "write"]
    assert cycle.history(where="detail.bytes > $n", params={"n": 5}).values("seq") == [3]
    assert len(cycle.history(where="actor = 'me' and not transition like 'w%'")) == 2
    assert cycle.tokens("place = 'written'")[0].detail == {"bytes": 9}
    with pytest.raises(empress.NotFoundError, match="transition"):
        cycle.history(where="seq < 0 and transiton = 'x'")


def test_a_journal_keeps_to_its_net(cycle):
    cycle.publish("create", "a")
    with pytest.raises(empress.ConflictError, match="another net"):
        LifeCycle(cycle.journal.folder, Net("other", []))


def test_a_long_journal_has_few_files_and_opens_from_a_checkpoint(cycle, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda descriptor: None)
    for n in range(1100):
        cycle.publish("create", str(n), detail={"n": n})
    assert len(os.listdir(cycle.journal.folder)) < 20
    assert cycle.journal.checkpoint()[0] > 800

    again = LifeCycle(cycle.journal.folder)
    assert again.detail("7") == {"n": 7}
    assert again.history().values("item") == [str(n) for n in range(1100)]
    with pytest.raises(IllegalTransitionError):
        again.publish("create", "7")


def test_a_slow_writer_cannot_reuse_a_number_that_a_merge_freed(tmp_path):
    quick = Journal(str(tmp_path))
    assert all(quick.publish(n, b"%d" % n) for n in range(1, 18))
    assert not Journal(str(tmp_path)).publish(3, b"late")
    assert [data for _, data in quick.read(0)] == [b"%d" % n for n in range(1, 18)]


def test_damage_and_newer_formats_are_named(cycle, tmp_path, monkeypatch):
    cycle.publish("create", "a")
    cycle.publish("create", "b")
    first = min((tmp_path / "journal").iterdir())
    with monkeypatch.context() as patch:
        patch.setattr(journal, "FORMAT", 0)
        with pytest.raises(empress.FormatError, match="upgrade"):
            LifeCycle(first.parent)
    first.write_bytes(first.read_bytes()[:-1] + b"?")
    with pytest.raises(empress.DamagedError, match="checksum"):
        LifeCycle(first.parent)
    first.unlink()
    with pytest.raises(empress.DamagedError, match="batch 1 is missing"):
        LifeCycle(first.parent)


RACER = """
import sys
from empress.live.cycles import IllegalTransitionError, LifeCycle
cycle = LifeCycle(sys.argv[1])
print(flush=True)
sys.stdin.read()
for n in range(80):
    cycle.publish("read", "shared")
    try:
        cycle.publish("create", str(n))
        print(n)
    except IllegalTransitionError:
        pass
"""


def test_of_racing_processes_exactly_one_wins_each_token(cycle):
    cycle.publish_all([("create", "shared"), ("write", "shared")])
    command, pipe = [sys.executable, "-c", RACER, cycle.journal.folder], subprocess.PIPE
    with contextlib.ExitStack() as stack:
        racers = [
            stack.enter_context(subprocess.Popen(command, stdin=pipe, stdout=pipe))
            for _ in range(3)
        ]
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            racer.stdin.close()
        won = [int(n) for racer in racers for n in racer.stdout.read().split()]
    assert [racer.returncode for racer in racers] == [0] * 3
    assert sorted(won) == list(range(80))
    assert cycle.history().values("seq") == list(range(1, 2 + 3 * 80 + 80 + 1))


def test_a_handler_gets_its_transitions_or_its_item_and_keeps_its_place(cycle):
    cycle.publish_all([("create", "a"), ("create", "b"), ("write", "b"), ("write", "a")])
    writes, of_a = [], []
    Subscription(cycle, "writes", writes.append, transition="write").poll()
    Subscription(cycle, "a", of_a.append, item="a").poll()
    cycle.publish("read", "a")
    Subscription(cycle, "a", of_a.append, item="a").poll()

    assert [event.item for event in writes] == ["b", "a"]
    assert [event.transition for event in of_a] == ["create", "write", "read"]


def test_a_failing_handler_is_retried_and_reported_and_holds_up_no_other_item(cycle, caplog):
    cycle.publish_all([("create", "a"), ("create", "b"), ("write", "a"), ("write", "b")])
    seen, broken = [], {"a"}

    def handler(event):
        if event.item in broken:
            raise RuntimeError("no licence")
        seen.append(event.seq)

    subscription = Subscription(cycle, "h", handler, retry_s=0)
    assert (subscription.poll(), subscription.poll()) == (2, 0)
    (row,) = failures(LifeCycle(cycle.journal.folder))
    assert (row.item, row.attempts, row.waiting) == ("a", 2, 2)
    assert "no licence" in row.error
    assert "no licence" in caplog.text

    broken.clear()
    Subscription(cycle, "h", handler).poll()
    assert seen == [2, 4, 1, 3]
    assert not failures(cycle)


def test_a_killed_publisher_loses_nothing_that_it_acknowledged(cycle, tmp_path):
    cycle.publish("create", "first")
    program = f"""
from empress.live.cycles import LifeCycle, cycle as module
module._MIN_REPLAY = 100
cycle = LifeCycle({cycle.journal.folder!r})
while True:
    n = len(cycle.items())
    cycle.publish_all([("create", str(n)), ("write", str(n))])
    with open("acknowledged", "a") as file:
        print(n, file=file)
"""
    assert set(killed_at(random.Random(1).sample(range(1, 200), 12), program, tmp_path)) == {
        -signal.SIGKILL
    }
    cycle.refresh()
    assert set((tmp_path / "acknowledged").read_text().split()) <= set(cycle.items("written"))
    assert cycle.items("created") == ["first"]


def test_a_killed_handler_misses_no_event_and_keeps_each_items_order(cycle, tmp_path):
    for transition in ("create", "write", "read"):
        cycle.publish(transition, list("abcdefgh"))
    program = f"""
import os, random
from empress.live.cycles import LifeCycle, Subscription, failures, handlers
handlers._SAVE_EVERY_S = 0
def handler(event):
    if random.random() < 0.3:
        raise RuntimeError
    with open("seen", "a", buffering=1) as file:
        file.write(f"{{event.item}} {{event.seq}}\\n")
        os.fsync(file.fileno())
cycle = LifeCycle({cycle.journal.folder!r})
subscription = Subscription(cycle, "h", handler, retry_s=0)
subscription.poll()
subscription.run(lambda: not failures(cycle), poll_s=0)
"""
    points = random.Random(2).choices(range(1, 25), k=15)
    statuses = killed_at([*points, 0], program, tmp_path)
    assert (statuses[0], statuses[-1]) == (-signal.SIGKILL, 0)
    seen = [line.split() for line in (tmp_path / "seen").read_text().splitlines()]
    for item in "abcdefgh":
        own = [int(seq) for name, seq in seen if name == item]
        assert own == sorted(own)
        assert sorted(set(own)) == cycle.history(item).values("seq")
