import argparse
import csv
import io
import json
import subprocess
import sys

import numpy as np
import pytest

import empress
from empress.cli.main import main, parser


@pytest.fixture
def command(path, capsys):
    """Runs a command on a small store, and returns its status, output and errors."""
    with empress.create(path, "blast", params={"dt": 0.01}) as run:
        run.define("heat", units="K")
        for n in range(3):
            with run.step(n, time=n / 2):
                for row in (0, 2):
                    empress.write("heat", np.full((2, 3), 10.0 * n + row), (row, 0), (4, 3))
        with run.step(3):
            empress.write("=1+1", np.uint64(2**64 - 1))
            empress.write("odd", [np.nan], start=-5)
            empress.write("odd", [np.inf], start=0)
            empress.tag("note", 'a,"b"\n\x1b[2J')
            empress.tag("raw", b"\xff")

    def call(name, *arguments):
        return main([name, str(path), *arguments]), *capsys.readouterr()

    return call


def rows(command, *arguments):
    status, out, err = command(*arguments, "--format", "json")
    assert (status, err) == (0, "")
    return json.loads(out, parse_constant=pytest.fail)


def test_ls_lists_runs_or_the_steps_of_one(command):
    assert [(row["run"], row["steps"]) for row in rows(command, "ls")] == [("blast", 4)]
    assert [row["time"] for row in rows(command, "ls", "blast")] == [0, 0.5, 1, None]
    assert "closed" in command("ls")[1]


def test_info_describes_variables_tags_and_parameters(command):
    status, out, _ = command("info")
    assert status == 0
    for text in ('run "blast"', "param.dt", "heat", "float64", "(4, 3)", "288 B", "note"):
        assert text in out


def test_query_takes_filters_and_parameters(command):
    filters = ["--run", "blast", "--var", "heat", "--box", "2:4,:", "--steps", "0:2"]
    (row,) = rows(command, "query", "chunks where max > $x", "--param", "x=5", *filters)
    assert (row["step"], row["start"], row["max"]) == (1, [2, 0], 12)


def test_a_box_may_begin_with_a_negative_coordinate(command):
    (row,) = rows(command, "query", "chunks", "--var", "odd", "--box", "-9:-1")
    assert row["start"] == [-5]


def test_json_is_one_strict_array_that_rounds_nothing(command):
    found = rows(command, "query", "chunks where step = 3")
    assert [row["max"] for row in found] == [2**64 - 1, None, "Infinity"]
    assert rows(command, "query", "chunks where max < 0") == []


def test_csv_keeps_names_and_values_as_text(command):
    def column(query, name):
        out = command("query", query, "--format", "csv")[1]
        return [row[name] for row in csv.DictReader(io.StringIO(out))]

    assert column("chunks where max > 1e19 limit 1", "var") == ["'=1+1"]
    assert column("chunks where max > 1e19 limit 1", "max") == [str(2**64 - 1)]
    assert column("tags", "value") == ['a,"b"\n\x1b[2J', "ff"]


def test_a_table_has_one_line_a_row_and_no_control_characters(command):
    out = command("query", "tags")[1]
    assert len(out.splitlines()) == 3
    assert "\x1b" not in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["query", "chunks where max >"], "expected"),
        (["query", "max > 3"], '"chunks"'),
        (["query", "chunks", "--var", "haet"], 'did you mean "heat"'),
        (["query", "chunks", "--box", "a:b"], "0:64,:,32"),
        (["query", "chunks", "--box", "0:4:2"], "stride"),
        (["query", "chunks", "--steps", "x"], "10:20"),
        (["query", "chunks", "--param", "x"], "NAME=VALUE"),
        (["query", "chunks where max > $x"], "--param x="),
        (["query", "chunks order by nothing", "--format", "json"], "nothing"),
        (["ls", "blst"], 'did you mean "blast"'),
        (["info", "blst"], 'did you mean "blast"'),
    ],
)
def test_a_failure_prints_its_cause_and_no_answer(command, arguments, message):
    status, out, err = command(*arguments)
    assert (status, out) == (1, "")
    assert message in err


def test_the_program_fails_without_a_traceback(path):
    done = subprocess.run([sys.executable, "-m", "empress", "ls", path], capture_output=True)
    assert (done.returncode, done.stdout) == (1, b"")
    assert done.stderr.decode() == f"empress: there is no store at {path}\n"


def test_every_command_and_option_has_help():
    (commands,) = (a for a in parser()._actions if isinstance(a, argparse._SubParsersAction))
    for name, command in commands.choices.items():
        assert command.description, name
        assert f"empress {name} " in command.epilog, f"{name} has no example"
        assert [action.dest for action in command._actions if not action.help] == []
        assert command.format_help()
