"""The commands that delete and hide."""

import argparse
from typing import Any

from empress.api.store import open as open_store
from empress.cli import options
from empress.query.request import StepSet

_STEPS_HELP = "5, or 1,4,9, or 10:20"


def register(commands: Any) -> None:
    for handler in (hide, show):
        parser = options.command(commands, handler.__name__, handler)
        parser.add_argument("run", metavar="RUN", help="the run's name")
        parser.add_argument("--steps", metavar="S", required=True, help=_STEPS_HELP)

    parser = options.command(commands, "delete", delete)
    parser.add_argument("run", metavar="RUN", help="the run's name")
    what = parser.add_mutually_exclusive_group(required=True)
    what.add_argument("--steps", metavar="S", help=f"these steps: {_STEPS_HELP}")
    what.add_argument("--var", metavar="V", help="this variable, and the tags on it")
    what.add_argument("--tag", metavar="NAME", help="every tag of this name")
    what.add_argument("--whole-run", action="store_true", help="the run itself")


def hide(arguments: argparse.Namespace) -> None:
    """Leave steps out of every answer, and keep their files, until `empress show`.

    examples:
      empress hide out.empress blast --steps 10:20
    """
    open_store(arguments.store)[arguments.run].hide(StepSet.parse(arguments.steps))


def show(arguments: argparse.Namespace) -> None:
    """Show hidden steps again.

    examples:
      empress show out.empress blast --steps :
    """
    open_store(arguments.store)[arguments.run].show(StepSet.parse(arguments.steps))


def delete(arguments: argparse.Namespace) -> None:
    """Delete steps, a variable, a tag type or a run, with what depends on it.

    This cannot be undone. The files go at the next `empress gc`.

    examples:
      empress delete out.empress blast --steps 0:100
      empress delete out.empress blast --whole-run
    """
    run = open_store(arguments.store)[arguments.run]
    if arguments.steps is not None:
        run.delete_steps(StepSet.parse(arguments.steps))
    elif arguments.var is not None:
        run.delete_variable(arguments.var)
    elif arguments.tag is not None:
        run.delete_tag_type(arguments.tag)
    else:
        run.delete()
