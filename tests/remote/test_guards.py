"""What the service refuses, and that it goes on afterwards."""

import asyncio
import contextlib
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import msgspec
import numpy as np
import pytest

import empress
from empress.core import wire
from empress.core.box import Axis, Region
from empress.core.errors import DamagedError
from empress.query.cover import Wanted
from empress.query.request import build
from empress.remote.door import Door
from empress.remote.hosting import Address
from empress.remote.limits import Limits
from empress.remote.messages import Read, RefusedError, Stream, Text
from empress.remote.service import Service
from empress.remote.shelf import Shelf

ENDLESS = "select count(*) from range(1000000000000000)"
SECRET = "the decoy's secret"


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guards")
    (folder / "decoy.csv").write_text(f"a\n{SECRET}\n")
    with empress.create(folder / "store", "run") as run, run.step(0):
        empress.write("x", np.arange(2.0**21))
    return folder / "store"


@pytest.fixture(scope="module")
def server(serve_for_module, store):
    limits = "--max-result", 1, "--max-memory", 700, "--max-stall", 0.5, "--max-requests", 2
    server = serve_for_module(store, *limits)
    yield server
    log = server.log.read_text()
    assert "Traceback" not in log
    assert server.token not in log + server.greeting


def is_well(server):
    return server.open()["run"].chunks()["max"].tolist() == [2**21 - 1]


def eventually(holds):
    deadline_s = time.monotonic() + 30
    while not holds():
        assert time.monotonic() < deadline_s
        time.sleep(0.02)


def raw(server, path, body, length=None):
    """A connection that has sent a request, and reads nothing."""
    link = socket.socket()
    link.settimeout(30)
    link.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    link.connect(("127.0.0.1", server.port))
    head = f"POST {path} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {server.token}\r\n"
    link.sendall(f"{head}content-length: {length or len(body)}\r\n\r\n".encode() + body)
    return link


def workers(server):
    tasks = Path(f"/proc/{server.process.pid}/task")
    return {int(pid) for file in tasks.glob("*/children") for pid in file.read_text().split()}


