import concurrent.futures
import json
import os
import shutil

import pytest

import empress
from empress.storage import layout
from empress.storage.records import Abort, Commit
from tests.storage.runs import check_steps, log_of, write_steps


def analyst_tx():
    return layout.transaction_name(layout.new_job("analyst"), 1)


def test_the_loser_of_a_number_takes_the_next(path):
    write_steps(path, [0])
    first, second = log_of(path), log_of(path)
    early, late = first.load(), second.load()
    (winner,) = first.append(early, Commit(tx=analyst_tx()))
    news = second.append(late, Commit(tx=analyst_tx()))
    assert news[0] == winner
    assert [record.number for record in news] == [4, 5]


@pytest.mark.parametrize("abort_first", [True, False])
def test_a_transaction_gets_one_record_however_many_try(path, abort_first):
    write_steps(path, [0])
    tx = analyst_tx()
    attempts = [Abort(tx=tx, reason="silence"), Commit(tx=tx)][:: 1 if abort_first else -1]
    states = [log_of(path).load() for _ in attempts]
    verdicts = [log_of(path).append(s, r)[-1] for s, r in zip(states, attempts, strict=True)]
    assert verdicts[0] == verdicts[1]
    assert isinstance(verdicts[0], Abort) == abort_first
    assert log_of(path).listing().head == 4


def test_a_slow_writer_cannot_reuse_a_number_that_compaction_freed(path):
    write_steps(path, [0])
    slow = log_of(path)
    state = slow.load()
    write_steps(path, range(1, 40), resume=True)
    assert not os.path.exists(slow.record_path(state.head + 1))
    head = slow.listing().head
    assert slow.append(state, Commit(tx=analyst_tx()))[-1].number == head + 1
    assert not slow.listing().stale
    check_steps(empress.open(path)["r"], range(40))


def test_a_record_left_under_a_freed_number_is_never_believed(path, tmp_path):
    write_steps(path, range(3))
    shutil.copy(log_of(path).record_path(2), tmp_path / "record")
    write_steps(path, range(3, 20), resume=True)
    shutil.copy(tmp_path / "record", log_of(path).record_path(7))
    check_steps(empress.open(path)["r"], range(20))


def test_threads_that_append_at_once_lose_nothing(path):
    write_steps(path, [0])

    def tag(worker):
        run = empress.open(path)["r"]
        for n in range(25):
            run.tag("mark", worker * 100 + n, step=0)

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(tag, range(4)))
    found = sorted(empress.open(path)["r"].tags("mark")["value"])
    assert found == [worker * 100 + n for worker in range(4) for n in range(25)]


@pytest.mark.parametrize("harm", ["delete", "truncate", "edit", "swap"])
def test_a_damaged_record_is_named(path, harm):
    write_steps(path, range(3))
    record = log_of(path).record_path(3)
    with open(log_of(path).record_path(2 if harm == "swap" else 3), "rb") as file:
        data = file.read()
    os.unlink(record)
    if harm != "delete":
        with open(record, "wb") as file:
            file.write(
                {
                    "truncate": data[:50],
                    "edit": data.replace(b'"step":1', b'"step":7'),
                    "swap": data,
                }[harm]
            )
    with pytest.raises(empress.DamagedError, match=r"000000000003\.json"):
        empress.open(path)["r"].steps()


def test_a_run_from_a_newer_release_is_refused_even_without_its_store(path):
    write_steps(path, [0])
    log = log_of(path)
    with open(log.record_path(1), "w") as file:
        json.dump({"format": layout.FORMAT + 1, "something": "new"}, file)
    with pytest.raises(empress.FormatError, match="upgrade"):
        empress.open(log.folder.path)["r"]
