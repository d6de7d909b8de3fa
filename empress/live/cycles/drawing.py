"""A net as text: a table to read, or Graphviz's DOT to render."""

import json
from collections.abc import Mapping

from empress.core.errors import unknown
from empress.live.cycles.net import Net, Transition, Weights


def draw(net: Net, style: str = "dot", tokens: Mapping[str, int] | None = None) -> str:
    """`style` is "dot" or "text". In DOT, `tokens` puts a count in each place."""
    rows = [Transition(net.create, {}, {net.created: 1}), *net.transitions]
    if style == "text":
        width = max(len(row.name) for row in rows)
        return "\n".join(
            f"{row.name:{width}}  {_sum(row.takes)} -> {_sum(row.gives)}"
            + (f"  (needs {_sum(row.needs)})" if row.needs else "")
            for row in rows
        )
    if style != "dot":
        raise unknown("style", style, ("dot", "text"))
    nodes = {place: f"p{number}" for number, place in enumerate(net.places)}
    lines = ["rankdir=LR"]
    for place, node in nodes.items():
        label = f"{place}\n{tokens[place]}" if tokens and tokens.get(place) else place
        rings = 2 if place in net.deleted else 1
        lines.append(f"{node} [shape=ellipse, peripheries={rings}, label={_quoted(label)}]")
    for number, row in enumerate(rows):
        box = f"t{number}"
        lines.append(f"{box} [shape=box, style=filled, label={_quoted(row.name)}]")
        lines += (f"{nodes[p]} -> {box} [{_weight(n)}]" for p, n in row.takes.items())
        lines += (f"{box} -> {nodes[p]} [{_weight(n)}]" for p, n in row.gives.items())
        lines += (
            f"{nodes[p]} -> {box} [{_weight(n)}, dir=both, style=dashed]"
            for p, n in row.needs.items()
        )
    return "\n".join([f"digraph {_quoted(net.name)} {{", *(f"  {line};" for line in lines), "}"])


def _sum(weights: Weights) -> str:
    return " + ".join(f"{n} {place}" if n > 1 else place for place, n in weights.items()) or "()"


def _weight(count: int) -> str:
    return f'label="{count if count > 1 else ""}"'


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
