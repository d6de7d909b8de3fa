"""The command that draws."""

import argparse
from typing import Any

import empress
from empress.cli import options
from empress.core.box import Region
from empress.core.errors import UsageError
from empress.query.request import StepSet

_ONLY_FOR_SLICES = ("step", "time", "where", "hits", "tag", "cmap", "vmin", "vmax")


def register(commands: Any) -> None:
    parser = options.command(commands, "plot", plot)
    add = parser.add_argument
    add("var_name", metavar="VAR", nargs="?", help="the variable; not needed if there is only one")
    add("--var", metavar="V", help="the same as VAR")
    options.add_run(parser)
    add(
        "-o",
        "--out",
        metavar="FILE",
        default="plot.png",
        help="a .png, .pdf or .svg (default: plot.png)",
    )
    add("--box", metavar=":,:,32", help="the cells to draw; in physical units, x=0.1:0.5,z=2")
    add("--log", action="store_true", help="a logarithmic scale")

    add = parser.add_argument_group("a slice").add_argument
    add("--step", metavar="N", type=int, help="this step (default: the newest)")
    add("--time", metavar="T", type=float, help="the step at this time")
    add("--where", metavar="CONDITION", help="mark the chunks that meet this")
    add("--hits", metavar="QUERY", help="mark the chunks, tags or cells that this finds")
    options.add_params(parser)
    add("--tag", metavar="NAME", action="append", help="only this tag's boxes; repeatable")
    add("--no-tags", action="store_true", help="draw no tag boxes")
    add("--no-outlines", action="store_true", help="draw no chunk outlines")
    add("--cmap", metavar="NAME", help="one of Matplotlib's colour maps")
    add("--vmin", metavar="X", type=float, help="the low end of the scale")
    add("--vmax", metavar="X", type=float, help="the high end of the scale")

    add = parser.add_argument_group("a statistic over time").add_argument
    add(
        "--statistic",
        metavar="S",
        action="append",
        help="min, max, mean, nans or tag.NAME; repeatable",
    )
    add("--steps", metavar="S", help="only these steps: 1,4,9, or 10:20")


def plot(arguments: argparse.Namespace) -> None:
    """Draw a slice with chunk outlines, hits and tag boxes, or a statistic over time.

    examples:
      empress plot out.empress temperature --box :,:,12 --where "max > 900" -o slice.png
      empress plot out.empress temperature --step 5 --hits "cells where temperature > 900"
      empress plot out.empress temperature --statistic max --statistic mean -o peak.pdf
      empress plot out.empress --statistic tag.energy
    """
    from empress.api.exchange import chosen_run

    store = empress.open(arguments.store)
    run = store[chosen_run(store, arguments.run)]
    var = arguments.var_name or arguments.var
    if var is None and not all(name.startswith("tag.") for name in arguments.statistic or [""]):
        if len(run.variables) != 1:
            raise UsageError(f"say which variable to draw: {', '.join(run.variables) or 'none'}")
        (var,) = run.variables
    box = None if arguments.box is None else Region.parse(arguments.box)
    shared: dict[str, Any] = {"box": box, "log": arguments.log, "out": arguments.out}
    if arguments.statistic:
        for name in _ONLY_FOR_SLICES:
            if getattr(arguments, name) is not None:
                raise UsageError(f"--{name} is for a slice, and does not go with --statistic")
        steps = None if arguments.steps is None else StepSet.parse(arguments.steps)
        empress.plot_statistic(run, var, arguments.statistic, steps=steps, **shared)
    elif arguments.steps is not None:
        raise UsageError("a slice shows one step; give --step, or --statistic with --steps")
    else:
        empress.plot_slice(
            run,
            var,
            arguments.step,
            time=arguments.time,
            where=arguments.where,
            hits=arguments.hits,
            params=options.params(arguments),
            tags=not arguments.no_tags and (arguments.tag or True),
            outlines=not arguments.no_outlines,
            cmap=arguments.cmap or "viridis",
            vmin=arguments.vmin,
            vmax=arguments.vmax,
            **shared,
        )
    print(f"wrote {arguments.out}")
