"""The tables that SQL and exports show, and how their rows come from a reader."""

from collections.abc import Iterator

import numpy as np
from msgspec.structs import replace

from empress.core.box import LOWEST
from empress.core.columns import Array
from empress.core.predicate import And, Check, Field, Not, Test
from empress.core.table import Table
from empress.query.reader import FileReader, Reader
from empress.query.request import Query, StepSet

TEXT, INTEGER, REAL, INDEX = "VARCHAR", "BIGINT", "DOUBLE", "BIGINT[]"
NATIVE = "native"  # whatever type the rows share
WHOLE = "whole"  # the exact companion of a native column, for its integers

_STEP = {"run": TEXT, "step": INTEGER, "time": REAL}
_BOX = {"start": INDEX, "stop": INDEX}

TABLES: dict[str, dict[str, str]] = {
    "runs": {
        "run": TEXT,
        "steps": INTEGER,
        "last_step": INTEGER,
        "state": TEXT,
        "ranks": INTEGER,
        **dict.fromkeys(("application", "job_id", "date", "params"), TEXT),
    },
    "steps": {**_STEP, "commit": INTEGER},
    "variables": {
        "run": TEXT,
        "var": TEXT,
        "dtype": TEXT,
        "ndim": INTEGER,
        "shape": INDEX,
        "units": TEXT,
    },
    "chunks": {
        **_STEP,
        "var": TEXT,
        "rank": INTEGER,
        **_BOX,
        "min": NATIVE,
        "max": NATIVE,
        "mean": REAL,
        "nans": INTEGER,
        "cells": INTEGER,
        "masked": INTEGER,
        "dtype": TEXT,
        "min_int": WHOLE,
        "max_int": WHOLE,
    },
    "tags": {
        **_STEP,
        "name": TEXT,
        "var": TEXT,
        **_BOX,
        "value": NATIVE,
        "type": TEXT,
        "value_int": WHOLE,
        "value_text": TEXT,
    },
}

PAGE_ROWS = 2**17

_ON_THE_RUN = Not(Test(Field("step"), (Check(">=", LOWEST),)))


def pages(reader: Reader, query: Query) -> Iterator[Table]:
    """The query's rows in order, in at least one table.

    Asking the files loads no column, so a large answer can be asked for again in parts. Any
    other reader is asked exactly once, as its asks may be collective.
    """
    whole = reader.ask(lambda: query)
    is_paged = isinstance(reader, FileReader) and query.subject in ("chunks", "tags")
    if len(whole) <= PAGE_ROWS or not is_paged:
        yield whole
        return
    del whole
    for run in reader.names() if query.run is None else [query.run]:
        own = replace(query, run=run)
        if query.subject == "tags":
            yield _on_the_run(reader, own)
        if len(steps := reader.snapshot(run).state.steps):
            yield from _by_steps(reader, own, steps)


def _on_the_run(reader: Reader, query: Query) -> Table:
    where = _ON_THE_RUN if query.where is None else And((_ON_THE_RUN, query.where))
    return reader.ask(lambda: replace(query, where=where))


def _by_steps(reader: Reader, query: Query, steps: Array) -> Iterator[Table]:
    table = reader.ask(lambda: replace(query, steps=StepSet(listed=tuple(steps.tolist()))))
    parts = min(len(steps), -(-len(table) // PAGE_ROWS))
    if parts <= 1:
        yield table
        return
    del table
    for some in np.array_split(steps, parts):
        yield from _by_steps(reader, query, some)
