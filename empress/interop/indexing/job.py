"""Indexing files into a run: survey them, measure them in rounds, and commit step by step."""

import collections
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import numpy as np
from msgspec.structs import replace

from empress.client.indexwriter import IndexWriter
from empress.comm.group import Group
from empress.core.errors import ConflictError, EmpressError, Failure
from empress.core.variable import Definition
from empress.interop.indexing import clock, conventions, planning
from empress.interop.indexing.ledger import Ledger
from empress.interop.indexing.planning import Work
from empress.interop.indexing.report import Progress, Report
from empress.interop.indexing.rules import Rules
from empress.interop.indexing.sharing import Share, field_bytes
from empress.interop.indexing.survey import Found, Part, Survey, survey
from empress.storage.foreign import Indexed
from empress.storage.records import Supersede

T = TypeVar("T")

_SURVEYS_AT_ONCE = 32
_ROUND_STEPS = 64
_ROUND_BYTES = 512 * 2**20  # for each rank; with the steps, it bounds what a kill can cost


class _Step(NamedTuple):
    survey: Survey
    part: Part
    variables: dict[str, Found]
    indexed: Indexed  # with absolute paths


def on_first_rank(group: Group, act: Callable[[], T], kind: Any) -> T:
    """Collective. Rank 0's result, or its error."""
    return group.decide(lambda: True, bool, lambda _: act(), kind)


