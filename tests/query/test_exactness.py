"""Conditions on statistics agree with NumPy where rounding or NaN could make them differ."""

import itertools

import numpy as np
import pytest

import empress
from tests.model import NUMBERS, OPERATORS

NAN, INF = np.nan, np.inf
FLOATS = [[1, 2, 100, NAN], [NAN, 1, 100, 2], [NAN] * 4, [INF, -INF, 0, 1], [INF] * 4, [0.1] * 4]
BLOCKS = {
    "f2": FLOATS,
    "f4": [*FLOATS, [2**53] * 4],
    "f8": [*FLOATS, [2**53] * 4, [2**63] * 4],
    "i8": [[n] * 4 for n in (2**53, 2**53 + 1, 2**63 - 1, -(2**63), 0)],
    "u8": [[n] * 4 for n in (2**53 + 1, 2**63 - 1, 2**63, 2**64 - 2, 2**64 - 1)],
    "i1": [[-128, 0, 1, 127], [3] * 4],
}


@pytest.mark.parametrize("dtype", BLOCKS)
def test_every_operator_agrees_with_a_full_scan(path, dtype):
    blocks = np.array(BLOCKS[dtype], dtype)
    with empress.create(path) as run:
        for number, block in enumerate(blocks):
            with run.step(number):
                empress.write("v", block)
    valid = ~np.isnan(blocks).all(axis=1)
    extremes = {"min": np.fmin.reduce(blocks, axis=1), "max": np.fmax.reduce(blocks, axis=1)}
    constants = [*NUMBERS, 100, 2**64, np.float64(0.1), np.float32(0.1), np.uint64(2**63)]
    for name, op, x in itertools.product(extremes, OPERATORS, constants):
        with np.errstate(over="ignore"):
            passes = OPERATORS[op](extremes[name], x) & valid
        for prefix, expected in (("", passes), ("not", ~passes)):
            hits = run.chunks("v", f"{prefix} {name} {op} $x", params={"x": x})
            assert hits["step"].tolist() == np.flatnonzero(expected).tolist(), (prefix, name, op, x)
    assert run.chunks("v")["max"].dtype == dtype


def test_variables_of_different_types_share_a_table_without_rounding(path):
    values = {"a": np.uint64(2**64 - 1), "b": np.int64(-(2**53) - 1), "c": np.float32(0.5)}
    with empress.create(path) as run, run.step(0):
        for var, value in values.items():
            empress.write(var, value)
    hits, exact = run.chunks(), [value.item() for value in values.values()]
    assert hits["max"].tolist() == hits.to_pandas()["max"].tolist() == exact
    assert hits.to_arrow()["max"].to_pylist() == list(map(str, exact))
    assert str(2**64 - 1) in repr(hits)
    assert run.chunks(order_by="max")["var"].tolist() == ["b", "c", "a"]
