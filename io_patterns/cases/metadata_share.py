"""The metadata's share of write time.

Two ranks write ten variables. Metadata is tagging, encoding rows, the server's shard, sealing the
data file, and the commit, with their fsyncs. Statistics and checksums happen inside `write`, and
count as data. The original EMPRESS reported 0.02–0.09% with chunks of 40 MB.
"""

import statistics
from collections.abc import Iterator

from io_patterns.harness.bench import Bench
from io_patterns.harness.figures import Figure
from io_patterns.sides.logical import LogicalJob
from io_patterns.workload.fields import STEPS, Workload

LOGICAL = True


def measure(bench: Bench) -> Iterator[Figure]:
    bench.say(work := f"chunks of {bench.size.paper_kb / 1000:g} MB")
    workload = Workload(2, bench.size.paper_kb * 1000, bench.seed)
    job, blocks = LogicalJob(bench.folder, workload, servers=1), workload.blocks(0)
    whole_s, metadata_s = [], []
    for step in STEPS:
        job.step(step, blocks)
        whole_s.append(sum(job.spent_s.values()))
        metadata_s.append(job.spent_s["clients"] + job.commit_s)
    job.check(STEPS)
    part, whole = statistics.median(metadata_s), statistics.median(whole_s)
    samples_s = {"metadata": metadata_s, "whole step": whole_s}
    yield Figure(work, 100 * part / whole, "%", None, "the whole step", (part, whole), samples_s)
