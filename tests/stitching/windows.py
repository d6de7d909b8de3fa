import numpy as np

import empress


def put(run, step, values, start=0, time=None):
    """One step that hands over one window of "s"."""
    with run.step(step, time):
        empress.write("s", np.asarray(values, "i4"), start)


def stored(run, step):
    return [(chunk.start, chunk.stop) for chunk in run.chunks("s", steps=step)]
