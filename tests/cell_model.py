"""Random fields as whole masked arrays, and random searches that NumPy answers on those."""

import math
import operator
import random
from typing import Any

import numpy as np
import pytest

import empress
from empress import Box
from tests.model import DTYPES, NUMBERS, OPERATORS, decomposition, random_box, random_values

Steps = dict[int, dict[str, np.ma.MaskedArray]]
"""A cell is masked if it was written so, or not at all."""

_SHAPES = [(), (9,), (7, 8), (4, 5, 6), (30_000,), (190, 170), (37, 30, 41), (3, 20, 25, 22)]


def write_fields(run: Any, rng: random.Random, rank: int = 0, ranks: int = 1) -> Steps:
    """Three variables, each cut in its own way. Every rank makes the same draws."""
    shape = rng.choice(_SHAPES)
    dtypes = {var: rng.choice([*DTYPES, "f4", "f8", "i8", "u8"]) for var in "abc"}
    run.define("b", compression=rng.choice([None, None, "gzip"]))
    steps: Steps = {}
    for number in range(rng.randint(1, 3)):
        fields = steps[number] = {}
        with run.step(number):
            for var in (var for var in dtypes if not number or rng.random() < 0.85):
                fields[var] = np.ma.masked_all(shape, dtypes[var])
                for n, (box, block) in enumerate(_blocks(rng, dtypes[var], shape)):
                    fields[var][*box.slices, ...] = block
                    if n % ranks == rank:
                        empress.write(var, block, start=box.start, shape=shape)
    return steps


