import json
import os
import random
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import empress
from empress.api.lifecycles import TransferError, states
from empress.cli.main import main
from empress.live.cycles import FileCycle, PurgedError, Subscription, recall_cache
from empress.storage.copies import Archive
from tests.live.cycles.killing import killed_at

STEPS = 4


def write(path, steps, rewind=None):
    with empress.create(path, "blast", resume=True) as run:
        run.define("z", (8, 8), "f4", compression="gzip")
        if rewind is not None:
            run.rewind(rewind)
        for n in steps:
            with run.step(n):
                empress.write("t", np.full((32, 32), float(n)))
                empress.write("z", np.ma.masked_equal(np.eye(8, dtype="f4"), 1))


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    write(path := tmp_path_factory.mktemp("original") / "out.empress", range(STEPS))
    return path


@pytest.fixture
def store(original, path):
    return shutil.copytree(original, path)


@pytest.fixture
def tape(tmp_path):
    return tmp_path / "tape"


def data(store):
    return sorted((store / "runs/blast/data").iterdir())


def flip(file):
    content = bytearray(file.read_bytes())
    content[4100] ^= 1
    file.write_bytes(content)


def is_whole(store):
    run = empress.open(store)["blast"]
    return not empress.verify(store) and all((run.read("t", n) == n).all() for n in range(STEPS))


def test_with_data_purged_the_catalog_answers_and_only_the_hits_files_come_back(store, tape):
    run = empress.open(store)["blast"]
    run.read("t", 0)
    assert empress.archive(store, tape).values("action") == ["archived"] * STEPS
    assert not empress.archive(store, tape)
    assert empress.purge(store).values("action") == ["purged"] * STEPS
    assert (data(store), len(empress.verify(store)), len(empress.gc(store))) == ([], 0, 0)

    hits = run.chunks("t", "max > 2")
    for read in (hits[0].read, lambda: run.read("t", 0), lambda: len(run.find("z < 1"))):
        with pytest.raises(PurgedError, match=r"empress recall \S+ --steps=\d"):
            read()
    assert empress.recall(hits, dry_run=True).values("step") == [3]
    empress.recall(hits)
    assert len(data(store)) == 1
    assert (hits[0].read() == 3).all()
    history = FileCycle(store).history(data(store)[0].name)
    assert history.values("transition") == ["commit", "verify", "archive", "purge", "recall"]

    data(store)[0].unlink()
    assert set(empress.verify(store).values("step")) == {3}  # lost is not purged
    empress.recall(store)
    assert is_whole(store)


def test_purge_keeps_what_is_not_archived(store, tape):
    empress.archive(store, tape, steps=[0])
    assert empress.purge(store).values("action") == ["purged", "kept", "kept", "kept"]
    assert len(data(store)) == 3


@pytest.mark.parametrize("fault", ["flipped", "missing", "symlink", "hard link"])
def test_purge_never_removes_the_last_right_copy(store, tape, fault):
    empress.archive(store, tape)
    file = data(store)[1]
    copy = tape / "blast" / file.name
    flip(copy) if fault == "flipped" else copy.unlink()
    if "link" in fault:
        (os.symlink if fault == "symlink" else os.link)(file, copy)
    with pytest.raises(TransferError, match=r"step 1 .* no other verified copy") as caught:
        empress.purge(store)
    assert caught.value.report.values("action") == ["purged", "failed", "purged", "purged"]
    assert data(store) == [file]

    if "link" in fault:
        copy.unlink()
    assert empress.archive(store, tape).values("step") == [1]
    empress.purge(store)
    empress.recall(store)
    assert is_whole(store)


def test_a_recheck_replaces_a_copy_that_has_rotted(store, tape):
    empress.archive(store, tape)
    flip(tape / "blast" / data(store)[2].name)
    assert empress.archive(store, tape, recheck=True).values("step") == [2]
    assert len(empress.purge(store)) == STEPS
    flip(min((tape / "blast").iterdir()))
    with pytest.raises(TransferError, match="has been purged"):
        empress.archive(store, tape, recheck=True)


def test_an_archive_cannot_be_the_store_under_another_name(store, tape):
    tape.mkdir()
    (tape / "blast").symlink_to(data(store)[0].parent)
    for to in (tape, store / "tape", "memory://x", "simplecache::file:///x", 5):
        with pytest.raises(empress.UsageError):
            empress.archive(store, to)
    alias = Archive(tape / "blast")
    alias._is_local = False  # as through another protocol, where inodes say nothing
    with pytest.raises(empress.DamagedError, match="the file itself"):
        alias.check_separate(data(store)[0].name, str(data(store)[0]))


