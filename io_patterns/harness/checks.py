"""Comparing answers with NumPy's. One wrong answer ends the benchmark."""

import itertools
from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np

from io_patterns.workload.grid import Array

Row: TypeAlias = tuple[Any, ...]


class WrongAnswerError(Exception):
    pass


class Columns(tuple[Array, ...]):
    """An answer held as arrays. A 2-D array stands for several columns."""


Answer: TypeAlias = Columns | list[Row]


def rows(answer: Answer) -> list[Row]:
    """An answer in a form that can be compared, whatever its order."""
    if not isinstance(answer, Columns):
        return sorted(answer)
    flat = [column.tolist() for array in answer for column in np.atleast_2d(array.T)]
    return sorted(zip(*flat, strict=True))


def same_rows(side: str, found: Answer, expected: Answer) -> None:
    for got, wanted in itertools.zip_longest(rows(found), rows(expected)):
        if got != wanted:
            raise WrongAnswerError(f"{side} gave the row {got} where NumPy has {wanted}")


def same_arrays(side: str, found: Iterable[Array], expected: Iterable[Array]) -> None:
    for number, (got, wanted) in enumerate(itertools.zip_longest(found, expected)):
        if got is None or wanted is None:
            raise WrongAnswerError(f"{side} gave too {'few' if got is None else 'many'} arrays")
        if got.dtype != wanted.dtype or not np.array_equal(got, wanted):
            raise WrongAnswerError(f"{side} differs from NumPy in array {number} of its answer")
