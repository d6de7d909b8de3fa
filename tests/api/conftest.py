import shutil

import numpy as np
import pytest

import empress


def _field():
    return np.arange(8 * 6 * 4, dtype="f8").reshape(8, 6, 4)


@pytest.fixture
def field():
    return _field()


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """Run "blast": steps 0 to 3 of `field + 1000 * step`, in halves. Run "calm": no step."""
    path, field = tmp_path_factory.mktemp("original"), _field()
    with empress.create(path, run="blast", params={"dt": 0.01, "mesh": {"kind": "amr"}}) as run:
        run.define("temperature", shape=field.shape, dtype="f8", units="K")
        for n in range(4):
            with run.step(n, time=0.1 * n):
                empress.write("temperature", field[:4] + 1000 * n, start=(0, 0, 0))
                chunk = empress.write("temperature", field[4:] + 1000 * n, start=(4, 0, 0))
                empress.tag("blob", n % 2 == 1, on=chunk)
                empress.tag("front", n / 4, var="temperature", box=np.s_[n : n + 1, :, :])
                empress.tag("energy", 1.5 * n)
        run.tag("converged", True)
    empress.create(path, run="calm", params={"dt": 0.5}).close()
    return path


@pytest.fixture
def store(path, original):
    """A copy of `original`, which costs far less than its commits."""
    return empress.open(shutil.copytree(original, path))


@pytest.fixture
def run(store):
    return store["blast"]
