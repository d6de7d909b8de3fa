"""A weld: grains melt and regrow (a Potts model) in a window that moves along a long plate.

No job ever holds more than its window. Each resumes the run, on any number of ranks:

    mpiexec -n 2 python examples/weld.py weld.empress
    mpiexec -n 3 python examples/weld.py weld.empress
    python examples/weld.py weld.empress --picture weld.png
"""

import argparse

import numpy as np
from mpi4py import MPI

import empress

LENGTH, WIDTH = 96, 160  # of the window; the seam runs along y = 0
STRIDE = 4  # cells a step
SWEEPS = 6  # a step
GRAIN = 5  # the size of the plate's own grains
MOLTEN, UNSEEN = 0, -1
NEIGHBOURS = [(dx, dy) for dx in (-1, 0, 1) for dy in (-1, 0, 1) if dx or dy]


def plate(x, y):
    """The grain of the untouched metal: that of the nearest seed on a jittered grid."""
    nearest, spin = np.full(x.shape, np.inf), np.zeros(x.shape, "i4")
    for dx, dy in [(0, 0), *NEIGHBOURS]:
        i, j = x // GRAIN + dx, y // GRAIN + dy
        noise = (i * 73856093 ^ j * 19349663) * 48271 % 2147483647
        distance = np.hypot((i + noise % 97 / 97) * GRAIN - x, (j + noise % 89 / 89) * GRAIN - y)
        spin = np.where(distance < nearest, 1 + noise % 100_000, spin).astype("i4")
        nearest = np.minimum(nearest, distance)
    return spin


def sweep(comm, spin, distance, random):
    """Sites near the pool take a neighbour's grain where that shortens the boundaries."""
    below, above = (
        r if 0 <= r < comm.size else MPI.PROC_NULL for r in (comm.rank - 1, comm.rank + 1)
    )
    for _ in range(4):  # a quarter of the sites at a time, so that neighbours seldom flip together
        padded = np.pad(spin, 1, "edge")
        for edge, to, halo, source in ((1, below, -1, above), (-2, above, 0, below)):
            if (got := comm.sendrecv(padded[:, edge], to, source=source)) is not None:
                padded[:, halo] = got
        around = np.stack([np.roll(padded, shift, (0, 1))[1:-1, 1:-1] for shift in NEIGHBOURS])
        offer = np.take_along_axis(around, random.integers(8, size=(1, *spin.shape)), 0)[0]
        is_better = (around == offer).sum(axis=0) >= (around == spin).sum(axis=0)
        mobility = np.clip((1.7 - distance) / 0.7, 0, 1) ** 2
        flips = is_better & (random.random(spin.shape) < mobility / 4) | (spin == MOLTEN)
        spin = np.where(flips & (offer != MOLTEN), offer, spin)
        spin[distance < 1] = MOLTEN
    return spin


def weld(store, steps, comm):
    with empress.create(store, "weld", comm=comm, resume=True) as run:
        run.define("spin", dtype="i4", stitch=True, fill=UNSEEN)
        first = 0 if run.last_step is None else run.last_step + 1
        low, high = (WIDTH * r // comm.size - WIDTH // 2 for r in (comm.rank, comm.rank + 1))
        for n in range(first, first + steps):
            box = empress.Box((STRIDE * n - LENGTH, low), (STRIDE * n, high))
            x, y = np.mgrid[box.slices]
            spin = run.read("spin", box=box) if n else np.full(box.shape, UNSEEN, "i4")
            spin = np.where(spin == UNSEEN, plate(x, y), spin)
            random = np.random.default_rng([n, comm.rank])
            for moment in n + np.arange(SWEEPS) / SWEEPS:
                ahead = x - (STRIDE * moment - 36)
                distance = np.hypot(ahead / np.where(ahead > 0, 18, 34), y / 30)
                spin = sweep(comm, spin, distance, random)
            with run.step(n, time=0.01 * n):
                empress.write("spin", spin, start=box.start)  # only what changed is stored


def draw(store, picture):
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    run = empress.open(store)["weld"]
    spin, bounds = run.read("spin"), run.variables["spin"].bounds_at(run.last_step)
    colours = colormaps["tab20"](spin % 20)
    colours[spin == MOLTEN] = (0, 0, 0, 1)
    figure = Figure(figsize=(10, 3), layout="constrained")
    axes = figure.subplots()
    (left, bottom), (right, top) = bounds.start, bounds.stop
    extent = left, right, bottom, top
    axes.imshow(colours.swapaxes(0, 1), origin="lower", extent=extent, interpolation="nearest")
    axes.axvline(right - LENGTH, color="black", linestyle="--")
    title = f"Grains after step {run.last_step}. The last window lies right of the dashed line."
    axes.set(xlabel="x", ylabel="y", title=title)
    figure.savefig(picture, dpi=110)
    stored, handed = run.chunks("spin").nbytes, len(run.steps()) * LENGTH * WIDTH * spin.itemsize
    print(f"saved {picture}: {bounds}, stored in {stored / handed:.0%} of the windows' bytes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("store", nargs="?", default="weld.empress")
    parser.add_argument("--steps", type=int, default=50, help="how many this job adds")
    parser.add_argument("--picture", help="afterwards, draw the whole plate into this file")
    arguments = parser.parse_args()
    weld(arguments.store, arguments.steps, MPI.COMM_WORLD)
    if arguments.picture and MPI.COMM_WORLD.rank == 0:
        draw(arguments.store, arguments.picture)
