"""Files that are bad, change, go missing or move."""

import os
import shutil

import h5py
import numpy as np
import pytest

import empress
from empress.cli.main import main
from tests.interop.indexing.samples import assert_holds, hdf5, indexed, netcdf, netCDF4, redate

VALUES = np.arange(300 * 400.0).reshape(300, 400)


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "files").mkdir()
    for n in range(2):
        hdf5(folder / f"a{n}.h5", x=VALUES + n)
    return folder


def edit(file):
    """One cell, which the fingerprint's samples miss."""
    with h5py.File(file, "r+") as opened:
        opened["x"][20, 20] = -1
    redate(file)


def netcdf3(file):
    netCDF4.Dataset(file, "w", format="NETCDF3_CLASSIC").close()


def garble(file):
    hdf5(file, {"compression": "gzip"}, x=VALUES)
    with open(file, "r+b") as opened:
        opened.seek(file.stat().st_size // 2)
        opened.write(bytes(2000))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda file: os.truncate(file, 5000), "is truncated"),
        (lambda file: os.truncate(file, 0), "is truncated"),
        (lambda file: file.write_text("x,y\n1,2\n"), "is not HDF5"),
        (netcdf3, "is NetCDF-3"),
        (garble, "is damaged"),
    ],
)
def test_a_bad_file_is_named_and_costs_nothing_before_it(path, folder, spoil, words):
    spoil(folder / "a1.h5")
    hdf5(folder / "a2.h5", x=VALUES + 2)
    with pytest.raises(empress.EmpressError, match=f"a1.h5 {words}"):
        empress.index(path, folder)
    assert empress.open(path)["run"].steps()["step"].tolist() == [0]
    hdf5(folder / "a1.h5", x=VALUES + 1)
    assert empress.index(path, folder).steps == [1, 2]
    assert_holds(empress.open(path)["run"], "x", 2, VALUES + 2)
    assert empress.index(path, folder).steps == []


@pytest.mark.parametrize(
    "change",
    [
        edit,
        os.unlink,
        lambda f: os.truncate(f, 9000),
        lambda f: shutil.copy2(f.parent / "a0.h5", f),
    ],
    ids=["edited", "deleted", "truncated", "swapped"],
)
def test_a_changed_file_is_an_error_that_names_it(path, folder, change):
    run = indexed(path, folder)
    assert run.read("x", step=1, box=np.s_[20, 20]) == VALUES[20, 20] + 1
    change(folder / "a1.h5")
    for read in (
        lambda: run.read("x", step=1),
        lambda: run.read("x", step=1, box=np.s_[20, 20]),
        lambda: run.chunks("x", steps=[1])[0].read(),
        lambda: run.find("x == 8021", steps=[1]),
    ):
        with pytest.raises(empress.DamagedError, match=r"a1\.h5"):
            read()
    assert set(empress.verify(path)["step"]) == {1}
    assert_holds(run, "x", 0, VALUES)


def test_new_packing_is_a_change(path, tmp_path):
    run = indexed(path, file := netcdf(tmp_path / "a.nc", VALUES, scale_factor=2.0))
    with netCDF4.Dataset(file, "a") as opened:
        opened["v"].scale_factor = 3.0
    redate(file)
    with pytest.raises(empress.DamagedError, match=r"a\.nc has changed"):
        run.read("v", box=np.s_[0, 1])


def test_a_changed_file_is_indexed_again_only_on_request(path, folder):
    empress.index(path, folder)
    redate(folder / "a1.h5")
    assert not empress.index(path, folder).steps
    edit(folder / "a0.h5")
    with pytest.raises(empress.DamagedError, match=r"a0\.h5 has changed.*--update"):
        empress.index(path, folder)
    run = indexed(path, folder / "a0.h5", update=True)
    assert [(c.step, c.min) for c in run.chunks("x", box=np.s_[0, 0])] == [(0, -1), (1, 1)]
    assert not empress.verify(path)


def virtual(folder):
    layout = h5py.VirtualLayout((2, *VALUES.shape), "f8")
    for n in range(2):
        layout[n] = h5py.VirtualSource(f"a{n}.h5", "x", VALUES.shape)
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_virtual_dataset("x", layout)
    return np.stack([VALUES, VALUES + 1])


def linked(folder):
    with h5py.File(folder / "all.h5", "w") as file:
        file["x"] = h5py.ExternalLink("a1.h5", "x")
    return VALUES + 1


def external(folder):
    VALUES.tofile(folder / "a1.h5")
    with h5py.File(folder / "all.h5", "w") as file:
        file.create_dataset("x", VALUES.shape, "f8", external=[("a1.h5", 0, VALUES.nbytes)])
    return VALUES


