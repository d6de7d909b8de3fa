import contextlib
import shutil
import sqlite3

import numpy as np
import pytest

import empress
from tests.storage.runs import check_steps, write_steps


def test_a_shard_is_plain_sqlite(path):
    write_steps(path, [1])
    (shard,) = path.glob("runs/r/shards/*")
    with contextlib.closing(sqlite3.connect(shard)) as database:
        query = "select var, rows, low, high, start, stop from segments where kind = 'chunks'"
        assert database.execute(query).fetchall() == [("u", 2, 100, 147, "[0, 0]", "[6, 8]")]


@pytest.mark.parametrize("harm", ["delete", "truncate", "swap"])
def test_a_damaged_shard_is_named(path, harm):
    write_steps(path, range(2))
    shard, other = sorted(path.glob("runs/r/shards/*"))
    if harm == "delete":
        shard.unlink()
    elif harm == "truncate":
        shard.write_bytes(shard.read_bytes()[:1024])
    else:
        shutil.copy(other, shard)
    run = empress.open(path)["r"]
    with pytest.raises(empress.DamagedError, match=shard.name):
        run.chunks()
    assert len(run.chunks(steps=1)) == 2


@pytest.mark.parametrize("steps", [1, 15], ids=["shard", "span"])
def test_no_flipped_byte_changes_an_answer(path, steps):
    write_steps(path, range(steps))
    (shard,) = path.glob("runs/r/*/*.sqlite")
    intact, caught = shard.read_bytes(), 0
    for position in np.random.default_rng(0).choice(np.flatnonzero(bytearray(intact)), 150):
        flipped = bytearray(intact)
        flipped[position] ^= 0x10
        shard.unlink()
        shard.write_bytes(flipped)
        try:
            check_steps(empress.open(path)["r"], range(steps))
        except empress.EmpressError as error:
            caught += shard.name in str(error)
    assert caught > 75
