"""The open step, and the functions that act on it."""

import contextlib
import contextvars
import os
from collections.abc import Iterator
from typing import Any, Self

from empress.client.draft import Draft
from empress.client.tags import Written
from empress.client.writer import Writer
from empress.core.errors import UsageError, describe
from empress.core.variable import check_name

_current: contextvars.ContextVar["Step | None"] = contextvars.ContextVar("step", default=None)
_open_steps: list["Step"] = []


class Step:
    """One transaction, as a `with` block. Entering and leaving it are collective.

    When the block ends without an exception, the step is on disk and visible, whole.
    """

    def __init__(self, writer: Writer, number: int, time: float | None) -> None:
        self.number = number
        self.time = time
        self._writer = writer
        self._draft: Draft = _Closed()  # type: ignore[assignment]

    def __enter__(self) -> Self:
        self._draft = self._writer.begin_step(self.number, self.time)
        self._token = _current.set(self)
        _open_steps.append(self)
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        self._draft.tagger.close()
        self._draft = _Closed()  # type: ignore[assignment]
        _open_steps.remove(self)
        _current.reset(self._token)
        self._writer.end(error)

    def write(self, name: str, block: Any, start: Any = None, shape: Any = None) -> Written:
        """As `empress.write`, on this step."""
        return self._draft.write(name, block, start, shape)

    def summarize(self, name: str, block: Any, start: Any = None, shape: Any = None) -> Written:
        """As `empress.summarize`, on this step."""
        return self._draft.summarize(name, block, start, shape)

    def tag(
        self,
        name: str,
        value: Any = None,
        *,
        on: Any = None,
        var: str | None = None,
        box: Any = None,
    ) -> None:
        """As `empress.tag`, on this step."""
        if on is None:
            self._draft.tagger.one(name, value, var, box)
        elif var is None and box is None:
            self._draft.tagger.on_chunk(name, value, on)
        else:
            raise UsageError(f'tag "{name}" takes on=, or var= and box=, but not both')

    def tag_boxes(self, name: str, values: Any, *, var: str, start: Any, stop: Any) -> None:
        """As `empress.tag_boxes`, on this step."""
        self._draft.tagger.many(name, values, var, start, stop)

    @contextlib.contextmanager
    def subtransaction(self, name: str, *, everyone: bool = False) -> Iterator[None]:
        """Work without which the step must not commit, even if its exception is caught.

        It is this rank's alone, or with `everyone` one that each rank must complete.
        """
        draft, name = self._draft, check_name(name, "sub-transaction")
        completed = draft.completed
        try:
            yield
        except BaseException as error:
            draft.spoiled = f'failed in sub-transaction "{name}": {describe(error)}'
            raise
        if everyone:
            completed.add(name)

    def __repr__(self) -> str:
        return f'<step {self.number} of run "{self._writer.name}">'


class _Closed:
    def __init__(
        self, problem: str = "this step is not open; write and tag inside `with run.step(n):`"
    ) -> None:
        self._problem = problem

    def __getattr__(self, name: str) -> Any:
        raise UsageError(self._problem)


def _close_in_child() -> None:
    """A forked child would write over its parent's blocks, and its own would never commit."""
    problem = "a forked process cannot add to its parent's step; return the result to the parent"
    for step in _open_steps:
        if not isinstance(step._draft, _Closed):
            step._draft.tagger.close()
        step._draft = _Closed(problem)  # type: ignore[assignment]


os.register_at_fork(after_in_child=_close_in_child)


def _only_open_step(call: str) -> Step:
    """For a worker thread, which has no step of its own."""
    if len(_open_steps) == 1:
        return _open_steps[0]
    if _open_steps:
        raise UsageError(
            f"several steps are open in other threads; call step.{call} on one of them"
        )
    other = "; to tag the run or a committed step, call run.tag" if call.startswith("tag") else ""
    raise UsageError(
        f"empress.{call} needs an open step: call it inside `with run.step(n):`{other}"
    )


def write(name: str, block: Any, start: Any = None, shape: Any = None) -> Written:
    """Add a block of the variable `name` to the open step. Not collective.

    `start` is the block's corner in a variable of the global `shape`; without both, the block is
    the whole variable. The caller may change the block as soon as this returns.
    """
    return (_current.get() or _only_open_step("write"))._draft.write(name, block, start, shape)


def summarize(name: str, block: Any, start: Any = None, shape: Any = None) -> Written:
    """As `write`, but keep only the block's statistics: for a quantity derived from others."""
    return (_current.get() or _only_open_step("summarize")).summarize(name, block, start, shape)


def tag(
    name: str, value: Any = None, *, on: Any = None, var: str | None = None, box: Any = None
) -> None:
    """Tag the chunk `on`, or a `box` of `var` (all of it by default), or else the open step.

    Not collective. A value is None, a bool, a number, text, bytes or a short sequence of numbers,
    and the first use of a name fixes its type.
    """
    if type(on) is Written and var is None and box is None:
        on.tag(name, value)
    else:
        (_current.get() or _only_open_step("tag")).tag(name, value, on=on, var=var, box=box)


def tag_boxes(name: str, values: Any, *, var: str, start: Any, stop: Any) -> None:
    """Tag many boxes of `var` in the open step at once. Not collective.

    `start` and `stop` have a row for each box; `values` has an entry for each, or is one for all.
    """
    step = _current.get() or _only_open_step("tag_boxes")
    step.tag_boxes(name, values, var=var, start=start, stop=stop)
