import sys

import numpy as np

import empress
from tests.jobs.launch import ROOT, launch, output_of, script

SOLVER = ROOT / "examples/hot_spots.py"
SMALL = ["out.empress", "--cells", "16", "--steps", "5"]


def test_a_signal_to_one_rank_stops_all_and_resuming_changes_no_cell(tmp_path, path):
    signalled = f"""
        import runpy, signal, sys
        from mpi4py import MPI
        import empress

        def write(*block, write=empress.write, calls=[], **place):
            calls.append(block)
            if MPI.COMM_WORLD.rank == 1 and len(calls) == 2:
                signal.raise_signal(signal.SIGUSR1)
            return write(*block, **place)

        empress.write = write
        sys.argv[1:] = {SMALL!r}
        runpy.run_path({str(SOLVER)!r}, run_name="__main__")
    """
    assert "stopped after step 1" in output_of(script(signalled, cwd=tmp_path, ranks=2))
    output_of(launch(sys.executable, SOLVER, *SMALL, "--resume", cwd=tmp_path, ranks=3))
    output_of(launch(sys.executable, SOLVER, *SMALL, "--run", "unbroken", cwd=tmp_path))
    store = empress.open(path)
    assert np.array_equal(*(store[run].read("temperature", 4) for run in ("drift", "unbroken")))
