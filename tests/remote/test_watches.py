import json
import shutil

import httpx
import numpy as np
import pytest

import empress
from empress.cli.main import main
from empress.core import wire
from empress.remote.messages import LinkError, RefusedError
from empress.remote.watches.client import profile_of
from empress.remote.watches.frames import Beat, Splitter, Watching
from empress.storage import layout
from io_patterns.harness.tap import Tap
from tests.remote.server import Server
from tests.remote.watching import finished_store, in_background, plain, write_step


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    return serve_for_module(finished_store(tmp_path_factory.mktemp("watched") / "s.empress"))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("chunks where max > $x", {"params": {"x": np.float32(80)}}),
        ("chunks where tag.energy > 3", {"var": "t", "box": np.s_[:8], "since": 6}),
        ("cells where t > 90", {}),
        ("tags where value > 4", {"tag": "energy"}),
        ("steps", {"steps": range(2, 5)}),
        ("select max(max) as top from chunks", {"window": 3, "only_new": True, "var": "t"}),
    ],
)
def test_events_are_those_of_a_local_watch(server, text, options):
    local = empress.open(server.store)["blast"].watch(text, **options)
    remote = server.open()["blast"].watch(text, **options)
    assert plain(remote) == plain(local) != []
    assert (remote.cursor, remote.timed_out) == (local.cursor, False)


def test_an_events_chunks_can_be_read_and_show_no_path(server):
    with server.open()["blast"].watch("chunks where max > 80") as events:
        rows = next(events).rows
    assert (rows[0].read() == rows[0].max).all()
    assert str(server.store) not in repr(rows.arrays())


def test_a_timeout_comes_only_after_all_that_was_committed(server):
    watch = server.open().watch("steps", timeout=0)
    assert plain(watch) == plain(empress.open(server.store).watch("steps", timeout=0))
    assert watch.timed_out
    assert list(server.open().watch("steps", since=None, timeout=0.1)) == []


def test_a_named_watch_goes_on_after_the_last_handled_event(server, tmp_path):
    def watch(text="steps"):
        return server.open()["blast"].watch(text, name="mine", state_dir=tmp_path)

    with watch() as events:
        assert [next(events).step, next(events).step] == [0, 1]
    with pytest.raises(ZeroDivisionError), watch() as events:
        next(events).step / 0
    assert next(iter(watch())).step == 2
    with pytest.raises(empress.UsageError, match="choose another name"):
        watch("chunks")


def test_mistakes_raise_as_they_do_locally(server):
    run = server.open()["blast"]
    with pytest.raises(empress.QueryError):
        run.watch("select from where")
    with pytest.raises(empress.UsageError, match="since"):
        run.watch("steps", since=-1)
    with pytest.raises(empress.NotFoundError, match="pressure"):
        list(run.watch("chunks", var="pressure"))


def test_a_watch_needs_the_token_and_beats_while_it_is_silent(server):
    asked = wire.encode(Watching(profile_of("steps", None, "not yet"), {}, beat_s=0.05))
    assert httpx.post(f"{server.url}/v1/watch", content=asked, trust_env=False).status_code == 401
    with server.http.stream("POST", "/v1/watch", content=asked) as response:
        assert next(Splitter().feed(next(response.iter_raw()))) == Beat()


def test_connections_that_keep_breaking_lose_and_repeat_nothing(server):
    with Tap(server.port) as tap:
        watch = empress.open(tap.url, token=server.token)["blast"].watch("chunks")
        tap.cut_after_bytes = 5000  # in the middle of a record
        assert plain(watch) == plain(empress.open(server.store)["blast"].watch("chunks"))
        assert tap.connections > 3


def test_a_live_watch_outlasts_its_server_and_ends_with_the_run(serve, tmp_path, request):
    path = tmp_path / "s.empress"
    with empress.create(path, run="blast") as run:
        write_step(run, 0)
        first = serve(path)
        watch = first.open()["blast"].watch("chunks")
        impatient = first.open()["blast"].watch("chunks", reconnect=0)
        seen = [next(watch)]
        first.stop()
        with pytest.raises(LinkError):
            list(impatient)
        write_step(run, 1)
        rest = in_background(list, watch)
        restarted = Server(path, first.token_file.parent, "--port", first.port)
        request.addfinalizer(restarted.stop)
        write_step(run, 2)
    assert plain(seen + rest.result(60)) == plain(empress.open(path)["blast"].watch("chunks"))


def test_a_run_that_is_made_anew_is_followed_from_its_start(server, tmp_path):
    def steps(count):
        with empress.create(server.store, run="again") as run:
            for number in range(count):
                write_step(run, number)
        found = server.open()["again"].watch("steps", name="again", state_dir=tmp_path)
        found = [event.step for event in found]
        shutil.rmtree(layout.list_runs(str(server.store))["again"].path)
        return found

    assert steps(3) == [0, 1, 2]
    assert steps(2) == [0, 1]


def test_endless_or_huge_sql_is_stopped_and_holds_up_nobody(serve, server):
    limited = serve(server.store, "--max-seconds", 3, "--max-memory", 1024)
    run = limited.open()["blast"]
    endless = "select sum(hash(i + step)) from steps, range(1000000000000) t(i)"
    stuck = in_background(lambda: list(run.watch(endless)))
    assert len(run.steps()) == 9
    with pytest.raises(RefusedError, match="longer than the server's limit"):
        stuck.result(60)
    with pytest.raises(RefusedError, match="limit of"):
        list(run.watch("select repeat('x', 2000000000 + step) from steps"))
    assert len(list(run.watch("steps"))) == 12


def test_the_command_watches_a_url(server, capsys, monkeypatch):
    monkeypatch.setenv("EMPRESS_TOKEN_FILE", str(server.token_file))
    printed = []
    for store in (server.url, str(server.store)):
        assert main(["watch", store, "chunks where max > 90", "--run=blast", "--format=json"]) == 0
        printed.append(list(map(json.loads, capsys.readouterr().out.splitlines())))
    assert printed[0] == printed[1] != []
