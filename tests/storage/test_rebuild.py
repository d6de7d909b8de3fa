import contextlib
import errno
import os
import random
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest

import empress
from empress.storage import compaction, disk
from tests import model
from tests.storage import faulty
from tests.storage.runs import (
    check_steps,
    data_file,
    field,
    flip,
    log_of,
    python,
    write_step,
    write_steps,
)


def lose_log(path):
    shutil.rmtree(path / "runs/r/log")


def check_data(path, steps):
    """The steps and their chunks are back, whatever became of their tags."""
    run = empress.open(path)["r"]
    assert run.steps()["step"].tolist() == list(steps)
    assert run.chunks("u")["max"].tolist() == [field(n)[r, -1] for n in steps for r in (2, 5)]
    for step in steps:
        np.testing.assert_array_equal(run.read("u", step), field(step))


def check_mended(path, steps):
    check_data(path, steps)
    assert not empress.rebuild(path)
    empress.gc(path, older_than=0)
    assert not empress.verify(path)
    write_steps(path, [99], resume=True)
    check_data(path, [*steps, 99])


@pytest.mark.parametrize("harm", ["delete", "truncate", "foreign"])
@pytest.mark.parametrize("name", ["log/*18.json", "log/*21.json", "log/*.sqlite", "shards/*18-s0*"])
def test_any_one_file_of_the_catalog_can_be_made_anew(path, tmp_path, name, harm):
    write_steps(path, range(20))
    write_steps(tmp_path / "other", range(20))
    (file,), (foreign,) = (store.glob(f"runs/r/{name}") for store in (path, tmp_path / "other"))
    data = {"truncate": file.read_bytes()[:200], "foreign": foreign.read_bytes()}.get(harm)
    file.unlink()
    if data:
        file.write_bytes(data)
    assert empress.verify(path)
    assert empress.rebuild(path)
    if name.endswith("json"):
        check_steps(empress.open(path)["r"], range(20))
    check_mended(path, range(20))


@pytest.mark.parametrize("seed", range(8))
def test_a_random_run_comes_back_from_its_data_files(path, seed):
    rng = random.Random(seed)
    with empress.create(path, "r") as run:
        history = model.History(run, rng)
        for _ in range(20):
            rng.choice([history.step] * 4 + [history.rewind, history.abort, history.tag_run])()
        with run.step(1000):
            empress.write("last", np.ones(3))
    before = [(c.step, c.var, c.box, repr(c.min), repr(c.max), c.nans) for c in run.chunks()]
    if seed % 2:
        empress.gc(path)
    lose_log(path)
    empress.rebuild(path)
    run = empress.open(path)["r"]
    after = [(c.step, c.var, c.box, repr(c.min), repr(c.max), c.nans) for c in run.chunks()]
    assert after == before
    model.check_reads(run, history.model, rng, 20)
    assert not empress.verify(path)


def test_deleting_and_hiding_outlast_the_loss_of_the_steps_records(path):
    write_steps(path, range(20))
    run = empress.open(path)["r"]
    run.delete_steps(3)
    run.hide(4)
    run.delete_tag_type("row")
    next(path.glob("runs/r/log/*.sqlite")).unlink()
    empress.rebuild(path)
    run = empress.open(path)["r"]
    assert run.hidden_steps == [4]
    assert run.tag_types()["name"].tolist() == ["energy"]
    run.tag("row", "another type")
    run.show(4)
    check_data(path, [n for n in range(20) if n != 3])


def test_a_deleted_run_stays_deleted(path):
    write_steps(path, range(3))
    empress.open(path).delete("r")
    os.unlink(log_of(path).record_path(2))
    empress.rebuild(path)
    assert not list(empress.open(path))
    write_steps(path, [7, 8])
    lose_log(path)
    empress.rebuild(path)
    check_data(path, [7, 8])


def test_a_rewind_that_a_lost_tag_carried_is_inferred(path):
    with empress.create(path, "r") as run:
        for step in range(5):
            write_step(run, step)
        run.rewind(2)
        run.tag("restarted", True)
        write_step(run, 2)
    lose_log(path)
    empress.rebuild(path)
    check_mended(path, range(3))


@pytest.mark.parametrize("later", [[], [5]])
def test_an_aborted_step_whose_file_was_left_stays_away(path, monkeypatch, later):
    with empress.create(path, "r") as run:
        write_step(run, 0)
        with monkeypatch.context() as patch:
            patch.setattr(disk, "discard", lambda path: None)
            with pytest.raises(empress.AbortedError), run.step(1):  # noqa: PT012
                empress.write("u", field(1)[:3], (0, 0), (6, 8))
                empress.write("u", field(1)[:3], (1, 0), (6, 8))
        for step in later:
            write_step(run, step)
    lose_log(path)
    empress.rebuild(path)
    check_mended(path, [0, *later])


def test_the_step_of_a_job_that_was_fenced_off_stays_away(path, monkeypatch):
    early = empress.create(path, "r")
    write_step(early, 0)
    with empress.create(path, "r", resume=True) as late:
        with monkeypatch.context() as patch, contextlib.suppress(empress.EmpressError):
            patch.setattr(disk, "discard", lambda path: None)
            with early:
                write_step(early, 1)
        write_step(late, 2)
    lose_log(path)
    empress.rebuild(path)
    check_mended(path, [0, 2])


