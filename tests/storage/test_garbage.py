import os

import numpy as np
import pytest

import empress
from empress.storage import compaction
from tests.storage import faulty
from tests.storage.runs import check_steps, data_file, log_of, python, write_step, write_steps

LARGE = np.ones(2**18)


def actions(found):
    return {(row.reason, row.action) for row in found}


def test_a_dry_run_lists_what_gc_then_removes(path):
    write_steps(path, range(4))
    empress.open(path)["r"].delete_steps([1, 2])
    before = faulty.image_of(path)
    planned = empress.gc(path, dry_run=True)
    assert faulty.image_of(path) == before
    assert actions(planned) == {("superseded", "would remove")}
    assert empress.gc(path)["file"].tolist() == planned["file"].tolist()
    assert len(before) - len(faulty.image_of(path)) == 2
    check_steps(empress.open(path)["r"], [0, 3])


def test_an_open_step_a_pending_rewind_and_hidden_steps_keep_their_files(path):
    with empress.create(path, "r") as run:
        for step in range(3):
            write_step(run, step)
        run.hide(0)
        run.rewind(2)
        with run.step(2):
            empress.write("large", LARGE)
            assert actions(empress.gc(path)) == {("may be live", "kept")}
        run.show(0)
        assert run.read("large", 2).all()
    assert not empress.verify(path)


@pytest.mark.parametrize("work", ["step", "tags"])
def test_gc_between_any_two_operations_of_a_transaction_harms_nothing(path, work):
    write_steps(path, range(13))
    with faulty.Disk(path).watching() as disk:
        disk.fault = lambda number, call: empress.gc(path)
        if work == "step":
            write_steps(path, [13], resume=True)
        else:
            with empress.open(path)["r"].tagging() as batch:
                batch.tag("note", 1, step=0)
    run = empress.open(path)["r"]
    check_steps(run, range(13 + (work == "step")))
    assert work == "step" or len(run.tags("note")) == 1


def test_a_step_that_gc_declared_dead_cannot_commit(path):
    with empress.create(path, "r") as run:
        with pytest.raises(empress.AbortedError), run.step(0):  # noqa: PT012
            empress.write("large", LARGE)
            assert actions(empress.gc(path, older_than=0)) == {("aborted", "removed")}
        write_step(run, 1)
    check_steps(empress.open(path)["r"], [1])


def test_gc_removes_what_a_killed_job_left(path):
    code = """
        with empress.create(sys.argv[1], "r") as run:
            write_step(run, 0)
            with run.step(1):
                empress.write("large", np.ones(2**18))
                os.kill(os.getpid(), 9)
    """
    assert python(code, path).returncode == -9
    assert actions(empress.gc(path)) == {("aborted", "removed")}
    assert empress.history(path)["type"].tolist() == ["fence", "commit", "abort"]
    check_steps(empress.open(path)["r"], [0])


def test_gc_frees_space_on_a_full_disk(path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(compaction, "compact", lambda log, tail=False: None)
        write_steps(path, range(16))
        empress.open(path)["r"].delete_steps(3)

    def full(number, call):
        if call != "fsync":
            faulty.fill_up(0)(number, call)

    with faulty.Disk(path).watching() as disk:
        disk.fault = full
        empress.gc(path)
    assert not data_file(path, 3).exists()


def test_gc_keeps_the_steps_of_a_log_that_has_lost_its_end(path):
    write_steps(path, range(5))
    for number in (4, 5, 6, 7):
        os.unlink(log_of(path).record_path(number))
    assert actions(empress.gc(path, older_than=0)) == {("not in the log", "kept")}
    assert empress.verify(path)["step"].tolist() == [2, 3]
    empress.rebuild(path)
    check_steps(empress.open(path)["r"], range(5))
