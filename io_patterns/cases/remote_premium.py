"""A query to a server that is saturated with bulk reads.

The figure is the 95th percentile of a query's latency, against the same server with --first-come.
32 clients read 1 MiB chunks without pause. The chunks are compressed, so that the server is the
bottleneck even where it shares a few cores with its clients.
"""

import time
from collections.abc import Iterator

import numpy as np

from io_patterns.harness import child, serving
from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import same_arrays
from io_patterns.harness.figures import EMPRESS, FASTER, Figure, at_least
from io_patterns.workload.grid import Array

_PEER = "first come, first served"
_CLIENTS = 32


def measure(bench: Bench) -> Iterator[Figure]:
    maxima = serving.write_store(bench, bench.size.read_mib // 20, "gzip").max(axis=1)
    samples_s = {
        EMPRESS: _latencies_s(bench, EMPRESS, maxima),
        _PEER: _latencies_s(bench, _PEER, maxima, "--first-come"),
    }
    ours, theirs = (float(np.percentile(each, 95)) for each in samples_s.values())
    work = "a query under bulk load, 95th percentile"
    yield Figure(work, theirs / ours, FASTER, at_least(3), _PEER, (ours, theirs), samples_s)


def _latencies_s(bench: Bench, side: str, maxima: Array, *options: str) -> list[float]:
    bench.say(side)
    samples_s = []
    with serving.served(bench, *options) as server:
        run = server.run()
        run.chunks()
        with child.running("-m", "io_patterns.harness.bulk_load", *server, _CLIENTS):
            for _ in range(max(3, min(100, bench.size.read_mib // 5))):
                began_s = time.perf_counter()
                found = run.chunks(where="max > 0.5")["max"]
                samples_s.append(time.perf_counter() - began_s)
                same_arrays(side, [found], [maxima])
    return samples_s
