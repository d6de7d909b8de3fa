"""Random histories, against NumPy laying every window over the one before."""

import contextlib
import tempfile

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import empress

SIDE, SHIFT = 10, 4  # the model's index 0 is the coordinate -SHIFT
VALUES = {"i2": [0, 1, -1, 7], "f4": [0.0, -0.0, np.nan, 7.0], "c16": [0, 7, 1j, np.nan]}
EVENTS = ["step"] * 6 + ["abort", "rewind", "resume", "delete", "hide"]


def boxes(ndim):
    ends = st.lists(st.integers(0, SIDE), min_size=2, max_size=2, unique=True).map(sorted)
    return st.tuples(*[ends.map(lambda pair: slice(*pair))] * ndim)


def shifted(box):
    return empress.Box([s.start - SHIFT for s in box], [s.stop - SHIFT for s in box])


@settings(max_examples=max(30, settings.default.max_examples // 2))
@given(st.data(), st.sampled_from(list(VALUES)), st.integers(1, 3), st.booleans(), st.booleans())
def test_every_step_reads_as_the_overlay(data, dtype, ndim, background, compressed):
    values = np.array(VALUES[dtype], dtype)
    fill = values[data.draw(st.integers(0, 3))]
    rng = np.random.default_rng(data.draw(st.integers(0, 99)))
    with tempfile.TemporaryDirectory() as path:
        run = empress.create(path, background=background)
        codec = "gzip" if compressed else None
        run.define("s", dtype=dtype, stitch=True, fill=fill, compression=codec)
        states, gone, step = {-1: (np.full((SIDE,) * ndim, fill), None)}, set(), 0
        for event in ["step", *data.draw(st.lists(st.sampled_from(EVENTS), max_size=20))]:
            shown = sorted(states.keys() - gone - {-1})
            if event == "resume":
                run.close()
                run = empress.create(path, resume=True, background=background)
            elif event in ("delete", "hide") and len(shown) > 1:
                gone.add(victim := data.draw(st.sampled_from(shown[:-1])))
                (run.hide if event == "hide" else run.delete_steps)(victim)
            elif event == "abort" and not background:
                with contextlib.suppress(KeyError), run.step(step):
                    empress.write("s", rng.choice(values, (SIDE,) * ndim), (-SHIFT,) * ndim)
                    raise KeyError
            else:
                if event == "rewind":
                    run.rewind(step := data.draw(st.integers(0, step)))
                    states = {n: state for n, state in states.items() if n < step}
                    gone &= states.keys()
                field, bounds = states[step - 1]
                field, box = field.copy(), data.draw(boxes(ndim))
                changed = rng.random(field[box].shape) < data.draw(st.sampled_from([0, 0.05, 1]))
                field[box][changed] = rng.choice(values, changed.sum())
                with run.step(step, time=step):
                    empress.write("s", np.asfortranarray(field[box]), shifted(box).start)
                states[step] = field, shifted(box).hull(bounds or shifted(box))
                step += 1
        run.close()
        empress.gc(path)
        with empress.open(path)["run"] as stored:
            for step in states.keys() - gone - {-1}:
                check(stored, step, *states[step], data.draw(boxes(ndim)))


def check(run, step, field, bounds, box):
    assert run.variables["s"].bounds_at(step) == bounds
    whole = field[tuple(slice(s.start + SHIFT, s.stop + SHIFT) for s in bounds.slices)]
    assert run.read("s", step).tobytes() == whole.tobytes()
    assert run.read("s", time=step, box=shifted(box)).tobytes() == field[box].tobytes()
    for where, hit in {"abs(s) > 2": abs(whole) > 2, "abs(s) != 7": abs(whole) != 7}.items():
        cells = run.find(where, steps=step)
        assert cells.index.tolist() == (np.argwhere(hit) + bounds.start).tolist()
        assert cells["s"].tobytes() == whole[hit].tobytes()
