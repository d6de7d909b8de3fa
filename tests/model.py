"""A run as plain lists of NumPy arrays, which answers every query by looking at everything.

`History` makes random commits to a real run and to the model alike. `check_queries` and
`check_reads` then ask both the same random questions, through any kind of handle.
"""

import itertools
import math
import operator
import random
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pytest

import empress
from empress import Box

DTYPES = ("?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16")
OPERATORS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "=": operator.eq,
    "!=": operator.ne,
}
NUMBERS = (
    *(0, 1, -1, 3, 7, 255, 0.1, 2.5, -0.0, 1e300, math.inf, -math.inf, math.nan),
    *(2**53, 2**53 + 1, 2.0**53, 2**63 - 1, 2**63, 2.0**63, -(2**63), 2**64 - 1),
)
TAG_VALUES = {
    "flag": (True, False),
    "score": NUMBERS,
    "count": (0, 1, 3, 300, -4),
    "label": ("", "a", "ab", "ρ"),
    "mark": (None,),
}


class Chunk(NamedTuple):
    var: str
    box: Box
    values: np.ndarray

    def statistics(self) -> dict[str, Any]:
        """`min` and `max` are None where no cell has a value."""
        shown = np.ma.compressed(self.values)
        with np.errstate(all="ignore"):
            shown = np.abs(shown) if shown.dtype.kind == "c" else shown
        valid = shown[~np.isnan(shown)]
        low, high = (valid.min(), valid.max()) if valid.size else (None, None)
        return {"min": low, "max": high, "nans": shown.size - valid.size}


class Tag(NamedTuple):
    name: str
    value: Any
    var: str | None = None
    box: Box | None = None


@dataclass
class Step:
    number: int
    time: float
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    chunks: list[Chunk] = field(default_factory=list)
    tags: list[Tag] = field(default_factory=list)


@dataclass
class Model:
    """The live steps. Names stay known to a run after a rewind has removed their last use."""

    steps: list[Step] = field(default_factory=list)
    hidden: list[Step] = field(default_factory=list)
    run_tags: list[Tag] = field(default_factory=list)
    ndims: dict[str, int] = field(default_factory=dict)
    tag_names: set[str] = field(default_factory=set)

    @property
    def last_step(self) -> int:
        return max((step.number for step in self.steps + self.hidden), default=-1)

    def tag_lists(self) -> list[list[Tag]]:
        return [self.run_tags, *(step.tags for step in self.steps + self.hidden)]

    def applying(self, step: Step | None, var: str | None, box: Box | None) -> list[Tag]:
        """The tags on the run and on the step, and those that overlap the box of `var`."""
        own = step.tags if step else []
        return self.run_tags + [t for t in own if not t.var or (t.var == var and meet(t.box, box))]


def meet(a: Box, b: Box | None) -> bool:
    """None is everywhere."""
    return b is None or all(map(operator.lt, map(max, a.start, b.start), map(min, a.stop, b.stop)))


