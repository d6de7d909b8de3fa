"""Each mistake raises an EmpressError that says what to do, and damages nothing."""

import numpy as np
import pytest

import empress
from empress import Box, tag, tag_boxes, write

T = "temperature"
BLOCK = np.ones((2, 2, 2))

IN_A_STEP = [
    (lambda: write(T, BLOCK, (7, 0, 0)), r"\(9, 2, 2\) lies outside"),
    (lambda: write(T, BLOCK, (-1, 0, 0)), "lies outside"),
    (lambda: write(T, BLOCK, (2**70, 0, 0)), "64-bit"),
    (lambda: write(T, BLOCK, (0.5, 0, 0)), "integers"),
    (lambda: write(T, BLOCK, (0, 0)), "2 axes"),
    (lambda: write(T, BLOCK), "pass start="),
    (lambda: write(T, BLOCK[0], (0, 0)), "3 axes"),
    (lambda: write(T, BLOCK * 1j, (0, 0, 0)), "dtype float64"),
    (lambda: write("x", np.array(["a"])), "unsupported dtype"),
    (lambda: write("x", np.zeros(2, "M8[s]")), "unsupported dtype"),
    (lambda: write("x", np.ma.zeros(2, "i4,f8")), "unsupported dtype"),
    (lambda: write("x", None), "unsupported dtype"),
    (lambda: write("x", [[1], [1, 2]]), "not an array"),
    (lambda: write("x", BLOCK, (0, 0, 0), (-1, 2, 2)), "negative"),
    (lambda: write("x", np.ones((1,) * 20), (0,) * 20), "at most 16 axes"),
    (lambda: write("narrow", [1e300]), "dtype float32"),
    (lambda: write("", BLOCK), "non-empty text"),
    (lambda: write(BLOCK, "x"), "non-empty text"),
    (lambda: write("a\nb", BLOCK), "printable"),
    (lambda: tag("energy", "high"), "type number"),
    (lambda: tag("blob", 1), "type bool"),
    (lambda: tag("x", {"a": 1}), "cannot hold a dict"),
    (lambda: tag("x", 1j), "cannot hold a complex"),
    (lambda: tag("x", 2**64), "64 bits"),
    (lambda: tag("x", np.ones(1000)), "as a variable"),
    (lambda: tag("x", 1, on=BLOCK), "what write"),
    (lambda: tag("x", 1, box=np.s_[:2]), "needs var="),
    (lambda: tag("x", 1, var=T, box=np.s_[-1]), "negative"),
    (lambda: tag("x", 1, var=T, box=np.s_[0, 0, 0, 0]), "4 axes"),
    (lambda: tag_boxes("x", [1, 2], var=T, start=[[0] * 3], stop=[[1] * 3]), "2 values"),
    (lambda: tag_boxes("x", 1, var=T, start=[[0.5] * 3], stop=[[1] * 3]), "integer arrays"),
]

AT_COMMIT = [
    (lambda: [write(T, BLOCK, (i, 0, 0)) for i in (0, 1)], r"0:2, 0:2, 0:2.*1:3, 0:2, 0:2"),
    (lambda: [write("x", 1) for _ in range(2)], "overlap"),
    (lambda: [write("x", [1], 9), write("x", [1], 0, 5)], "outside"),
    (lambda: tag("x", 1, var="temperatur"), "temperatur"),
]

