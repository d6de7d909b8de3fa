"""A run with every kind of variable that does not fit a plain array, and what each should be."""

import numpy as np

import empress

STEPS, TIMES = [0, 10, 20], [0.0, 0.5, 1.5]
HEAT = np.arange(3 * 8 * 6 * 4, dtype="f8").reshape(3, 8, 6, 4)
WIDE = 2**60 + 1
NAN = np.nan

EXPECTED = {
    "heat": HEAT,
    "fields/E/x": -HEAT.astype("f4"),
    "count": np.arange(3),
    "rare": [[NAN, NAN], [1, 2], [NAN, NAN]],
    "growing": [[0, NAN, NAN], [0, 1, NAN], [0, 1, 2]],
    "masked": [[1, NAN, 3]] * 3,
    "holes": [[NAN, 0, 255, NAN]] * 3,
    "roaming": [[7, 7, NAN, NAN], [NAN, 7, 7, NAN], [NAN, NAN, 7, 7]],
    "var.time": [5, 5, 5],
}


def write(path):
    with empress.create(path, "odd", params={"dt": 0.5}) as run:
        place = {"axes": ("x", "y", "z"), "axis_units": "m", "origin": (1, 2, 3)}
        run.define("heat", HEAT.shape[1:], "f8", units="K", spacing=(0.5, 0.25, -2), **place)
        run.define(
            "fields/E/x", HEAT.shape[1:], "f4", compression="gzip", spacing=(0.5, 0.25, -2), **place
        )
        run.define("never", (2,), "f8")
        for n, (step, time) in enumerate(zip(STEPS, TIMES, strict=True)):
            with run.step(step, time=time):
                for i, j in (0, 3), (3, 8):
                    for k in 0, 3:
                        empress.write("heat", HEAT[n, i:j, k : k + 3], start=(i, k, 0))
                    empress.write("fields/E/x", -HEAT[n, i:j].astype("f4"), start=(i, 0, 0))
                empress.write("count", np.int64(n))
                empress.write("time", 5.0)
                empress.write("growing", np.arange(n + 1.0))
                empress.write("masked", np.ma.array([1, 2, 3], "i4", mask=[0, 1, 0]))
                empress.write("holes", np.array([0, 255], "u1"), start=(1,), shape=(4,))
                empress.write("roaming", np.full(2, 7.0), start=(n - 2,))
                empress.summarize("speed", HEAT[n])
                empress.tag("front", n, var="heat", box=np.s_[n : n + 2, 1:3])
                empress.tag("energy", 1.5 * n)
                if n == 1:
                    empress.write("rare", np.array([1, 2], "i2"))
                    empress.write("ids", np.array([WIDE]))
    return path
