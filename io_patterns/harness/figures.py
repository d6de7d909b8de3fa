"""A measured number, and the target that it is held to."""

import statistics
from dataclasses import dataclass, field

EMPRESS = "Empress"
FASTER = "× faster"
ITS_TIME = "× its time"


@dataclass(frozen=True)
class Target:
    bound: float
    is_limit: bool
    or_under_s: float | None = None  # Empress is quick enough then, whatever the ratio


def at_least(bound: float, or_under_s: float | None = None) -> Target:
    return Target(bound, False, or_under_s)


def at_most(bound: float) -> Target:
    return Target(bound, True)


@dataclass(frozen=True)
class Figure:
    """`value` is None where the peer is absent. `seconds` has the medians behind a ratio."""

    work: str
    value: float | None
    unit: str
    target: Target | None = None
    against: str = ""
    seconds: tuple[float, float] | None = None  # Empress's, and the peer's
    samples_s: dict[str, list[float]] = field(default_factory=dict)

    @property
    def verdict(self) -> str:
        if self.value is None:
            return "absent"
        if (target := self.target) is None:
            return ""
        within = self.value <= target.bound if target.is_limit else self.value >= target.bound
        quick = self.seconds and target.or_under_s and self.seconds[0] < target.or_under_s
        return "met" if within or quick else "missed"


@dataclass(frozen=True)
class Timings:
    """Each side's turns at one piece of work.

    Sides named "peer: one way" and "peer: another" are one peer, which counts at its faster.
    """

    work: str
    samples_s: dict[str, list[float]]

    def best(self, *peers: str) -> tuple[float, str] | None:
        """The lowest median among these peers' sides, and whose it is."""
        sides = [side for side in self.samples_s if side.partition(":")[0] in peers]
        return min(((statistics.median(self.samples_s[s]), s) for s in sides), default=None)

    def faster(self, *peers: str, target: Target | None = None) -> Figure:
        """How many times faster Empress is than the best of these peers."""
        return self._ratio(peers, FASTER, target)

    def slower(self, peer: str, target: Target | None = None) -> Figure:
        """Empress's time, as a multiple of the peer's."""
        return self._ratio((peer,), ITS_TIME, target)

    def _ratio(self, peers: tuple[str, ...], unit: str, target: Target | None) -> Figure:
        ours, theirs = self.best(EMPRESS), self.best(*peers)
        if ours is None or theirs is None:
            return Figure(self.work, None, unit, target, " or ".join(peers))
        value = theirs[0] / ours[0] if unit == FASTER else ours[0] / theirs[0]
        seconds = ours[0], theirs[0]
        return Figure(self.work, value, unit, target, theirs[1], seconds, self.samples_s)
