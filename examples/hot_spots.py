"""Hot spots that drift and diffuse in a periodic 3-D box, written and tagged with Empress.

mpiexec -n 4 python examples/hot_spots.py hot_spots.empress

SIGUSR1 stops all ranks after the same step, and --resume goes on from there.
"""

import argparse
import itertools
import signal

import numpy as np
from mpi4py import MPI

import empress

BLOCK = 32  # cells along an edge of a block
WIND = (0.3, 0.2, 0.1)  # cells per update
SPOTS = [((20, 24, 30), 900), ((56, 84, 80), 750), ((100, 50, 110), 500)]  # centre, excess in K
SPOTS_EDGE = 128  # the edge of the box in which those centres are given
AMBIENT_K, HOT_K = 300.0, 600.0


def initial_temperature(first, last, n):
    x, y, z = (axis * SPOTS_EDGE / n for axis in np.ogrid[first:last, :n, :n])
    return AMBIENT_K + sum(
        excess * np.exp(-((x - i) ** 2 + (y - j) ** 2 + (z - k) ** 2) / 128)
        for (i, j, k), excess in SPOTS
    )


def with_halo(comm, slab):
    """The slab with one more cell on every side, from the neighbouring ranks along x."""
    padded = np.pad(slab, 1, mode="wrap")
    left, right = (comm.rank - 1) % comm.size, (comm.rank + 1) % comm.size
    comm.Sendrecv(padded[-2], right, recvbuf=padded[0], source=left)
    comm.Sendrecv(padded[1], left, recvbuf=padded[-1], source=right)
    return padded


def update(comm, slab, diffusivity):
    """One explicit step of upwind advection and central diffusion."""
    t = with_halo(comm, slab)
    upwind = t[:-2, 1:-1, 1:-1], t[1:-1, :-2, 1:-1], t[1:-1, 1:-1, :-2]
    downwind = t[2:, 1:-1, 1:-1], t[1:-1, 2:, 1:-1], t[1:-1, 1:-1, 2:]
    new = (1 - sum(WIND) - 6 * diffusivity) * slab
    for speed, behind, ahead in zip(WIND, upwind, downwind, strict=True):
        new += (speed + diffusivity) * behind + diffusivity * ahead
    return new


def output(comm, slab, first):
    for i, j, k in itertools.product(*(range(0, edge, BLOCK) for edge in slab.shape)):
        block = slab[i : i + BLOCK, j : j + BLOCK, k : k + BLOCK]
        chunk = empress.write("temperature", block, start=(first + i, j, k))
        if block.max() > HOT_K:
            empress.tag("hot_cells", (block > HOT_K).sum(), on=chunk)

    peak, owner = comm.allreduce((slab.max(), comm.rank), MPI.MAXLOC)
    if comm.rank == owner:
        i, j, k = np.unravel_index(slab.argmax(), slab.shape)
        empress.tag("peak", peak, var="temperature", box=(first + i, j, k))


def simulate(comm, servers, args, signals):
    n = args.cells
    first, last = n * comm.rank // comm.size, n * (comm.rank + 1) // comm.size  # this rank's slab
    params = {"wind": WIND, "diffusivity": args.diffusivity}
    with empress.create(
        args.store, args.run, comm=comm, params=params, servers=servers, resume=args.resume
    ) as run:
        run.define("temperature", shape=(n, n, n), dtype="f8", units="K")
        if run.last_step is None:
            begin, slab = 0, initial_temperature(first, last, n)
        else:  # the newest step is the checkpoint
            begin, slab = run.last_step + 1, run.read("temperature", box=np.s_[first:last])

        for step in range(begin, args.steps):
            for _ in range(args.updates if step else 0):
                slab = update(comm, slab, args.diffusivity)
            with run.step(step, time=step * args.updates):
                output(comm, slab, first)
            # A signal reaches the ranks at different moments, so they must agree on when to stop.
            if step + 1 < args.steps and comm.allreduce(bool(signals), MPI.LOR):
                return f"{comm.size} ranks stopped after step {step}"
        run.tag("finished", True)
    steps = max(0, args.steps - begin)
    return f"{comm.size} ranks wrote {steps} steps of {n}×{n}×{n} cells to {args.store}"


def arguments():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    add = parser.add_argument
    add("store")
    add("--run", default="drift")
    add("--cells", type=int, default=128, help="along an edge of the box")
    add("--steps", type=int, default=12, help="to write")
    add("--updates", type=int, default=6, help="between two steps")
    add("--diffusivity", type=float, default=0.02, help="stable up to 0.066")
    add("--servers", type=int, default=2, help="metadata servers")
    add("--dedicated", action="store_true", help="give the servers ranks of their own")
    add("--resume", action="store_true", help="go on from the run's last step, if it has one")
    args = parser.parse_args()
    if args.cells < MPI.COMM_WORLD.size:
        parser.error("each rank needs a plane of cells: raise --cells, or use fewer ranks")
    return args


def main():
    signals = []  # the handler only takes note, since it may run in the middle of a step
    signal.signal(signal.SIGUSR1, lambda number, frame: signals.append(number))
    args, world = arguments(), MPI.COMM_WORLD
    if args.dedicated:
        with empress.dedicated_servers(world, args.servers) as pool:
            if pool.comm is not None:
                outcome = simulate(pool.comm, pool, args, signals)
    else:
        outcome = simulate(world, args.servers, args, signals)
    if world.rank == 0:
        print(outcome)


if __name__ == "__main__":
    main()
