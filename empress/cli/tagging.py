"""The commands that add and remove tags."""

import argparse
from typing import Any

import empress
from empress.cli import options
from empress.core.box import Region
from empress.core.errors import UsageError

_FILE_OPTIONS = ("ignore", "delimiter", "encoding")


def register(commands: Any) -> None:
    parser = options.command(commands, "tag", tag)
    parser.add_argument("name", metavar="NAME", nargs="?", help="the tag's name")
    parser.add_argument(
        "value", metavar="VALUE", nargs="?", help="a number, true, false, a [list] or text"
    )
    _add_place(parser, "tag every chunk that meets this condition")
    parser.add_argument("--replace", action="store_true", help="replace the tags at that place")
    parser.add_argument(
        "--type", metavar="T", help="read values as none, bool, number, text, bytes or sequence"
    )
    file = parser.add_argument_group("tags from a file")
    file.add_argument("--from", dest="file", metavar="FILE", help="CSV or Parquet, one tag a row")
    file.add_argument("--ignore", metavar="COLUMN", action="append", help="pass over this column")
    file.add_argument("--delimiter", metavar="D", help='a character, or "tab" (default: a comma)')
    file.add_argument("--encoding", metavar="E", help="such as cp1252 (default: UTF-8)")

    parser = options.command(commands, "untag", untag)
    parser.add_argument("name", metavar="NAME", help="the tag's name")
    _add_place(parser, "remove every tag of this name that meets this condition")


def _add_place(parser: argparse.ArgumentParser, where: str) -> None:
    parser.add_argument("--run", metavar="R", help="the run, if the store has several")
    parser.add_argument("--step", metavar="N", type=int, help="this step, not the run itself")
    parser.add_argument("--var", metavar="V", help="this variable")
    parser.add_argument("--box", metavar="0:64,:,:", help="this box of it")
    parser.add_argument("--where", metavar="CONDITION", help=where)
    options.add_params(parser)


def tag(arguments: argparse.Namespace) -> None:
    """Tag a run, a step, a box, the hits of a condition, or the rows of a file.

    A file has the columns name, value, step and var, and a box as box (0:8,:,:), as start and
    stop ([0, 0, 0]), as start_0, stop_0, ... or as x0, x1, ... A stop is not included. NAME,
    --step, --var and --type stand in for missing columns. All rows are committed, or none.

    examples:
      empress tag out.empress --run blast reviewed true
      empress tag out.empress --run blast front 0.7 --step 5 --var temperature --box 0:8,:,:
      empress tag out.empress --run blast hot --var temperature --where "max > 900"
      empress tag out.empress --run blast --from features.csv
    """
    if arguments.file is not None:
        return _tag_from_file(arguments)
    _refuse(arguments, _FILE_OPTIONS, "needs --from FILE")
    if arguments.name is None:
        raise UsageError("give the tag's NAME, or --from FILE")
    run, value = _run(arguments), _value(arguments)
    if arguments.where is None:
        run.tag(arguments.name, value, replace=arguments.replace, **_place(arguments))
        return _report("added", 1)
    if hits := run.chunks(**_search(arguments)):
        run.tag(arguments.name, value, on=hits, replace=arguments.replace)
    return _report("added", len(hits))


def _tag_from_file(arguments: argparse.Namespace) -> None:
    _refuse(arguments, ("value", "box", "where"), "does not go with --from")
    keywords = ("run", "name", "var", "step", "type", "replace", *_FILE_OPTIONS)
    given = {k: v for k in keywords if (v := getattr(arguments, k)) is not None}
    _report("added", empress.import_tags(arguments.store, arguments.file, **given))


def untag(arguments: argparse.Namespace) -> None:
    """Remove the tags of a name from exactly one place, or wherever they meet a condition.

    To remove all of them, use `empress delete --tag`.

    examples:
      empress untag out.empress --run blast reviewed
      empress untag out.empress --run blast front --step 5 --var temperature --box 0:8,:,:
      empress untag out.empress --run blast front --where "value < 0.5"
    """
    run = _run(arguments)
    if arguments.where is None:
        return run.untag(arguments.name, **_place(arguments))
    if hits := run.tags(arguments.name, **_search(arguments)):
        run.untag(hits)
    return _report("removed", len(hits))


def _run(arguments: argparse.Namespace) -> "empress.Run":
    from empress.api.exchange import chosen_run

    store = empress.open(arguments.store)
    return store[chosen_run(store, arguments.run)]


def _value(arguments: argparse.Namespace) -> Any:
    from empress.interop.tag_cells import PARSERS

    text = arguments.value
    if arguments.type is not None:
        if arguments.type not in PARSERS:
            raise UsageError(f'--type is one of {", ".join(PARSERS)}, not "{arguments.type}"')
        return PARSERS[arguments.type](text or "")
    if text is None:
        return None
    return options.value(text.lower() if text.lower() in ("true", "false") else text)


def _place(arguments: argparse.Namespace) -> dict[str, Any]:
    if arguments.box is not None and arguments.var is None:
        raise UsageError("--box needs --var, the variable that it lies in")
    if arguments.var is not None and arguments.step is None:
        raise UsageError("--var needs --step, or --where")
    return {"step": arguments.step, "var": arguments.var, "box": _box(arguments)}


def _search(arguments: argparse.Namespace) -> dict[str, Any]:
    return {
        "where": arguments.where,
        "params": options.params(arguments),
        "steps": arguments.step,
        "var": arguments.var,
        "box": _box(arguments),
    }


def _box(arguments: argparse.Namespace) -> Region | None:
    return None if arguments.box is None else Region.parse(arguments.box)


def _refuse(arguments: argparse.Namespace, names: tuple[str, ...], reason: str) -> None:
    for name in names:
        if getattr(arguments, name) is not None:
            raise UsageError(f"{'VALUE' if name == 'value' else '--' + name} {reason}")


def _report(verb: str, count: int) -> None:
    print(f"{verb} {count:,} tag{'s' * (count != 1)}")
