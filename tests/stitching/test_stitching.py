import shutil

import numpy as np
import pytest

import empress
from tests.stitching.windows import put, stored


def test_only_changes_are_stored_trimmed_to_their_boxes(run):
    window = np.zeros((64, 64), "i4")
    put(run, 0, window, (-8, 0))
    window[3:9, 5:7] = window[50, 60] = 1
    put(run, 1, window, (-8, 0))
    put(run, 2, window, (-8, 0))
    put(run, 3, np.vstack([window[2:], window[-2:]]), (-6, 0))
    assert stored(run, 1) == [((-5, 5), (1, 7)), ((42, 60), (43, 61))]
    assert stored(run, 2) == []
    assert stored(run, 3) == [((56, 0), (58, 64))]


def test_the_fill_replaces_older_data_and_counts_for_the_bounds(run):
    put(run, 0, [5, 5])
    put(run, 1, [-1] * 4, start=-3)
    assert stored(run, 1) == [((0,), (1,))]
    assert run.read("s").tolist() == [-1, -1, -1, -1, 5]
    info = run.variables["s"]
    assert (info.stitch, info.fill, info.shape) == (True, -1, None)
    assert [info.bounds_at(n) for n in (0, 1)] == [empress.Box(0, 2), empress.Box(-3, 2)]


@pytest.mark.parametrize("compression", [None, "gzip"])
def test_a_large_window_is_compared_in_slabs(run, compression):
    run.define("s", compression=compression)
    window = np.arange(1700 * 2000, dtype="i4").reshape(1700, 2000)  # more than is remembered
    put(run, 0, window, (0, 0))
    window[1690:, 7] = window[600, 1:] = -5
    put(run, 1, window, (0, 0))
    assert run.chunks("s", steps=1)["cells"].sum() == 10 + 1999
    np.testing.assert_array_equal(run.read("s"), window)
    np.testing.assert_array_equal(run.read("s", box=np.s_[:, 7]), window[:, 7])


def test_a_sites_values_are_an_axis_that_boxes_need_not_name(run):
    values = np.arange(12).reshape(2, 2, 3)
    put(run, 0, values, start=(-1, 4))
    box = empress.Box((-1, 4), (1, 6))
    for same in (box, box.slices):
        np.testing.assert_array_equal(run.read("s", box=same), values)
        assert len(run.find("s > 5", box=same)) == 6
        assert len(run.chunks("s", box=same)) == 1


def test_a_shape_gives_the_bounds_and_limits_the_windows(run):
    run.define("s", shape=4)
    put(run, 0, [7], start=1)
    assert run.read("s").tolist() == [-1, 7, -1, -1]
    assert run.find("s < 0", box=np.s_[2:99]).index.tolist() == [[2], [3]]
    with pytest.raises(empress.UsageError, match="outside"):
        put(run, 1, [7], start=-1)


def test_it_is_in_every_step_from_its_first_write_on(run):
    for n in range(3):
        with run.step(n, time=n):
            empress.write("plain", np.arange(4) + n, start=0)
            if n == 1:
                empress.write("s", [9, 8], start=1)
    assert run.read("s", 2).tolist() == [9, 8]
    with pytest.raises(empress.NotFoundError, match="first written in step 1"):
        run.read("s", 0)
    assert run.find("s == 9").step.tolist() == [1, 2]
    assert run.find("s == 9", time=1.5).step.tolist() == [1]
    assert run.find("s < 0 and plain > 1", steps=2).index.tolist() == [[0], [3]]
    assert run.find("plain > 2", steps=2, also="s")["s"].tolist() == [9, 8, -1]
    assert run.find("s == 9", steps=2).explain().chunks_read == 1


def test_a_search_reads_only_tiles_that_show_and_may_match(run):
    field = np.zeros((600, 600), "i4")
    field[5, 5] = field[400, 300] = 9
    put(run, 0, field, (0, 0))
    put(run, 1, np.ones((10, 10)), (0, 0))
    cells = run.find("s > 5", steps=1)
    assert cells.index.tolist() == [[400, 300]]
    assert cells.explain().bytes_read < field.nbytes / 10


def test_windows_may_lie_far_apart(run):
    put(run, 0, [[1]], (-(2**50), 0))
    put(run, 1, [[2]], (2**50, 2**50))
    assert run.find("s > 0", steps=1).index.tolist() == [[-(2**50), 0], [2**50, 2**50]]
    with pytest.raises(empress.UsageError, match="more than fits"):
        run.read("s")


