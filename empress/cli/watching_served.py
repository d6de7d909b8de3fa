"""`empress watch` on a URL."""

import argparse
import sys
from typing import Any

import empress
from empress.cli import options, watching
from empress.core.errors import EmpressError, unknown
from empress.storage import layout


def register(commands: Any) -> None:
    """Modules register in the order of their names, so the command is there by now."""
    commands.choices["watch"].set_defaults(handler=watch)


def watch(arguments: argparse.Namespace) -> int:
    if not layout.is_url(arguments.store):
        return watching.watch(arguments)
    words = None if arguments.exec is None else watching._words(arguments.exec)
    store = empress.open(arguments.store)
    if arguments.run is not None and arguments.run not in (runs := store.runs().values("run")):
        print(
            f"empress: waiting, as there is {unknown('run', arguments.run, runs)}", file=sys.stderr
        )
    names = "name", "state_dir", "timeout", "window", "only_new"
    given = {name: getattr(arguments, name) for name in names} | options.filters(arguments)
    since = None if arguments.since == "now" else options.value(arguments.since)
    status = 0
    with store.watch(arguments.text, since=since, **given) as events:
        for event in events:
            if arguments.matches and event.kind != "match":
                continue
            if words is None:
                watching._print(event, arguments.format)
            elif failure := watching._execute(words, arguments.store, event):
                if not arguments.keep_going:
                    raise EmpressError(failure)
                print(f"empress: {failure}", file=sys.stderr)
                status = 1
    return status
