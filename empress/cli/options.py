"""Arguments that several commands share."""

import argparse
import inspect
import json
from collections.abc import Callable
from typing import Any

from empress.cli.output import FORMATS
from empress.core.box import Region
from empress.core.errors import UsageError
from empress.query.request import StepSet

Handler = Callable[[argparse.Namespace], int | None]


def command(commands: Any, name: str, handler: Handler) -> argparse.ArgumentParser:
    """A command on a store. Its handler's docstring is its help."""
    text = inspect.cleandoc(handler.__doc__ or "")
    summary, _, rest = text.partition("\n\n")
    parser: argparse.ArgumentParser = commands.add_parser(
        name,
        help=summary,
        description=summary,
        epilog=rest,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("store", metavar="STORE", help="a store's folder, one run's, or a URL")
    parser.add_argument("--token-file", metavar="F", help="holds the token of a served store")
    parser.set_defaults(handler=handler)
    return parser


def add_format(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--format", choices=FORMATS, default="table", help="how to print the rows (default: table)"
    )


def add_run(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", metavar="R", help="only this run")


def add_run_or_name(parser: argparse.ArgumentParser, purpose: str = "only this run") -> None:
    parser.add_argument("run_name", metavar="RUN", nargs="?", help=purpose)
    parser.add_argument("--run", metavar="R", help="the same as RUN")


def run(arguments: argparse.Namespace) -> str | None:
    return arguments.run_name or arguments.run


def add_params(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--param", metavar="NAME=VALUE", action="append", default=[], help="the value of $NAME"
    )


def add_filters(parser: argparse.ArgumentParser) -> None:
    add_run(parser)
    parser.add_argument("--var", metavar="V", help="only this variable")
    parser.add_argument(
        "--box",
        metavar="0:64,:,:",
        help="only what overlaps this box; in physical units, x=0.1:0.5,z=2",
    )
    parser.add_argument("--steps", metavar="S", help="only these steps: 5, or 1,4,9, or 10:20")
    parser.add_argument("--time", metavar="T", help="only this time, or these: 0.5, or 0.5:2")
    parser.add_argument(
        "--also", metavar="V", action="append", help="show V too, at the cells found"
    )
    add_params(parser)


def filters(arguments: argparse.Namespace) -> dict[str, Any]:
    """The keywords for `store.query`."""
    return {
        "run": arguments.run,
        "var": arguments.var,
        "box": None if arguments.box is None else Region.parse(arguments.box),
        "steps": None if arguments.steps is None else StepSet.parse(arguments.steps),
        "time": None if arguments.time is None else _time(arguments.time),
        "also": arguments.also,
        "params": params(arguments),
    }


def _time(text: str) -> Any:
    try:
        ends = tuple(float(end) if end.strip() else None for end in text.split(":"))
    except ValueError:
        raise UsageError(f'cannot read the time "{text}"; write 0.5, or 0.5:2') from None
    return ends if len(ends) > 1 else ends[0]


def params(arguments: argparse.Namespace) -> dict[str, Any]:
    found = {}
    for given in arguments.param:
        name, equals, text = given.partition("=")
        if not equals:
            raise UsageError(f'--param takes NAME=VALUE, not "{given}"')
        found[name] = value(text)
    return found


def value(text: str) -> Any:
    """A number, true, false, a list or quoted text, as JSON has them; anything else is text."""
    for parse in (json.loads, int, float):
        try:
            return parse(text)
        except (ValueError, RecursionError):
            continue
    return text
