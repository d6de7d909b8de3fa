"""Each file operation of each kind of work fails in turn, as in SQLite's own tests.

A crash is a copy of the folder taken just before the operation, so no handler runs after it.
"""

import contextlib
import errno
import itertools
import shutil
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pytest

import empress
from empress.storage import compaction
from tests.storage import faulty
from tests.storage.runs import check_steps, data_file, log_of, write_step, write_steps


class Shown(NamedTuple):
    steps: tuple[int, ...] = ()
    notes: int = 0


class Promise:
    """What the run may show, given what its user has been told so far."""

    def __init__(self, shown):
        self.allowed = {shown}

    @contextlib.contextmanager
    def changing_to(self, shown):
        before = self.allowed
        self.allowed = before | {shown}
        try:
            yield
        except empress.OutcomeUnknownError:
            raise
        except empress.EmpressError:
            self.allowed = before
            raise
        self.allowed = {shown}


class Work(NamedTuple):
    prepare: Callable
    before: Shown
    do: Callable


def three_steps(path):
    write_steps(path, range(3))


def create(path, promise):
    with empress.create(path, "r") as run, promise.changing_to(Shown((0,))):
        write_step(run, 0)


def commit(path, promise):
    with empress.create(path, "r", resume=True) as run, promise.changing_to(Shown((0, 1, 2, 3))):
        write_step(run, 3)


def rewind(path, promise):
    with empress.create(path, "r", resume=True) as run, promise.changing_to(Shown((0, 5))):
        run.rewind(1)
        write_step(run, 5)


def tag(path, promise):
    with promise.changing_to(Shown((0, 1, 2), 1)):
        empress.open(path)["r"].tag("note", 1, step=0)


def delete(path, promise):
    with promise.changing_to(Shown((0, 2))):
        empress.open(path)["r"].delete_steps(1)


def spans_due(path):
    with pytest.MonkeyPatch.context() as patch:
        write_steps(path, range(3))
        patch.setattr(compaction, "compact", lambda log, tail=False: None)
        write_steps(path, [3], resume=True)


def compact(path, promise):
    compaction.compact(log_of(path))


def leftovers(path):
    """Superseded steps, and the files of a step whose job is gone."""
    write_steps(path, range(3))
    with contextlib.suppress(RuntimeError), empress.create(path, "r", resume=True) as run:
        run.rewind(1)
        write_step(run, 5)
        raise RuntimeError  # aborts the job's second transaction, and leaves the run open
    newest = data_file(path, 5)
    shutil.copy(newest, str(newest).replace("-000001-", "-000003-"))


def gc(path, promise):
    empress.gc(path, older_than=0)


WORK = {
    "create": Work(lambda path: None, Shown(), create),
    "commit and compaction": Work(three_steps, Shown((0, 1, 2)), commit),
    "rewind": Work(lambda path: write_steps(path, range(2)), Shown((0, 1)), rewind),
    "tag": Work(three_steps, Shown((0, 1, 2)), tag),
    "delete": Work(three_steps, Shown((0, 1, 2)), delete),
    "compaction": Work(spans_due, Shown((0, 1, 2, 3)), compact),
    "gc": Work(leftovers, Shown((0, 5)), gc),
}


@pytest.fixture(autouse=True)
def _narrow_spans(monkeypatch):
    """Two levels of spans within eight records."""
    monkeypatch.setattr(compaction, "SMALLEST_SPAN", 4)
    monkeypatch.setattr(compaction, "_FAN_IN", 2)


class Sweep:
    def __init__(self, work, scratch):
        self.work = work
        self._folders = (scratch / str(number) for number in itertools.count())
        root = faulty.restore({}, next(self._folders))
        work.prepare(root / "out")
        self._start = faulty.image_of(root)

    @contextlib.contextmanager
    def restored(self, image):
        root = faulty.restore(image, next(self._folders))
        yield root
        shutil.rmtree(root)

    def crashes(self, **options):
        """Returns how many operations there are, and how many different images they can leave."""
        promise, images = Promise(self.work.before), {}

        def photograph(number=None, call=None):
            for image in (faulty.image_of(root), *map(disk.after_power_cut, faulty.POWER_CUTS)):
                key = frozenset(image.items())
                images[key] = images.get(key, promise.allowed) & promise.allowed

        with self.restored(self._start) as root, faulty.Disk(root, **options).watching() as disk:
            disk.fault = photograph
            self.work.do(root / "out", promise)
            with disk.unwatched():
                photograph()
        for image, allowed in images.items():
            with self.restored(dict(image)) as root:
                shown = resume(root / "out", check(root / "out", allowed))
                empress.gc(root / "out", older_than=0)
                check(root / "out", {shown})
        return len(disk.calls), len(images)

    def calls(self):
        with self.restored(self._start) as root, faulty.Disk(root).watching() as disk:
            self.work.do(root / "out", Promise(self.work.before))
        return disk.calls

    def fail(self, fault):
        """The power goes too: once after the error, and once after the next job's first step."""
        promise = Promise(self.work.before)
        with self.restored(self._start) as root, faulty.Disk(root).watching() as disk:
            disk.fault = fault
            with contextlib.suppress(empress.EmpressError):
                self.work.do(root / "out", promise)
            disk.fault = lambda number, call: None
            after_error = disk.after_power_cut()
            with disk.unwatched():
                shown = check(root / "out", promise.allowed)
            shown = resume(root / "out", shown)
            after_resuming = disk.after_power_cut()
        for image, allowed in ((after_error, promise.allowed), (after_resuming, {shown})):
            if image != self._start or self.work.before not in allowed:
                with self.restored(image) as root:
                    check(root / "out", allowed)


def check(path, allowed):
    shown = Shown()
    if (path / "empress.json").exists() and "r" in (store := empress.open(path)):
        run = store["r"]
        notes = int(np.sum(run.tags()["name"] == "note"))
        shown = Shown(tuple(run.steps()["step"].tolist()), notes)
        check_steps(run, shown.steps)
    assert shown in allowed
    return shown


def resume(path, shown):
    write_steps(path, [9], resume=True)
    return shown._replace(steps=(*shown.steps, 9))


@pytest.mark.parametrize("name", WORK)
def test_a_crash_or_a_power_cut_at_any_operation_keeps_every_promise(tmp_path, name):
    operations, images = Sweep(WORK[name], tmp_path).crashes()
    print(f"{name}: {operations} operations, {images} images")
    assert operations > 5


@pytest.mark.parametrize("name", WORK)
def test_an_io_error_in_any_operation_keeps_every_promise(tmp_path, name):
    sweep = Sweep(WORK[name], tmp_path)
    for position in range(len(sweep.calls())):
        sweep.fail(faulty.fail_once(position, errno.EIO))


@pytest.mark.parametrize("name", WORK)
def test_a_disk_that_fills_at_any_operation_keeps_every_promise(tmp_path, name):
    sweep = Sweep(WORK[name], tmp_path)
    positions = [n for n, call in enumerate(sweep.calls()) if call in faulty.NEED_SPACE]
    print(f"{name}: {len(positions)} operations need space")
    for position in positions:
        sweep.fail(faulty.fill_up(position))


@pytest.mark.parametrize(
    "part", [".h5", "-s0.sqlite", "/.tmp-", "/data$", "/shards$", "/log$", "/r$", "/runs$", "/out$"]
)
def test_the_sweep_notices_a_missing_fsync(tmp_path, part):
    with pytest.raises((AssertionError, empress.EmpressError)):
        Sweep(WORK["create"], tmp_path).crashes(ignores_sync=lambda path: part in f"{path}$")
