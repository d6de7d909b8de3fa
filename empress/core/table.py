"""The answer to a query: named NumPy columns, loaded when they are first used."""

import contextlib
import copy
import functools
import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self, overload

import numpy as np

from empress.core import columns
from empress.core.columns import Array
from empress.core.errors import UsageError, require, unknown
from empress.core.text import aligned, cell_text

LONG_ROWS = 2**16
"""A few rows of a longer table are loaded on their own, where its source can do that."""

_LONE_ROWS = 64
_REPR_ROWS = 10


class _BadIndex(UsageError, IndexError):
    """An IndexError too, which `reversed` and NumPy expect at the end of a sequence."""


class Row:
    """One row of a table. Its columns are its attributes."""

    __slots__ = ("_row", "_table")

    def __init__(self, table: "Table", row: int) -> None:
        self._table = table
        self._row = row

    def __getitem__(self, name: str) -> Any:
        return self._table.values(name)[self._row]

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        try:
            return self._table.values(name)[self._row]
        except KeyError as error:
            raise AttributeError(str(error)) from None

    def keys(self) -> tuple[str, ...]:
        return self._table.columns

    def __reduce__(self) -> tuple[Any, ...]:
        """A row travels without the rest of its table."""
        table, row = self._table, self._row
        return type(self), (table._derived(1, lambda name: table[name][row : row + 1]), 0)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *self._table.columns]

    def __repr__(self) -> str:
        fields = ", ".join(f"{name}={cell_text(self[name])}" for name in self._table.columns)
        return f"{type(self).__name__}({fields})"


