"""A large read and a pull on plain loopback, against the download of a static file.

The peer is Python's http.server, with urllib reading straight into an array, or into a file that
it then fsyncs. It checks nothing. Empress checks every piece, and a pull verifies the copy.
"""

import os
import shutil
import urllib.request
from collections.abc import Iterator
from typing import Any

import numpy as np

import empress
from io_patterns.harness import child, serving
from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import same_arrays
from io_patterns.harness.figures import EMPRESS, Figure, at_most
from io_patterns.workload.grid import Array

_PEER = "a static file"
_STATIC_SERVER = """
import functools, http.server, sys
class Quiet(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_): pass
server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=sys.argv[1]))
print(f"http://127.0.0.1:{server.server_port}/values", flush=True)
server.serve_forever()
"""


def measure(bench: Bench) -> Iterator[Figure]:
    values = serving.write_store(bench, bench.size.read_mib)
    static, copy = bench.folder / "static", bench.folder / "copy"
    static.mkdir()
    values.tofile(static / "values")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def download() -> Array:
        with opener.open(url) as response:
            response.readinto((found := np.empty_like(values)).data.cast("B"))
        return found

    def save() -> None:
        with opener.open(url) as response, (copy / "values").open("wb") as file:
            shutil.copyfileobj(response, file, 2**20)
            file.flush()
            os.fsync(file.fileno())

    def pull() -> None:
        empress.pull(server.url, copy, token=server.token)

    def clear(side: str) -> None:
        shutil.rmtree(copy, ignore_errors=True)
        copy.mkdir()

    def check(side: str, found: Any) -> None:
        if found is None and side == EMPRESS:
            found = empress.open(copy)[serving.RUN].read(serving.VAR)
        elif found is None:
            found = np.fromfile(copy / "values").reshape(values.shape)
        same_arrays(side, [found], [values])

    with serving.served(bench) as server, child.running("-c", _STATIC_SERVER, static) as url:
        run = server.run()
        reads = {EMPRESS: lambda: run.read(serving.VAR), _PEER: download}
        yield bench.take_turns(f"read {len(values)} MiB", reads, check).slower(_PEER, at_most(2))
        copies = {EMPRESS: pull, _PEER: save}
        timings = bench.take_turns(f"pull {len(values)} MiB", copies, check, before=clear)
        yield timings.slower(_PEER, at_most(2))
