"""Fields split unevenly over five ranks and two servers."""

import itertools

import h5py
import numpy as np

import empress


def blocks_of(shape):
    """Eighteen boxes of different sizes, each with its rank."""
    cuts = [(0, 1, shape[0] * 2 // 3), (0, shape[1] // 3), (0, 2, shape[2] - 3)]
    slices = [
        list(itertools.starmap(slice, itertools.pairwise([*starts, length])))
        for starts, length in zip(cuts, shape, strict=True)
    ]
    return zip(itertools.cycle([4, 0, 1, 4, 2, 3, 4]), itertools.product(*slices))


def check_round_trip(comm, path, steps):
    with empress.create(path, servers=2) as run:
        for n, fields in enumerate(steps):
            with run.step(n):
                for var, values in fields.items():
                    for rank, box in blocks_of(values.shape):
                        if rank == comm.rank:
                            empress.write(var, values[box], [s.start for s in box], values.shape)
    alone, together = empress.open(path)["run"], empress.open(path, comm=comm, servers=2)["run"]
    for n, fields in enumerate(steps):
        for var, values in fields.items():
            assert alone.read(var, n).tobytes() == values.tobytes()
            plane = np.s_[:, :, comm.rank]
            assert (
                together.read(var, n, plane, collective=True).tobytes() == values[plane].tobytes()
            )
            # A value of the field itself, so that > and >= differ; another on each rank.
            x = np.sort(values[np.isfinite(values)])[[-1, -2, -40, 40, 0][comm.rank]]
            for where, passes in [
                ("max > $x", values > x),
                ("max >= $x", values >= x),
                ("min < $x", values < x),
            ]:
                boxes = [box for _, box in blocks_of(values.shape) if passes[box].any()]
                expected = sorted([s.start for s in box] for box in boxes)
                for reader in (alone, together):
                    hits = reader.chunks(var, where, steps=n, params={"x": x})
                    assert sorted(hits["start"].tolist()) == expected


def test_the_sedov_blast(comm, path, real_data):
    steps = []
    for n in range(2):
        with h5py.File(real_data / f"pyclaw_sedov_000{n}.hdf", locking=False) as file:
            steps.append({f"q{i}": values for i, values in enumerate(file["patch1/q"][...])})
    check_round_trip(comm, path, steps)


def test_the_femm_magnet(comm, path, real_data):
    with h5py.File(real_data / "openpmd_femm_3d.h5", locking=False) as file:
        fields = {f"B/{axis}": file[f"data/1/meshes/B/{axis}"][...] for axis in "xyz"}
    check_round_trip(comm, path, [fields])


def test_generated_fields(comm, path):
    x, y, z = np.ogrid[:17, :13, :11]
    radius = np.sqrt(x**2 + y**2 + z**2)
    noise = np.random.default_rng(1).normal(size=radius.shape).astype("f4")
    noise[3, 4, 5], noise[9, 1, 1], noise[0, 0, 0] = np.nan, np.inf, -0.0
    steps = [
        {"shock": np.where(radius < front, radius / front, 0.0), "noise": noise * front}
        for front in (4, 9)
    ]
    check_round_trip(comm, path, steps)