@pytest.mark.parametrize("make", [virtual, linked, external])
def test_the_files_behind_a_dataset_are_checked_and_relinked_too(path, folder, make):
    expected = make(folder)
    assert_holds(indexed(path, folder / "all.h5"), "x", 0, expected)
    shutil.copytree(folder, moved := folder.with_name("moved"), copy_function=shutil.copy)
    shutil.rmtree(folder)
    assert set(empress.relink(path, moved)["outcome"]) == {"relinked"}
    assert_holds(run := empress.open(path)["run"], "x", 0, expected)
    (moved / "a1.h5").unlink()
    with pytest.raises(empress.DamagedError, match=r"a1\.h5 is missing"):
        run.read("x")


@pytest.mark.parametrize("make", [virtual, external])
def test_a_dataset_with_a_missing_source_is_refused(path, folder, make):
    make(folder)
    (folder / "a1.h5").unlink()
    with pytest.raises(empress.NotFoundError, match=r"a1\.h5"):
        empress.index(path, folder / "all.h5")


def test_files_and_store_move_together(folder, tmp_path):
    empress.index(folder / "out.empress", folder)
    shutil.copytree(folder, copy := tmp_path / "a b%" / "copy", copy_function=shutil.copy)
    shutil.rmtree(folder)
    assert_holds(empress.open(copy / "out.empress")["run"], "x", 1, VALUES + 1)
    assert not empress.index(copy / "out.empress", copy).steps


def test_files_that_moved_apart_are_found_by_their_content(path, folder, tmp_path, capsys):
    empress.index(path, folder)
    moved = folder.rename(tmp_path / "moved")
    with pytest.raises(empress.DamagedError, match="empress relink"):
        empress.open(path)["run"].read("x")
    with pytest.raises(empress.ConflictError, match="empress relink"):
        empress.index(path, moved)
    shutil.copy(moved / "a1.h5", tmp_path / "renamed")
    edit(moved / "a1.h5")
    assert main(["relink", str(path), str(moved)]) == 1
    assert "changed" in capsys.readouterr().out
    found = empress.relink(path, tmp_path / "renamed")
    assert found["outcome"].tolist() == ["in place", "relinked"]
    assert_holds(empress.open(path)["run"], "x", 1, VALUES + 1)


def test_gc_leaves_the_files_and_rebuild_measures_them_again(path, folder):
    empress.index(path, folder)
    for shard in (path / "runs/run/shards").iterdir():
        shard.unlink()
    away = (folder / "a1.h5").rename(folder / "away")
    with pytest.raises(empress.DamagedError, match="not rebuilt"):
        empress.rebuild(path)
    away.rename(folder / "a1.h5")
    empress.rebuild(path)
    assert_holds(run := empress.open(path)["run"], "x", 1, VALUES + 1)
    assert not empress.index(path, folder).steps
    run.delete()
    empress.gc(path)
    assert sorted(os.listdir(folder)) == ["a0.h5", "a1.h5"]
    assert empress.index(path, folder).steps == [0, 1]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"files": []}, "at least one"),
        ({"files": "nothing*.h5"}, "does not exist"),
        ({"step_axis": 1.5}, "step_axis"),
        ({"step_axis": 2}, "has an axis 2"),
        ({"step_axis": "time"}, 'no dimension "time"'),
        ({"step_pattern": "data"}, "holds {step} once"),
        ({"step_pattern": "data/{step}"}, "no dataset"),
        ({"include": 3}, "glob"),
        ({"poll": -1}, "seconds"),
    ],
)
def test_a_bad_argument_is_named(path, folder, options, words):
    with pytest.raises(empress.EmpressError, match=words):
        empress.index(path, **{"files": folder} | options)


def test_a_simulation_s_run_and_another_reading_of_the_files_are_refused(path, folder):
    with empress.create(path, "live") as live:
        with pytest.raises(empress.RunExistsError):
            empress.index(path, folder, "live")
        with live.step(0):
            pass
    empress.index(path, folder)
    with pytest.raises(empress.UsageError, match="step_axis=None"):
        empress.index(path, folder, step_axis=0)


def test_a_huge_storage_chunk_in_the_cache_neither_blocks_a_writer_nor_goes_stale(path, tmp_path):
    options = {"chunks": (1100, 1000), "compression": "lzf"}
    run = indexed(path, file := hdf5(tmp_path / "a.h5", options, x=np.zeros((1100, 1000))))
    assert not run.read("x", box=np.s_[20]).any()
    edit(file)
    for read in (run.chunks("x")[0].read, lambda: run.read("x", box=np.s_[20])):
        with pytest.raises(empress.DamagedError, match=r"a\.h5"):
            read()


def test_a_lost_log_is_noticed_though_there_is_no_data_file(path, folder):
    empress.index(path, folder)
    shutil.rmtree(path / "runs/run/log")
    assert empress.verify(path)
    with pytest.raises(empress.DamagedError, match="index its files again"):
        empress.rebuild(path)
