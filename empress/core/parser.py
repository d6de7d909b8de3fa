"""The query language: from text to a predicate tree. Text is never evaluated."""

import functools
import itertools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import parsy
from msgspec.structs import replace

from empress.core.errors import QueryError
from empress.core.predicate import And, Check, Field, Node, Not, Or, Test
from empress.core.wire import WideInteger

MAX_LENGTH = 100_000
MAX_NESTING = 64

SUBJECTS = ("chunks", "cells", "tags", "steps", "runs", "variables", "tag_types")

_TOKEN = re.compile(
    r"""\s*(?:
      (?P<number>[-+]?(?:(?:\d[\d_]*\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?|nan)(?!\w))
    | (?P<text>'(?:[^']|'')*')
    | (?P<parameter>\$\w+)
    | (?P<name>(?:(?:tag|param)\.)?(?:"(?:[^"]|"")*"|[^\W\d][\w.]*))
    | (?P<symbol><=|>=|==|!=|<>|[<>=(),\[\]])
    | (?P<stray>\S)
    )""",
    re.VERBOSE | re.IGNORECASE,
)
_KEYWORDS = frozenset({"and", "or", "not", "between", "in", "like", "glob", "true", "false"})
_SPELLINGS = {"=": "==", "<>": "!="}
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


class SortKey(NamedTuple):
    column: str
    descending: bool = False
    magnitude: bool = False


class Statement(NamedTuple):
    """A whole query, such as `chunks where max > 900 order by max desc limit 5`."""

    subject: str
    where: Node | None
    order_by: tuple[SortKey, ...]
    limit: int | None


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


class _Stream(list[_Token]):
    """Tokens, and the outcome of reading a condition after each opening parenthesis.

    Those are read innermost first. By recursion, each level would take fifty of Python's frames.
    """

    def __init__(self, tokens: list[_Token]) -> None:
        super().__init__(tokens)
        self.groups: dict[int, Any] = {}
        for index in reversed(range(len(tokens))):
            if tokens[index].text == "(":
                self.groups[index + 1] = _GRAMMAR["condition"](self, index + 1)


class _Parameter(NamedTuple):
    name: str


class _Misplaced(Exception):
    """Text that follows the grammar, but means nothing."""


def parse_condition(text: str, params: Mapping[str, Any] | None = None) -> Node:
    node = _parse("condition", _checked(text))
    return _bind(node, {} if params is None else params) if "$" in text else node


def parse_statement(text: str, params: Mapping[str, Any] | None = None) -> Statement:
    statement: Statement = _parse("statement", _checked(text))
    where = statement.where and _bind(statement.where, {} if params is None else params)
    return statement._replace(where=where)


def parse_order(text: str) -> tuple[SortKey, ...]:
    """Sort keys, such as `step, max desc`."""
    return _parse("order", _checked(text))


def point_at(text: str, field: Field) -> str:
    """The lines that show where `field` first stands in `text`."""
    plain = replace(field, magnitude=False)
    names = (token for token in _tokens(text) if token.kind == "name")
    position = next((token.position for token in names if _field(token) == plain), None)
    return "" if position is None else _excerpt(text, position)


def _checked(text: Any) -> str:
    if not isinstance(text, str):
        raise QueryError(f'a query is text, such as "max > 900", not a {type(text).__name__}')
    if len(text) > MAX_LENGTH:
        raise QueryError(f"the query has {len(text)} characters, over the limit of {MAX_LENGTH}")
    return text


@functools.lru_cache(maxsize=1024)
def _parse(rule: str, text: str) -> Any:
    tokens = _tokens(text)
    try:
        return (_GRAMMAR[rule] << parsy.eof.desc("the end")).parse(_Stream(tokens))
    except parsy.ParseError as error:
        found = tokens[error.index] if error.index < len(tokens) else None
        raise QueryError(
            f"expected {_choices(error.expected)}, but found {found.text if found else 'the end'}"
            + _excerpt(text, found.position if found else len(text))
        ) from None
    except _Misplaced as error:
        raise QueryError(f"{error}, in: {text[:200]}") from None