def state_of(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return "Z"


def test_every_route_needs_the_token(server, store):
    paths = [route.path for route in Service(str(store), "t", Limits()).application().routes]
    for path in ["/v1/nothing", *(path for path in paths if path.startswith("/v1/"))]:
        for method in ("GET", "POST", "PUT", "DELETE"):
            for given in ("", "Bearer", "Bearer x", server.token, f"Bearer {server.token[:-1]}"):
                answer = server.http.request(method, path, headers={"authorization": given})
                assert answer.status_code == 401
                assert server.token[:-1] not in answer.text


def test_the_token_is_private(server):
    assert server.token_file.stat().st_mode & 0o777 == 0o600
    store = server.open()
    shown = store, store["run"], store["run"].chunks().arrays(), store["run"].variables["x"]
    assert server.token not in repr(shown)
    for url, token in [
        (server.url, server.token + "x"),
        (server.url, server.token + "\nx"),
        (f"{server.url}?token={server.token}", None),
    ]:
        with pytest.raises(empress.EmpressError, match="token") as caught:
            empress.open(url, token=token)
        assert server.token not in str(caught.value)


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "cluster.invalid"])
def test_only_loopback_goes_without_tls(host):
    with pytest.raises(empress.UsageError, match="TLS"):
        Address(host).check()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_tls_works_with_a_certificate_that_the_client_trusts(serve, store, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = "-keyout", key, "-out", certificate
    subprocess.run([*command.split(), *names.split(), *files], check=True, capture_output=True)
    server = serve(store, "--certificate", certificate, "--key", key)
    assert server.url.startswith("https://")
    assert server.open(certificate=certificate)["run"].read("x")[-1] == 2**21 - 1
    with pytest.raises(empress.EmpressError, match="certificate="):
        server.open()


def test_sql_stays_inside_the_store(server, store):
    decoy, made = store.parent / "decoy.csv", store.parent / "made"
    for text in [
        f"select * from '{decoy}'",
        f"select * from read_text('{decoy}')",
        f"select * from glob('{store.parent}/*')",
        f"from query('select * from read_csv(''{decoy}'')')",
        f"copy (select 1) to '{made}'",
        f"select 1; attach '{made}'",
        f"load '{decoy}'",
        "set enable_external_access = true",
        "select source from chunks",
    ]:
        with pytest.raises(empress.QueryError) as caught:
            server.open().sql(text)
        assert SECRET not in str(caught.value)
    assert not made.exists()


def test_files_stay_inside_the_store(server, store):
    link = store / "runs/run/data/j000000000000-000001-w0.h5"
    link.symlink_to(decoy := store.parent / "decoy.csv")
    for run, name in [
        *(("run", name) for name in ("../../../decoy.csv", "data/../../../../decoy.csv", "\0")),
        *(("run", name) for name in (str(decoy), f"data/{link.name}", "log/")),
        *((run, "log/000000000001.json") for run in ("..", "", "../runs/run", "\0", "x" * 999)),
    ]:
        answer = server.http.get("/v1/file", params={"run": run, "name": name})
        assert answer.status_code in (400, 404)
    link.unlink()


def test_a_served_run_cannot_be_changed(server):
    run = server.open()["run"]
    for act in (lambda: run.tag("a", 1), lambda: run.hide(0), run.delete):
        with pytest.raises(empress.UsageError, match="read-only"):
            act()


def test_errors_show_no_paths_of_the_server(server, store):
    (file,) = (store / "runs/run/data").iterdir()
    file.rename(away := store.parent / "away")
    try:
        for asked in [{"text": "cells where x > 1"}, {"text": "steps", "run": "other"}]:
            answer = server.http.post("/v1/query", json=asked)
            assert answer.is_error
            assert str(store.parent) not in answer.text
        with pytest.raises(empress.DamagedError, match=f" STORE/runs/run/data/{file.name}"):
            server.open()["run"].read("x")
    finally:
        away.rename(file)
    error = DamagedError('the indexed file /home/a b/c.h5 lacks "/g/T"; see /tape/x')
    told = Door("t", Limits(), "/s").failure(error).message
    assert told == 'the indexed file .../c.h5 lacks "/g/T"; see .../x'


def test_malformed_requests_are_the_clients_fault(server, store):
    (pin,) = Shelf(str(store)).pins()

    def read(*axes, count=1, fill=None, step=0, pin=pin, ellipsis=None):
        wanted = Wanted("run", "x", Region(axes, ellipsis), step)
        return "/v1/read", wire.encode(Read(pin, [wanted] * count, fill))

    junk = b"", b"\xc1", b"\x91" * 9999, b"[" * 9999, b'{"text":"\xff"}', b"\x92\x93\xa1\xff"
    texts = [{"box": "a"}, {"steps": "x"}, {"format": "x"}, {"columns": ["source"]}, {"x": 1}]
    texts += [{"params": {"x": 2**70}}, {"rows": [1]}, {"text": "(" * 9999}, {"text": "\0"}]
    for path, body in [
        *((f"/v1/{route}", body) for route in ("ask", "read", "record", "query") for body in junk),
        *(("/v1/query", msgspec.json.encode({"text": "chunks"} | each)) for each in texts),
        read(Axis(0, 2**21, dropped=True)),
        read(Axis(None, None, dropped=True)),
        read(Axis(0, 2**64 - 1)),
        read(Axis(0, 1), ellipsis=-3),
        read(Axis(0, 1), step=2**64 - 1),
        read(Axis(0, 1), fill=np.broadcast_to(0, 2**40)),
        read(Axis(0, 0), count=1025),
        read(Axis(0, 2**19), count=2),
        read(pin=msgspec.structs.replace(pin, head=2**63)),
        ("/v1/record", wire.encode((pin, -1))),
        ("/v1/ask", b"x" * (2**20 + 1)),
    ]:
        answer = server.http.post(path, content=body)
        assert answer.is_client_error, (path, body[:200])
        assert answer.json()["message"]
    for path in (
        "/v1/file",
        "/v1/manifest",
        "/v1/file?run=run&name=log/000000000001.json&offset=x",
    ):
        assert server.http.get(path).status_code == 400
    assert is_well(server)


@pytest.mark.parametrize(
    ("act", "limit"),
    [
        (lambda store: store["run"].find("x > 0"), "1 MiB"),
        (lambda store: store.sql("select repeat('x', 2000000)"), "1 MiB"),
        (lambda store: store.sql("select repeat('x', 2000000000)"), "700 MiB|memory"),
    ],
)
def test_a_query_past_a_limit_of_size_or_memory_is_refused(server, act, limit):
    with pytest.raises(RefusedError, match=limit.replace(" ", r"(\.0)? ")):
        act(server.open())
    assert is_well(server)


def test_a_query_past_the_limit_of_time_is_refused(serve, store):
    server = serve(store, "--max-seconds", 1.5)
    with pytest.raises(RefusedError, match=r"limit of 1\.5 s"):
        server.open().sql(ENDLESS)
    assert is_well(server)


def test_requests_past_the_limit_are_refused_until_their_clients_vanish(server):
    body = msgspec.json.encode({"text": ENDLESS})
    with raw(server, "/v1/query", body), raw(server, "/v1/query", body):
        eventually(lambda: "limit of 2 requests" in server.http.get("/v1/catalog").text)
    eventually(lambda: server.http.get("/v1/catalog").is_success)
    eventually(lambda: "R" not in map(state_of, workers(server)))
    assert is_well(server)


def test_long_answers_leave_workers_for_short_ones(store):
    service = Service(str(store), "t", Limits(workers=2, running=1))
    long = Stream(service.shelf.pins(), build("cells", "run", "x > 0", None), 9999)

    async def main():
        staying = SimpleNamespace(receive=asyncio.Event().wait)
        application = service.application()
        async with application.router.lifespan_context(application):
            unread = await service.in_worker(staying, wire.encode(long), "")
            with pytest.raises(RefusedError, match="too many long answers"):
                await service.in_worker(staying, wire.encode(long), "")
            await service.in_worker(staying, wire.encode(Text("steps")), "")
            await unread._rest.aclose()

    asyncio.run(main())


def test_a_silent_client_is_sent_away(server):
    with socket.create_connection(("127.0.0.1", server.port), 30) as link:
        link.sendall(b"GET /v1/cat")
        with raw(server, "/v1/query", b"{", length=9) as halting:
            assert b" 408 " in halting.recv(99)
        with contextlib.suppress(ConnectionResetError):
            assert not link.recv(1)


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="needs Linux")
def test_a_client_that_reads_nothing_loses_its_worker(server, store):
    asked = Stream(Shelf(str(store)).pins(), build("cells", "run", "x > 0", None), 9999)
    with raw(server, "/v1/ask", wire.encode(asked)) as link:
        assert b" 200 " in link.recv(99)
        before = workers(server)
        eventually(lambda: before - workers(server))
    assert is_well(server)


@pytest.mark.skipif(not os.path.exists("/proc/self/task"), reason="needs Linux")
@pytest.mark.parametrize("ending", ["terminate", "kill"])
def test_a_busy_worker_ends_with_the_server(serve, store, ending):
    server = serve(store)
    (worker,) = workers(server)
    with raw(server, "/v1/query", msgspec.json.encode({"text": ENDLESS})):
        eventually(lambda: state_of(worker) == "R")
        getattr(server.process, ending)()
        eventually(lambda: state_of(worker) == "Z")
    server.process.wait(30)
    assert "Traceback" not in server.log.read_text()
