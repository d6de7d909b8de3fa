"""What happens to runs in the course of their lives."""

import os
import shutil
import tracemalloc

import numpy as np
import pytest

import empress
from tests.storage import faulty
from tests.storage.runs import check_steps, python, write_step, write_steps


def test_a_rewind_takes_the_old_steps_and_their_tags_out_of_every_answer(path):
    write_steps(path, range(10))
    empress.open(path)["r"].tag("old", True, step=6)
    with empress.create(path, "r", resume=True) as run:
        run.rewind(5)
        for step in (5, 6, 7):
            write_step(run, step)
    check_steps(run := empress.open(path)["r"], range(8))
    assert not run.tags("old")
    assert not run.find("u >= 800")


@pytest.mark.parametrize("way", ["moved", "untarred", "alone"])
def test_a_run_gives_the_same_answers_elsewhere(path, tmp_path, way):
    write_steps(path, range(20))
    target = tmp_path / "else where?#%"
    if way == "untarred":
        archive = shutil.make_archive(tmp_path / "run", "tar", path)
        shutil.unpack_archive(archive, target, filter="data")
        shutil.rmtree(path)
    elif way == "moved":
        path.rename(target)
    else:
        target = (path / "runs/r").rename(tmp_path / "r")
    check_steps(empress.open(target)["r"], range(20))
    assert not empress.verify(target)


def test_looking_at_a_run_needs_no_right_to_write(path):
    write_steps(path, range(20))
    before = faulty.image_of(path)
    with faulty.Disk(path).watching() as disk:  # permissions would not stop root
        check_steps(empress.open(path)["r"], range(20))
        assert not empress.verify(path)
        assert not empress.gc(path, dry_run=True)
        assert not empress.rebuild(path)
        assert len(empress.history(path)) == 22
    assert not {*faulty.NEED_SPACE, "unlink"} & set(disk.calls)
    assert faulty.image_of(path) == before


def test_the_catalog_answers_while_the_data_folder_is_away(path, tmp_path):
    write_steps(path, range(20))
    (path / "runs/r/data").rename(tmp_path / "tape")
    run = empress.open(path)["r"]
    assert len(run.chunks("u", "max > 1800")) == 4
    with pytest.raises(empress.DamagedError, match="missing"):
        run.read("u", 3)
    assert not empress.gc(path)
    assert not empress.rebuild(path)
    assert not (path / "runs/r/data").exists()
    (tmp_path / "tape").rename(path / "runs/r/data")
    check_steps(run, range(20))


def test_two_thousand_data_files_need_few_descriptors(path):
    code = """
        import resource
        os.fsync = lambda descriptor: None
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        with empress.create(sys.argv[1], "r") as run:
            for step in range(2000):
                with run.step(step):
                    empress.write("u", np.full(2, step))
        run = empress.open(sys.argv[1])["r"]
        assert [chunk.read()[0] for chunk in run.chunks()] == list(range(2000))
        assert len(run.find("u >= 0")) == 4000
        assert not empress.verify(sys.argv[1]) and not empress.gc(sys.argv[1])
    """
    done = python(code, path)
    assert done.returncode == 0, done.stderr
    assert len(os.listdir(path / "runs/r/data")) == 2000


def test_the_memory_for_one_step_does_not_grow_with_the_run(path):
    def peak_bytes(run):
        tracemalloc.start()
        try:
            write_step(run, step := run.last_step + 1)
            empress.open(path)["r"].read("u", step)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peaks = []
    with empress.create(path, "r") as run:
        for steps in (range(20), range(21, 516)):
            for step in steps:
                write_step(run, step)
            peaks.append(peak_bytes(run))
    assert peaks[1] < peaks[0] + 500 * 200  # the list of steps takes 24 bytes each, in a few copies


@pytest.mark.skipif(not os.path.exists("/proc/self/io"), reason="counts bytes as Linux does")
@pytest.mark.parametrize("codec", ["gzip", "zstd", "blosc"])
def test_a_small_box_of_compressed_data_reads_little(path, codec):
    def bytes_read():
        with open("/proc/self/io") as file:
            return int(file.readline().split()[1])

    if codec != "gzip":
        pytest.importorskip("hdf5plugin")
    values = np.random.default_rng(0).random((96, 96, 96))
    with empress.create(path, "r") as run:
        run.define("u", compression=codec)
        with run.step(0):
            empress.write("u", values)
    run.read("u", 0, np.s_[:2, :2, :2])  # imports read files too
    before, box = bytes_read(), np.s_[40:44, 40:44, 40:44]
    np.testing.assert_array_equal(run.read("u", 0, box), values[box])
    assert bytes_read() - before < values.nbytes / 10