def _patches(rng: random.Random, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    """An even field with a few features, so that tiles differ and some can be skipped."""
    values = np.full(shape, random_values(rng, dtype, ()))
    for _ in range(rng.randint(0, 6)):
        box = random_box(rng, shape)
        box = rng.choice([box, Box(box.start, [first + 1 for first in box.start])])
        values[box.slices] = random_values(rng, dtype, rng.choice([box.shape, ()]))
    return values


def _blocks(rng: random.Random, dtype: str, shape: tuple[int, ...]) -> list[tuple[Box, Any]]:
    whole = _patches(rng, dtype, shape)
    boxes = decomposition(rng, Box((0,) * len(shape), shape), rng.choice([1, 2, 3, 12]))
    rng.shuffle(boxes)
    blocks = []
    for box in boxes[1:] if len(boxes) > 1 and rng.random() < 0.2 else boxes:
        block = np.array(whole[box.slices], order=rng.choice("CF"))
        if rng.random() < 0.15:
            block = np.ma.MaskedArray(block, _patches(rng, bool, box.shape))
        blocks.append((box, block))
    return blocks


def _operand(rng: random.Random, dtypes: dict[str, Any], used: list[str]) -> tuple[str, Any]:
    used.append(var := rng.choice(list(dtypes)))
    if dtypes[var].kind == "c" or rng.random() < 0.2:
        return f"abs({var})", lambda fields: np.abs(_comparable(fields[var]))
    return var, lambda fields: _comparable(fields[var])


def _comparable(field: np.ma.MaskedArray) -> np.ndarray:
    """NumPy refuses to compare its bool with a wide integer."""
    return field.data.astype("u1") if field.dtype == bool else field.data


def _condition(rng: random.Random, dtypes: Any, used: list[str], depth: int) -> tuple[str, Any]:
    """A text, and the function that gives its mask. `used` gains the variables that it names."""
    if depth and rng.random() < 0.7:
        text, a = _condition(rng, dtypes, used, depth - 1)
        if rng.random() < 0.3:
            return f"not {text}", lambda fields: ~a(fields)
        word, join = rng.choice([("and", operator.and_), ("or", operator.or_)])
        other, b = _condition(rng, dtypes, used, depth - 1)
        return f"({text} {word} {other})", lambda fields: join(a(fields), b(fields))
    name, a = _operand(rng, dtypes, used)
    op, (x, y) = rng.choice(list(OPERATORS)), rng.choices(NUMBERS, k=2)
    if rng.random() < 0.15:
        other, b = _operand(rng, dtypes, used)
        return f"{name} {op} {other}", lambda fields: OPERATORS[op](a(fields), b(fields))
    text, test = rng.choice(
        [
            *[(f"{name} {op} {x!r}", lambda v: OPERATORS[op](v, x))] * 5,
            (f"{name} between {x!r} and {y!r}", lambda v: (v >= x) & (v <= y)),
            (f"{name} in ({x!r}, {y!r})", lambda v: (v == x) | (v == y)),
            (f"isnan({name})", np.isnan),
            (name, lambda v: v != 0),
        ]
    )
    return text, lambda fields: test(a(fields))


def _scan(steps: Steps, holds: Any, used: list[str], shown: list[str], box: Any) -> dict[str, Any]:
    """Masked columns. `steps` must hold a step, even if none holds the variables."""
    found = []
    for number, fields in steps.items():
        with np.errstate(all="ignore"):
            hit = np.zeros(fields[shown[0]].shape, bool)
            hit[box] = np.asarray(holds(fields))[box]
        for var in used:
            hit &= ~np.ma.getmaskarray(fields[var])
        columns = {"step": np.full(hit.sum(), number), "index": np.argwhere(hit)}
        found.append(columns | {var: fields[var][hit] for var in shown})
    return {name: np.ma.concatenate([each[name] for each in found]) for name in found[0]}


def check_find(run: Any, steps: Steps, rng: random.Random) -> None:
    nothing = {var: np.ma.masked_all(f.shape, f.dtype) for var, f in steps[0].items()}
    dtypes, shape, used = {var: f.dtype for var, f in nothing.items()}, nothing["a"].shape, []
    where, holds = _condition(rng, dtypes, used, rng.randint(0, 3))
    also = rng.sample(list(dtypes), rng.choice([0, 0, 1, 2]))
    shown = list(dict.fromkeys(used + also))
    box = random_box(rng, shape).slices if rng.random() < 0.4 else ()
    chosen = rng.choice([None, None, [0], [0, 2]])
    searched = {n: nothing | fields for n, fields in steps.items() if not chosen or n in chosen}
    expected = _scan(searched, holds, used, shown, box)
    options = {"also": also, "box": box, "steps": chosen}
    if any(np.ma.is_masked(expected[var]) and dtypes[var].kind not in "fc" for var in also):
        with pytest.raises(empress.UnwrittenError):
            run.find(where, **options)
        return
    expected = {
        k: c.filled(math.nan) if np.ma.is_masked(c) else c.data for k, c in expected.items()
    }

    def check(cells: Any, rows: Any) -> None:
        assert cells.columns == ("run", "step", "index", *shown)
        for name, column in expected.items():
            same = np.array_equal(cells[name], column[rows], equal_nan=True)
            assert same, (name, where, options)
            assert cells[name].dtype == column.dtype

    check(run.find(where, **options), slice(None))
    limit, count = rng.choice([0, 1, 5, 1000]), len(expected["step"])
    key, descending = rng.choice(shown), rng.random() < 0.5
    if rng.random() < 0.3:
        size = max(1, count // rng.randint(1, 9))
        batches = list(run.find_batches(where, rows=size, **options))
        assert all(0 < len(b) <= size and b.step[0] == b.step[-1] for b in batches)
        assert bool(batches) == bool(count)
        if batches:
            cells = empress.Table.concatenate(batches)
            check(cells[np.lexsort([*cells.index.T[::-1], cells.step])], slice(None))
    elif dtypes[key].kind == "c" or rng.random() < 0.4:
        check(run.find(where, limit=limit, **options), slice(limit))
    else:
        ranks = np.unique(expected[key], return_inverse=True)[1] * (-1 if descending else 1)
        order = np.lexsort([ranks, np.isnan(expected[key])])
        order_by = f"{key} desc" if descending else key
        check(run.find(where, order_by=order_by, limit=limit, **options), order[:limit])
