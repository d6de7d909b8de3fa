"""`empress watch`: print each event of a standing query, or run a command for it."""

import argparse
import contextlib
import functools
import io
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING, Any

import empress
from empress.cli import options
from empress.cli.output import print_table
from empress.core.errors import EmpressError, UsageError, unknown
from empress.storage import layout

if TYPE_CHECKING:
    from empress.live import Event

_VALUES = ("store", "run", "seq", "kind", "step", "time", "count")
_PLACEHOLDER = re.compile(rf"\{{({'|'.join(_VALUES)})\}}")


def register(commands: Any) -> None:
    parser = options.command(commands, "watch", watch)
    add = parser.add_argument
    add("text", metavar="QUERY", help='such as "chunks where max > 900", or SQL')
    options.add_filters(parser)
    add("--since", metavar="N", default="0", help="begin after record N, or now (default: 0)")
    add("--name", help="keep the place under this name, and go on from it")
    add("--state-dir", metavar="DIR", help="where to keep it (default: ~/.local/state/empress)")
    add("--timeout", metavar="SECONDS", type=float, help="end when no event comes for this long")
    add("--window", metavar="N", type=int, help="SQL sees the newest N steps (default: 1)")
    add("--only-new", action="store_true", help="leave out the rows of SQL's previous answer")
    add("--matches", action="store_true", help="leave out rewinds, deletes and the like")
    add("--exec", metavar="COMMAND", help="run this for each event, without a shell")
    add("--keep-going", action="store_true", help="go on when the command fails")
    add("--format", choices=("table", "json"), default="table", help="json is a line an event")


def watch(arguments: argparse.Namespace) -> int:
    """Follow a query's matches as steps are committed.

    With --run it ends when that run closes; without, it follows every run, new ones too.

    In the words of --exec, {store}, {run}, {seq}, {kind}, {step}, {time} and {count} stand for the
    event's values. They are also in the environment, as EMPRESS_STORE and so on, and the whole
    event is on standard input as JSON. A command that fails ends the watch, and a named watch
    then begins with that event again.

    examples:
      empress watch out.empress "chunks where max > 900" --run blast --var temperature
      empress watch out.empress "select avg(max) from chunks" --window 10 --format json
      empress watch out.empress "steps where nans > 0" --name nans --exec "notify {run} {step}"
    """
    words = None if arguments.exec is None else _words(arguments.exec)
    store, runs, follow = _source(arguments.store)
    if arguments.run is not None and arguments.run not in runs:
        print(
            f"empress: waiting, as there is {unknown('run', arguments.run, runs)}", file=sys.stderr
        )
    given = {
        k: getattr(arguments, k) for k in ("name", "state_dir", "timeout", "window", "only_new")
    }
    since = None if arguments.since == "now" else options.value(arguments.since)
    status = 0
    with follow(arguments.text, since=since, **given, **options.filters(arguments)) as events:
        for event in events:
            if arguments.matches and event.kind != "match":
                continue
            if words is None:
                _print(event, arguments.format)
            elif failure := _execute(words, store, event):
                if not arguments.keep_going:
                    raise EmpressError(failure)
                print(f"empress: {failure}", file=sys.stderr)
                status = 1
    return status


def _source(address: str) -> tuple[str, Collection[str], Callable[..., Any]]:
    """A store's place, its runs, and how to watch it. A local one need not exist yet."""
    if layout.is_url(address):
        served = empress.open(address)
        return address, served.runs().values("run"), served.watch
    from empress import live

    store = layout.store_path(address)
    return store, layout.list_runs(store), functools.partial(live.watch, store)


def _words(command: str) -> list[str]:
    """Split before any value is put in, so that a value is never more than part of one word."""
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UsageError(f"cannot read the command {command!r}: {error}") from None
    if not words or _PLACEHOLDER.search(words[0]):
        raise UsageError(f"--exec begins with a program's name, and {command!r} does not")
    return words


def _execute(words: list[str], store: str, event: "Event") -> str | None:
    """What went wrong, if anything."""
    import subprocess

    facts = store, event.run, event.seq, event.kind, event.step, event.time, len(event.rows)
    values = {k: "" if v is None else str(v) for k, v in zip(_VALUES, facts, strict=True)}
    command = [_PLACEHOLDER.sub(lambda found: values[found[1]], word) for word in words]
    environment = os.environ | {f"EMPRESS_{name.upper()}": text for name, text in values.items()}
    try:
        status = subprocess.run(
            command, input=f"{_json(event)}\n".encode(), env=environment
        ).returncode
    except OSError as error:
        raise EmpressError(f"cannot run {command[0]}: {error.strerror}") from None
    if not status:
        return None
    return f'{command[0]} ended with status {status} for record {event.seq} of run "{event.run}"'


def _print(event: "Event", format: str) -> None:
    if format == "json":
        print(_json(event))
    else:
        step = "" if event.step is None else f", step {event.step}"
        detail = event.detail and f": {event.detail}"
        print(f'{event.kind} in run "{event.run}", record {event.seq}{step}{detail}')
        if event.rows:
            print_table(event.rows)
    sys.stdout.flush()  # before the watch counts the event as handled


def _json(event: "Event") -> str:
    with contextlib.redirect_stdout(io.StringIO()) as rows:
        print_table(event.rows, "json")
    names = "seq", "run", "kind", "step", "time", "date", "steps", "detail"
    scalars = {name: getattr(event, name) for name in names}
    return json.dumps(scalars | {"rows": json.loads(rows.getvalue())}, ensure_ascii=False)
