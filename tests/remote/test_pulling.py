"""Copying from a served store, and joining the runs of two."""

import random
import subprocess
import sys
import uuid

import h5py
import numpy as np
import pytest

import empress
from empress.cli.main import main
from empress.remote import link, pulling
from empress.storage.purged import PurgedError
from tests.model import History, assert_same, check_queries, check_reads
from tests.query.test_model import ACTIONS
from tests.remote.proxy import Proxy, cut, flipped

LARGE = np.arange(2.0**21)


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    with empress.create(path := tmp_path_factory.mktemp("store"), "large") as run, run.step(0):
        empress.write("x", LARGE)
    return serve_for_module(path)


@pytest.fixture
def writer(server):
    with empress.create(server.store, uuid.uuid4().hex, params={"dt": 0.5}) as run:
        yield run


@pytest.fixture
def pull(server, path):
    def pull(run, *where, url=server.url, **options):
        return empress.pull(url, path, run, *where, token=server.token, **options)

    return pull


def write(run, steps):
    for n in steps:
        with run.step(n, time=n / 2):
            for at in (0, 4):
                chunk = empress.write("x", np.full(4, n + at), start=(at,), shape=(8,))
                empress.tag("at", at, on=chunk)


def test_a_copy_follows_its_source_through_every_kind_of_change(pull, writer, path):
    history = History(writer, rng := random.Random(5))
    for _ in range(3):
        for action in rng.choices(ACTIONS, k=9):
            getattr(history, action)()
        assert pull(writer.name) > 0
        copy = empress.open(path)[writer.name]
        check_queries(copy, history.model, rng, 2)
        check_reads(copy, history.model, rng, 4)
    assert pull(writer.name) == 0
    assert sorted(each.name for each in path.iterdir()) == ["empress.json", "runs"]


@pytest.mark.parametrize("fault", [cut, flipped])
def test_a_piece_that_is_cut_or_damaged_comes_again(server, pull, path, fault):
    with Proxy(server) as proxy:
        proxy.after(6 * 2**20, fault)
        pull("large", url=proxy.url)
    assert_same(empress.open(path)["large"].read("x"), LARGE)


def test_an_interrupted_pull_keeps_the_pieces_that_are_sound(server, pull, path, monkeypatch):
    monkeypatch.setattr(link, "_PAUSES_S", ())
    with Proxy(server) as proxy:
        proxy.after(13 * 2**20, cut, once=False)
        with pytest.raises(empress.EmpressError, match="cannot talk"):
            pull("large", url=proxy.url, connections=1)
    assert not empress.open(path)
    with next(path.glob(".pulling/large/data/*")).open("r+b") as begun:
        begun.write(b"damage")
    assert 8 * 2**20 <= pull("large") < 9 * 2**20
    assert_same(empress.open(path)["large"].read("x"), LARGE)


def test_the_source_may_compact_meanwhile(pull, writer, path, monkeypatch):
    write(writer, range(3))
    fetch, later = link.Link.piece, [range(3, 20)]

    def after_compaction(self, route, *arguments, **options):
        if later:
            write(writer, later.pop())
        return fetch(self, route, *arguments, **options)

    monkeypatch.setattr(link.Link, "piece", after_compaction)
    pull(writer.name, connections=1)
    assert len(empress.open(path)[writer.name].steps()) == 20


def test_a_changed_copy_or_another_run_is_left_alone(pull, writer, path):
    write(writer, [0])
    pull(writer.name)
    empress.open(path)[writer.name].tag("mine")
    write(writer, [1, 2])
    with pytest.raises(empress.ConflictError, match="another store"):
        pull(writer.name)
    with empress.create(path, "large"):
        pass
    for where in (None, "max > 0"):
        with pytest.raises(empress.RunExistsError, match="another store"):
            pull("large", where)


def test_a_stitched_run_keeps_what_lies_under_its_steps(server, pull, path):
    with empress.create(server.store, "stitched") as run:
        run.define("s", dtype="i8", stitch=True)
        for n in range(3):
            with run.step(n):
                empress.write("s", np.full(2, n + 1), start=(2 * n,))
    empress.open(server.store)["stitched"].delete_steps([0])
    pull("stitched")
    assert empress.open(path)["stitched"].read("s").tolist() == [1, 1, 2, 2, 3, 3]


def test_an_indexed_run_reads_by_url_and_is_pulled_by_its_chunks(server, pull, path, tmp_path):
    values = LARGE[: 2**20].reshape(1024, 1024)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("T", data=values).attrs["_FillValue"] = 5.0
    empress.index(server.store, [tmp_path / "a.h5"], run="old")
    expected = empress.open(server.store)["old"].read("T")
    assert_same(server.open()["old"].read("T"), expected)
    with pytest.raises(empress.UsageError, match=r"steps=slice\(None\)"):
        pull("old")
    pull("old", steps=slice(None))
    (tmp_path / "a.h5").unlink()
    assert_same(empress.open(path)["old"].read("T"), expected)
    with pytest.raises(empress.DamagedError, match=r"file \.\.\./a\.h5 is missing"):
        server.open()["old"].read("T")


