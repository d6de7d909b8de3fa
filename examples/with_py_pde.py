"""Add Empress to a solver that somebody else wrote: py-pde, from the "examples" extra.

mpiexec -n 2 python examples/with_py_pde.py phases.empress
"""

import itertools
import os
import sys

os.environ["NUMBA_DISABLE_JIT"] = "1"  # compiled code could not call back into Python

import numpy as np
import pde

import empress

GRID = pde.UnitGrid([45, 32], periodic=True)  # 45 does not divide evenly among ranks
DT, UPDATES, UPDATES_PER_OUTPUT = 0.05, 100, 20


class RecordedAllenCahn(pde.AllenCahnPDE):
    def __init__(self, run):
        super().__init__()
        self.run = run

    def make_post_step_hook(self, state, backend=None):
        """py-pde calls the hook on every rank, with that rank's block."""
        start = [round(low) for low, _ in state.grid.axes_bounds]  # cells are one unit wide
        updates = itertools.count(1)

        def hook(block, t, unused):
            if (n := next(updates)) % UPDATES_PER_OUTPUT == 0:
                with self.run.step(n, time=n * DT):
                    chunk = empress.write("phase", block, start=start, shape=GRID.shape)
                    empress.tag("positive_fraction", (block > 0).mean(), on=chunk)
            return block, unused

        return hook, 0.0


initial = pde.ScalarField.random_uniform(GRID, -1, 1, rng=np.random.default_rng(0))
with empress.create(sys.argv[1], run="allen-cahn", params={"dt": DT}) as run:
    final = RecordedAllenCahn(run).solve(
        initial, UPDATES * DT, dt=DT, solver="explicit_mpi", backend="numba_mpi", tracker=None
    )

if final is not None:  # py-pde gathers the field on rank 0
    stored = empress.open(sys.argv[1])["allen-cahn"]
    print(stored.tags("positive_fraction"))
    if not np.array_equal(stored.read("phase", step=UPDATES), final.data):
        sys.exit("The stored field differs from the solver's.")
    print(f"Step {UPDATES} equals the solver's own field, bit for bit.")
