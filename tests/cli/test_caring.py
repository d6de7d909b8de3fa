import json
import sys

import pytest

import empress
from empress.cli.main import main
from tests.storage.runs import check_steps, data_file, flip, write_steps


@pytest.fixture
def command(path, capsys):
    write_steps(path, range(3))
    return lambda name, *arguments: (main([name, str(path), *arguments]), *capsys.readouterr())


def test_log_shows_every_record(command, path):
    empress.open(path)["r"].hide(1)
    rows = json.loads(command("log", "r", "--format", "json")[1])
    assert [row["type"] for row in rows] == ["fence", *["commit"] * 3, "close", "supersede"]
    assert [row["step"] for row in rows[1:4]] == [0, 1, 2]
    assert "hides the steps 1" in command("log")[1]


def test_verify_names_each_damaged_chunk_and_fails(command, path):
    assert command("verify") == (0, "every checksum is right\n", "")
    flip(data_file(path, 0), 4096)
    data_file(path, 2).unlink()
    status, out, err = command("verify")
    assert (status, err) == (1, "empress: found 3 faults\n")
    assert [line.split(", ")[1] for line in out.splitlines()] == ["step 0", "step 2", "step 2"]
    assert len(json.loads(command("verify", "--format", "json")[1])) == 3


def test_verify_shows_a_bar_on_a_terminal(command, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    assert "verifying" in command("verify")[2]


def test_gc_says_what_it_frees(command, path):
    empress.open(path)["r"].delete_steps(1)
    assert "would free" in command("gc", "--dry-run")[1]
    assert command("gc")[1].endswith("in 1 file\n")
    assert command("gc")[1].endswith("in 0 files\n")
    with pytest.raises(SystemExit):
        command("gc", "--older-than", "-1")


def test_a_damaged_log_leads_to_rebuild(command, path):
    assert command("rebuild")[1] == "the catalog is intact\n"
    (path / "runs/r/log/000000000003.json").unlink()
    for name in ("log", "gc"):
        status, _, err = command(name)
        assert status == 1
        assert "empress rebuild" in err
    assert "for the steps 1" in command("rebuild")[1]
    check_steps(empress.open(path)["r"], range(3))


def test_rebuild_drops_steps_only_when_told_to(command, path):
    data_file(path, 1).unlink()
    next(path.glob("runs/r/shards/*2-s0*")).unlink()
    assert "--drop-incomplete" in command("rebuild")[2]
    assert "the steps 1 are left out" in command("rebuild", "--drop-incomplete")[1]
    check_steps(empress.open(path)["r"], [0, 2])
