import contextlib
import sqlite3

import numpy as np
import pytest

import empress
from empress.cli.main import main
from empress.interop.stitch_file import StitchFile

SCHEMA = """
    create table globals (absolute_tolerance, relative_tolerance, first_time, last_time);
    create table times (timestamp, time);
    create table fields (field_id, field, type, length, no_value_int, no_value_real);
    create table blocks (field_id, timestamp, x_min, y_min, z_min, x_max, y_max, z_max, state);
    insert into times values (1, 2.0), (2, 1.0), (3, 3.0);
    insert into fields values (1, 'spin', 2, 1, -1, null), (2, 'flow', 3, 2, null, null);
"""


@pytest.fixture
def source(tmp_path):
    """Its times were written out of order, and two blocks of one time overlap."""
    blocks = [
        (1, 1, 0, 0, 0, 3, 1, 1, np.array([1, 2, 3], "<i8").tobytes()),
        (1, 1, 1, 0, 0, 2, 1, 1, np.array([9], "<i8").tobytes()),
        (1, 2, -1, 0, 0, 1, 1, 1, np.array([7, 7], "<i8").tobytes()),
        (2, 2, 0, 0, 0, 2, 2, 1, np.arange(8, dtype="<f8").tobytes()),
    ]
    with contextlib.closing(sqlite3.connect(tmp_path / "weld.st")) as database, database:
        database.executescript(SCHEMA)
        database.executemany("insert into blocks values (?,?,?,?,?,?,?,?,?)", blocks)
    return tmp_path / "weld.st"


def test_blocks_overlay_by_time_and_then_by_row(source, path):
    run = empress.import_stitch(source, path)
    assert (run.name, run.steps()["time"].tolist()) == ("weld", [1, 2, 3])
    assert run.read("spin", time=1).ravel().tolist() == [7, 7]
    assert run.read("spin", time=3).ravel().tolist() == [7, 1, 9, 3]
    assert run.read("flow", box=np.s_[:, :, 0]).tolist() == [[[0, 1], [4, 5]], [[2, 3], [6, 7]]]
    assert np.isnan(run.read("flow", box=np.s_[5, 5, 5])).all()
    empress.verify(path)


def test_the_spparks_sample_matches_an_independent_decoding(real_data, path):
    file = real_data / "potts_cubic.st"
    run = empress.import_stitch(file, path, run="potts")
    with contextlib.closing(sqlite3.connect(f"file:{file}?immutable=1", uri=True)) as database:
        rows = database.execute(
            "select time, x_min, x_max, y_min, y_max, z_min, z_max, state "
            "from blocks join times using (timestamp) order by time, blocks.rowid"
        ).fetchall()
    field, states = np.full([max(row[i] for row in rows) for i in (2, 4, 6)], -1), {}
    for time, x0, x1, y0, y1, z0, z1, state in rows:
        target = field[x0:x1, y0:y1, z0:z1]
        target[...] = np.frombuffer(state, "<i4").reshape(target.shape, order="F")
        states[time] = field.copy()
    assert len(states) == len(run.steps()) == 11
    for time, state in states.items():
        np.testing.assert_array_equal(run.read("site", time=time), state)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        ("drop table blocks", "not a Stitch file"),
        ("update blocks set state = x'00' where rowid = 4", "1 bytes instead of 64"),
        ("update blocks set x_max = -9", "beyond its stop"),
        ("update blocks set x_max = null", "must be integers"),
        ("update fields set type = 8", "type 8"),
        ("delete from times where timestamp = 2", "not listed"),
        ("update times set time = null", "the time None"),
        (slice(0), "not a SQLite database"),
        (slice(-100), "damaged"),
        (slice(-4096), "damaged"),
    ],
)
def test_a_bad_file_is_named_and_leaves_nothing(source, path, harm, message):
    if isinstance(harm, slice):
        source.write_bytes(source.read_bytes()[harm])
    else:
        with contextlib.closing(sqlite3.connect(source)) as database, database:
            database.execute(harm)
    with pytest.raises(empress.EmpressError, match=f"weld.st .*{message}"):
        empress.import_stitch(source, path)
    assert not path.exists()


def test_a_failure_halfway_leaves_no_run(source, path, monkeypatch):
    def values(self, field, block, real=StitchFile.values):
        if block.row == 1:
            raise sqlite3.OperationalError("disk I/O error")
        return real(self, field, block)

    monkeypatch.setattr(StitchFile, "values", values)
    with pytest.raises(empress.DamagedError, match="disk I/O error"):
        empress.import_stitch(source, path)
    assert list(empress.open(path)) == []
    assert not list(path.glob(".tmp-*"))


def test_the_command_takes_either_order_and_replaces_only_a_deleted_run(source, path, capsys):
    assert main(["import", str(source), str(path)]) == 0
    assert main(["import", str(path), str(source)]) == 1
    assert "exists already" in capsys.readouterr().err
    empress.open(path)["weld"].delete()
    assert main(["import", str(path), str(source)]) == 0
    assert empress.open(path)["weld"].last_step == 2
