import shutil
import subprocess

import h5py
import numpy as np
import pytest

import empress


@pytest.mark.parametrize("compression", [None, "gzip", "zstd", "blosc"])
def test_the_hdf5_library_reads_what_our_index_describes(path, compression):
    values = np.random.default_rng(0).integers(0, 9, (130, 150, 140)).astype("f4")
    with empress.create(path, "r") as run:
        run.define("a/ρ", dtype="f4", units="K", compression=compression)
        with run.step(7, time=0.5):
            empress.write("a/ρ", values)
    (file,) = path.glob("runs/r/data/*")
    with h5py.File(file) as hdf5:
        assert (hdf5.attrs["step"], hdf5.attrs["time"]) == (7, 0.5)
        dataset = hdf5["a%2Fρ/0/0"]
        np.testing.assert_array_equal(dataset, values)
        np.testing.assert_array_equal(dataset[-1, -1], values[-1, -1])
        if compression:
            assert dataset.id.get_num_chunks() > 64  # a B-tree of two levels
            assert file.stat().st_size < values.nbytes / 2
    if shutil.which("h5dump") and compression in (None, "gzip"):
        command = ["h5dump", "-d", "/a%2Fρ/0/0", "-b", "LE", "-o", path / "dump", file]
        subprocess.run(command, check=True, capture_output=True)
        assert (path / "dump").read_bytes() == values.tobytes()