def _choices(expected: frozenset[str]) -> str:
    *most, last = sorted(expected)
    return f"{', '.join(most)} or {last}" if most else last


def _excerpt(text: str, position: int) -> str:
    first = max(0, position - 60)
    shown = "".join(c if c.isprintable() else " " for c in text[first : position + 40])
    return f"\n    {shown}\n    {' ' * (position - first)}^"


def _tokens(text: str) -> list[_Token]:
    tokens, depth = [], 0
    for match in _TOKEN.finditer(text.rstrip()):
        kind = match.lastgroup or ""
        token = _Token(kind, match[kind], match.start(kind))
        depth += (token.text == "(") - (token.text == ")")
        if depth > MAX_NESTING:
            problem = f"parentheses nest deeper than the limit of {MAX_NESTING}"
        elif kind == "stray" and token.text in "'\"":
            problem = "this quote is never closed"
        elif kind == "stray":
            hint = {"&": "write and", "|": "write or", "!": "write not", "~": "write not"}
            odd = "there is no arithmetic, and an odd name needs double quotes"
            problem = f"unexpected {token.text!r}; {hint.get(token.text, odd)}"
        else:
            tokens.append(token)
            continue
        raise QueryError(problem + _excerpt(text, token.position))
    return tokens


def _field(token: _Token) -> Field:
    space, dot, name = token.text.partition(".")
    if not (dot and space.lower() in ("tag", "param")):
        space, name = "column", token.text
    if name.startswith('"'):
        name = name[1:-1].replace('""', '"')
    return Field(name, space.lower())  # type: ignore[arg-type]


def _number(token: _Token) -> int | float:
    try:
        return _constant(int(token.text)) if token.text[-1].isdigit() else float(token.text)
    except ValueError:
        pass
    try:
        return float(token.text)
    except ValueError:
        raise _Misplaced(f"{token.text} is not a number") from None


def _constant(value: Any) -> Any:
    """A literal or a parameter's value, in a form that can be compared and sent."""
    if isinstance(value, np.ndarray) and not value.ndim:
        value = value[()]  # as `run.read` returns one cell
    if isinstance(value, np.generic) and value.dtype.kind in "biuf":
        return value  # a NumPy scalar keeps its type, as it would in a NumPy comparison
    if isinstance(value, bool):
        return value
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        return WideInteger(value) if value.bit_length() < 1024 else (-np.inf, np.inf)[value > 0]
    kind: Any
    for kind in (int, float, str, bytes):
        if isinstance(value, kind):
            return kind(value)
    if isinstance(value, list | tuple | set | range) or np.ndim(value) == 1:
        return tuple(map(_constant, value))
    raise QueryError(f"a parameter is a number, text, or a list of them, not {value!r}")


def _bind(node: Node, params: Mapping[str, Any]) -> Node:
    def bound(value: Any) -> Any:
        if not isinstance(value, _Parameter):
            return tuple(map(bound, value)) if isinstance(value, tuple) else value
        if value.name not in params:
            raise QueryError(
                f'${value.name} has no value; pass params={{"{value.name}": ...}}, '
                f"or on the command line --param {value.name}=..."
            )
        return _constant(params[value.name])

    if not isinstance(params, Mapping):
        raise QueryError(f'params maps names to values, as in {{"x": 900}}; it is not {params!r}')
    if isinstance(node, Test):
        return Test(node.field, tuple(Check(c.op, bound(c.value), c.other) for c in node.checks))
    if isinstance(node, Not):
        return Not(_bind(node.operand, params))
    return type(node)(tuple(_bind(operand, params) for operand in node.operands))


def _chain(first: Any, rest: list[tuple[str, Any]]) -> Node:
    """`a < b < c` is `a < b and b < c`, with one and the same value of `b`."""
    checks: dict[Field, list[Check]] = {}
    for (_, left), (op, right) in itertools.pairwise([("", first), *rest]):
        if not isinstance(left, Field):
            left, op, right = right, _MIRRORED[op], left
        if not isinstance(left, Field):
            raise _Misplaced("a comparison needs a name on one side; single quotes make text")
        check = Check(op, other=right) if isinstance(right, Field) else Check(op, right)
        checks.setdefault(left, []).append(check)
    return _joined(And)([Test(field, tuple(found)) for field, found in checks.items()])


