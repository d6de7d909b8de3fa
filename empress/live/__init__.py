"""Readers of the commit log: continuous queries and life cycles."""

from empress.live.events import Event
from empress.live.follow import Cursor, Entry, Follower
from empress.live.watcher import Subscription, Watcher
from empress.live.watching import Watch, watch

__all__ = ["Cursor", "Entry", "Event", "Follower", "Subscription", "Watch", "Watcher", "watch"]
