"""Count the hot cells of each step of hot_spots.py, in parallel, and tag the step with the count.

mpiexec -n 2 python examples/hot_volume.py hot_spots.empress drift
"""

import sys

from mpi4py import MPI

import empress

HOT_K = 600

store, name = sys.argv[1:]
comm = MPI.COMM_WORLD
run = empress.open(store, comm=comm)[name]

for step in run.steps()["step"]:
    # Each rank is dealt a share of the chunks that can hold a hot cell, and reads no others.
    mine = run.chunks("temperature", f"max > {HOT_K}", steps=[step], deal=True)
    count = comm.reduce(sum(int((chunk.read() > HOT_K).sum()) for chunk in mine))
    if comm.rank == 0:
        run.tag("hot_volume", count, step=step)
        print(f"step {step}: {count} cells above {HOT_K} K")