def _joined(kind: type[And | Or]) -> Callable[[list[Node]], Node]:
    return lambda nodes: nodes[0] if len(nodes) == 1 else kind(tuple(nodes))


def _negated(negations: list[str], node: Node) -> Node:
    return Not(node) if len(negations) % 2 else node


def _grammar() -> dict[str, Any]:
    def token(kind: str, description: str) -> Any:
        return parsy.test_item(lambda t: t.kind == kind, description)

    def word(*words: str, called: str = "") -> Any:
        found = parsy.test_item(lambda t: t.text.lower() in words, called or f'"{words[0]}"')
        return found.map(lambda t: t.text.lower())

    def call(function: str, argument: Any) -> Any:
        return word(function, called="a name") >> word("(") >> argument << word(")")

    name = parsy.test_item(
        lambda t: t.kind == "name" and t.text.lower() not in _KEYWORDS, "a name"
    ).map(_field)
    field = call("abs", name).map(lambda f: replace(f, magnitude=True)) | name
    parameter = token("parameter", "a value").map(lambda t: _Parameter(t.text[1:]))
    value = (
        token("number", "a value").map(_number)
        | token("text", "a value").map(lambda t: t.text[1:-1].replace("''", "'"))
        | word("true", "false", called="a value").map("true".__eq__)
        | parameter
    )
    items = value.sep_by(word(",")).map(tuple)
    values = word("(") >> items << word(")") | word("[") >> items << word("]")
    comparison = word(*_MIRRORED, *_SPELLINGS, called="a comparison")
    links = parsy.seq(comparison.map(lambda op: _SPELLINGS.get(op, op)), value | field | values)
    checks = (
        parsy.seq(word("between") >> value, word("and") >> value).combine(
            lambda low, high: (Check(">=", low), Check("<=", high))
        )
        | (word("in") >> (values | parameter)).map(lambda found: (Check("in", found),))
        | parsy.seq(word("like", "glob"), value).combine(lambda *check: (Check(*check),))
    )

    def about(subject: Field) -> Any:
        return (
            links.at_least(1).map(lambda rest: _chain(subject, rest))
            | parsy.seq(word("not").at_most(1), checks.map(lambda c: Test(subject, c))).combine(
                _negated
            )
            | parsy.success(Test(subject, (Check("true"),)))
        )

    group = parsy.Parser(lambda stream, index: stream.groups[index])
    term = (
        word("(") >> group << word(")")
        | call("has", name).map(lambda f: Test(f, (Check("has"),)))
        | call("isnan", field).map(lambda f: Test(f, (Check("isnan"),)))
        | field.bind(about)
        | parsy.seq(value, links.at_least(1)).combine(_chain)
    )
    negation = parsy.seq(word("not").many(), term).combine(_negated)
    conjunction = negation.sep_by(word("and"), min=1).map(_joined(And))
    condition = conjunction.sep_by(word("or"), min=1).map(_joined(Or))

    direction = (word("asc") | word("desc")).optional().map(lambda found: found == "desc")
    key = parsy.seq(field, direction).combine(lambda f, down: SortKey(str(f), down, f.magnitude))
    order = key.sep_by(word(","), min=1).map(tuple)
    count = parsy.test_item(lambda t: t.text.isdecimal() and len(t.text) < 19, "a whole number")
    statement = parsy.seq(
        parsy.alt(*map(word, SUBJECTS)),
        (word("where") >> condition).optional(),
        (word("order") >> word("by") >> order).optional(()),
        (word("limit") >> count.map(lambda t: int(t.text))).optional(),
    ).combine(Statement)
    return {"condition": condition, "order": order, "statement": statement}


_GRAMMAR = _grammar()
