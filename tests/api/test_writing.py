import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import empress

NAMES = ["E+", "ρ", "a/b", "../x", "..", ".", "x'; drop table", "=1+1", "<b>", 'a"b', "%2F", "and"]


def write_steps(run, numbers, value=0):
    for number in numbers:
        with run.step(number, time=number / 2):
            empress.tag("made", value, on=empress.write("v", np.full(2, value)))


def test_a_step_is_visible_whole_when_its_block_ends(path):
    with empress.create(path) as run:
        with run.step(0) as step:
            step.tag("hot", True, on=step.write("v", np.ones(3)))
            assert not empress.open(path)["run"].chunks()
        assert len(empress.open(path)["run"].chunks(where="tag.hot")) == 1


def test_a_step_that_raises_leaves_nothing_and_the_run_goes_on(path):
    with empress.create(path) as run:
        with pytest.raises(ZeroDivisionError), run.step(0):
            empress.tag("made", "text", on=empress.write("v", np.ones((400, 400)))) or 1 / 0
        assert (run.last_step, len(run.chunks()), len(run.tags())) == (None, 0, 0)
        write_steps(run, [0])
    assert run.read("v").tolist() == [0, 0]


def test_a_second_run_of_the_same_name_is_refused_and_changes_nothing(path):
    with empress.create(path) as run:
        write_steps(run, [0])
    before = {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}
    with pytest.raises(empress.RunExistsError, match="resume=True"):
        empress.create(path)
    assert before == {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def test_a_rewind_supersedes_steps_and_their_tags_with_the_next_commit(path):
    with empress.create(path, resume=True) as run:
        write_steps(run, range(10))
    with empress.create(path, resume=True) as run:
        assert run.last_step == 9
        run.rewind(5)
        assert empress.open(path)["run"].last_step == 9
        write_steps(run, range(5, 8), value=1)
    run = empress.open(path)["run"]
    assert run.steps()["step"].tolist() == list(range(8))
    assert run.chunks()["max"].tolist() == run.tags()["value"].tolist() == [0] * 5 + [1] * 3


@pytest.mark.parametrize(
    ("number", "time", "message"),
    [
        (4, None, r"already committed.*rewind\(4\)"),
        (3, None, "must rise"),
        (5, 1.0, "never falls"),
        (5.0, None, "integer"),
        (5, math.nan, "finite"),
    ],
)
def test_step_numbers_rise_and_time_never_falls(path, number, time, message):
    with empress.create(path) as run:
        write_steps(run, [4])
        with pytest.raises(empress.EmpressError, match=message), run.step(number, time):
            pass
        write_steps(run, [5])


def test_tag_values_come_back_as_they_were_given(path):
    values = [None, False, -(2**63), 2**64 - 1, 0.1, "ρ\n", b"\0\xff", (1, 2.5, 2**63 + 1), ()]
    given = [*values, np.True_, np.uint8(3), np.float32(0.5), np.str_("x"), np.arange(2), [4]]
    with empress.create(path) as run, run.step(0):
        for number, value in enumerate(given):
            empress.tag(f"t{number:02}", value)
    expected = [*values, True, 3, 0.5, "x", (0, 1), (4,)]
    assert repr([tag.value for tag in run.tags()]) == repr(expected)
    for number, value in list(enumerate(expected))[1:]:
        assert len(run.steps(f"tag.t{number:02} = $x", params={"x": value})) == 1


def test_values_that_cannot_be_compared_do_not_match(path):
    with empress.create(path, params={"huge": 10**400, "unset": None}) as run, run.step(0):
        empress.tag("pair", [1, np.True_], on=empress.write("v", 1.0))
    assert not run.chunks(where="tag.pair > ['a'] or param.unset < param.unset or max > param.huge")


def test_integers_and_floats_mix_in_a_tag_and_lose_nothing(path):
    values = [1, 0.5, 2**53 + 1, 2**64 - 1, -(2**63), 2.0**53]
    with empress.create(path) as run:
        for number, value in enumerate(values):
            with run.step(number):
                empress.tag("x", value)
    assert run.tags("x")["value"].tolist() == values
    for value in values:
        assert [t.value for t in run.tags("x", f"value = {value}")] == [value]


def test_thousands_of_boxes_are_tagged_in_one_call(path):
    start = np.arange(3000)[:, None] * 2
    with empress.create(path) as run, run.step(0):
        empress.tag_boxes("size", pd.Series(range(3000)) / 2, var="v", start=start, stop=start + 1)
        for first in range(0, 6000, 100):
            empress.write("v", np.zeros(100), first, 6000)
    assert np.array_equal(run.tags("size")["start"], start)
    assert [chunk.start for chunk in run.chunks("v", "tag.size between 24 and 25")] == [
        (0,),
        (100,),
    ]


def test_worker_threads_write_into_the_open_step(path):
    with empress.create(path) as run, run.step(0), ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: empress.write("v", np.array([i]), (i,), (200,)), range(200)))
    assert run.read("v").tolist() == list(range(200))


@pytest.mark.parametrize("name", NAMES)
def test_any_name_stays_text(path, name):
    with empress.create(path, run=name, params={name: 1}) as run, run.step(0):
        empress.tag(name, name, on=empress.write(name, np.ones(2)))
    assert list(path.parent.iterdir()) == [path]
    assert len(list((path / "runs").iterdir())) == 1
    store = empress.open(path)
    odd, text = '"' + name.replace('"', '""') + '"', "'" + name.replace("'", "''") + "'"
    where = f"run = {text} and var = {text} and tag.{odd} = {text} and param.{odd} = 1"
    (chunk,) = store.query(f"chunks where {where}")
    assert (chunk.run, chunk.var, chunk.read().tolist()) == (name, name, [1, 1])
    assert store[name].tags(name, var=name)[0].value == name
