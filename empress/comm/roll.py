"""Finding out whether every member is there, before a call that would wait for ever if not.

A roll call is a transaction with nothing to publish: "committed" means that all have answered.
"""

import time
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from empress.comm.post import Post
from empress.core.text import ranks_text
from empress.tx.protocol import Action, Message, Outcome, Publish, Send, Transaction
from empress.tx.tree import Tree

Occasion: TypeAlias = tuple[int, int]
"""Names one roll call. Occasions rise."""


def silence(members: tuple[int, ...], timeout_s: float | None) -> str:
    return f"{ranks_text(members)} did not answer within {timeout_s:g} s"


class Roll:
    """One member's part in a series of roll calls. The first `tree.size` addresses take part."""

    def __init__(
        self,
        post: Post,
        channel: str,
        addresses: Sequence[int],
        tree: Tree,
        timeout_s: float | None,
    ) -> None:
        self._post = post
        self._channel = channel
        self._addresses = addresses
        self._tree = tree
        self._timeout_s = timeout_s
        self._index = addresses.index(post.rank)
        self._letters: list[tuple[Occasion, int, Message]] = []

    def answer(self, occasion: Occasion) -> None:
        """Say that this member is there. `poll` then tells whether the others are."""
        self._begin(occasion)
        self._act(self._machine.vote())

    def excuse(self, occasion: Occasion, reason: str) -> None:
        """Say that this member will not come, in case the others do."""
        self._begin(occasion)
        self._act(self._machine.refuse(reason))
        self._collect()

    def poll(self) -> Outcome | None:
        now_s = time.monotonic()
        letters = self._collect()
        # A member that comes late must hear that it was given up on before it counts any votes.
        for sender, message in sorted(letters, key=lambda each: not isinstance(each[1], Outcome)):
            self._act(self._machine.receive(sender, message))
        if not letters:
            self._act(self._machine.tick(now_s))
        return self._machine.outcome

    def leave(self) -> None:
        self._post.close(self._channel)

    def _begin(self, occasion: Occasion) -> None:
        self._occasion = occasion
        self._machine = Transaction(self._tree, self._index, time.monotonic(), self._timeout_s)

    def _collect(self) -> list[tuple[int, Message]]:
        """This occasion's messages. Those of later ones are kept."""
        arrived = self._post.collect(self._channel, tuple[Occasion, int, Message])
        letters = self._letters + [letter for _, letter in arrived]
        self._letters = [letter for letter in letters if letter[0] > self._occasion]
        return [(sender, message) for at, sender, message in letters if at == self._occasion]

    def _act(self, actions: Iterable[Action]) -> None:
        for action in actions:
            if isinstance(action, Send):
                letter = self._occasion, self._index, action.message
                self._post.send(self._addresses[action.to], self._channel, letter)
            elif isinstance(action, Publish):
                self._act(self._machine.decided(Outcome("committed")))
            else:
                reason = silence(action.silent, self._timeout_s)
                self._act(self._machine.decided(Outcome("aborted", reason, action.silent, True)))