class Table:
    """Rows in a fixed order.

    `t["max"]` is a read-only NumPy column, `t[3]` a row, and a slice, a mask, an array of
    positions or a list of column names gives a smaller table. `hidden` columns can be asked for,
    but are not shown.
    """

    row_type: ClassVar[type[Row]] = Row
    explainer: Callable[[], Any] | None = None

    def __init__(
        self,
        names: tuple[str, ...],
        length: int,
        load: Callable[[str], Array],
        hidden: tuple[str, ...] = (),
        load_rows: Callable[[str, Array], Array] | None = None,
    ) -> None:
        self.columns = names
        self.hidden = hidden
        self._length = length
        self._load = load
        self._load_rows = load_rows
        self._arrays: dict[str, Array] = {}
        self._looks = 0
        self._lists: dict[str, list[Any]] = {}

    @classmethod
    def of(cls, arrays: Mapping[str, Array], hidden: tuple[str, ...] = ()) -> Self:
        names = tuple(name for name in arrays if name not in hidden)
        return cls(names, len(arrays[names[0]]), arrays.__getitem__, hidden)

    @classmethod
    def of_rows(cls, names: tuple[str, ...], rows: Sequence[tuple[Any, ...]]) -> Self:
        """A small table of Python values."""

        def column(values: list[Any]) -> Array:
            return np.array(values) if set(map(type, values)) == {int} else columns.objects(values)

        return cls.of({name: column([row[i] for row in rows]) for i, name in enumerate(names)})

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        """The rows of tables that have the same columns, one table after another."""
        filled = [table for table in tables if len(table)] or tables[:1]

        def load(name: str) -> Array:
            return columns.concatenate([t[name] for t in filled], keep_kinds=name == "value")

        def load_rows(name: str, rows: Array) -> Array:
            shares, order = columns.shared_out(rows, [len(table) for table in filled])
            pieces = [t._at(name, own) for t, own in zip(filled, shares, strict=True)]
            return columns.concatenate(pieces, keep_kinds=name == "value")[order]

        return filled[0]._derived(sum(map(len, filled)), load, load_rows)

    def _derived(self, length: int, load: Callable[[str], Array], load_rows: Any = None) -> Self:
        table = copy.copy(self)
        Table.__init__(table, self.columns, length, load, self.hidden, load_rows)
        return table

    def _at(self, name: str, rows: Array) -> Array:
        is_few = self._length > LONG_ROWS and len(rows) <= self._length // 2
        if is_few and self._load_rows is not None and name not in self._arrays:
            # Even no rows have a type, which the first one shows.
            return self._load_rows(name, rows if len(rows) else np.zeros(1, np.int64))[: len(rows)]
        return self[name][rows]

    def __copy__(self) -> Self:
        table = object.__new__(type(self))
        table.__dict__.update(self.__dict__)
        return table

    def __getstate__(self) -> dict[str, Any]:
        """A table travels as its columns, and needs no catalog where it arrives."""
        unsent = ("explainer", "_load", "_load_rows", "_lists")
        state = {name: value for name, value in vars(self).items() if name not in unsent}
        return state | {"_arrays": self.arrays()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Table.__init__(self, self.columns, self._length, self._arrays.__getitem__, self.hidden)

    def view(self) -> Self:
        """The same rows and loaded columns, under another object."""
        return self.__copy__()

    def explain(self) -> Any:
        """The chunks and bytes that this table's query considered, skipped and read."""
        if self.explainer is None:
            raise UsageError("this table is not the result of a query")
        return self.explainer()

    def __len__(self) -> int:
        return self._length

    def __contains__(self, name: object) -> bool:
        return name in self.columns

    def __iter__(self) -> Iterator[Any]:
        for page in self.pages():
            yield from map(functools.partial(self.row_type, page), range(len(page)))

    def pages(self) -> Iterator[Self]:
        """The rows in stretches, so that going through a long table holds little of it at once."""
        if self._length <= LONG_ROWS:
            return iter([self])
        return (self[first : first + LONG_ROWS] for first in range(0, self._length, LONG_ROWS))

    def _row(self, position: int) -> Row:
        """A look at a few rows of a long table loads only those. More are quicker all at once."""
        self._looks += 1
        if self._length > LONG_ROWS and self._looks <= _LONE_ROWS:
            return self.row_type(self[position : position + 1], 0)
        return self.row_type(self, position)

    @overload
    def __getitem__(self, key: str) -> Array: ...
    @overload
    def __getitem__(self, key: int) -> Any: ...
    @overload
    def __getitem__(self, key: slice | Array | list[Any]) -> Self: ...
    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, str):
            return self._arrays[key] if key in self._arrays else self._column(key)
        if isinstance(key, int | np.integer):
            if not -self._length <= key < self._length:
                raise _BadIndex(f"there is no row {key} in a table of {self._length}")
            return self._row(int(key) % self._length)
        if isinstance(key, list | tuple) and key and all(isinstance(name, str) for name in key):
            return self._showing(tuple(key))
        return self.take(self._positions(key))

    def take(self, rows: Array) -> Self:
        """The rows at these positions, which are known to lie in the table."""
        return self._derived(
            len(rows),
            lambda name: self._at(name, rows),
            lambda name, some: self._at(name, rows[some]),
        )

    def _positions(self, key: Any) -> Array:
        with contextlib.suppress(IndexError, TypeError, ValueError):
            if isinstance(key, slice):
                return np.arange(*key.indices(self._length))
            if (rows := np.arange(self._length)[key]).ndim == 1:
                return rows
        raise _BadIndex(
            f"a table of {self._length} rows takes column names, a row's position, a slice, "
            f"a mask of that length or an array of positions, not {key!r}"
        )

    def _showing(self, names: tuple[str, ...]) -> Self:
        """The other columns become hidden, so that chunks can still be read."""
        known = self.columns + self.hidden
        for name in names:
            if name not in known:
                raise unknown("column", name, self.columns)
        table = self._derived(self._length, self.__getitem__, self._at)
        table.columns, table.hidden = names, tuple(name for name in known if name not in names)
        return table

    def _column(self, name: str) -> Array:
        if name not in self.columns and name not in self.hidden:
            raise unknown("column", name, self.columns)
        column = self._load(name).view()
        column.flags.writeable = False
        self._arrays[name] = column
        return column

    def values(self, name: str) -> list[Any]:
        """A column as Python values. Narrow floats stay NumPy's, so they compare as stored."""
        if name not in self._lists:
            column = self[name]
            if column.ndim > 1:
                column = columns.as_objects(column)
            narrow_float = column.dtype.kind == "f" and column.itemsize < 8
            self._lists[name] = list(column) if narrow_float else column.tolist()
        return self._lists[name]

    def arrays(self) -> dict[str, Array]:
        """Every column, the hidden ones too."""
        return {name: self[name] for name in self.columns + self.hidden}

    def sorted(self, keys: Sequence[tuple[str, bool]]) -> Self:
        """Stably, by pairs of a column and whether it descends. NaN and None come last."""
        return self.take(order_of([(name, self[name], down) for name, down in keys], self._length))

    def to_arrow(self) -> Any:
        """A `pyarrow.Table`. A column of mixed types becomes text, so that nothing is rounded."""
        arrow = importlib.import_module("pyarrow")
        return arrow.table({name: _arrow_column(arrow, self[name]) for name in self.columns})

    def to_pandas(self) -> Any:
        """A `pandas.DataFrame`, with boxes' corners as tuples."""
        pandas = require("pandas", "tables")
        arrays = {name: self[name] for name in self.columns}
        return pandas.DataFrame(
            {name: columns.as_objects(a) if a.ndim > 1 else a.copy() for name, a in arrays.items()}
        )

    def __repr__(self) -> str:
        head = self[:_REPR_ROWS]
        lines = aligned(self.columns, [head.values(name) for name in self.columns])
        if self._length > _REPR_ROWS:
            lines.append("...")
        return "\n".join([*lines, f"({self._length:,} row{'s' * (self._length != 1)})"])

    def _repr_html_(self) -> str:
        from empress.core.markup import table_html

        head = self[:_REPR_ROWS]
        return table_html(self.columns, [head.values(name) for name in self.columns], len(self))


