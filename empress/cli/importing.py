"""The command that converts Stitch files."""

import argparse
import os
from typing import Any

from empress.cli import options


def register(commands: Any) -> None:
    parser = options.command(commands, "import", import_stitch)
    parser.add_argument("file", metavar="FILE", help="a .st file")
    parser.add_argument("--run", metavar="R", help="the new run's name (default: the file's)")


def import_stitch(arguments: argparse.Namespace) -> None:
    """Convert a SPPARKS Stitch file into a new run, with all its fields and times.

    The file and the store may come in either order. If the import fails, no run appears.

    examples:
      empress import weld.st out.empress --run weld
    """
    from empress.api import stitching

    store, file = arguments.store, arguments.file
    if _file_likeness(store) > _file_likeness(file):
        store, file = file, store
    run = stitching.import_stitch(file, store, arguments.run)
    print(f'imported {len(run.steps())} steps of {", ".join(run.variables)} as run "{run.name}"')


def _file_likeness(path: str) -> tuple[bool, bool, bool]:
    return os.path.isfile(path), not os.path.isdir(path), path.endswith(".st")
