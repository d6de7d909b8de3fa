"""What each rank says a transaction is, and how those accounts become one, or a conflict."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

from msgspec import Struct
from msgspec.structs import asdict, replace

from empress.core.errors import ConflictError
from empress.core.text import ranks_text
from empress.core.values import TagType
from empress.core.variable import Definition, Variable
from empress.storage.foreign import Indexed
from empress.storage.records import Removals

T = TypeVar("T")


class Intent(Struct, frozen=True, array_like=True):
    """Which collective call a rank is in."""

    call: Literal["step", "tag", "close"]
    step: int | None = None
    time: float | None = None
    rewind: int | None = None

    def __str__(self) -> str:
        text = {"step": f"step {self.step}", "tag": "run.tag", "close": "closing"}[self.call]
        text += "" if self.time is None else f" at time {self.time!r}"
        return text + ("" if self.rewind is None else f" after rewind({self.rewind})")


class Claims(Struct, array_like=True):
    """Most ranks claim exactly the same, so claims are compared as bytes and merged once."""

    intent: Intent
    variables: dict[str, Variable] = {}
    empty: dict[str, Variable] = {}  # from blocks without cells, whose type is often an accident
    definitions: dict[str, Definition] = {}
    targets: list[int] = []
    removals: Removals = {}
    completed: list[str] = []  # the sub-transactions that every rank must complete
    collective: int = 0  # a digest of the names and places given to `run.tag`
    indexed: Indexed | None = None  # one rank says it for all


class Claimed(NamedTuple):
    ranks: list[int]
    claims: Claims


Typing: TypeAlias = tuple[list[int], dict[str, TagType]]
"""Some ranks, and the types of the tags that they gave."""


def agree(accounts: Sequence[Claimed]) -> Claims:
    """Merge the accounts, or raise ConflictError with the ranks that differ."""
    if len(accounts) == 1:
        return accounts[0].claims
    merged = Claims(_same("the call", [(ranks, claims.intent) for ranks, claims in accounts]))
    for var, said in _by_name(accounts, "variables").items():
        dtype = _same(f'the dtype of "{var}"', [(ranks, v.dtype) for ranks, v in said])
        shape = _same(f'the shape of "{var}"', [(ranks, v.shape) for ranks, v in said])
        ndim = _same(f'the number of axes of "{var}"', [(ranks, v.ndim) for ranks, v in said])
        summary = _same(f'whether "{var}" is only summarized', [(r, v.summary) for r, v in said])
        merged.variables[var] = Variable(dtype, ndim, shape, summary=summary)
    for var, said in _by_name(accounts, "empty").items():
        merged.empty[var] = next((v for _, v in said if v.shape is not None), said[0][1])
    for var, said in _by_name(accounts, "definitions").items():
        given = [(ranks, asdict(definition)) for ranks, definition in said]
        fields = {
            field: _same(f'the {field} defined for "{var}"', [(r, d[field]) for r, d in given])
            for field in Definition.__struct_fields__
        }
        merged.definitions[var] = replace(said[0][1], **fields)
    first = accounts[0]
    if others := [
        r for ranks, c in accounts if c.collective != first.claims.collective for r in ranks
    ]:
        raise ConflictError(
            f"run.tag is collective, but {ranks_text(others)} gave other names or places than "
            f"{ranks_text(first.ranks)}; for tags of a rank's own, use empress.tag in a step, "
            "or a handle from empress.open"
        )
    merged.removals = next((claims.removals for _, claims in accounts if claims.removals), {})
    merged.indexed = next((claims.indexed for _, claims in accounts if claims.indexed), None)
    merged.targets = sorted({target for _, claims in accounts for target in claims.targets})
    merged.completed = sorted({name for _, claims in accounts for name in claims.completed})
    return merged


def agree_on_types(typings: Sequence[Typing]) -> dict[str, TagType]:
    merged = dict(sorted({pair for _, types in typings for pair in types.items()}))
    for _, types in typings:
        for tag, _ in types.items() - merged.items():
            _same(f'the type of tag "{tag}"', [(ranks, said.get(tag)) for ranks, said in typings])
    return merged


def check_completed(accounts: Sequence[Claimed], names: Iterable[str]) -> None:
    """Given every rank's account: a sub-transaction that is everyone's needs everyone."""
    for name in names:
        if missing := [r for ranks, c in accounts if name not in c.completed for r in ranks]:
            raise ConflictError(f'{ranks_text(missing)} did not complete sub-transaction "{name}"')


def _by_name(accounts: Sequence[Claimed], field: str) -> dict[str, list[tuple[list[int], Any]]]:
    said: dict[str, list[tuple[list[int], Any]]] = {}
    for ranks, claims in accounts:
        for name, value in getattr(claims, field).items():
            said.setdefault(name, []).append((ranks, value))
    return said


def _same(what: str, said: Sequence[tuple[list[int], T]]) -> T:
    """The value that all ranks give. None is no opinion."""
    voices: dict[T, list[int]] = {}
    for ranks, value in said:
        if value is not None:
            voices.setdefault(value, []).extend(ranks)
    if len(voices) > 1:
        shown = [f"{value} on {ranks_text(ranks)}" for value, ranks in list(voices.items())[:4]]
        raise ConflictError(f"ranks disagree on {what}: {'; '.join(shown)}")
    return next(iter(voices), said[0][1])