def test_a_damaged_file_is_not_archived(store, tape):
    flip(data(store)[2])
    with pytest.raises(TransferError, match=r"step 2 .*checksum"):
        empress.archive(store, tape)
    assert len(os.listdir(tape / "blast")) == STEPS - 1


def test_recall_passes_over_a_wrong_copy_and_finds_a_moved_archive(store, tape, tmp_path):
    empress.archive(store, tape)
    empress.archive(store, tmp_path / "second")
    empress.purge(store)
    flip(min((tape / "blast").iterdir()))
    (tmp_path / "second").rename(tmp_path / "moved")
    with pytest.raises(TransferError, match="checksum"):
        empress.recall(store)
    assert len(data(store)) == STEPS - 1
    empress.recall(store, source=tmp_path / "moved")
    assert is_whole(store)


@pytest.mark.parametrize("lost", ["cycles", "log"])
def test_recall_needs_only_one_of_the_journal_and_the_log(store, tape, lost):
    empress.archive(store, tape)
    empress.purge(store)
    if lost == "log":
        max((store / "runs/blast/log").iterdir()).rename(store / "runs/blast/log/000000000099.json")
    else:
        shutil.rmtree(store / "runs/blast/cycles")
    assert len(empress.recall(store)) == len(data(store)) == STEPS


def test_purge_waits_for_both_archiving_and_analysis(store, tape):
    empress.archive(store, tape, steps=[0, 1])
    FileCycle(store).analysed([1, 2])
    report = empress.purge(store, after_analysis=True)
    assert report.values("action") == ["kept", "purged", "kept", "kept"]

    def finish():
        FileCycle(store).analysed()
        empress.archive(store, tape)

    (worker := threading.Timer(0.1, finish)).start()
    assert empress.purge(store, after_analysis=True, wait=60).values("step") == [0, 2, 3]
    worker.join()
    assert data(store) == []


def test_no_more_transfers_run_at_once_than_were_allowed(store, tape, monkeypatch):
    pair, threads, put = threading.Barrier(2, timeout=60), set(), Archive.put

    def counted(*arguments):
        threads.add(threading.get_ident())
        pair.wait()
        put(*arguments)

    monkeypatch.setattr(Archive, "put", counted)
    empress.archive(store, tape, jobs=2, progress=True)
    assert len(threads) == 2


def test_the_net_follows_commits_and_rewinds(store):
    seen = []
    subscription = Subscription(cycle := FileCycle(store), "all", seen.append)
    assert subscription.poll() == STEPS
    write(store, [2], rewind=2)
    subscription.poll()
    news = [(event.transition, cycle.file(event.item).step) for event in seen[STEPS:]]
    assert news == [("commit", 2), ("supersede", 2), ("supersede", 3)]
    assert states(store).values("step") == [0, 1, 2]


def test_a_store_that_cannot_be_written_still_shows_its_states(store, monkeypatch):
    monkeypatch.setattr(os, "access", lambda path, mode: False)
    (cycle := FileCycle(store)).refresh()
    assert len(cycle.items("committed")) == STEPS
    assert not (store / "runs/blast/cycles").exists()


def test_reading_recalls_into_a_bounded_cache_when_asked(store, tape, tmp_path):
    size_bytes = empress.archive(store, tape)["bytes"].max()
    empress.purge(store)
    run = empress.open(store)["blast"]
    with recall_cache(tmp_path / "cache", 2 * size_bytes):
        for n in (0, 1, 2, 3, 0):
            assert (run.read("t", n) == n).all()
            assert run.read("z", n).mask.sum() == 8
            assert len(list((tmp_path / "cache").rglob("*.h5"))) <= 2
        assert len(run.find("t > 1.5")) == 2 * 32 * 32
    with recall_cache(tmp_path / "small", 10), pytest.raises(PurgedError, match="max_bytes"):
        empress.open(store)["blast"].read("t", 1)
    assert data(store) == []


def test_indexed_files_are_never_purged(tmp_path, tape):
    import h5py

    with h5py.File(tmp_path / "theirs.h5", "w") as file:
        file["t"] = np.ones((4, 4))
    empress.index(store := tmp_path / "indexed", [tmp_path / "theirs.h5"], run="old")
    hits = empress.open(store)["old"].chunks()
    assert not any([empress.archive(store, tape), empress.purge(store), empress.recall(hits)])
    assert hits[0].read().all()


