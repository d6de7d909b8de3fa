import contextlib
import shutil
import subprocess

import httpx
import pytest

import empress
from empress.cli.main import main
from empress.core import wire
from empress.remote.relay.membership import Report
from io_patterns.harness.services import started, url_of
from io_patterns.harness.tap import Tap
from tests.remote.watching import eventually, finished_store, in_background, plain, write_step


class Chain:
    """Three relays, one below the other, and a tap that counts what the source sends."""

    def __init__(self, server, stack):
        self.server, self.tap = server, stack.enter_context(Tap(server.port))
        words = "relay", self.tap.url, "--token-file", server.token_file
        shape = "--fan-out", 1, "--source-fan-out", 1
        processes = [stack.enter_context(started(*words, *shape)) for _ in range(3)]
        self.processes = {url_of(process): process for process in processes}
        eventually(lambda: len(self.from_the_top()) == 3)

    def from_the_top(self):
        parents = self.server.http.get("/v1/relays").json()["parents"]
        below, found = {up.split()[0]: name.split()[0] for name, up in parents.items()}, ["source"]
        while found[-1] in below:
            found.append(below[found[-1]])
        return found[1:]

    def open(self, url):
        return empress.open(url, token=self.server.token)


@pytest.fixture(scope="module")
def chain(serve_for_module, tmp_path_factory):
    server = serve_for_module(finished_store(tmp_path_factory.mktemp("relayed") / "s.empress"))
    with contextlib.ExitStack() as stack:
        yield Chain(server, stack)


def local(chain, run, text, **options):
    return plain(empress.open(chain.server.store)[run].watch(text, **options))


def test_a_relay_gives_what_a_local_watch_does(chain):
    run = chain.open(chain.from_the_top()[-1])["blast"]
    asked = [
        ("chunks where max > 90", {}),
        ("chunks where max > 5 and min < 8.1", {"since": 4}),
        ("chunks where not max > 3", {"var": "p"}),
        ("tags where value > 6", {}),
        ("tags where value > 2", {}),
        ("cells where t > 95", {}),
    ]
    found = [in_background(list, run.watch(text, **options)) for text, options in asked]
    for events, (text, options) in zip(found, asked, strict=True):
        assert plain(events.result(60)) == local(chain, "blast", text, **options) != []
    chunk = found[0].result()[0].rows[0]
    assert (chunk.read() == chunk.max).all()
    with pytest.raises(empress.NotFoundError, match="pressure"):
        list(run.watch("chunks where max > 1", var="pressure"))


def test_a_relay_is_as_safe_as_a_server(chain, capsys, monkeypatch, tmp_path):
    url, server = chain.from_the_top()[0], chain.server
    for path in ("/v1/watch", "/v1/ask", "/v1/relays/report"):
        assert httpx.post(url + path, trust_env=False).status_code == 401
    assert httpx.post(f"{server.url}/v1/relays/report", trust_env=False).status_code == 401
    exposed = wire.encode(Report("http://relay.invalid:1"))
    assert "in the clear" in server.http.post("/v1/relays/report", content=exposed).text
    monkeypatch.setenv("EMPRESS_TOKEN_FILE", str(server.token_file))
    (tmp_path / "wrong").write_text("wrong")
    for words, message in [
        ([server.url, "--host", "relay.invalid"], "not a loopback address"),
        ([server.url, "--cost", "cheap"], "cannot read the cost"),
        ([url], "this is a relay"),
        ([server.url, "--token-file", str(tmp_path / "wrong")], "missing or wrong"),
    ]:
        assert main(["relay", *words]) == 1
        assert message in capsys.readouterr().err


def test_the_source_sends_once_for_many_subscribers(chain):
    def sent_bytes(urls):
        runs = [chain.open(url)["blast"] for url in urls]
        watches = [run.watch(f"chunks where max > {i}", var="t") for i, run in enumerate(runs)]
        before_bytes = chain.tap.sent_bytes
        for events in [in_background(list, watch) for watch in watches]:
            events.result(60)
        return chain.tap.sent_bytes - before_bytes

    assert sent_bytes(chain.from_the_top() * 8) < sent_bytes([chain.tap.url] * 24) / 3


def test_moving_and_killing_relays_loses_and_repeats_no_event(chain):
    top, middle, bottom = chain.from_the_top()
    texts = {top: "chunks where max > 99", middle: "chunks where max > 97", bottom: "chunks"}
    with empress.create(chain.server.store, run="live") as run:
        write_step(run, 0)
        watches = {
            url: chain.open(url)["live"].watch(text, fallback=list(texts))
            for url, text in texts.items()
        }
        found = {url: in_background(list, watch) for url, watch in watches.items()}

        def write_until(holds):
            eventually(lambda: write_step(run, run.last_step + 1) or holds())

        write_until(lambda: chain.from_the_top()[0] == bottom)  # it takes most, so it is lifted
        moved_at = run.last_step
        write_until(lambda: run.last_step > moved_at + 10)
        chain.processes[bottom].kill()
        write_until(lambda: bottom not in chain.from_the_top())
    for url, text in texts.items():
        assert plain(found[url].result(60)) == local(chain, "live", text)


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl")
def test_a_relay_works_under_tls(serve, tmp_path):
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes"
    names = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    files = "-keyout", key, "-out", certificate
    subprocess.run([*command.split(), *names.split(), *files], check=True, capture_output=True)
    tls = "--certificate", certificate, "--key", key
    server = serve(finished_store(tmp_path / "s.empress"), *tls)
    words = "relay", server.url, "--token-file", server.token_file, "--trust", certificate
    with started(*words, *tls) as relay:
        store = empress.open(url_of(relay), token=server.token, certificate=certificate)
        assert store.path.startswith("https://")
        assert len(list(store["blast"].watch("steps"))) == 12