def test_a_purged_run_is_refused_until_it_is_recalled(server, pull, path, tmp_path):
    with empress.create(server.store, "purged") as run:
        write(run, [0])
    empress.archive(server.store, tmp_path / "tape", run="purged")
    empress.purge(server.store, run="purged")
    for act in (lambda: pull("purged"), lambda: server.open()["purged"].read("x")):
        with pytest.raises(PurgedError, match="empress recall STORE/") as caught:
            act()
        assert str(tmp_path) not in str(caught.value)
    empress.recall(server.store, run="purged")
    pull("purged")
    assert empress.open(path)["purged"].read("x")[-1] == 4


def test_hits_become_a_run_with_their_tags(pull, writer, path):
    writer.define("x", units="K", axes=["z"], axis_units="m", spacing=0.5)
    write(writer, range(3))
    writer.tag("good", True)
    assert pull(writer.name, "max > 4", order_by="max desc") == 2 * 32
    write(writer, [5])
    assert pull(writer.name, "max > 4", order_by="max desc") == 2 * 32
    copy = empress.open(path)[writer.name]
    assert sorted((c.time, c.max) for c in copy.chunks()) == [(0.5, 5), (1, 6), (2.5, 5), (2.5, 9)]
    assert sorted(copy.tags()["value"]) == [0, True, 4, 4, 4]
    assert (copy.variables["x"].axes, copy.params["dt"]) == (writer.variables["x"].axes, 0.5)
    writer.rewind(5)
    write(writer, [5])
    with pytest.raises(empress.ConflictError, match="have changed"):
        pull(writer.name, "max > 4", order_by="max desc")


def test_progress_is_shown_on_request(pull, capsys):
    pull("large", progress=True)
    assert 'pulling "large"' in capsys.readouterr().err


def test_the_command_pulls_and_explains_mistakes(server, path, capsys):
    command = ["pull", server.url, str(path), "--token-file", str(server.token_file), "--run"]
    assert main([*command, "nothing"])
    assert main([*command, "large", "--also", "x"])
    assert not path.exists()
    assert not main([*command, "large", "--steps", ":"])
    assert "pulled 16" in capsys.readouterr().out


def test_the_runs_of_two_servers_join_on_keys_that_agree(server, serve, writer, path):
    writer.define("x", axes=["z"], axis_units="m")
    write(writer, range(4))
    for name, params, units in ("same", {}, "m"), ("other", {"time_units": "fs"}, "km"):
        with empress.create(path, name, params=params) as run:
            run.define("x", axes=["z"], axis_units=units)
            write(run, [2, 3, 4])
    with empress.create(path, "plane") as run, run.step(0):
        empress.write("x", np.ones((2, 2)))
    left, right = server.open()[writer.name], serve(path).open()

    found = empress.correlate(left, right["same"], "chunks", ["time", "start"], columns="max")
    assert found.columns == ("time", "start", "left.max", "right.max")
    assert found["left.max"].tolist() == found["right.max"].tolist() == [2, 6, 3, 7]
    assert len(empress.correlate(left, right["other"], "steps")) == 2
    assert not empress.correlate(left, right["same"], "chunks where max > 99", "time")
    for run, key, problem in [
        ("other", "time", "fs"),
        ("other", "start", "other units"),
        ("plane", "start", "types differ"),
        ("same", "max", "not a correlation key"),
    ]:
        with pytest.raises(empress.UsageError, match=problem):
            empress.correlate(left, right[run], "chunks", key)


def test_one_rank_of_a_job_pulls_hits_by_itself(server, writer, path):
    write(writer, range(2))
    script = (
        "import sys, empress; from mpi4py import MPI\n"
        "if MPI.COMM_WORLD.rank: empress.pull(*sys.argv[1:4], 'max > 3', token=sys.argv[4])"
    )
    arguments = server.url, path, writer.name, server.token
    command = ["mpiexec", "-n", "2", sys.executable, "-c", script, *arguments]
    subprocess.run(command, check=True, timeout=60)
    assert empress.open(path)[writer.name].chunks()["max"].tolist() == [4, 5]


def test_a_pull_that_another_overtakes_says_so_and_the_copy_is_whole(pull, path, monkeypatch):
    install = pulling._install

    def overtaken(*arguments):
        monkeypatch.undo()
        pull("large")
        install(*arguments)

    monkeypatch.setattr(pulling, "_install", overtaken)
    with pytest.raises(empress.ConflictError, match="another pull"):
        pull("large")
    assert pull("large") == 0
    assert np.array_equal(empress.open(path)["large"].read("x"), LARGE)


def test_a_misspelt_option_of_a_url_gets_a_suggestion(server):
    with pytest.raises(empress.NotFoundError, match='did you mean "connections"'):
        empress.open(server.url, token=server.token, conections=2)