def random_values(rng: random.Random, dtype: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A few distinct values, often awkward ones, so that chunks differ in their extremes."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        pool = [False, True]
    elif dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        pool = [low, high, *(n for n in NUMBERS if type(n) is int and low <= n <= high)]
    else:
        pool = [*map(float, NUMBERS), math.nan, *([3 + 4j, -1j] if dtype.kind == "c" else [])]
    with np.errstate(over="ignore"):
        few = np.array(rng.choices(pool, k=rng.randint(1, 3)), dtype)
    return few[np.random.default_rng(rng.getrandbits(32)).integers(len(few), size=shape)]


def random_box(rng: random.Random, shape: tuple[int, ...]) -> Box:
    ends = [sorted(rng.sample(range(n + 1), 2)) for n in shape]
    return Box([low for low, _ in ends], [high for _, high in ends])


def decomposition(rng: random.Random, box: Box, parts: int) -> list[Box]:
    """At most `parts` uneven boxes that fill `box`, and that need not form a grid."""
    axes = [axis for axis, n in enumerate(box.shape) if n > 1]
    if parts == 1 or not axes:
        return [box]
    axis, share = rng.choice(axes), rng.randint(1, parts - 1)
    start, stop = list(box.start), list(box.stop)
    start[axis] = stop[axis] = rng.randrange(start[axis] + 1, stop[axis])
    lower, upper = Box(box.start, stop), Box(start, box.stop)
    return decomposition(rng, lower, share) + decomposition(rng, upper, parts - share)


class History:
    """Each public method makes one random commit."""

    def __init__(self, run: Any, rng: random.Random) -> None:
        self.run, self.rng, self.model = run, rng, Model()
        self._variables = {
            var: (rng.choice([*DTYPES, "f4", "f8", "i8", "u8"]), self._shape(rng.randint(0, 3)))
            for var in ("a", "b")
        }
        run.define("b", compression=rng.choice([None, None, "gzip"]))

    def _shape(self, ndim: int) -> tuple[int, ...]:
        return tuple(self.rng.randint(1, 9) for _ in range(ndim))

    def _tag(self, var: str | None = None, box: Box | None = None) -> Tag:
        name = self.rng.choice(list(TAG_VALUES))
        self.model.tag_names.add(name)
        return Tag(name, self.rng.choice(TAG_VALUES[name]), var, box)

    def step(self) -> None:
        rng, steps = self.rng, self.model.steps
        number = self.model.last_step + rng.randint(1, 3)
        step = Step(number, number // 2 * 0.5)
        with self.run.step(step.number, time=step.time):
            for var, (dtype, shape) in self._variables.items():
                if rng.random() < 0.85:
                    changed = rng.random() < 0.2
                    self._write(step, var, dtype, self._shape(len(shape)) if changed else shape)
            if rng.random() < 0.3:
                step.tags.append(tag := self._tag())
                empress.tag(tag.name, tag.value)
        steps.append(step)

    def _write(self, step: Step, var: str, dtype: str, shape: tuple[int, ...]) -> None:
        rng = self.rng
        step.shapes[var], self.model.ndims[var] = shape, len(shape)
        boxes = decomposition(rng, Box((0,) * len(shape), shape), rng.choice([1, 3, 6, 30]))
        rng.shuffle(boxes)
        for box in boxes[1:] if len(boxes) > 1 and rng.random() < 0.15 else boxes:
            values = np.asarray(random_values(rng, dtype, box.shape), order=rng.choice("CF"))
            if rng.random() < 0.08:
                values = np.ma.MaskedArray(values, random_values(rng, bool, box.shape))
            written = empress.write(var, values, start=box.start, shape=shape)
            step.chunks.append(Chunk(var, box, values))
            if rng.random() < 0.3:
                step.tags.append(tag := self._tag(var, box))
                empress.tag(tag.name, tag.value, on=written)
        for _ in range(rng.randint(0, 2)):
            step.tags.append(tag := self._tag(var, random_box(rng, shape)))
            empress.tag(tag.name, tag.value, var=var, box=tag.box.slices)

    def tag_afterwards(self) -> None:
        if not self.model.steps:
            return
        step = self.rng.choice(self.model.steps)
        var = self.rng.choice([None, *step.shapes])
        step.tags.append(tag := self._tag(var, var and random_box(self.rng, step.shapes[var])))
        self.run.tag(tag.name, tag.value, step=step.number, var=var, box=tag.box)

    def tag_run(self) -> None:
        self.model.run_tags.append(tag := self._tag())
        self.run.tag(tag.name, tag.value)

    def rewind(self) -> None:
        if self.model.steps:
            kept = max(0, len(self.model.steps) - self.rng.randint(1, 4))
            self.run.rewind(cut := self.model.steps[kept].number)
            self.model.hidden = [step for step in self.model.hidden if step.number < cut]
            del self.model.steps[kept:]
        self.step()

    def abort(self) -> None:
        number = self.model.last_step + 1
        with pytest.raises(ZeroDivisionError), self.run.step(number):  # noqa: PT012
            empress.write("aborted", np.ones(3))
            empress.tag("flag", True)
            raise ZeroDivisionError

    def _some(self, steps: list[Step]) -> list[Step]:
        return self.rng.sample(steps, min(len(steps), self.rng.randint(1, 2)))

    def _without(self, steps: list[Step]) -> list[int]:
        numbers, model = [step.number for step in steps], self.model
        for known in (model.steps, model.hidden):
            known[:] = [step for step in known if step.number not in numbers]
        return numbers

    def hide(self) -> None:
        steps = self._some(self.model.steps)
        self.run.hide(self._without(steps))
        self.model.hidden += steps

    def show(self) -> None:
        steps = self._some(self.model.hidden)
        self.run.show(self._without(steps))
        self.model.steps = sorted(self.model.steps + steps, key=lambda step: step.number)

    def delete_steps(self) -> None:
        self.run.delete_steps(self._without(self._some(self.model.steps + self.model.hidden)))

    def delete_variable(self) -> None:
        """It then comes back with another type and another number of axes."""
        if not self.model.ndims:
            return
        self.run.delete_variable(var := self.rng.choice(sorted(self.model.ndims)))
        del self.model.ndims[var]
        for step in self.model.steps + self.model.hidden:
            step.shapes.pop(var, None)
            step.chunks = [chunk for chunk in step.chunks if chunk.var != var]
            step.tags = [tag for tag in step.tags if tag.var != var]
        self._variables[var] = self.rng.choice(DTYPES), self._shape(self.rng.randint(0, 3))

    def delete_tag_type(self) -> None:
        if self.model.tag_names:
            self.run.delete_tag_type(name := self.rng.choice(sorted(self.model.tag_names)))
            self.model.tag_names.remove(name)
            for tags in self.model.tag_lists():
                tags[:] = [tag for tag in tags if tag.name != name]

    def untag(self, replace: bool = False) -> None:
        """The tags of one name at one place."""
        step = self.rng.choice([None, *self.model.steps])
        if not (tags := step.tags if step else self.model.run_tags):
            return
        old = self.rng.choice(tags)
        tags[:] = [t for t in tags if (t.name, t.var, t.box) != (old.name, old.var, old.box)]
        place = {"step": step and step.number, "var": old.var, "box": old.box}
        if replace:
            tags.append(old._replace(value=self.rng.choice(TAG_VALUES[old.name])))
            self.run.tag(old.name, tags[-1].value, replace=True, **place)
        else:
            self.run.untag(old.name, **place)

    def replace(self) -> None:
        self.untag(replace=True)

    def untag_found(self) -> None:
        """The tags of one name that have one value, or all others."""
        if not (names := sorted(self.model.tag_names - {"mark"})):
            return
        name, negated = self.rng.choice(names), self.rng.random() < 0.5
        value = self.rng.choice(TAG_VALUES[name])
        self.run.untag(self.run.tags(name, "not " * negated + f"value = {value!r}"))
        for tags in (self.model.run_tags, *(step.tags for step in self.model.steps)):
            tags[:] = [t for t in tags if t.name != name or (t.value == value) == negated]


class Condition(NamedTuple):
    """`holds` takes a row: for each column, all the values of which one has to pass."""

    text: str
    holds: Callable[[dict[str, list[Any]]], bool]


def random_condition(
    rng: random.Random, model: Model, columns: dict[str, tuple[Any, ...]], depth: int = 2
) -> Condition:
    """`columns` gives each name the constants that it may be compared with."""
    if depth and rng.random() < 0.7:
        a, b = (random_condition(rng, model, columns, depth - 1) for _ in range(2))
        return rng.choice(
            [
                Condition(f"({a.text} and {b.text})", lambda row: a.holds(row) and b.holds(row)),
                Condition(f"({a.text} or {b.text})", lambda row: a.holds(row) or b.holds(row)),
                Condition(f"not {a.text}", lambda row: not a.holds(row)),
            ]
        )
    if model.tag_names and rng.random() < 0.4:
        tag = rng.choice(sorted(model.tag_names))
        name, constants = f"tag.{tag}", TAG_VALUES[tag]
        if tag == "mark" or rng.random() < 0.4:
            return rng.choice(
                [
                    _leaf(name, name, lambda value: value is not False),
                    _leaf(f"has({name})", name, lambda value: True),
                ]
            )
    else:
        name, constants = rng.choice(list(columns.items()))
    x, y = rng.choices(constants, k=2)
    op = rng.choice([*OPERATORS, "between", "in"])
    if op == "between":
        text, test = f"{name} between {x!r} and {y!r}", lambda v: v >= x and v <= y
    elif op == "in":
        text, test = f"{name} in ({x!r}, {y!r})", lambda v: any(v == z for z in (x, y))
    else:
        text, test = f"{name} {op} {x!r}", lambda v: OPERATORS[op](v, x)
    return _leaf(text, name, lambda v: v is not None and _is_text(v) == _is_text(x) and test(v))


def _is_text(value: Any) -> bool:
    return isinstance(value, str)


def _leaf(text: str, name: str, test: Callable[[Any], Any]) -> Condition:
    def holds(row: dict[str, list[Any]]) -> bool:
        values = row.get(name, [])  # NumPy refuses to compare its bool with a wide integer
        with np.errstate(all="ignore"):
            return any(test(int(v) if isinstance(v, np.bool_) else v) for v in values)

    return Condition(text, holds)


def _row(step: Step | None, tags: list[Tag], **columns: Any) -> dict[str, list[Any]]:
    row = {name: [value] for name, value in columns.items()}
    row["step"] = [step and step.number]
    for tag in tags:
        row.setdefault(f"tag.{tag.name}", []).append(tag.value)
    return row


class Filters(NamedTuple):
    var: str | None
    box: Box | None
    steps: Any

    def takes_step(self, step: Step | None) -> bool:
        return self.steps is None or (step is not None and step.number in self.steps)

    def takes(self, item: Chunk | Tag) -> bool:
        return self.var is None or (item.var == self.var and meet(item.box, self.box))


def random_filters(rng: random.Random, model: Model) -> Filters:
    var = rng.choice([None, *model.ndims])
    box = random_box(rng, (7,) * model.ndims[var]) if var and rng.random() < 0.6 else None
    first = rng.randrange(30)
    steps = [None, None, range(first, first + 12, rng.randint(1, 2)), rng.sample(range(40), 9)]
    return Filters(var, box, rng.choice(steps))


_STEP_NUMBERS = {"step": (-1, 0, 2, 5, 9, 14, 25, 7.5)}
_TIMES = {"time": (0, 0.5, 2, 4.25)}
_STATISTICS = {"min": NUMBERS, "max": NUMBERS, "nans": (0, 1, 4)}


def check_queries(run: Any, model: Model, rng: random.Random, count: int) -> None:
    for _, check in itertools.product(range(count), (check_chunks, check_tags, check_steps)):
        check(run, model, rng)
    check_listings(run, model)


def check_listings(run: Any, model: Model) -> None:
    shapes = {var: shape for step in model.steps for var, shape in step.shapes.items()}
    assert {row.var: row.shape for row in run.query("variables")} == shapes
    tags = [(step.number, tag) for step in model.steps for tag in step.tags]
    tags += [(None, tag) for tag in model.run_tags]
    assert {row.name: row.count for row in run.tag_types()} == Counter(t.name for _, t in tags)
    assert Counter((t.step, t.name, t.var, t.box, _plain(t.value)) for t in run.tags()) == Counter(
        (number, t.name, t.var, t.box, _plain(t.value)) for number, t in tags
    )
    assert run.hidden_steps == sorted(step.number for step in model.hidden)


def check_chunks(run: Any, model: Model, rng: random.Random) -> None:
    columns = _STEP_NUMBERS | _TIMES | _STATISTICS | {"var": ("a", "b")}
    where, filters = random_condition(rng, model, columns), random_filters(rng, model)
    expected = []
    for step in filter(filters.takes_step, model.steps):
        for chunk in sorted(filter(filters.takes, step.chunks), key=lambda chunk: chunk.var):
            tags = model.applying(step, chunk.var, chunk.box)
            if where.holds(_row(step, tags, time=step.time, var=chunk.var, **chunk.statistics())):
                expected.append((step, chunk))
    hits = run.chunks(where=where.text, **filters._asdict())
    assert [(c.step, c.time, c.var, c.box) for c in hits] == [
        (step.number, step.time, chunk.var, chunk.box) for step, chunk in expected
    ], (where.text, filters)
    for row in rng.sample(range(len(hits)), min(3, len(hits))):
        hit, (_, chunk) = hits[row], expected[row]
        assert_same(hit.read(), chunk.values)
        for name, value in chunk.statistics().items():
            assert _plain(hit[name]) == _plain(math.nan if value is None else value)


def check_tags(run: Any, model: Model, rng: random.Random) -> None:
    name = rng.choice([None, *sorted(model.tag_names - {"mark"})])
    columns = _STEP_NUMBERS | {"value": TAG_VALUES.get(name, NUMBERS), "name": tuple(TAG_VALUES)}
    where, filters = random_condition(rng, model, columns), random_filters(rng, model)
    expected = Counter()
    for step in filter(filters.takes_step, [None, *model.steps]):
        for tag in filter(filters.takes, step.tags if step else model.run_tags):
            tags = model.applying(step, tag.var, tag.box)
            row = _row(step, tags, name=tag.name, value=tag.value)
            if name in (None, tag.name) and where.holds(row):
                expected[step and step.number, tag.name, tag.var, tag.box, _plain(tag.value)] += 1
    found = run.tags(name, where.text, **filters._asdict())
    rows = Counter((t.step, t.name, t.var, t.box, _plain(t.value)) for t in found)
    assert rows == expected, (name, where.text, filters)
    numbers = [-1 if tag.step is None else tag.step for tag in found]
    assert numbers == sorted(numbers)


def check_steps(run: Any, model: Model, rng: random.Random) -> None:
    where = random_condition(rng, model, _STEP_NUMBERS | _TIMES | _STATISTICS)
    filters = random_filters(rng, model)
    expected = []
    for step in filter(filters.takes_step, model.steps):
        chunks = list(filter(filters.takes, step.chunks))
        tags = model.run_tags + [t for t in step.tags if not t.var or filters.takes(t)]
        row = _row(step, tags, time=step.time)
        for var in {chunk.var for chunk in chunks}:
            cells = np.concatenate([np.ma.compressed(c.values) for c in chunks if c.var == var])
            for name, value in Chunk(var, None, cells).statistics().items():
                row.setdefault(name, []).append(value)
        if (filters.var is None or chunks) and where.holds(row):
            expected.append(step.number)
        elif where.holds(row) and any(tag.var for tag in tags):
            return  # the box holds tags but no cell; tests/query/test_steps.py covers that
    found = run.steps(where.text, **filters._asdict())
    assert found["step"].tolist() == expected, (where.text, filters)


def check_reads(run: Any, model: Model, rng: random.Random, count: int) -> None:
    held = [(step, var) for step in model.steps for var in step.shapes]
    for step, var in rng.sample(held, min(count, len(held))):
        chunks = [chunk for chunk in step.chunks if chunk.var == var]
        whole = np.ma.masked_all(step.shapes[var], chunks[0].values.dtype)
        written = np.zeros(whole.shape, bool)
        for chunk in chunks:
            whole[*chunk.box.slices, ...], written[chunk.box.slices] = chunk.values, True
        slices = random_box(rng, whole.shape).slices
        box = (*(rng.choice([s, s, s.start, slice(None)]) for s in slices), ...)
        assert_same(run.read(var, step.number, box, fill=1), whole[box].filled(1))
        if written[box].all():
            assert_same(run.read(var, step.number, box), whole[box])
        else:
            with pytest.raises(empress.UnwrittenError):
                run.read(var, step.number, box)


def _plain(value: Any) -> Any:
    """A value that compares exactly, and that equals itself even if it is NaN."""
    value = value.item() if isinstance(value, np.generic) else value
    return "NaN" if value != value else value


def assert_same(found: np.ndarray, expected: np.ndarray) -> None:
    """The same shape, type and mask, and the same bits in every cell that is not masked."""
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype.newbyteorder("="))
    assert np.array_equal(np.ma.getmaskarray(found), np.ma.getmaskarray(expected))
    bits = np.ma.compressed(expected).astype(found.dtype).tobytes()
    assert np.ma.compressed(found).tobytes() == bits
