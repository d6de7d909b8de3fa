"""Weak scaling of a commit, on 1, 2 and 4 servers.

A commit's time is that of its slowest server (decoding, shard and sealing) plus the coordinator's.
They are played one after another, so neither the network nor contention for the disk is in it.
"""

from collections.abc import Iterator

from io_patterns.harness.bench import Bench, collecting_only_new_objects
from io_patterns.harness.figures import EMPRESS, Figure, Timings
from io_patterns.sides.logical import LogicalJob
from io_patterns.workload.fields import Workload

LOGICAL = True


def measure(bench: Bench) -> Iterator[Figure]:
    jobs = {
        n: LogicalJob(bench.folder / str(n), Workload(n * bench.size.writers, 512, bench.seed), n)
        for n in (1, 2, 4)
    }
    names = {n: f"{len(job.workload.grid):,} writers on {n}" for n, job in jobs.items()}
    blocks = {n: job.workload.blocks(0) for n, job in jobs.items()}
    samples_s: dict[int, list[float]] = {n: [] for n in jobs}
    for step in (steps := range(bench.size.repeats)):
        for n, job in jobs.items():
            bench.say(names[n])
            with collecting_only_new_objects():
                job.step(step, blocks[n])
            samples_s[n].append(job.commit_s)
    for n, job in jobs.items():
        job.check(steps)
        yield Timings(names[n], {EMPRESS: samples_s[n], names[1]: samples_s[1]}).slower(names[1])
