"""Hot spots that drift and diffuse in a periodic 3-D box, written and tagged with Empress.

mpiexec -n 4 python examples/hot_spots.py hot_spots.empress
"""

import itertools
import sys

import numpy as np
from mpi4py import MPI

import empress

N, BLOCK = 128, 32  # cells along an edge of the box, and of a block
OUTPUTS, UPDATES_PER_OUTPUT = 12, 6
WIND = (0.3, 0.2, 0.1)  # cells per update
DIFFUSIVITY = 0.02
SPOTS = [((20, 24, 30), 900), ((56, 84, 80), 750), ((100, 50, 110), 500)]  # centre, excess in K
AMBIENT_K, HOT_K = 300.0, 600.0

comm = MPI.COMM_WORLD
first, last = N * comm.rank // comm.size, N * (comm.rank + 1) // comm.size  # this rank's slab


def initial_temperature():
    x, y, z = np.ogrid[first:last, :N, :N]
    return AMBIENT_K + sum(
        excess * np.exp(-((x - i) ** 2 + (y - j) ** 2 + (z - k) ** 2) / 128)
        for (i, j, k), excess in SPOTS
    )


def with_halo(slab):
    """The slab with one more cell on every side, from the neighbouring ranks along x."""
    padded = np.pad(slab, 1, mode="wrap")
    left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    comm.Sendrecv(padded[-2], right, recvbuf=padded[0], source=left)
    comm.Sendrecv(padded[1], left, recvbuf=padded[-1], source=right)
    return padded


def update(slab):
    """One explicit step of upwind advection and central diffusion."""
    t = with_halo(slab)
    upwind = t[:-2, 1:-1, 1:-1], t[1:-1, :-2, 1:-1], t[1:-1, 1:-1, :-2]
    downwind = t[2:, 1:-1, 1:-1], t[1:-1, 2:, 1:-1], t[1:-1, 1:-1, 2:]
    new = (1 - sum(WIND) - 6 * DIFFUSIVITY) * slab
    for speed, behind, ahead in zip(WIND, upwind, downwind, strict=True):
        new += (speed + DIFFUSIVITY) * behind + DIFFUSIVITY * ahead
    return new


def output(slab):
    for i, j, k in itertools.product(range(0, len(slab), BLOCK), *[range(0, N, BLOCK)] * 2):
        block = slab[i : i + BLOCK, j : j + BLOCK, k : k + BLOCK]
        chunk = empress.write("temperature", block, start=(first + i, j, k))
        if block.max() > HOT_K:
            empress.tag("hot_cells", (block > HOT_K).sum(), on=chunk)

    peak, owner = comm.allreduce((slab.max(), comm.rank), MPI.MAXLOC)
    if comm.rank == owner:
        i, j, k = np.unravel_index(slab.argmax(), slab.shape)
        empress.tag("peak", peak, var="temperature", box=(first + i, j, k))


temperature = initial_temperature()
with empress.create(sys.argv[1], run="drift", params={"wind": WIND}, servers=2) as run:
    run.define("temperature", shape=(N, N, N), dtype="f8", units="K")
    for n in range(OUTPUTS):
        with run.step(n, time=n * UPDATES_PER_OUTPUT):
            output(temperature)
        for _ in range(UPDATES_PER_OUTPUT):
            temperature = update(temperature)

if comm.rank == 0:
    print(f"{comm.size} ranks wrote {OUTPUTS} steps of {N}×{N}×{N} cells to {sys.argv[1]}")