class Job:
    """Every method is collective. Only rank 0 reads the log."""

    def __init__(
        self, group: Group, writer: IndexWriter, rules: Rules, progress: Progress, *, update: bool
    ) -> None:
        self.report = Report(writer.name)
        self._group, self._writer, self._rules = group, writer, rules
        self._progress, self._update = progress, update
        self._ledger = Ledger(writer.member.log) if group.rank == 0 else None
        self._dtypes: dict[str, str] = {}
        self._time_units: str | None = None

    def take(self, paths: list[str]) -> None:
        """Index what is new in some files. A bad one ends the work, so that the order holds."""
        self._dtypes = {var: v.dtype for var, v in self._writer.state.variables.items()}
        pending = self._begin(
            lambda ledger: planning.plan(ledger, paths, self._rules, update=self._update)
        )
        while pending:
            surveys, failure = self._surveys(pending[: max(_SURVEYS_AT_ONCE, self._group.size)])
            if wider := self._widen(surveys):
                pending = self._begin(self._replanning(wider, pending), wider)
                continue
            begun = zip(surveys, pending, strict=False)
            steps = (step for found, (_, first) in begun for step in self._steps(found, first))
            for chosen in self._rounds(steps):
                self._index(chosen)
            if failure is not None:
                raise failure.error()
            pending = pending[len(surveys) :]

    def _begin(
        self, plan: Callable[[Ledger], Work], dropped: tuple[str, ...] = ()
    ) -> list[tuple[str, int]]:
        def planned() -> Work:
            assert self._ledger is not None
            work = plan(self._ledger)
            self._progress.expect([path for path, _ in work.pending])
            return work

        work = on_first_rank(self._group, planned, Work)
        if work.undone or dropped:
            self._writer.edit(lambda tx: Supersede(tx=tx, deleted=work.undone, variables=dropped))
        self._time_units = work.time_units
        return work.pending

    def _surveys(self, pending: list[tuple[str, int]]) -> tuple[list[Survey], Failure | None]:
        """Those of the files before the first bad one."""
        kind, group = list[tuple[Survey | None, Failure | None]], self._group

        def own() -> list[tuple[Survey | None, Failure | None]]:
            found: list[tuple[Survey | None, Failure | None]] = []
            for path, _ in pending[group.rank :: group.size]:
                try:
                    found.append((survey(path, self._rules), None))
                except EmpressError as error:
                    found.append((None, Failure.of(error)))
            return found

        def in_order(offers: list[Any]) -> Any:
            return [each for row in itertools.zip_longest(*offers) for each in row if each]

        outcomes = group.decide(own, kind, in_order, kind)
        good = list(itertools.takewhile(bool, (found for found, _ in outcomes)))
        return good, outcomes[len(good)][1] if len(good) < len(outcomes) else None

    def _widen(self, surveys: list[Survey]) -> tuple[str, ...]:
        """Find types that hold every file's values. Returns the variables committed too narrow."""
        for each in surveys:
            for var, found in (pair for group in each.groups for pair in group.items()):
                known = np.dtype(self._dtypes.get(var, found.dtype))
                common = np.result_type(known, found.dtype)
                self._dtypes[var] = common.name
                if common.kind in "fc" and {known.name, found.dtype} & {"int64", "uint64"}:
                    self.report.note(var, f"it is read as {common}, which rounds beyond 2**53")
        committed = self._writer.state.variables.items()
        return tuple(
            var for var, v in committed if not v.provisional and v.dtype != self._dtypes[var]
        )

    def _replanning(
        self, wider: tuple[str, ...], pending: list[tuple[str, int]]
    ) -> Callable[[Ledger], Work]:
        """A variable has one type, and checksums cover it, so earlier steps are measured again."""

        def plan(ledger: Ledger) -> Work:
            ledger.catch_up()
            state, var = ledger.state, wider[0]
            if (state.tag_types or state.hidden) and not self._update:
                raise ConflictError(
                    f'"{var}" is {state.variables[var].dtype} in run "{self._writer.name}", but '
                    f"the files from {pending[0][0]} on need {self._dtypes[var]}; --update "
                    "(update=True) indexes its steps again, which drops their tags"
                )
            holding = (n for n, (c, _) in ledger.steps.items() if c.variables.keys() & set(wider))
            if (first := next(holding, None)) is None:
                return Work(pending, {}, self._time_units)
            return planning.again(ledger, first, [path for path, _ in pending], self._rules)

        return plan

    def _steps(self, found: Survey, first: int) -> Iterator[_Step]:
        path = found.files[0].location
        self.report.skip(path, found.skipped)
        if not any(found.groups) or not found.parts:
            self.report.note(path, "it holds nothing to index")
        for position, part in enumerate(found.parts[first:], first):
            variables = found.variables(part)
            used = sorted({0, *(n for each in variables.values() for n in each.field.files)})
            places = {n: place for place, n in enumerate(used)}
            fields = {
                var: replace(each.field, files=tuple(places[n] for n in each.field.files))
                for var, each in variables.items()
            }
            files = tuple(found.files[n] for n in used)
            yield _Step(found, part, variables, Indexed(files, fields, position, len(found.parts)))

    def _rounds(self, steps: Iterator[_Step]) -> Iterator[list[_Step]]:
        chosen: list[_Step] = []
        size_bytes = 0
        for step in steps:
            chosen.append(step)
            size_bytes += _step_bytes(step.indexed)
            if len(chosen) >= _ROUND_STEPS or size_bytes >= _ROUND_BYTES * self._group.size:
                yield chosen
                chosen, size_bytes = [], 0
        if chosen:
            yield chosen

    def _index(self, steps: list[_Step]) -> None:
        group = self._group
        share = Share([step.indexed for step in steps], group.rank, group.size)
        weights: dict[int, float] = collections.defaultdict(float)
        for _, _, _, indexed in steps:  # progress counts the files' bytes, compressed or not
            stored_bytes = indexed.files[0].size_bytes / indexed.parts
            weights[id(indexed)] = group.size * stored_bytes / max(1, _step_bytes(indexed))

        def measure() -> tuple[int, Failure] | None:
            share.measure(self._dtypes, lambda at, n: self._progress.advance(n * weights[id(at)]))
            return share.failure

        def earliest(failures: list[Any]) -> Any:
            return min(filter(None, failures), key=lambda pair: pair[0], default=None)

        failed = group.decide(measure, tuple[int, Failure], earliest, tuple[int, Failure])
        for step, measured in zip(steps[: failed and failed[0]], share.measured, strict=False):
            self._commit(step, measured)
        if failed:
            raise failed[1].error()

    def _commit(self, step: _Step, measured: Any) -> None:
        writer, path = self._writer, step.indexed.files[0].location
        last, number = writer.state.last_step(), step.part.number
        if number is None:
            number = 0 if last is None else last + 1
        elif last is not None and number <= last:
            raise ConflictError(
                f'{path} holds step {number}, but run "{writer.name}" has come to step {last}, '
                "and step numbers must rise; index it into another run"
            )
        for var, found in step.variables.items():
            self._define(var, found, step.survey)
        time, folder = self._time(number, step.part, path), writer.member.log.folder.path
        files = tuple(file.seen_from(folder) for file in step.indexed.files)
        indexed = replace(step.indexed, files=files, time_units=self._time_units)
        writer.commit_indexed(number, time, indexed, self._dtypes, measured)
        self.report.add(path, number, _step_bytes(indexed))

    def _define(self, var: str, found: Found, source: Survey) -> None:
        known, shape = self._writer.state.definitions.get(var), found.field.variable_shape
        if (earlier := self._writer.state.variables.get(var)) and earlier.ndim != len(shape):
            raise ConflictError(
                f'"{var}" has {len(shape)} axes in {source.files[0].location}, but {earlier.ndim} '
                "in the files before it; index that file into another run"
            )
        axes = tuple(source.axes[n] for n in found.axes or ())
        if known and known.axes and not axes:  # the earlier coordinates may not fit
            axes = conventions.named([None] * len(shape))
        new = Definition(units=found.units, axes=axes or None)
        if (known or Definition()).updated(new) != (known or Definition()):
            if known:
                self.report.note(var, "its units or coordinates vary; the run shows the newest")
            if self._group.rank == 0:
                self._writer.definitions[var] = new

    def _time(self, number: int, part: Part, path: str) -> float | None:
        """A time that does not fit the run's is left out. It is still in the file's variables."""
        if part.time is None or not math.isfinite(part.time):
            return None
        self._time_units = self._time_units or part.time_units
        if (time := clock.converted(part.time, part.time_units, self._time_units)) is None:
            self.report.note(path, f"its times are left out: they are not in {self._time_units}")
            return None
        try:
            self._writer.state.check_step(number, time, None, self._writer.name)
        except ConflictError:
            self.report.note(path, "times that come before an earlier step's are left out")
            return None
        return time


def _step_bytes(indexed: Indexed) -> int:
    return sum(map(field_bytes, indexed.fields.values()))
