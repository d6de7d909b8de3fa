import contextlib
import sqlite3

import numpy as np
import pyarrow.parquet as pq
import pytest

import empress
from empress.cli.main import main
from empress.interop import batches

VALUES = {
    "flag": True,
    "bare": None,
    "wide": 2**64 - 1,
    "low": -(2**53) - 1,
    "real": 0.1,
    "nan": float("nan"),
    "=note": '\'=a,"b"\nc',
    "list": (1.5, 2**53 + 1),
}


@pytest.fixture
def command(path, capsys, tmp_path, monkeypatch):
    """The runs "blast", with tags of every kind, and "copy", with none."""
    monkeypatch.chdir(tmp_path)
    for name in ("blast", "copy"):
        with empress.create(path, name) as run:
            for n in range(2):
                with run.step(n):
                    empress.write("heat", np.full((4, 4), float(n)))
                    empress.write("ids", np.array([2**64 - 1], "u8"))
    with empress.open(path)["blast"].tagging() as batch:
        for name, value in VALUES.items():
            batch.tag(name, value)
            batch.tag(name, value, step=0)
            batch.tag(name, value, step=1, var="heat", box=np.s_[1:3])
    return lambda name, *words: (main([name, str(path), *words]), *capsys.readouterr())


def tags(path, run="copy"):
    found = empress.open(path)[run].tags()
    return [(t.name, repr(t.value), t.step, t.var, t.start, t.stop) for t in found]


@pytest.mark.parametrize("source", ["query", "sql", "export"])
def test_tags_that_were_written_out_are_read_back(command, path, tmp_path, source):
    file = tmp_path / ("out/tags.parquet" if source == "export" else "tags.csv")
    if source == "export":
        assert command("export", "out")[0] == 0
    else:
        text = "tags"
        if source == "sql":
            text = """from tags where value_int is null
                union all by name select * exclude (value) from tags where value_int is not null"""
        file.write_text(command(source, text, "--format", "csv")[1])
    assert command("tag", "--from", str(file), "--run", "copy") == (0, "added 24 tags\n", "")
    assert sorted(map(repr, tags(path))) == sorted(map(repr, tags(path, "blast")))


def test_exports_round_nothing(command, tmp_path):
    assert command("export", "out")[0] == command("export", "out.db")[0] == 0
    chunks = pq.ParquetFile(tmp_path / "out/chunks.parquet").read().to_pylist()
    assert [(c["max"], c["max_int"]) for c in chunks[:2]] == [(0.0, None), (None, 2**64 - 1)]
    with contextlib.closing(sqlite3.connect(tmp_path / "out.db")) as database:
        found = database.execute("select distinct value_int from tags where value_int").fetchall()
        assert set(found) == {(str(2**64 - 1),), (-(2**53) - 1,)}
        assert database.execute("select stop from chunks").fetchone() == ("[4, 4]",)


@pytest.mark.parametrize("out", ["out", "out.db"])
def test_an_export_replaces_only_with_force_and_only_whole(command, tmp_path, monkeypatch, out):
    assert command("export", out)[0] == 0
    assert "--force" in command("export", out)[2]
    assert command("export", out, "--force")[0] == 0
    before = sorted(tmp_path.rglob("*"))

    def full(*arguments):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(batches, "batches", full)
    assert "No space" in command("export", out, "--force")[2]
    assert sorted(tmp_path.rglob("*")) == before


def test_force_spares_a_folder_of_other_files(command, tmp_path):
    (tmp_path / "work").mkdir()
    (tmp_path / "work/thesis.tex").touch()
    assert "thesis.tex" in command("export", "work", "--force")[2]
    assert (tmp_path / "work/thesis.tex").exists()


@pytest.mark.parametrize(
    ("header", "cells"),
    [
        ("box", '"1:3,:"'),
        ("start,stop", '"[1, 0]",3 4'),
        ("start_0,start_1,stop_0,stop_1", "1,0,3.0,4"),
        ("X0, X1, Y0, Y1", "1, 3, 0, 4"),
    ],
)
def test_a_box_has_several_forms(command, path, tmp_path, header, cells):
    (tmp_path / "f.csv").write_text(f"\ufeffvalue,step,{header}\r\n\r\n2.5,1,{cells}\r\n")
    assert empress.import_tags(path, "f.csv", run="copy", name="eddy", var="heat") == 1
    assert tags(path) == [("eddy", "2.5", 1, "heat", (1, 0), (3, 4))]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a,2,0,heat,0,9,0,1", "outside"),
        ("a,2,7,heat,0,1,0,1", "7"),
        ("a,2,0,haet,0,1,0,1", "heat"),
        ("a,two,0,heat,0,1,0,1", "--type"),
        ('b,"1,5",0,heat,0,1,0,1', "not a number"),
        ("a,2,0.5,heat,0,1,0,1", "whole"),
        ("a,2,0,heat,0,1,0,", "differ"),
        ("a,2,0", "3 cells"),
        (",2,0,heat,0,1,0,1", "no name"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_committed(command, path, tmp_path, row, message):
    (tmp_path / "f.csv").write_text(f"name,value,step,var,x0,x1,y0,y1\na,1,0,heat,0,1,0,1\n\n{row}")
    status, _, error = command("tag", "--from", "f.csv", "--run", "copy")
    assert (status, tags(path)) == (1, [])
    assert "line 4" in error
    assert message in error


def test_the_commands_tag_replace_and_untag(command, path):
    box = ("--step", "1", "--var", "heat", "--box", "0:2")
    for words in (("ok", "True"), ("f", "1", *box), ("f", "-2.5", *box, "--replace")):
        assert command("tag", "--run", "copy", *words)[0] == 0
    assert [tag[:2] for tag in tags(path)] == [("ok", "True"), ("f", "-2.5")]
    assert command("tag", "hot", "--run", "copy", "--where", "max > 0")[1] == "added 3 tags\n"
    for words in (("ok",), ("f", *box), ("hot", "--where", "step >= 0")):
        assert command("untag", "--run", "copy", *words)[0] == 0
    assert tags(path) == []
    assert "--run" in command("tag", "ok")[2]
