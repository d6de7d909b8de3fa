"""Exports of arrays, read back by the tools that they are for."""

import tracemalloc

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import empress
from empress.cli.main import main
from tests.interop import odd_run
from tests.interop.odd_run import EXPECTED, HEAT, STEPS, TIMES


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return empress.open(odd_run.write(tmp_path_factory.mktemp("odd 100%")))["odd"]


def with_nans(dataset):
    values = dataset[...]
    return np.where(values == dataset.attrs.get("_FillValue", np.nan), np.nan, values)


@pytest.mark.parametrize("virtual", [False, True])
def test_hdf5_holds_whole_arrays(run, tmp_path, virtual):
    expected = {name: EXPECTED[name] for name in EXPECTED if not (virtual and name == "masked")}
    names = [name.removeprefix("var.") for name in expected] if virtual else None
    empress.export(run, tmp_path / "a.h5", var=names, virtual=virtual)
    with h5py.File(tmp_path / "a.h5") as file:
        for name, values in expected.items():
            assert_array_equal(with_nans(file[name]), values, name)
        assert (file["heat"].is_virtual, file["heat"].attrs["units"]) == (virtual, "K")
        assert (file["step"][:].tolist(), file["time"][:].tolist()) == (STEPS, TIMES)
        assert_array_equal(file["heat"].dims[3][0], [3, 1, -1, -3])
        assert file["_bounds/roaming"][:, :, 0].tolist() == [[-2, 0], [-1, 1], [0, 2]]


@pytest.mark.filterwarnings("ignore:numpy.ndarray size changed")
def test_netcdf_readers_open_the_hdf5_file(run, tmp_path):
    netcdf = pytest.importorskip("netCDF4")
    empress.export(run, tmp_path / "a.h5")
    with netcdf.Dataset(tmp_path / "a.h5") as file:
        assert file["heat"].dimensions == file["fields/E/x"].dimensions == ("step", "x", "y", "z")
        assert file["masked"][0].tolist() == [1, None, 3]
        assert file["ids"][1, 0] == odd_run.WIDE


@pytest.mark.parametrize(
    ("query", "steps", "kept", "virtual"),
    [
        ("chunks where min > 460", [20], np.s_[2, 3:, 3:], False),
        ("chunks where min > 460", [20], np.s_[2, 3:, 3:], True),
        ("tags where name = 'front' and value = 1", [10], np.s_[1, 1:3, 1:3], False),
        ("cells where heat between 380 and 390", [10, 20], (HEAT >= 380) & (HEAT <= 390), False),
        ("steps where tag.energy > 1", [10, 20], np.s_[1:], False),
    ],
)
def test_only_the_hits_are_exported(run, tmp_path, query, steps, kept, virtual):
    expected = np.full_like(HEAT, np.nan)
    expected[kept] = HEAT[kept]
    for hits in query, run.query(query):
        empress.export(run, tmp_path / "a.h5", var="heat", hits=hits, virtual=virtual, force=True)
        with h5py.File(tmp_path / "a.h5") as file:
            assert file["step"][:].tolist() == steps
            assert_array_equal(file["heat"], expected[np.isin(STEPS, steps)])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.h5 --virtual", "masked cells"),
        ("a.h5 --var speed", "summarized"),
        ("a.h5 --var hat", "heat"),
        ("a.h5 --var rare --steps 0", "none of the chosen steps"),
        ("a.h5 --var holes --fill 0.5", "not a value of uint8"),
        ("a.h5 --hits runs", "hits are chunks"),
        ("a.db --var heat", "apply to arrays"),
        ("a.vtkhdf --virtual", "only the format hdf5"),
        ("a.vtkhdf --var heat --var growing", "not on the grid"),
    ],
)
def test_a_refusal_says_why_and_leaves_nothing(run, tmp_path, capsys, arguments, message):
    out, *rest = arguments.split()
    assert main(["export", run._reader.path, str(tmp_path / out), *rest]) == 1
    assert message in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_odd_names_types_and_sparse_variables_survive(path, tmp_path):
    names = ["a", "a/b", "/a/b", "a//b", ".", "step/1", "_bounds"]
    with empress.create(path) as run, run.step(0):
        for number, name in enumerate(names):
            empress.write(name, np.array([number]))
        for name, value in {"flag": True, "wave": 1j, "half": np.float16(2)}.items():
            empress.write(name, np.array([value]), start=(1,), shape=(2,))
        for start in -(2**24), 2**24:
            empress.write("far", np.ones((1, 1)), start=(start, start))
        empress.write("empty", np.ones((0, 3)))
    empress.export(path, tmp_path / "a.h5")
    found = {}
    with h5py.File(tmp_path / "a.h5") as file:
        file.visititems(lambda _, item: found.update({item.attrs.get("long_name"): item}))
        assert [found[name][0, 0] for name in names] == list(range(len(names)))
        assert (found["flag"][0].tolist(), found["wave"][0, 1]) == ([-1, 1], 1j)
        assert np.isnan([found["wave"][0, 0], found["half"][0, 0], found["far"][0, 1, 1]]).all()
        assert found["far"][0, -1, -1] == 1


