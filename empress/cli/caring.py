"""The commands that look after a store."""

import argparse
import contextlib
import sys
from typing import Any

import empress
from empress.cli import options
from empress.cli.output import print_table
from empress.core.text import size_text


def register(commands: Any) -> None:
    for handler in (log, verify, gc, rebuild):
        parser = options.command(commands, handler.__name__, handler)
        options.add_run_or_name(parser)
        options.add_format(parser)
        if handler is gc:
            parser.add_argument("--dry-run", "-n", action="store_true", help="only list the files")
            parser.add_argument(
                "--older-than",
                metavar="HOURS",
                type=_hours,
                help="abort unfinished transactions that have written nothing for this long",
            )
        if handler is rebuild:
            parser.add_argument(
                "--drop-incomplete",
                action="store_true",
                help="leave out the steps whose data files are missing or damaged",
            )


def _hours(text: str) -> float:
    with contextlib.suppress(ValueError):
        if (hours := float(text)) >= 0:
            return hours
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of hours, such as 48 or 0.5")


def log(arguments: argparse.Namespace) -> None:
    """Show the commits, and the other records of each run's log.

    A step whose outcome was reported as unknown is committed if, and only if, it is listed here.

    examples:
      empress log out.empress blast
    """
    print_table(empress.history(arguments.store, options.run(arguments)), arguments.format)


def verify(arguments: argparse.Namespace) -> int:
    """Check every checksum, and name each damaged chunk.

    The exit status is 1 if anything is damaged.

    examples:
      empress verify out.empress
    """
    found = empress.verify(arguments.store, options.run(arguments), progress=sys.stderr.isatty())
    if arguments.format != "table":
        print_table(found, arguments.format)
    for row in found if arguments.format == "table" else ():
        chunk = f', chunk {empress.Box(row.start, row.stop)} of "{row.var}"' if row.var else ""
        step = "" if row.step is None else f", step {row.step}"
        print(f'run "{row.run}"{step}{chunk}: {row.problem}')
    if found:
        print(f"empress: found {len(found)} fault{'s' * (len(found) > 1)}", file=sys.stderr)
    elif arguments.format == "table":
        print("every checksum is right")
    return 1 if found else 0


def gc(arguments: argparse.Namespace) -> None:
    """Remove the files that aborted, superseded and deleted steps left.

    It is safe while jobs run: a transaction that may be alive keeps its files. Those of a job that
    was killed on another machine go once the run is resumed, or with --older-than.

    examples:
      empress gc out.empress --dry-run
      empress gc out.empress blast --older-than 48
    """
    seconds = None if arguments.older_than is None else arguments.older_than * 3600
    found = empress.gc(
        arguments.store, options.run(arguments), dry_run=arguments.dry_run, older_than=seconds
    )
    if found or arguments.format != "table":
        print_table(found, arguments.format)
    if arguments.format == "table":
        freed = [row.bytes for row in found if row.action != "kept"]
        verb = "would free" if arguments.dry_run else "freed"
        print(f"{verb} {size_text(sum(freed))} in {len(freed)} file{'s' * (len(freed) != 1)}")


def rebuild(arguments: argparse.Namespace) -> None:
    """Recover a damaged catalog from what is left of it and from the data files.

    Steps, chunks and statistics come back. Tags and parameters that were only in a damaged file
    do not. An intact catalog is left alone, and a damaged one is kept beside the new. If data
    files that it needs are away, it changes nothing.

    examples:
      empress rebuild out.empress blast
    """
    found = empress.rebuild(
        arguments.store,
        options.run(arguments),
        drop_incomplete=arguments.drop_incomplete,
        progress=sys.stderr.isatty(),
    )
    if arguments.format != "table":
        print_table(found, arguments.format)
    else:
        print("\n".join(f'run "{row.run}": {row.note}' for row in found) or "the catalog is intact")