READING = [
    (lambda run: run.chunks("temprature"), 'did you mean "temperature"'),
    (lambda run: run.read("Temperature"), 'did you mean "temperature"'),
    (lambda run: run.variables["temp"], '"temperature"'),
    (lambda run: run.tags("frnt"), 'did you mean "front"'),
    (lambda run: run.chunks(T, "tag.blub"), 'did you mean "blob"'),
    (lambda run: run.chunks(T, "param.dtt > 1"), 'did you mean "dt"'),
    (lambda run: run.chunks(T, "maxx > 1"), 'did you mean "max"'),
    (lambda run: run.chunks(T, "blob"), "write tag.blob"),
    (lambda run: run.chunks(T, "max >"), "expected"),
    (lambda run: run.chunks(T, "max > 'a'"), "type number"),
    (lambda run: run.chunks(T, "max > var"), "cannot be compared"),
    (lambda run: run.chunks(T, "run < var and run > step"), "cannot be compared"),
    (lambda run: run.chunks(T, "max > $x"), "params="),
    (lambda run: run.chunks(T, "max > $x", params=900), "maps names"),
    (lambda run: run.chunks(T, "max > $x", params={"x": 1j}), "a parameter is"),
    (lambda run: run.chunks(T, lambda c: True), "is text"),
    (lambda run: run.chunks("max > 900"), "where="),
    (lambda run: run.tags("value > 1"), "where="),
    (lambda run: run.chunks(T, steps="all"), "steps"),
    (lambda run: run.chunks(T, limit=-1), "limit"),
    (lambda run: run.chunks(T, order_by="maks", limit=0), "maks"),
    (lambda run: run.chunks(T, box=np.s_[-2:]), "never count from the end"),
    (lambda run: run.chunks()["maxx"], 'did you mean "max"'),
    (lambda run: run.read(T, 9), "nearest: 3"),
    (lambda run: run.read(T, 1, time=0.1), "not both"),
    (lambda run: run.read(T, np.s_[:2]), "integer"),
    (lambda run: run.read(T, box=np.s_[8]), "outside"),
    (lambda run: run.read(T, box=Box((0, 0, 0), (9, 1, 1))), "outside"),
    (lambda run: run.read(T, box=np.s_[::2]), "stride"),
    (lambda run: run.read(T, box=[(0, 1), (0, 1)]), "tuple of slices"),
    (lambda run: run.read(T, box=(True,)), "tuple of slices"),
    (lambda run: run.read(T, out=np.empty(3)), r"shape \(8, 6, 4\)"),
    (lambda run: run.read(T, fill="x"), "not a value of float64"),
    (lambda run: run.read(T, fill=[[1], [1, 2]]), "not a value of float64"),
    (lambda run: run.tag("x", 1, var=T), "needs step="),
    (lambda run: run.tag("x", 1, step=9), "no step"),
    (lambda run: run.tag("energy", "high"), "type number"),
    (lambda run: run.tag("x", 1, var=T, step=0, box=np.s_[20:]), "outside"),
]


def test_a_refused_call_adds_nothing_and_the_step_goes_on(path, store):
    with empress.create(path, "blast", resume=True) as run:
        run.define("narrow", dtype="f4")
        with run.step(4):
            for row in (0, 2):  # the second time, `write` knows the variable and takes a shortcut
                for call, message in IN_A_STEP:
                    with pytest.raises(empress.UsageError, match=message):
                        call()
                write(T, BLOCK, (row, 0, 0))
    assert (len(run.chunks(steps=4)), len(run.tags(steps=4)), len(run.chunks())) == (2, 0, 10)


@pytest.mark.parametrize(("call", "message"), AT_COMMIT)
def test_a_step_that_contradicts_itself_aborts(path, store, call, message):
    with empress.create(path, "blast", resume=True) as run:
        with pytest.raises(empress.EmpressError, match=message), run.step(4):
            call()
        assert (run.last_step, len(run.chunks())) == (3, 8)


@pytest.mark.parametrize(("call", "message"), READING)
def test_a_bad_question_says_what_is_wrong(run, call, message):
    with pytest.raises(empress.EmpressError, match=message):
        call(run)
    assert (len(run.refresh().chunks()), len(run.tags())) == (8, 13)


def test_writing_needs_an_open_step_of_an_open_run(path):
    with empress.create(path) as run:
        with run.step(0) as step:
            chunk = write("v", 1)
            with pytest.raises(empress.UsageError, match="still open"), run.step(1):
                pass
        for call in (lambda: write("v", 1), lambda: tag("x"), lambda: step.write("v", 1)):
            with pytest.raises(empress.UsageError, match=r"with run\.step"):
                call()
        with run.step(1), pytest.raises(empress.UsageError, match=r"run\.tag"):
            tag("x", on=chunk)
    with pytest.raises(empress.UsageError, match="resume=True"), run.step(2):
        pass


def test_an_unknown_run_suggests_near_names(store):
    with pytest.raises(empress.NotFoundError, match='did you mean "blast"'):
        store["blst"]
    with pytest.raises(empress.NotFoundError, match='"blast", "calm"'):
        store[0]


def test_a_folder_that_is_not_a_store_is_refused(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    for call in (empress.open, empress.create):
        for place in (tmp_path, tmp_path / "notes.txt"):
            with pytest.raises(empress.EmpressError, match=tmp_path.name):
                call(place)
    with pytest.raises(empress.NotFoundError, match="no store"):
        empress.open(tmp_path / "absent")
    assert [file.name for file in tmp_path.iterdir()] == ["notes.txt"]


def test_a_newer_format_asks_for_an_upgrade(path, store):
    (path / "empress.json").write_text('{"format": 99}')
    for call in (empress.open, empress.create):
        with pytest.raises(empress.FormatError, match=r"99.*upgrade"):
            call(path)


def test_every_public_error_is_an_empress_error():
    errors = [getattr(empress, name) for name in empress.__all__ if name.endswith("Error")]
    assert all(issubclass(error, empress.EmpressError) for error in errors)
