"""Comparing the statistics of float32 and float16 variables as NumPy does.

NumPy rounds a Python number to the array's type, so `float32(0.1) > 0.1` is false. SQL widens the
column instead. Where a WHERE compares a chunk's statistic with a constant, the constant is
therefore replaced by one that depends on the row's dtype.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from empress.query.sql_needs import Tree, alias, comparisons, constant, filtered_sources, walk

NARROW = {"float16": np.float16, "float32": np.float32, "complex64": np.float32}

_OPERAND = re.compile(rb"\$\w+|-?[\d._]+(e[-+]?\d+)?", re.IGNORECASE)


def rewritten(text: str, tree: Tree, params: Mapping[str, Any]) -> str:
    """The same text, if no constant needs rounding."""
    data, edits = text.encode(), {}
    for select, source in filtered_sources(tree):
        for node in walk(select["where_clause"], skip="subquery"):
            for column, _, operands in comparisons(node, source):
                for operand in operands if column in ("min", "max", "mean") else ():
                    first = operand["query_location"]
                    last = first + operand["query_location_length"]
                    cases = _cases(constant(operand, params))
                    if cases and _OPERAND.fullmatch(data[first:last]):
                        table = alias(source).replace('"', '""')
                        edits[first, last] = f'(CASE "{table}".dtype {cases} ELSE '.encode()
    for (first, last), opening in sorted(edits.items(), reverse=True):
        data = data[:first] + opening + data[first:last] + b" END)" + data[last:]
    return data.decode()


def _cases(value: Any) -> str:
    if not isinstance(value, int | float) or isinstance(value, np.generic) or abs(value) > 1e300:
        return ""
    with np.errstate(over="ignore"):
        rounded = {dtype: np.array(float(value), kind).item() for dtype, kind in NARROW.items()}
    return " ".join(f"WHEN '{d}' THEN '{v!r}'::DOUBLE" for d, v in rounded.items() if v != value)