def test_tags_go_on_the_window_whatever_changed(run):
    put(run, 0, [1, 2, 3])
    with run.step(1):
        empress.tag("hot", True, on=empress.write("s", [1, 2, 4], start=0))
    with run.step(2):
        empress.tag("idle", True, var="s")
    run.tag("seen", True, var="s", step=2)
    assert [tag.box for tag in run.tags()] == [empress.Box(0, 3)] * 3
    assert [chunk.box for chunk in run.chunks("s", "tag.hot")] == [empress.Box(2, 3)]


def test_windows_may_not_overlap_even_where_nothing_changes(run):
    put(run, 0, [1, 2, 3])
    with pytest.raises(empress.AbortedError, match="overlap"), run.step(1):
        [empress.write("s", values, start=0) for values in ([1, 2], [1])]


def test_deleting_and_hiding_leave_later_steps_as_they_were(run, path):
    for n in range(4):
        put(run, n, [n], start=n, time=n)
    run.delete_steps([0, 1])
    run.hide(2)
    empress.gc(path)
    assert run.read("s", 3).tolist() == [0, 1, 2, 3]
    assert run.chunks("s")["step"].tolist() == [3]
    with pytest.raises(empress.ConflictError, match=r"rewind\(3\)"):
        run.delete_steps(3)
    run.show(2)
    run.close()
    run.delete_steps(3)
    empress.gc(path)
    assert len(list((path / "runs/run/data").iterdir())) == 3
    with empress.create(path, resume=True) as again:
        put(again, 9, [9], start=4)
        assert again.read("s").tolist() == [0, 1, 2, -1, 9]


def test_a_time_in_a_hidden_step_does_not_read_an_older_one(run):
    put(run, 0, [0], time=0)
    put(run, 1, [1], time=1)
    run.hide(1)
    with pytest.raises(empress.NotFoundError, match="hidden"):
        run.read("s", time=1.5)


def test_a_job_cannot_build_on_a_variable_that_was_deleted_under_it(run, path):
    put(run, 0, [1, 2])
    empress.open(path)["run"].delete_variable("s")
    with pytest.raises(empress.AbortedError, match="deleted"):
        put(run, 1, [1, 3])


def test_rebuild_recovers_the_stitched_state(run, path):
    put(run, 0, [1, 2], start=-1)
    put(run, 1, [2, 3, 4])
    run.close()
    shutil.rmtree(path / "runs/run/log")
    empress.rebuild(path)
    assert empress.open(path)["run"].read("s").tolist() == [1, 2, 3, 4]


def test_verify_and_rebuild_keep_the_blocks_of_a_deleted_step(run, path):
    for n in range(3):
        put(run, n, [n], start=n)
    run.delete_steps(0)
    run.close()
    assert not len(empress.verify(path))
    min((path / "runs/run/shards").iterdir()).unlink()
    assert len(empress.verify(path))
    empress.rebuild(path)
    assert empress.open(path)["run"].read("s").tolist() == [0, 1, 2]


def test_damage_never_reads_as_the_fill(run, path):
    put(run, 0, [1, 2])
    (file,) = (path / "runs/run/data").iterdir()
    with file.open("r+b") as data:
        data.seek(4096)
        data.write(b"\xff")
    with pytest.raises(empress.DamagedError, match="checksum"):
        run.read("s")
    file.unlink()
    with pytest.raises(empress.DamagedError, match="missing"):
        run.read("s")


def test_bad_definitions_and_blocks_are_refused(run):
    with run.step(0):
        empress.write("plain", [1])
        for call, message in [
            (lambda: run.define("t", stitch=True), "needs a dtype"),
            (lambda: run.define("t", dtype="i4", fill=1), "stitch=True"),
            (lambda: run.define("t", dtype="i4", stitch=True, fill=np.nan), "not a value"),
            (lambda: run.define("plain", dtype="i8", stitch=True), "not stitched"),
            (lambda: empress.summarize("s", [1], 0), "summarized"),
            (lambda: empress.write("s", np.ma.masked_less(np.ones(1, "i4"), 2), 0), "masked"),
        ]:
            with pytest.raises(empress.UsageError, match=message):
                call()
    with pytest.raises(empress.NotFoundError, match="no step holds"):
        run.read("s")