@pytest.mark.parametrize("out", ["a.h5", "a.vtkhdf"])
def test_memory_is_bounded(path, tmp_path, monkeypatch, out):
    values = np.ones((128, 128, 64))
    with empress.create(path) as run, run.step(0):
        empress.write("a", values)
    monkeypatch.setattr("empress.interop.selection.BLOCK_BYTES", 2**18)
    tracemalloc.start()
    try:
        empress.export(path, tmp_path / out)
        assert tracemalloc.get_traced_memory()[1] < values.nbytes / 2
    finally:
        tracemalloc.stop()


def series(reader, file):
    """What VTK reads at each time."""
    from vtkmodules.vtkCommonExecutionModel import vtkStreamingDemandDrivenPipeline as Pipeline

    reader.SetFileName(str(file))
    reader.UpdateInformation()
    for time in reader.GetOutputInformation(0).Get(Pipeline.TIME_STEPS()):
        reader.UpdateTimeStep(time)
        yield time, reader.GetOutputDataObject(0)


def point_values(grid, name):
    from vtkmodules.util.numpy_support import vtk_to_numpy

    return vtk_to_numpy(grid.GetPointData().GetArray(name))


def test_vtk_reads_the_time_series(run, tmp_path, caplog):
    reader = pytest.importorskip("vtkmodules.vtkIOHDF").vtkHDFReader()
    empress.export(run, tmp_path / "a.vtkhdf")
    assert '"growing" is left out' in caplog.text
    for n, (time, image) in enumerate(series(reader, tmp_path / "a.vtkhdf")):
        assert (time, image.GetDimensions()) == (TIMES[n], (8, 6, 4))
        assert_allclose(image.GetPoint(8 * 6 * 4 - 1), (4.5, 3.25, -3))
        assert_array_equal(point_values(image, "heat"), HEAT[n].ravel("F"))
        assert_array_equal(point_values(image, "fields_E_x"), -HEAT[n].ravel("F"))
    assert n == 2


@pytest.mark.parametrize("shape", [(5,), (5, 4), (5, 1, 3), (1, 4, 3), (1, 1), (5, 4, 2, 3)])
def test_vtk_reads_lines_planes_and_vectors(path, tmp_path, shape):
    reader = pytest.importorskip("vtkmodules.vtkIOHDF").vtkHDFReader()
    values = np.arange(np.prod(shape), dtype="i4").reshape(shape)
    with empress.create(path) as run:
        for n in 3, 4:
            with run.step(n):
                empress.write("a", values + n)
    empress.export(path, tmp_path / "a.vtkhdf")
    for time, image in series(reader, tmp_path / "a.vtkhdf"):
        assert_array_equal(point_values(image, "a").ravel("F"), values.ravel("F") + time)
        assert image.GetPoint(image.GetNumberOfPoints() - 1) == tuple(
            n - 1 for n in (*shape, 1, 1)[:3]
        )
    assert time == 4


def test_vtk_reads_a_lone_step_whose_components_come_first(path, tmp_path):
    reader = pytest.importorskip("vtkmodules.vtkIOHDF").vtkHDFReader()
    values = np.arange(2 * 3 * 4 * 10.0).reshape(2, 3, 4, 10)
    with empress.create(path) as run, run.step(0):
        empress.write("q", values)
        empress.write("wave", values[0] + 1j * values[1])
    empress.export(path, tmp_path / "a.vtkhdf")
    reader.SetFileName(str(tmp_path / "a.vtkhdf"))
    reader.Update()
    for name in "q", "wave":
        assert_array_equal(point_values(reader.GetOutput(), name), values.T.reshape(-1, 2))


def test_xdmf_holds_uneven_axes_in_the_direction_of_their_names(path, tmp_path):
    reader = pytest.importorskip("vtkmodules.vtkIOXdmf2").vtkXdmfReader()
    values = np.arange(6.0).reshape(2, 3)
    with empress.create(path) as run:
        run.define("a <b>", (2, 3), "f8", axes=("lat", "lon"), coords={"lon": [0, 1, 5]})
        for n in range(2):
            with run.step(n, time=n / 4):
                empress.write("a <b>", values + n)
    with pytest.raises(empress.UsageError, match="uneven axes"):
        empress.export(path, tmp_path / "a.vtkhdf")
    empress.export(path, tmp_path / "a.xdmf")
    for n, (time, grid) in enumerate(series(reader, tmp_path / "a.xdmf" / "series.xdmf")):
        assert (time, grid.GetPoint(5)) == (n / 4, (5, 1, 0))
        assert_array_equal(point_values(grid, "a <b>"), values.ravel() + n)
    assert n == 1
