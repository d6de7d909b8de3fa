"""Which tables, columns and rows a statement can depend on, from DuckDB's syntax tree.

Every doubt is settled by loading more: DuckDB still applies the whole statement to what it gets.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from empress.core.box import HIGHEST, LOWEST
from empress.core.errors import QueryError
from empress.core.predicate import And, Check, Field, Node, Or, Test
from empress.query.sql_tables import TABLES

Tree = dict[str, Any]

_GENERATORS = ("generate_series", "json_each", "json_tree", "range", "unnest")
_KEYS = {"run": str, "var": str, "name": str, "step": int}
_OPERATORS = {
    "COMPARE_EQUAL": "==",
    "COMPARE_NOTEQUAL": "!=",
    "COMPARE_LESSTHAN": "<",
    "COMPARE_LESSTHANOREQUALTO": "<=",
    "COMPARE_GREATERTHAN": ">",
    "COMPARE_GREATERTHANOREQUALTO": ">=",
}
_MIRRORED = str.maketrans("<>", "><")


@dataclass
class Need:
    columns: set[str]
    where: Node | None = None


class Comparison(NamedTuple):
    """Of a column with one expression, or for `in` with several."""

    column: str
    op: str
    operands: list[Tree]


def walk(tree: Any, skip: str = "") -> Iterator[Tree]:
    """Every node, but for those under the key `skip`."""
    pending = [tree]
    while pending:
        if isinstance(node := pending.pop(), list):
            pending += node
        elif isinstance(node, dict):
            yield node
            pending += [child for key, child in node.items() if key != skip]


def _of_type(tree: Any, kind: str, skip: str = "") -> list[Tree]:
    return [node for node in walk(tree, skip) if node.get("type") == kind]


def needs(tree: Tree, params: Mapping[str, Any]) -> dict[str, Need]:
    for node in _of_type(tree, "TABLE_FUNCTION"):
        if (name := node["function"]["function_name"].lower()) not in _GENERATORS:
            raise QueryError(
                f"{name}() is not available: SQL reads only the tables {', '.join(TABLES)}, "
                f"and {', '.join(_GENERATORS)}"
            )
    limits = {
        id(source): _limits(select, source, params) for select, source in filtered_sources(tree)
    }
    found = {}
    for table in TABLES:
        sources = [s for s in _of_type(tree, "BASE_TABLE") if s["table_name"].lower() == table]
        if sources:
            each = [limits.get(id(source)) for source in sources]
            where: Node | None = Or(tuple(filter(None, each))) if all(each) else None
            where = each[0] if len(each) == 1 else where
            found[table] = Need(_columns(tree, table, sources), where)
    return found


def _columns(tree: Tree, table: str, sources: list[Tree]) -> set[str]:
    named: set[str] = set()
    for node in walk(tree):
        named.update(map(str.lower, node.get("column_names", []) + node.get("using_columns", [])))
        if _takes_every_column(node, sources):
            return set(TABLES[table])
    return named & set(TABLES[table])


def _takes_every_column(node: Tree, sources: list[Tree]) -> bool:
    kind, aliases = node.get("type"), set(map(alias, sources))
    if kind == "COLUMN_REF":  # a table's name stands for its whole row
        return node["column_names"][-1].lower() in aliases
    if kind == "STAR":
        return node.get("relation_name", "").lower() in aliases
    if kind == "SELECT_NODE" and any(s is t for s in _sources(node["from_table"]) for t in sources):
        return bool(_of_type([v for k, v in node.items() if k != "cte_map"], "STAR", "subquery"))
    is_implicit = kind in ("PIVOT", "POSITIONAL_REFERENCE") or node.get("ref_type") == "NATURAL"
    return is_implicit or (kind in ("BASE_TABLE", "JOIN") and "column_name_alias" in node)


def alias(source: Tree) -> str:
    return str(source.get("alias", source["table_name"])).lower()


def _sources(source: Tree) -> list[Tree]:
    if source["type"] == "JOIN":
        return _sources(source["left"]) + _sources(source["right"])
    return [source]


def filtered_sources(tree: Tree) -> Iterator[tuple[Tree, Tree]]:
    """Each SELECT with each of our tables whose rows its WHERE sees just as they are."""
    shadowed = {
        entry["key"].lower()
        for node in walk(tree)
        for entry in node.get("cte_map", {}).get("map", ())
    }
    for select in _of_type(tree, "SELECT_NODE"):
        if "where_clause" in select and "sample" not in select:
            for source in _plain_sources(select["from_table"]):
                if source["table_name"].lower() in TABLES.keys() - shadowed:
                    yield select, source


def _plain_sources(source: Tree) -> list[Tree]:
    if "sample" in source or "column_name_alias" in source:
        return []
    if source["type"] != "JOIN":
        return [source] if source["type"] == "BASE_TABLE" else []
    is_plain = source["join_type"] in ("INNER", "LEFT") and "alias" not in source
    if not is_plain or source["ref_type"] not in ("REGULAR", "CROSS", "NATURAL"):
        return []
    return _plain_sources(source["left"]) + _plain_sources(source["right"])


def comparisons(node: Tree, source: Tree) -> Iterator[Comparison]:
    """What this one node says about columns of `source`."""
    kind = node.get("type")
    if kind == "COMPARE_BETWEEN":
        found = [(node["input"], ">=", [node["lower"]]), (node["input"], "<=", [node["upper"]])]
    elif kind == "COMPARE_IN":
        found = [(node["children"][0], "in", node["children"][1:])]
    elif node.get("class") == "COMPARISON" and kind in _OPERATORS:
        left, op, right = node["left"], _OPERATORS[kind], node["right"]
        found = [(left, op, [right]), (right, op.translate(_MIRRORED), [left])]
    else:
        return
    for column, op, operands in found:
        *table, name = (part.lower() for part in column.get("column_names", [""]))
        if table in ([], [alias(source)]) and name in TABLES[source["table_name"].lower()]:
            yield Comparison(name, op, operands)


def constant(node: Tree, params: Mapping[str, Any]) -> Any:
    """The value of a parameter, or of a literal number or text; otherwise None."""
    if node["class"] == "PARAMETER":
        return params.get(node["identifier"].lower())
    literal = node.get("literal", {})
    parsers: dict[str, Any] = {"STRING": str, "INTEGER": int, "NUMERIC": float}
    try:
        return parsers[literal["kind"]](literal["text"])
    except (KeyError, ValueError):
        return None


def _conjuncts(node: Tree) -> list[Tree]:
    if node["type"] != "CONJUNCTION_AND":
        return [node]
    return [conjunct for child in node["children"] for conjunct in _conjuncts(child)]


def _limits(select: Tree, source: Tree, params: Mapping[str, Any]) -> Node | None:
    tests = []
    for conjunct in _conjuncts(select["where_clause"]):
        for column, op, operands in comparisons(conjunct, source):
            values = tuple(constant(operand, params) for operand in operands)
            if all(_is_safe(column, op, value) for value in values):
                tests.append(Test(Field(column), (Check(op, values if op == "in" else values[0]),)))
    return And(tuple(tests)) if len(tests) > 1 else next(iter(tests), None)


def _is_safe(column: str, op: str, value: Any) -> bool:
    """Whether DuckDB compares these without a cast, and so as Empress does."""
    if type(value) is not _KEYS.get(column):
        return False
    return op in ("==", "in") if isinstance(value, str) else value in range(LOWEST, HIGHEST + 1)
