"""The commands that move data files to an archive and back, and that say where they are."""

import argparse
import sys
from collections.abc import Callable
from typing import Any

import empress
from empress.cli import options
from empress.cli.output import print_table
from empress.core.errors import UsageError
from empress.core.table import Table
from empress.core.text import size_text
from empress.query.request import StepSet


def register(commands: Any) -> None:
    parsers = {}
    for handler in (archive, purge, recall, cycles):
        parser = parsers[handler.__name__] = options.command(commands, handler.__name__, handler)
        if handler is archive:
            parser.add_argument("to", metavar="TO", help="a folder, or a URL such as s3://b/path")
        options.add_run_or_name(parser)
        parser.add_argument("--steps", metavar="S", help="only these steps: 5, or 1,4,9, or 10:20")
        options.add_format(parser)
        if handler is not cycles:
            _add_transfer(parser)
    add = parsers["archive"].add_argument
    add("--recheck", action="store_true", help="read earlier copies again, and replace wrong ones")
    add = parsers["purge"].add_argument
    add("--after-analysis", action="store_true", help="keep files that are not marked as analysed")
    add("--wait", metavar="SECONDS", type=float, default=0, help="wait so long for those kept")
    add = parsers["recall"].add_argument
    add("--query", metavar="Q", help='only the files of these hits: "chunks where max > 900"')
    add("--from", dest="source", metavar="ARCHIVE", help="where the archive is, if it has moved")
    add = parsers["cycles"].add_argument
    add("--history", action="store_true", help="show the transitions")
    add("--failures", action="store_true", help="show the events that handlers are stuck on")
    add("--draw", choices=("text", "dot"), help="show the net")
    add("--analysed", action="store_true", help="first mark the files as analysed")
    add("--where", metavar="W", help="a condition on the columns shown")


def _add_transfer(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--jobs", "-j", metavar="N", type=int, default=4, help="transfers at once (default: 4)")
    add("--dry-run", "-n", action="store_true", help="only list the files")
    add(
        "--option",
        metavar="NAME=VALUE",
        action="append",
        default=[],
        help="a setting of the archive's file system, such as endpoint_url; never stored",
    )


def _steps(arguments: argparse.Namespace) -> StepSet | None:
    return None if arguments.steps is None else StepSet.parse(arguments.steps)


def _settings(given: list[str]) -> dict[str, Any]:
    found = {}
    for name, equals, text in (setting.partition("=") for setting in given):
        if not equals:
            raise UsageError("--option takes NAME=VALUE")  # what was typed may be a secret
        is_text = name in ("key", "secret", "token", "username", "password")
        found[name] = text if is_text else options.value(text)
    return found


def _transfer(arguments: argparse.Namespace, act: Callable[..., Table], **more: Any) -> int:
    from empress.api.lifecycles import TransferError

    try:
        report = act(
            run=options.run(arguments),
            steps=_steps(arguments),
            jobs=arguments.jobs,
            options=_settings(arguments.option),
            dry_run=arguments.dry_run,
            progress=sys.stderr.isatty(),
            **{"path": arguments.store} | more,
        )
    except TransferError as error:
        print_table(error.report, arguments.format)
        raise
    if report or arguments.format != "table":
        print_table(report, arguments.format)
    sizes: dict[str, list[int]] = {}
    for row in report:
        sizes.setdefault(row.action, []).append(row.bytes)
    totals = {
        action: f"{action} {size_text(sum(each))} in {len(each)} file{'s' * (len(each) > 1)}"
        for action, each in sizes.items()
    }
    kept = totals.pop("kept", None)
    if arguments.format == "table" and (totals or not kept):
        print(", ".join(totals.values()) or f"nothing to {arguments.command}")
    if kept:
        reason = next(row.note for row in report if row.action == "kept")
        print(f"empress: {kept}: {reason}", file=sys.stderr)
    return 1 if kept and not arguments.dry_run else 0


def archive(arguments: argparse.Namespace) -> int:
    """Copy data files to an archive, and verify the copies.

    It is safe while the job runs. Run it again to resume, or to take in new steps.

    examples:
      empress archive out.empress /tape/project
      empress archive out.empress s3://bucket/project blast --steps 0:100 --jobs 8
    """
    return _transfer(arguments, empress.archive, to=arguments.to, recheck=arguments.recheck)


def purge(arguments: argparse.Namespace) -> int:
    """Remove archived data files from the store. The catalog stays, and still answers.

    Each copy is read back first. The exit status is 1 if a file had to stay.

    examples:
      empress purge out.empress blast --steps 0:100
      empress purge out.empress --after-analysis --wait 3600
    """
    return _transfer(
        arguments, empress.purge, after_analysis=arguments.after_analysis, wait=arguments.wait
    )


def recall(arguments: argparse.Namespace) -> int:
    """Bring purged data files back from their archive.

    examples:
      empress recall out.empress blast --steps 5
      empress recall out.empress --query "chunks where max > 900" --dry-run
    """
    which = arguments.store
    if arguments.query is not None:
        which = empress.open(which).query(arguments.query, run=options.run(arguments))
    return _transfer(arguments, empress.recall, path=which, source=arguments.source)


def cycles(arguments: argparse.Namespace) -> None:
    """Show where each data file is in its life cycle, or how it got there.

    examples:
      empress cycles out.empress --where "state = 'purged'"
      empress cycles out.empress blast --steps 5 --history
      empress cycles out.empress blast --steps 0:100 --analysed
      empress cycles out.empress --draw dot | dot -Tsvg > net.svg
    """
    from empress.api import lifecycles
    from empress.live.cycles import FILES, Event, draw, failures, provenance
    from empress.live.cycles.handlers import FAILURE_COLUMNS

    run, steps = options.run(arguments), _steps(arguments)
    found = lifecycles.cycles(arguments.store, run)
    for cycle in found if arguments.analysed else ():
        cycle.analysed(steps)
    if arguments.draw:
        print(draw(FILES, arguments.draw))
        return
    names: tuple[str, ...]
    if arguments.history or arguments.failures:
        names = ("run", "step", *(Event._fields if arguments.history else FAILURE_COLUMNS))
        rows = []
        for cycle in found:
            wanted = None if steps is None else {file.name for file in cycle.files(steps)}
            rows += [
                (
                    cycle.folder.name,
                    cycle.detail(row.item).get("step"),
                    *(row[n] for n in names[2:]),
                )
                for row in (cycle.history() if arguments.history else failures(cycle))
                if wanted is None or row.item in wanted
            ]
    else:
        table = lifecycles.states(arguments.store, run, steps=steps)
        names, rows = table.columns, list(zip(*map(table.values, table.columns), strict=True))
    print_table(provenance.select(names, rows, arguments.where, None), arguments.format)