def order_of(keys: Sequence[tuple[str, Array, bool]], length: int) -> Array:
    """The positions that sort rows by named columns, each with whether it descends."""
    order = np.arange(length)
    for name, column, descending in reversed(keys):
        order = order[_stable_order(column[order], name, descending)]
    return order


def _stable_order(column: Array, name: str, descending: bool) -> Array:
    if column.ndim > 1:
        column = columns.as_objects(column)
    absent = column != column
    if column.dtype == object:
        absent |= np.equal(column, None)  # type: ignore[call-overload]
    rows = np.flatnonzero(~absent)[:: -1 if descending else 1]
    try:
        rows = rows[np.argsort(column[rows], kind="stable")][:: -1 if descending else 1]
    except TypeError:
        raise UsageError(f'cannot order by "{name}", whose values have mixed types') from None
    return np.concatenate([rows, np.flatnonzero(absent)])


def _arrow_column(arrow: Any, column: Array) -> Any:
    if column.ndim > 1:
        offsets = np.arange(len(column) + 1) * column.shape[1]
        return arrow.LargeListArray.from_arrays(offsets, column.ravel())
    if column.dtype.kind == "c":
        parts = np.ascontiguousarray(column.real), np.ascontiguousarray(column.imag)
        return arrow.StructArray.from_arrays(parts, ["real", "imag"])
    if column.dtype != object:
        return arrow.array(np.ascontiguousarray(column))
    values = column.tolist()
    kinds = set(map(type, values)) - {type(None)}
    if len(kinds) <= 1 or kinds == {int, float}:
        try:
            return arrow.array(values, None if kinds else arrow.string())
        except (arrow.ArrowInvalid, OverflowError):
            pass  # Arrow refuses to round a wide integer
    return arrow.array([None if value is None else str(value) for value in values], arrow.string())
