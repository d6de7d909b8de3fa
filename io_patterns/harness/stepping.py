"""Timing durable steps in several formats, on all ranks."""

import contextlib
import itertools
from collections.abc import Callable, Sequence

from mpi4py import MPI

from io_patterns.harness import ranks
from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import same_arrays
from io_patterns.harness.figures import Timings
from io_patterns.harness.files import evict, scratch_folder
from io_patterns.sides.format import Format, Job, WriteStep
from io_patterns.workload.fields import Block, Workload


def filling_a_step(bench: Bench, chunk_kib: int, dtype: str) -> Workload:
    chunks = Workload.chunks_in(bench.size.step_mib, chunk_kib * 1024)
    return Workload(max(chunks, bench.comm.size), chunk_kib * 1024, bench.seed, dtype)


def describe(workload: Workload) -> str:
    kib = workload.chunk_bytes // 1024
    return f"chunks of {f'{kib} KiB' if kib % 1024 else f'{kib // 1024} MiB'}, {workload.dtype}"


def time_steps(
    bench: Bench, workload: Workload, formats: Sequence[Format], repeats: int | None = None
) -> Timings:
    """Each format stays open and writes a step a turn. Then each timed step is read back."""
    comm, repeats = bench.comm, repeats or bench.size.repeats
    blocks = workload.blocks(0, ranks.share(len(workload.grid), comm))
    with scratch_folder(bench.folder, comm) as folder:
        jobs = {
            form: Job(folder / str(n), workload, comm, bench.servers_for(comm.size))
            if form.is_parallel
            else Job(folder / f"{n}-{comm.rank}", workload, MPI.COMM_SELF)
            for n, form in enumerate(formats)
        }
        with contextlib.ExitStack() as stack:
            sides = {
                form.name: _next_step(stack.enter_context(form.writer(job)), blocks)
                for form, job in jobs.items()
            }
            # Every side then reuses memory that the cache has had, as a long job would.
            before = None if len(blocks) == 1 else lambda side: evict(folder)
            timings = bench.take_turns(
                describe(workload), sides, None, before=before, repeats=repeats
            )
        comm.Barrier()
        for (form, job), step in itertools.product(jobs.items(), range(1, 1 + repeats)):
            same_arrays(form.name, form.stored(job.path, step, blocks), (b.values for b in blocks))
    return timings


def _next_step(write: WriteStep, blocks: Sequence[Block]) -> Callable[[], None]:
    steps = itertools.count()
    return lambda: write(next(steps), blocks)
