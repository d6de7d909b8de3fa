"""A standing query may name what a run does not have yet. Until it does, nothing has it."""

import logging
from collections.abc import Callable

from msgspec.structs import replace

from empress.core.errors import EmpressError, NotFoundError, QueryError
from empress.core.predicate import Check, Field, Node, Not, Test
from empress.query import engine
from empress.query.checking import cell_variables, check, knows_variable
from empress.query.request import Query
from empress.storage.layout import RunFolder
from empress.storage.log import Log
from empress.storage.snapshot import Snapshot
from empress.storage.state import RunState

_NEVER = Test(Field("run"), (Check("in", ()),))


def check_form(query: Query) -> None:
    """Refuse what no run could answer."""
    if query.subject == "cells":
        check(query, [])
    else:
        engine.answer(query, [])
        blank = Snapshot(Log(RunFolder("")), RunState())
        resolved(replace(query, var=None, name=None), blank, strict=True)


def resolved(query: Query, snapshot: Snapshot, *, strict: bool) -> Query | None:
    """The query in the names that a run has by now. None if it can have no row there.

    Unless `strict`, a run whose types do not suit the query merely fails to match, as it does
    in a query over many runs.
    """
    needed = cell_variables(query) if query.subject == "cells" else [query.var]
    if not all(var is None or knows_variable(snapshot, var) for var in needed):
        return None

    def suits(part: Query) -> bool:
        try:
            check(part, [snapshot])
        except NotFoundError:
            return False
        except EmpressError as error:
            if not isinstance(error, QueryError) and needed == [None]:
                return False  # the box may be meant for a variable that is still to come
            if strict:
                raise
            logging.getLogger("empress").warning('run "%s" cannot match: %s', snapshot.name, error)
            return False
        return True

    if query.subject == "cells":
        query = replace(query, also=tuple(v for v in query.also if knows_variable(snapshot, v)))
        return query if suits(query) else None
    bare = replace(query, where=None, order_by=())
    if not suits(bare):
        return None
    bare = replace(bare, region=None)
    where = query.where and _mapped(
        query.where, lambda test: test if suits(replace(bare, where=test)) else _NEVER
    )
    order_by = tuple(key for key in query.order_by if suits(replace(bare, order_by=(key,))))
    return replace(query, where=where, order_by=order_by)


def _mapped(node: Node, leaf: Callable[[Test], Test]) -> Node:
    if isinstance(node, Test):
        return leaf(node)
    if isinstance(node, Not):
        return Not(_mapped(node.operand, leaf))
    return type(node)(tuple(_mapped(operand, leaf) for operand in node.operands))
