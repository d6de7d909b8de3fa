"""`empress doctor`: find out before a job does whether MPI and the file system will serve it."""

import argparse
import inspect
import json
import sys
from typing import Any

from empress.core.errors import EmpressError


def register(commands: Any) -> None:
    summary, _, rest = inspect.cleandoc(doctor.__doc__ or "").partition("\n\n")
    parser = commands.add_parser(
        "doctor",
        help=summary,
        description=summary,
        epilog=rest,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument(
        "place",
        metavar="STORE_OR_FOLDER",
        nargs="?",
        default=".",
        help="where you mean to write; it need not exist yet (default: here)",
    )
    parser.add_argument(
        "--format", choices=("table", "json"), default="table", help="(default: table)"
    )
    parser.add_argument(
        "--srun-mpi", action="store_true", help="only print what srun --mpi= takes, if it is known"
    )
    parser.set_defaults(handler=doctor)


def doctor(arguments: argparse.Namespace) -> int:
    """Check the MPI library, the launcher and the file system.

    Start it as you would start the simulation, on two nodes or more, to check those too.
    It leaves nothing behind. The exit status is 1 if there is a problem.

    examples:
      empress doctor out.empress
      srun --mpi=pmi2 -N 2 empress doctor out.empress
    """
    if arguments.srun_mpi:
        print(_srun_plugin())
        return 0

    from empress.client.checkup import examine

    findings, is_first = examine(arguments.place)
    if not is_first:
        return 0  # or the launcher might end rank 0 before it has reported
    if arguments.format == "json":
        print(json.dumps([finding._asdict() for finding in findings], indent=1))
    else:
        print("\n".join(f"{f.verdict:9}{f.check:12}{f.detail}" for f in findings), flush=True)
    if problems := [finding.check for finding in findings if finding.verdict == "problem"]:
        print(f"empress: these checks failed: {', '.join(problems)}", file=sys.stderr)
    return 1 if problems else 0


def _srun_plugin() -> str:
    from empress.comm import launcher, world

    try:
        return launcher.srun_plugin(world.library_without_starting()) or ""
    except (ImportError, RuntimeError) as error:
        raise EmpressError(f"mpi4py finds no MPI ({error}); load your site's MPI module") from error
