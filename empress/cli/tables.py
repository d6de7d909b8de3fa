"""The commands that show the catalog as plain tables, and export it or the arrays."""

import argparse
from typing import Any

import empress
from empress.cli import options
from empress.cli.output import print_table
from empress.query.request import StepSet


def register(commands: Any) -> None:
    parser = options.command(commands, "sql", sql)
    parser.add_argument("text", metavar="SQL", help="one SELECT statement")
    options.add_run(parser)
    options.add_params(parser)
    options.add_format(parser)

    parser = options.command(commands, "export", export)
    parser.add_argument("out", metavar="OUT", help="the folder or file to make")
    options.add_run(parser)
    parser.add_argument(
        "--format",
        metavar="F",
        help="hdf5, vtkhdf, xdmf, parquet or sqlite (default: by OUT's name)",
    )
    parser.add_argument(
        "--var", metavar="V", action="append", help="only this variable; repeatable"
    )
    parser.add_argument("--steps", metavar="S", help="only these steps: 5, or 1,4,9, or 10:20")
    parser.add_argument("--hits", metavar="QUERY", help="only these chunks, tags, cells or steps")
    options.add_params(parser)
    parser.add_argument(
        "--fill", metavar="X", type=options.value, help="the value of missing cells"
    )
    parser.add_argument(
        "--virtual", action="store_true", help="for hdf5: point at the store's files"
    )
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
    """Write a run's arrays for HDF5 tools or ParaView, or the catalog as Parquet or SQLite.

    examples:
      empress export out.empress blast.h5 --run blast
      empress export out.empress hot.h5 --var temperature --hits "chunks where max > 900"
      empress export out.empress blast.vtkhdf --steps 0::10
      empress export out.empress tables
      empress export out.empress catalog.db --run blast --force
    """
    empress.export(
        arguments.store,
        arguments.out,
        format=arguments.format,
        run=arguments.run,
        var=arguments.var,
        steps=None if arguments.steps is None else StepSet.parse(arguments.steps),
        hits=arguments.hits,
        params=options.params(arguments),
        fill=arguments.fill,
        virtual=arguments.virtual,
        force=arguments.force,
    )
