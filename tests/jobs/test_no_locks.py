import shutil
import sys
from pathlib import Path

import pytest

from tests.jobs.launch import launch, output_of, script

SOURCE = """
import sqlite3
import h5py, numpy as np, pytest
from mpi4py import MPI
import empress

rank = MPI.COMM_WORLD.rank
with pytest.raises(sqlite3.OperationalError):  # the shim reaches both libraries
    sqlite3.connect(f"{rank}.sqlite").execute("create table t (x)")
with pytest.raises(OSError, match="lock"):
    h5py.File(f"{rank}.h5", "w", locking=True)

for resume in (False, True):
    with empress.create("out.empress", resume=resume, servers=2) as run:
        run.define("packed", compression="gzip")
        for n in range(10 * resume, 10 * resume + 10):
            with run.step(n):
                for var in ("plain", "packed"):
                    empress.write(var, np.full(500, n), start=(500 * rank,), shape=(1000,))
        assert len(run.chunks("plain", "max == 9")) == 2
if rank == 0:
    run = empress.open("out.empress")["run"]
    run.tag("seen", True, step=3)
    empress.gc("out.empress")
    assert (run.read("packed", 3) == 3).all() and (run.read("plain", 19) == 19).all()
    assert len(run.find("packed == 3 and plain == 3")) == 1000
    assert len(empress.verify("out.empress")) == 0
"""


@pytest.mark.skipif(sys.platform != "linux" or not shutil.which("cc"), reason="needs Linux and cc")
def test_everything_works_where_locks_fail_with_enosys(tmp_path):
    shim, source = tmp_path / "no_locks.so", Path(__file__).with_name("no_locks.c")
    output_of(launch("cc", "-shared", "-fPIC", "-o", shim, source, "-ldl", cwd=tmp_path))
    assert output_of(script(SOURCE, cwd=tmp_path, ranks=2, env={"LD_PRELOAD": str(shim)})) == ""
