"""Ranks, interruptions, watching and memory."""

import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import empress
from empress.client.indexwriter import IndexWriter
from empress.interop.indexing.watching import Watcher
from tests.interop.indexing.samples import assert_holds, hdf5, indexed
from tests.jobs.launch import launch, output_of

COMMAND = (sys.executable, "-m", "empress", "index", "out.empress")


def test_ranks_share_the_work_and_all_stop_at_a_bad_file(path, tmp_path):
    values = np.random.default_rng(0).random((5, 200, 300))
    for n in range(5):
        hdf5(tmp_path / f"a{n}.h5", u=values[n], v=-values[n], empty=np.zeros(0))
    (tmp_path / "a5.h5").write_text("no")
    job = launch(*COMMAND, ".", cwd=tmp_path, ranks=3)
    assert job.returncode
    assert "a5.h5 is not HDF5" in job.stdout
    assert "Traceback" not in job.stdout
    run = empress.open(path)["run"]
    assert set(run.chunks()["rank"]) == {0, 1, 2}
    for n in range(5):
        assert_holds(run, "v", n, -values[n])
    hdf5(tmp_path / "a5.h5", u=values[0])
    printed = output_of(launch(*COMMAND, ".", cwd=tmp_path, ranks=2))
    assert printed.count("indexed 1 step of 1 file") == 1


def test_one_process_needs_no_mpi_and_shows_progress(tmp_path):
    hdf5(tmp_path / "a.h5", x=[1, 2])
    job = launch(*COMMAND, "a.h5", "--progress", cwd=tmp_path, env={"MPI4PY_LIBMPI": "none.so"})
    assert "100%" in output_of(job)


def test_an_interrupted_file_is_resumed_at_its_next_record(path, tmp_path, monkeypatch):
    file = hdf5(tmp_path / "a.h5", x=np.arange(10.0).reshape(5, 2))
    commit = IndexWriter.commit_indexed

    def interrupted(self, step, *arguments):
        if step == 3:
            raise KeyboardInterrupt
        commit(self, step, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(IndexWriter, "commit_indexed", interrupted)
        with pytest.raises(KeyboardInterrupt):
            empress.index(path, file, step_axis=0)
    assert empress.index(path, file).steps == [3, 4]
    assert empress.open(path)["run"].chunks("x")["min"].tolist() == [0, 2, 4, 6, 8]


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_file_is_taken_only_once_it_and_those_before_it_are_complete(tmp_path, libver):
    watcher = Watcher([str(tmp_path)], 0.001, 0.02)
    (tmp_path / "job.log").write_text("step 1")
    with h5py.File(tmp_path / "a9.h5", "w", libver=libver, locking=False) as file:
        file["x"] = np.zeros(1000)
        file.flush()
        whole = hdf5(tmp_path / "a10.h5", x=np.ones(1000)).read_bytes()
        assert watcher.next_files() == []
    (tmp_path / "a11.h5").write_bytes(whole[:3000])
    assert watcher.next_files() == [str(tmp_path / name) for name in ("a9.h5", "a10.h5")]
    assert watcher.next_files() == []
    (tmp_path / "a11.h5").write_bytes(whole)
    assert watcher.next_files() == [str(tmp_path / "a11.h5")]


def test_watching_follows_a_job(path, tmp_path):
    def job():
        for n in range(3):
            hdf5(tmp_path / "files" / f"a{n}.h5", x=[n])

    (tmp_path / "files").mkdir()
    (writer := threading.Timer(0.05, job)).start()
    report = empress.index(path, tmp_path / "files", watch=True, poll=0.02, idle=1)
    writer.join()
    assert report.steps == empress.open(path)["run"].chunks("x")["max"].tolist() == [0, 1, 2]


def test_memory_does_not_grow_with_the_file(path, tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:  # 512 MiB, but sparse
        file.create_dataset("x", (256, 512, 512), "f8")[200, 300, 400] = 1
    tracemalloc.start()
    try:
        empress.index(path, tmp_path / "a.h5")
        assert tracemalloc.get_traced_memory()[1] < 100 * 2**20
    finally:
        tracemalloc.stop()
    assert empress.open(path)["run"].find("x > 0").index.tolist() == [[200, 300, 400]]


def test_threads_can_share_a_handle(path, tmp_path):
    values = np.arange(200 * 100.0).reshape(200, 100)
    run = indexed(path, hdf5(tmp_path / "a.h5", {"compression": "gzip"}, x=values))
    with ThreadPoolExecutor(4) as pool:
        rows = list(pool.map(lambda n: run.read("x", box=np.s_[n]), range(200)))
    np.testing.assert_array_equal(rows, values)
