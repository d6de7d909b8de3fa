"""The commands that only read the catalog."""

import argparse
import sys
from typing import Any

from empress.api.store import open as open_store
from empress.cli import options
from empress.cli.output import print_table
from empress.core.columns import objects
from empress.core.table import Table
from empress.core.text import cell_text, size_text


def register(commands: Any) -> None:
    parser = options.command(commands, "ls", ls)
    options.add_run_or_name(parser, "list this run's steps")
    options.add_format(parser)

    parser = options.command(commands, "info", info)
    options.add_run_or_name(parser)

    parser = options.command(commands, "query", query)
    parser.add_argument("text", metavar="QUERY", help='such as "chunks where max > 900"')
    options.add_filters(parser)
    parser.add_argument("--explain", action="store_true", help="count what was skipped, on stderr")
    options.add_format(parser)


def ls(arguments: argparse.Namespace) -> None:
    """List a store's runs, or a run's steps.

    examples:
      empress ls out.empress
      empress ls out.empress blast --format csv
    """
    run = options.run(arguments)
    print_table(
        open_store(arguments.store).query("steps" if run else "runs", run=run), arguments.format
    )


def info(arguments: argparse.Namespace) -> None:
    """Describe each run: its job, steps, variables and tags.

    examples:
      empress info out.empress
      empress info out.empress blast
    """
    store = open_store(arguments.store)
    chosen = options.run(arguments)
    if not store and not chosen:
        print(f"{store.path} holds no run")
    for number, name in enumerate([chosen] if chosen else store):
        run, (row,) = store[name], store.query("runs", run=name)
        steps = run.steps()
        facts = {
            "state": row.state,
            "created": row.date,
            "job": f"{row.application} on {row.ranks} rank{'s' * (row.ranks != 1)}"
            + (f", Slurm job {row.job_id}" if row.job_id else ""),
            "steps": f"{len(steps)}, from {steps[0].step} to {steps[-1].step}" if steps else "none",
            **{f"param.{key}": value for key, value in run.params.items()},
        }
        print("\n" * bool(number) + f'run "{name}"')
        for key, value in facts.items():
            print(f"  {cell_text(key) + ':':12} {cell_text(value)}")
        variables = _without_run(run.query("variables"))
        sizes = [(len(hits), size_text(hits.nbytes)) for hits in map(run.chunks, variables["var"])]
        variables |= {
            "chunks": objects([n for n, _ in sizes]),
            "size": objects([s for _, s in sizes]),
        }
        for arrays in (variables, _without_run(run.tag_types())):
            if table := Table.of(arrays):
                print()
                print_table(table)


def _without_run(table: Table) -> dict[str, Any]:
    return {name: table[name] for name in table.columns if name not in ("run", "ndim")}


def query(arguments: argparse.Namespace) -> None:
    """Find chunks, cells, tags, steps, runs, variables or tag_types.

    A query is: SUBJECT [where CONDITION] [order by COLUMN [desc], ...] [limit N]

    A condition takes comparisons, and, or, not, between, in, like and glob. It names columns,
    tag.NAME and param.NAME. 'Text' has single quotes, and an "odd name" double quotes.

    examples:
      empress query out.empress "chunks where max > 900" --var temperature
      empress query out.empress "chunks where tag.blob and not tag.edge" --box 0:64,:,:
      empress query out.empress "tags where name = 'front' and value > 0.5" --steps 10:20
      empress query out.empress "cells where temperature > 900" --also pressure --explain
      empress query out.empress "steps where nans > 0 limit 1"
      empress query out.empress 'runs where param.dt < $dt' --param dt=0.02 --format json
    """
    table = open_store(arguments.store).query(arguments.text, **options.filters(arguments))
    print_table(table, arguments.format)
    if arguments.explain:
        print(table.explain(), file=sys.stderr)
