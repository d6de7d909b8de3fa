"""A scan of a new step, split so that queries which differ in their thresholds share the rest."""

from typing import Any

from msgspec.structs import replace

from empress.core import predicate, wire
from empress.core.columns import Array
from empress.core.predicate import And, Field, Node, Test
from empress.live.fresh import Fresh
from empress.query.rows import Part
from empress.query.scan import Scan

_COLUMNS = tuple(map(Field, ("min", "max", "mean", "value")))
_FALSE_OF_NAN = ("<", "<=", ">", ">=", "==")


class Sieve:
    """With `own_step`, it leaves out the tags on the run."""

    def __init__(self, scan: Scan, *, own_step: bool = False) -> None:
        terms = conjuncts(scan.where)
        rest = tuple(term for term in terms if not _is_threshold(term))
        self._thresholds = [t for t in terms if isinstance(t, Test) and _is_threshold(t)]
        self._scan = scan
        self._rest = replace(scan, where=And(rest) if rest else None)
        self._own_step = own_step
        self._key = wire.encode((self._rest, own_step))

    def parts(self, fresh: Fresh) -> list[Part]:
        """What `fresh.step.scan` would find."""
        candidates = fresh.shared(self._key, self._candidates, fresh)
        if not self._thresholds:
            return [part for part, _ in candidates]
        found, exact = [], self._scan.kind == "tags"
        for part, columns in candidates:
            if not exact and part.batch.series.type[0] in "biu" and part.narrow("masked").any():
                # Integers have no NaN to mark a chunk without values; the scanner knows them.
                return self._scanned(self._scan, fresh)
            mask: Any = None
            for test in self._thresholds:
                passed = predicate.matches(test, columns.of, exact=exact)
                mask = passed if mask is None else mask & passed
            if len(rows := mask.nonzero()[0]):
                found.append(Part(part.batch, rows if part.rows is None else part.rows[rows]))
        return found

    def _candidates(self, fresh: Fresh) -> list[tuple[Part, "_Columns"]]:
        return [(part, _Columns(part)) for part in self._scanned(self._rest, fresh)]

    def _scanned(self, scan: Scan, fresh: Fresh) -> list[Part]:
        return fresh.step.scan(replace(scan, owners=fresh.owners) if self._own_step else scan)


class _Columns:
    def __init__(self, part: Part) -> None:
        self._part = part
        self._loaded: dict[str, Array] = {}

    def of(self, field: Field) -> Array:
        if field.name not in self._loaded:
            self._loaded[field.name] = self._part.stored(field.name)
        return self._loaded[field.name]


def conjuncts(where: Node | None) -> list[Node]:
    if isinstance(where, And):
        return [term for operand in where.operands for term in conjuncts(operand)]
    return [] if where is None else [where]


def _is_threshold(node: Node) -> bool:
    if not isinstance(node, Test) or node.field not in _COLUMNS:
        return False
    return all(check.op in _FALSE_OF_NAN and check.other is None for check in node.checks)
