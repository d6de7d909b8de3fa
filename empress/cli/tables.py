"""The commands that show the catalog as plain tables."""

import argparse
from typing import Any

import empress
from empress.cli import options
from empress.cli.output import print_table


def register(commands: Any) -> None:
    parser = options.command(commands, "sql", sql)
    parser.add_argument("text", metavar="SQL", help="one SELECT statement")
    options.add_run(parser)
    options.add_params(parser)
    options.add_format(parser)

    parser = options.command(commands, "export", export)
    parser.add_argument("out", metavar="OUT", help="the folder or file to make")
    options.add_run(parser)
    parser.add_argument("--format", metavar="F", help="parquet or sqlite (default: by OUT's name)")
    parser.add_argument("--force", action="store_true", help="replace OUT if it exists")


def sql(arguments: argparse.Namespace) -> None:
    """Join and aggregate runs, steps, variables, chunks and tags, in DuckDB's SQL.

    examples:
      empress sql out.empress "select step, max(max) from chunks group by step order by step"
      empress sql out.empress 'from tags where name = $n' --param n=front --format csv
      empress sql out.empress "describe chunks"
    """
    store = empress.open(arguments.store)
    table = store.sql(arguments.text, options.params(arguments), run=arguments.run)
    print_table(table, arguments.format)


def export(arguments: argparse.Namespace) -> None:
    """Write the tables of `empress sql` as a folder of Parquet files, or one SQLite file.

    examples:
      empress export out.empress tables
      empress export out.empress catalog.db --run blast --force
    """
    empress.export(
        arguments.store,
        arguments.out,
        format=arguments.format,
        run=arguments.run,
        force=arguments.force,
    )