@pytest.mark.parametrize("name", ["log/*3.json", "shards/*2-s0*"])
def test_nothing_changes_while_the_data_files_are_away(path, tmp_path, name):
    write_steps(path, range(4))
    next(path.glob(f"runs/r/{name}")).unlink()
    (path / "runs/r/data").rename(tmp_path / "tape")
    before = faulty.image_of(path)
    with pytest.raises(empress.DamagedError, match="drop-incomplete"):
        empress.rebuild(path)
    assert faulty.image_of(path) == before
    (tmp_path / "tape").rename(path / "runs/r/data")
    empress.rebuild(path)
    check_mended(path, range(4))


def test_a_file_that_comes_back_after_a_rebuild_is_kept_and_recovered(path, tmp_path):
    write_steps(path, range(4))
    (file := data_file(path, 1)).rename(tmp_path / "tape")
    os.unlink(log_of(path).record_path(3))
    empress.rebuild(path)
    check_data(path, [0, 2, 3])
    (tmp_path / "tape").rename(file)
    empress.gc(path, older_than=0)
    empress.rebuild(path)
    check_mended(path, range(4))


@pytest.mark.skipif(not shutil.which("mpiexec"), reason="needs mpiexec")
def test_a_step_of_several_files_comes_back_whole_or_not_at_all(path, tmp_path):
    code = """
        from mpi4py import MPI
        row = 3 * MPI.COMM_WORLD.rank
        with empress.create(sys.argv[1], "r", ranks_per_file=1, servers=2) as run:
            for step in range(4):
                with run.step(step):
                    empress.write("u", field(step)[row : row + 3], (row, 0), (6, 8))
    """
    done = python(code, path, launcher=("mpiexec", "-n", "2"))
    assert done.returncode == 0, done.stderr
    halves = [data_file(path, step) for step in (1, 3)]
    lose_log(path)
    empress.rebuild(whole := Path(shutil.copytree(path, tmp_path / "whole")))
    check_mended(whole, range(4))
    for file in halves:
        file.unlink()
    with pytest.raises(empress.DamagedError, match="steps 1 are missing"):
        empress.rebuild(path)
    empress.rebuild(path, drop_incomplete=True)
    check_mended(path, [0, 2])
    assert len(os.listdir(path / "runs/r/data")) == 7  # gc keeps the other halves


def test_large_shards_are_not_counted_twice_by_a_later_compaction(path, monkeypatch):
    monkeypatch.setattr(compaction, "_KEEP_BYTES", 0)
    write_steps(path, range(20))
    os.unlink(log_of(path).record_path(18))
    empress.rebuild(path)
    write_steps(path, range(20, 60), resume=True)
    check_steps(empress.open(path)["r"], range(60))


def test_one_damaged_segment_costs_no_other_rows(path):
    with empress.create(path, "r") as run:
        for step in range(16):
            with run.step(step):
                empress.summarize("s", field(step))
                empress.tag("energy", step)
                for cell, value in enumerate(np.random.default_rng(step).random(20)):
                    empress.write("v", np.array([value]), (cell,), (20,))
    before = run.chunks()["max"].tolist()
    (span,) = path.glob("runs/r/log/*.sqlite")
    with contextlib.closing(sqlite3.connect(span)) as database, database:
        database.execute("update blobs set data = x'00' where id = 1")
    assert empress.rebuild(path)
    run = empress.open(path)["r"]
    assert run.chunks()["max"].tolist() == before
    assert len(run.tags("energy")) == 16


def test_a_chunk_that_cannot_be_measured_is_missed_by_no_query(path):
    write_steps(path, range(3))
    flip(data_file(path, 1), 4096)
    lose_log(path)
    empress.rebuild(path)
    assert empress.open(path)["r"].chunks("u", "max > 1e9")["step"].tolist() == [1]


def test_a_rebuild_that_is_cut_short_anywhere_can_be_run_again(path, tmp_path, monkeypatch):
    monkeypatch.setattr(compaction, "SMALLEST_SPAN", 4)
    write_steps(path, range(4))
    lose_log(path)
    images = set()
    start = faulty.image_of(path)
    with faulty.Disk(path).watching() as watched:
        watched.fault = lambda number, call: images.update(
            frozenset(image.items()) for image in (faulty.image_of(path), watched.after_power_cut())
        )
        empress.rebuild(path)
    for number, image in enumerate(images):
        empress.rebuild(copy := faulty.restore(dict(image), tmp_path / f"crash{number}"))
        check_data(copy, range(4))
    for position in range(0, len(watched.calls), 3):
        copy = faulty.restore(start, tmp_path / f"error{position}")
        with faulty.Disk(copy).watching() as failing, contextlib.suppress(empress.EmpressError):
            failing.fault = faulty.fail_once(position, errno.EIO)
            empress.rebuild(copy)
        empress.rebuild(copy)
        check_data(copy, range(4))
