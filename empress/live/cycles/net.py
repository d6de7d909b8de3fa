"""A life cycle as a Petri net. There is no I/O here.

The theory
----------
A *net* has places and transitions. A *token* is one replica of one data item, lying in one place,
and an item's *marking* is the set of its tokens. Items never interact, so each is a small net of
its own, and all that can happen to one is a function of its marking:

    fire(marking, transition, replica) -> marking, or the reason why not

A net is a table with a row for each way in which a transition can fire. A row is *enabled* when
the item has the tokens that it `takes`, and beside them those that it `needs` and leaves alone.
Firing removes what it takes and adds what it `gives`; the counts are the arcs' weights. Where
several rows share a name, the first that is enabled fires.

Replicas keep their numbers: the tokens given inherit, in order, the numbers of those taken.
Giving more than was taken makes new replicas, whose numbers are never used twice, and giving
fewer joins some. An item begins with the net's `create` transition, as replica 1 in the place
`created`. It has *ended* when all its tokens lie in `deleted` places, and nothing fires after that.

Two nets compose into one table (after Simonet, Fedak and Ripeanu's Active Data). A token that
reaches a *start place* of the outer net begins the inner life cycle, and one that reaches a
*stop place* of the inner net puts a token in the outer net's `deleted`.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from msgspec import Struct

from empress.core.errors import ConflictError, UsageError, unknown

Weights: TypeAlias = Mapping[str, int]

_NO_ARCS: Weights = {}
_REMEMBERED_FIRINGS = 2**16


class IllegalTransitionError(ConflictError):
    """The item's tokens do not allow the transition. Nothing was published."""


class Transition(NamedTuple):
    """One row of a net's table. For weights of 1, a place's name or a list of names will do."""

    name: str
    takes: Weights = _NO_ARCS
    gives: Weights = _NO_ARCS
    needs: Weights = _NO_ARCS


class Marking(Struct, frozen=True, array_like=True, cache_hash=True, gc=False):
    """One item's tokens, as pairs of replica and place, and how many replicas it ever had."""

    tokens: tuple[tuple[int, str], ...] = ()
    made: int = 0

    def replicas(self, place: str) -> list[int]:
        return [replica for replica, at in self.tokens if at == place]

    def __contains__(self, place: object) -> bool:
        return any(at == place for _, at in self.tokens)

    def __str__(self) -> str:
        return _listed(Counter(place for _, place in self.tokens))


UNBORN = Marking()


class Firing(NamedTuple):
    """`given` are the replicas that moved or were made; `replica` is the first that was touched."""

    after: Marking
    replica: int
    given: tuple[int, ...]


class Net:
    def __init__(
        self,
        name: str,
        transitions: Iterable[Transition],
        *,
        create: str = "create",
        created: str = "created",
        deleted: str | Iterable[str] = "deleted",
    ) -> None:
        self.name, self.create, self.created = name, create, created
        self.deleted = (deleted,) if isinstance(deleted, str) else tuple(deleted)
        self.transitions = tuple(_checked(Transition(*row)) for row in transitions)
        given = [created, *(place for row in self.transitions for place in row.gives)]
        self.places = tuple(dict.fromkeys(given))
        self._rows: dict[str, list[Transition]] = {create: []}
        for row in self.transitions:
            if row.name == create:
                raise UsageError(f'"{create}" begins an item, so it cannot have a row of its own')
            for place in {*row.takes, *row.needs}.difference(self.places):
                raise UsageError(f'"{row.name}" waits for "{place}", which no transition gives')
            self._rows.setdefault(row.name, []).append(row)
        # Most items go the same few ways, so most firings are one look-up.
        self._firings: dict[tuple[Marking, str, int], Firing] = {}

    @property
    def names(self) -> tuple[str, ...]:
        """Of the transitions."""
        return tuple(self._rows)

    def has_ended(self, marking: Marking) -> bool:
        return marking.made > 0 and all(place in self.deleted for _, place in marking.tokens)

    def allows(self, marking: Marking, name: str, replica: int = 0) -> bool:
        try:
            return bool(self.fire(marking, name, replica))
        except IllegalTransitionError:
            return False

    def fire(self, marking: Marking, name: str, replica: int = 0) -> Firing:
        """With a `replica`, that one must take part. Otherwise the oldest tokens are taken."""
        if (firing := self._firings.get((marking, name, replica))) is None:
            if len(self._firings) > _REMEMBERED_FIRINGS:
                self._firings = {}
            firing = self._firings[marking, name, replica] = self._fire(marking, name, replica)
        return firing

    def _fire(self, marking: Marking, name: str, replica: int) -> Firing:
        if name not in self._rows:
            raise unknown("transition", name, self._rows, f'the net "{self.name}"')
        if name == self.create:
            if marking.made:
                raise IllegalTransitionError(f"it exists already, with tokens in {marking}")
            return Firing(Marking(((1, self.created),), 1), 1, (1,))
        if not marking.made:
            raise IllegalTransitionError(f'there is no such item; "{self.create}" begins one')
        if self.has_ended(marking):
            raise IllegalTransitionError("its life cycle has ended")
        held = Counter(place for _, place in marking.tokens)
        place = dict(marking.tokens).get(replica)
        if replica and place is None:
            raise IllegalTransitionError(f"it has no replica {replica}")
        wants = [Counter(row.takes) + Counter(row.needs) for row in self._rows[name]]
        for row, wanted in zip(self._rows[name], wants, strict=True):
            if wanted <= held and (not replica or place in wanted):
                return _fired(marking, row, replica)
        found = f'replica {replica} is in "{place}", of ' if replica else "it has "
        raise IllegalTransitionError(
            f"that needs tokens in {', or in '.join(map(_listed, wants))}, "
            f"but {found}tokens in {marking}"
        )

    def __repr__(self) -> str:
        return f'<net "{self.name}": {", ".join(self.places)}>'


