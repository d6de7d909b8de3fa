"""Damaged data files, as readers and `verify` meet them."""

import re
import shutil

import numpy as np
import pytest

import empress
from empress.query import verify
from tests.storage.runs import data_file, flip, log_of, write_step, write_steps


def values(kind, step):
    block = np.random.default_rng(step).random((20, 30))
    return np.ma.masked_less(block, 0.2) if kind == "masked" else block


def write(path, kind):
    with empress.create(path, "r") as run:
        run.define("u", compression="gzip" if kind == "compressed" else None)
        for step in range(3):
            with run.step(step):
                empress.write("u", values(kind, step))


@pytest.mark.parametrize("kind", ["raw", "masked", "compressed"])
@pytest.mark.parametrize("harm", ["delete", "truncate", "empty", "swap", "foreign", "flip"])
def test_a_damaged_data_file_is_named_and_harms_nothing_else(path, tmp_path, kind, harm):
    write(path, kind)
    write(other := tmp_path / "other", kind)
    file = data_file(path, 1)
    {
        "delete": file.unlink,
        "truncate": lambda: file.write_bytes(file.read_bytes()[:5000]),
        "empty": lambda: file.write_bytes(b""),
        "swap": lambda: shutil.copy(data_file(path, 2), file),
        "foreign": lambda: shutil.copy(data_file(other, 1), file),
        "flip": lambda: flip(file, 4500),
    }[harm]()
    run = empress.open(path)["r"]
    with pytest.raises(empress.DamagedError, match=re.escape(file.name)):
        run.read("u", 1)
    assert run.chunks()["max"].tolist() == [values(kind, step).max() for step in range(3)]
    np.testing.assert_array_equal(run.read("u", 2), values(kind, 2))
    (found,) = empress.verify(path)
    assert (found.step, found.var, tuple(found.stop)) == (1, "u", (20, 30))
    assert file.name in found.problem


@pytest.mark.parametrize("kind", ["raw", "compressed"])
def test_verify_finds_a_damaged_hdf5_index(path, kind):
    write(path, kind)
    flip(data_file(path, 1), -40)
    assert set(empress.verify(path)["step"].tolist()) == {1}


def test_verify_finds_a_damaged_mask(path):
    write(path, "masked")
    (chunk,) = empress.open(path)["r"].chunks(steps=1)
    flip(data_file(path, 1), chunk.mask_offset)
    assert empress.verify(path)["step"].tolist() == [1]


@pytest.mark.parametrize("catalog", ["shards/*-000018-*", "log/*.sqlite", "log/*18.json"])
def test_verify_goes_on_past_a_damaged_catalog(path, catalog):
    write_steps(path, range(20))
    flip(data_file(path, 17), 4096)
    flip(data_file(path, 19), 4096 + 200)
    (file,) = path.glob(f"runs/r/{catalog}")
    file.write_bytes(b"rubbish")
    found = empress.verify(path)
    assert [(row.step, row.start[0]) for row in found if row.var] == [(17, 0), (19, 3)]
    assert [file.name in row.problem for row in found if not row.var] == [True]


def test_verify_checks_hidden_steps_and_no_deleted_ones(path):
    write_steps(path, range(3))
    run = empress.open(path)["r"]
    run.hide(0)
    run.delete_steps(1)
    for step in (0, 1):
        flip(data_file(path, step), 4096)
    assert empress.verify(path)["step"].tolist() == [0]


def test_verify_finishes_beside_a_job_that_compacts_and_collects(path):
    with empress.create(path, "r") as run:
        for step in range(6):
            write_step(run, step)
        flip(data_file(path, 1), 4096)
        calls = []

        def advance(size_bytes):
            calls.append(size_bytes)
            assert len(calls) < 20
            if len(calls) == 1:
                run.delete_steps(4)
                empress.gc(path)
            for _ in range(16):
                write_step(run, run.last_step + 1)

        assert [damage.step for damage in verify.verify(log_of(path), advance)] == [1]


def test_verify_shows_its_progress(path, capsys):
    write_steps(path, range(2))
    assert not empress.verify(path, progress=True)
    assert "verifying" in capsys.readouterr().err
