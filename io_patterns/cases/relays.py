"""Relays: the bytes that a source sends to 100 watchers, and how good a tree the optimiser finds.

Watchers of a live run, each with a threshold of its own, connect straight to the server, and then
to a tree of 8 relay processes on loopback. Every byte that the server sends is counted, with
headers and the upkeep of the tree, and every watcher's events are checked. The optimiser runs on
simulated networks, in both manners. The tiny size has 2 relays and 10 watchers.
"""

import contextlib
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

import empress
from empress.remote.relay.costs import Goal
from empress.remote.relay.optimiser import Manner, Optimiser
from empress.remote.relay.simulation import network, optimum
from empress.remote.relay.tree import Tree
from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import same_rows
from io_patterns.harness.figures import EMPRESS, Figure, at_most
from io_patterns.harness.services import started, url_of
from io_patterns.harness.tap import Tap

_STEPS, _CHUNKS = 30, 64
_MANNERS: tuple[Manner, ...] = "bottleneck", "opportunistic"
_GOALS = {
    "sum(sum(path, latency))": ["count(children) <= 2"],
    "max(sum(path, latency))": ["count(children) <= 2"],
    "sum(sum(children, traffic))": ["count(children) <= 2", "sum(path, latency) <= 0.12"],
    "maximise min(min(path, bandwidth))": ["count(children) <= 2"],
}


def measure(bench: Bench) -> Iterator[Figure]:
    is_tiny = bench.options.size_name == "tiny"
    yield _against_the_optimum(bench, *((5, 1) if is_tiny else (7, 3)))
    yield from _convergence(bench, 20 if is_tiny else 100)
    relays, watchers = (2, 10) if is_tiny else (8, 100)
    bench.say(f"{watchers} watchers")
    direct, relayed = (_sent_bytes(bench, count, watchers) for count in (0, relays))
    work = f"bytes from the source, {relays} relays and {watchers} watchers"
    yield Figure(work, 100 * relayed / direct, "%", None if is_tiny else at_most(10), "no relays")


def _against_the_optimum(bench: Bench, size: int, networks: int) -> Figure:
    bench.say(work := f"worst gap to the best tree of {size} nodes")
    gaps = [0.0]
    for seed in range(bench.seed, bench.seed + networks):
        start, metrics = network(size, seed)
        for cost, constraints in _GOALS.items():
            goal = Goal.parse(cost, constraints, metrics)
            if (best := optimum(start, goal)) is None:
                continue
            for manner in _MANNERS:
                tree = Tree(start.root, start.parents)
                found = Optimiser(goal).converge(tree, manner)[-1]
                gaps.append(1.0 if goal.excess(tree) else abs(found / best - 1))
    return Figure(work, 100 * max(gaps), "%", at_most(5), "exhaustive search")


def _convergence(bench: Bench, size: int) -> Iterator[Figure]:
    for manner in _MANNERS:
        bench.say(work := f"{size} nodes, {manner}")
        tree, metrics = network(size, bench.seed, fan_out=3)
        goal = Goal.parse("max(sum(path, latency))", ["count(children) <= 3"], metrics)
        costs = Optimiser(goal, effort=0).converge(tree, manner)
        yield Figure(f"{work}: until no move is left", len(costs) - 1, "rounds")
        yield Figure(f"{work}: slowest path", 100 * costs[-1] / costs[0], "%", None, "at the start")


def _sent_bytes(bench: Bench, relays: int, watchers: int) -> int:
    maxima = np.random.default_rng(bench.seed).random((min(_STEPS, watchers), _CHUNKS))
    bounds = np.random.default_rng(bench.seed + 1).uniform(0.5, 1, watchers).tolist()
    store, token_file = bench.folder / f"{relays}.empress", bench.folder / "token"
    with ThreadPoolExecutor(watchers) as pool, contextlib.ExitStack() as stack:
        with empress.create(store, run="live", comm=bench.comm) as run:
            tap, urls = _tree(stack, store, token_file, relays)
            token = token_file.read_text()
            watches = [
                empress.open(urls[i % len(urls)], token=token)["live"].watch(
                    "chunks where max > $x", {"x": bound}
                )
                for i, bound in enumerate(bounds)
            ]
            found = [pool.submit(_hits, watch) for watch in watches]
            for number, values in enumerate(maxima):
                with run.step(number) as step:
                    for i, value in enumerate(values):
                        step.write("t", np.full(4, value), start=(4 * i,), shape=(4 * _CHUNKS,))
                time.sleep(0.1)
        for hits, bound in zip(found, bounds, strict=True):
            same_rows(
                EMPRESS, hits.result(), list(map(tuple, np.argwhere(maxima > bound).tolist()))
            )
        return tap.sent_bytes


def _tree(
    stack: contextlib.ExitStack, store: Path, token_file: Path, relays: int
) -> tuple[Tap, list[str]]:
    source = url_of(stack.enter_context(started("serve", store, "--token-file", token_file)))
    tap = stack.enter_context(Tap(int(source.rpartition(":")[2])))
    words = "relay", tap.url, "--token-file", token_file, "--fan-out", 2
    processes = [stack.enter_context(started(*words)) for _ in range(relays)]
    return tap, [url_of(process) for process in processes] or [tap.url]


def _hits(watch: Any) -> list[tuple[int, int]]:
    return [(row.step, row.start[0] // 4) for event in watch for row in event.rows]
