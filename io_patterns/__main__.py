"""`python -m io_patterns`: run the cases, and report after each."""

import sys
import traceback

from mpi4py import MPI
from tqdm import tqdm

from io_patterns import cases, options
from io_patterns.harness import ranks
from io_patterns.harness.bench import Bench
from io_patterns.harness.files import scratch_folder
from io_patterns.report.results import Results


def run(chosen: options.Options, comm: MPI.Intracomm) -> None:
    results = Results(chosen, comm)
    with tqdm(chosen.cases, unit="case", disable=comm.rank > 0) as progress:
        for name in progress:
            progress.set_description(name)
            case = cases.load(name)
            with ranks.first(comm.size if case.is_spread else 1, comm) as team:
                if team is not None:
                    with scratch_folder(chosen.scratch, team) as folder:
                        bench = Bench(chosen, team, folder, progress.set_postfix_str)
                        results.add(case, case.measure(bench))
            if comm.rank == 0:
                results.save()
    if comm.rank == 0:
        results.draw()
        print(results.markdown())


def main() -> None:
    comm = MPI.COMM_WORLD
    try:
        run(options.parse(sys.argv[1:], comm.size), comm)
    except Exception:
        if comm.size == 1:
            raise
        traceback.print_exc()
        comm.Abort(1)  # the others are waiting for this rank


if __name__ == "__main__":
    main()
