"""A large read over a long link, on eight connections against one.

A proxy on loopback adds a round trip of 40 ms, and gives each connection a window of 256 KiB.
"""

from collections.abc import Iterator

from io_patterns.harness import child, serving
from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import same_arrays
from io_patterns.harness.figures import EMPRESS, Figure, at_least

_PEER = "one connection"
_ROUND_TRIP_S, _WINDOW_BYTES = 0.04, 2**18


def measure(bench: Bench) -> Iterator[Figure]:
    values = serving.write_store(bench, bench.size.read_mib // 10)
    with serving.served(bench) as server:
        link = server.url.rpartition(":")[2], _ROUND_TRIP_S, _WINDOW_BYTES
        with child.running("-m", "io_patterns.harness.long_link", *link) as url:
            many, one = (server._replace(url=url).run(connections=n) for n in (8, 1))
            timings = bench.take_turns(
                f"read {len(values)} MiB",
                {EMPRESS: lambda: many.read(serving.VAR), _PEER: lambda: one.read(serving.VAR)},
                lambda side, found: same_arrays(side, [found], [values]),
            )
    yield timings.faster(_PEER, target=at_least(4))