def _fired(marking: Marking, row: Transition, replica: int) -> Firing:
    taken: list[int] = []
    for place, weight in row.takes.items():
        taken += sorted(marking.replicas(place), key=lambda held: held != replica)[:weight]
    places = list(Counter(row.gives).elements())
    made = marking.made + max(0, len(places) - len(taken))
    given = (*taken, *range(marking.made + 1, made + 1))[: len(places)]
    tokens = [token for token in marking.tokens if token[0] not in taken]
    after = Marking(tuple(sorted([*tokens, *zip(given, places, strict=True)])), made)
    return Firing(after, (*taken, *given, replica)[0], given)


def _checked(row: Transition) -> Transition:
    def weights(arcs: Weights | Iterable[str]) -> dict[str, int]:
        found = dict(Counter([arcs] if isinstance(arcs, str) else arcs))
        for place, weight in found.items():
            if not isinstance(place, str) or type(weight) is not int or weight < 1:
                raise UsageError(
                    f'the arcs of "{row.name}" join names of places to whole weights from 1, '
                    f"not {place!r} to {weight!r}"
                )
        return found

    if not isinstance(row.name, str) or not row.name:
        raise UsageError(f"a transition's name is a text, not {row.name!r}")
    return Transition(row.name, weights(row.takes), weights(row.gives), weights(row.needs))


def _listed(weights: Weights) -> str:
    parts = (f'"{place}"' + (f" ({n})" if n > 1 else "") for place, n in weights.items())
    return " and ".join(parts) or "no place"


def compose(
    outer: Net, inner: Net, *, start: str | Iterable[str], stop: str | Iterable[str] = ()
) -> Net:
    """One net of two. The inner net's places and transitions are named `INNER.NAME`."""
    starts, stops = _places(outer, start), _places(inner, stop)
    if outer.created in starts or inner.created in stops:
        raise UsageError("the place in which an item is created cannot be a start or a stop place")

    def within(name: str) -> str:
        return f"{inner.name}.{name}"

    def renamed(weights: Weights) -> dict[str, int]:
        return {within(place): weight for place, weight in weights.items()}

    def linked(row: Transition, triggers: set[str], target: str) -> Transition:
        arrivals = sum(max(0, row.gives.get(p, 0) - row.takes.get(p, 0)) for p in triggers)
        return row._replace(gives=Counter(row.gives) + Counter({target: arrivals}))

    if clash := {*map(within, inner.places)}.intersection(outer.places):
        raise UsageError(f'"{outer.name}" has a place "{min(clash)}" already; rename the inner net')
    rows = [linked(row, starts, within(inner.created)) for row in outer.transitions]
    for name, *arcs in inner.transitions:
        row = Transition(within(name), *map(renamed, arcs))
        rows.append(linked(row, {*map(within, stops)}, outer.deleted[0]))
    return Net(
        f"{outer.name}+{inner.name}",
        rows,
        create=outer.create,
        created=outer.created,
        deleted=(*outer.deleted, *map(within, inner.deleted)),
    )


def _places(net: Net, names: str | Iterable[str]) -> set[str]:
    places = {names} if isinstance(names, str) else set(names)
    for place in places.difference(net.places):
        raise unknown("place", place, net.places, f'the net "{net.name}"')
    return places
