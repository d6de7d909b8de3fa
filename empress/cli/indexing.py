"""The commands that index other programs' files, and find them again."""

import argparse
import re
import sys
from typing import Any

import empress
from empress.cli import options
from empress.cli.output import print_table


def register(commands: Any) -> None:
    parser = options.command(commands, "index", index)
    add = parser.add_argument
    add("files", metavar="FILES", nargs="+", help="files, folders or globs")
    add("--run", metavar="R", default="run", help="the run to make or add to (default: run)")
    add("--step-axis", metavar="DIM", type=_axis, help="take steps from this dimension: time, or 0")
    add("--step-pattern", metavar="PATH", help="take steps from group names: 'data/{step}'")
    add("--include", metavar="GLOB", action="append", help="only these datasets")
    add("--exclude", metavar="GLOB", action="append", help="not these datasets")
    add("--update", action="store_true", help="index changed files again, dropping their tags")
    add("--watch", action="store_true", help="go on taking files as a running job completes them")
    add("--poll", metavar="SECONDS", type=float, default=2.0, help="between looks (default: 2)")
    add("--idle", metavar="SECONDS", type=float, help="stop watching after so long with no change")
    add("--progress", action=argparse.BooleanOptionalAction, help="by default, on a terminal")

    parser = options.command(commands, "relink", relink)
    parser.add_argument("files", metavar="PLACES", nargs="+", help="files, or folders to search")
    options.add_run(parser)
    options.add_format(parser)


def _axis(text: str) -> int | str:
    return int(text) if re.fullmatch(r"-?[0-9]+", text) else text


def index(arguments: argparse.Namespace) -> None:
    """Make a run of HDF5 or NetCDF-4 files, without changing or copying them.

    Each file is a step, in natural order, and each numeric dataset a variable. Run again, it adds
    only what is new. Under mpiexec or srun, the ranks share the work.

    examples:
      empress index out.empress plt_*.h5 --run old
      empress index out.empress tas_*.nc --step-axis time
      empress index out.empress diags/ --step-pattern 'data/{step}' --watch
    """
    from empress.comm import world

    comm = world.communicator(None)
    names = ("step_axis", "step_pattern", "include", "exclude", "update", "watch", "poll", "idle")
    report = empress.index(
        arguments.store,
        arguments.files,
        arguments.run,
        progress=sys.stderr.isatty() if arguments.progress is None else arguments.progress,
        **{name: getattr(arguments, name) for name in names},
    )
    if comm is None or comm.rank == 0:
        print(report)


def relink(arguments: argparse.Namespace) -> int:
    """Find indexed files again, after they or the store have moved.

    The exit status is 1 if any is still missing, or has changed.

    examples:
      empress relink out.empress /archive/plotfiles
    """
    found = empress.relink(arguments.store, arguments.files, arguments.run)
    print_table(found, arguments.format)
    lost = sum(outcome in ("missing", "changed") for outcome in found.values("outcome"))
    if lost:
        print(f"empress: {lost} of {len(found)} indexed files were not found", file=sys.stderr)
    return int(lost > 0)
