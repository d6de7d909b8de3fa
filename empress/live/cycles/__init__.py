"""Data life cycles: Petri nets over a durable journal, and the one that archives a run's files."""

from empress.live.cycles.batches import Event
from empress.live.cycles.cycle import LifeCycle, Move
from empress.live.cycles.drawing import draw
from empress.live.cycles.files import FILES, FileCycle
from empress.live.cycles.handlers import Subscription, failures
from empress.live.cycles.net import IllegalTransitionError, Net, Transition, compose
from empress.storage.purged import PurgedError
from empress.storage.recall_cache import recall_cache

__all__ = [
    "FILES",
    "Event",
    "FileCycle",
    "IllegalTransitionError",
    "LifeCycle",
    "Move",
    "Net",
    "PurgedError",
    "Subscription",
    "Transition",
    "compose",
    "draw",
    "failures",
    "recall_cache",
]