def test_transfers_killed_at_random_points_lose_no_data(store, tape):
    start = f"import empress, glob, os; store, tape = {str(store)!r}, {str(tape)!r}\n"
    check = f"""{start}
from empress.live.cycles import recall_cache
assert not empress.verify(store)
with recall_cache(f"cache-{{os.getpid()}}", 2**30):
    run = empress.open(store)["blast"]
    assert all((run.read("t", n) == n).all() for n in range({STEPS}))
"""
    choose = random.Random(3).choices
    for call in ("archive(store, tape, jobs=2)", "purge(store, jobs=2)", "recall(store, jobs=2)"):
        points = [*sorted(choose(range(1, 45), k=9)), 0]
        statuses = killed_at(points, f"{start}empress.{call}", store.parent, check)
        assert (statuses[0], statuses[-1]) == (-signal.SIGKILL, 0)
        assert "purge" not in call or not list(store.glob("runs/blast/data/*.h5"))
    assert is_whole(store)
    assert states(store).values("state") == ["recalled"] * STEPS
    assert len(os.listdir(tape / "blast")) == STEPS


def test_the_commands_mirror_the_library(store, tape, capsys):
    def run(command, *arguments, status=0):
        assert main([command, str(store), *map(str, arguments), "--format", "json"]) == status
        return json.loads(capsys.readouterr().out)

    assert len(run("archive", tape, "blast", "--steps", "0:3")) == 3
    run("cycles", "--analysed", "--steps", "1:")
    report = run("purge", "--after-analysis", status=1)
    assert [row["action"] for row in report] == ["kept", "purged", "purged", "kept"]
    assert [row["step"] for row in run("recall", "--query", "chunks where max > 1.5")] == [2]
    assert [row["step"] for row in run("cycles", "--where", "state = 'purged'")] == [1]
    assert run("cycles", "--history", "--steps", "2")[-1]["transition"] == "recall"
    assert run("cycles", "--failures") == []


def test_the_example_redoes_only_what_changed(tmp_path):
    example = Path(__file__).parents[3] / "examples" / "only_what_changed.py"
    output = subprocess.check_output([sys.executable, example], cwd=tmp_path, text=True, timeout=90)
    assert "analysed 32 of 32" in output
    assert "analysed 2 of 32" in output


@pytest.fixture
def s3(monkeypatch, tmp_path):
    """A mock server on loopback. No client exists before the environment points only at it."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name, value in {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "NO_PROXY": "127.0.0.1",
        "no_proxy": "127.0.0.1",
    }.items():
        monkeypatch.setenv(name, value)
    s3fs, moto = pytest.importorskip("s3fs"), pytest.importorskip("moto.server")
    (server := moto.ThreadedMotoServer("127.0.0.1", 0, verbose=False)).start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    bucket = s3fs.S3FileSystem(endpoint_url=endpoint, skip_instance_cache=True)
    bucket.mkdir("tape")
    yield bucket, endpoint
    server.stop()


def test_s3_takes_copies_and_no_credential_is_stored_or_shown(store, s3):
    bucket, endpoint = s3
    options = {"endpoint_url": endpoint, "key": "dummy-key", "secret": "dummy/secret"}
    shown = [empress.archive(store, "s3://dummy-key:dummy/secret@tape/p", options=options)]
    bucket.pipe_file(f"tape/p/blast/{data(store)[0].name}", bytes(data(store)[0].stat().st_size))
    with pytest.raises(TransferError, match="checksum") as wrong:
        empress.purge(store, options=options)
    assert len(data(store)) == 1
    with pytest.raises(TransferError, match="s3://absent/blast") as absent:
        empress.archive(store, "s3://dummy-key:dummy/secret@absent", options=options)
    shown += [wrong.value, absent.value, empress.recall(store, options=options)]
    assert is_whole(store)

    assert "dummy" not in str([getattr(each, "arrays", each.__str__)() for each in shown])
    assert not any(b"dummy" in file.read_bytes() for file in store.rglob("*") if file.is_file())


def test_rebuild_does_not_give_up_purged_steps(store, tape):
    empress.archive(store, tape)
    empress.purge(store, steps=[1])
    shutil.rmtree(store / "runs/blast/log")
    with pytest.raises(empress.DamagedError, match="1 data files are purged"):
        empress.rebuild(store)
