"""What a run's records add up to, and which record may come next."""

import math
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from empress.core.coordinates import Coordinate
from empress.core.errors import ConflictError
from empress.core.values import TagType, wrong_type
from empress.core.variable import Definition, Variable, check_same_type
from empress.storage.foreign import Original
from empress.storage.layers import Layers
from empress.storage.layout import is_job, split_transaction
from empress.storage.records import Abort, Close, Commit, Fence, Job, Record, Removals, Supersede
from empress.storage.schema import ON_RUN


def _empty(dtype: str) -> Any:
    return msgspec.field(default_factory=lambda: np.empty(0, dtype))


class RunState(msgspec.Struct):
    """The run as of record `head`. `commits`, `steps` and `times` list its visible steps."""

    head: int = 0
    run: str = ""
    epoch: int = 0
    writer: str | None = None  # the job that may commit steps
    job: Job = Job("", None, 0, "{}", "")
    created: float = 0.0
    last_step_tx: str = ""  # data files note it, so that `rebuild` can tell which steps committed
    commits: Any = _empty("i8")
    steps: Any = _empty("i8")
    times: Any = _empty("f8")
    tagging: Any = _empty("i8")  # the commits that tag an earlier step, or the run
    variables: dict[str, Variable] = {}
    written: dict[str, int] = {}  # the newest commit that holds each variable
    definitions: dict[str, Definition] = {}
    tag_types: dict[str, TagType] = {}
    hidden: dict[int, tuple[int, float]] = {}  # commit: step and time
    removals: Removals = {}
    is_deleted: bool = False
    # Rows from before these records are deleted: the run's, a variable's, a tag type's.
    run_floor: int = 0
    variable_floors: dict[str, int] = {}
    tag_floors: dict[str, int] = {}
    aborted: dict[str, int] = {}  # the newest aborted serial number of each job
    stitched: dict[str, Layers] = {}
    links: dict[str, Original] = {}  # where indexed files have moved to

    def copy(self) -> "RunState":
        """The arrays are shared: they are replaced, never changed."""
        fields = msgspec.structs.astuple(self)
        copies: list[Any] = [dict(f) if isinstance(f, dict) else f for f in fields]
        return RunState(*copies)

    def kept(self, rewind: int | None) -> int:
        """How many steps stay when those from `rewind` on are superseded."""
        return len(self.steps) if rewind is None else int(self.steps.searchsorted(rewind))

    def is_live(self, commit: int) -> bool:
        row = self.commits.searchsorted(commit)
        return bool(row < len(self.commits) and self.commits[row] == commit)

    def holds(self, commit: int) -> bool:
        """Whether a commit's step is visible or hidden."""
        return self.is_live(commit) or commit in self.hidden

    def layers(self, var: str) -> Layers:
        return self.stitched.get(var) or Layers()

    def underlies(self, commit: int) -> bool:
        """Whether a stitched variable needs a commit's blocks, even if its step is gone."""
        return any(layers.holds(commit) for layers in self.stitched.values())

    def needs_data(self, commit: Commit) -> bool:
        if self.underlies(number := commit.number):
            return True
        return self.holds(number) and any(self.floor(var) <= number for var in commit.variables)

    def needs_shards(self, commit: Commit) -> bool:
        tags_others = bool(commit.targets) and commit.number >= self.run_floor
        return self.holds(commit.number) or tags_others or self.underlies(commit.number)

    def last_step(self, rewind: int | None = None) -> int | None:
        """Hidden steps count: a job that resumes must go on after them."""
        steps = [*self.steps[: self.kept(rewind)][-1:].tolist(), *self._hidden_before(rewind)]
        return max(steps, default=None)

    def _hidden_before(self, rewind: int | None) -> dict[int, float]:
        return {step: t for step, t in self.hidden.values() if rewind is None or step < rewind}

    def floor(self, var: str, tag: str = "") -> int:
        """The first commit whose rows of a variable and a tag type have not been deleted."""
        return max(self.run_floor, self.variable_floors.get(var, 0), self.tag_floors.get(tag, 0))

    def axes(self, var: str) -> tuple[Coordinate, ...] | None:
        return self.definitions[var].axes if var in self.definitions else None

    def check(self, record: Record, name: str) -> None:
        """Raise ConflictError unless `record` may follow. `name` is the run's, for messages."""
        if isinstance(record, Fence | Abort):
            return
        job, serial = split_transaction(record.tx)
        if self.is_deleted:
            raise ConflictError(f'run "{name}" has been deleted')
        if is_job(job) and job != self.writer:
            raise ConflictError(
                f'another job has resumed run "{name}" (record {self.epoch}), '
                "so this one can no longer commit to it"
            )
        if serial <= self.aborted.get(job, -1):
            raise ConflictError(f"transaction {record.tx} is already recorded as aborted")
        if isinstance(record, Commit):
            self._check_commit(record, name)
        if isinstance(record, Supersede):
            for commit, step in (record.deleted | record.hidden | record.shown).items():
                if not self.holds(commit):
                    raise ConflictError(
                        f'step {step} of run "{name}" has been deleted or replaced meanwhile; '
                        "call refresh(), and look at it again"
                    )
            if record.deleted and self.writer is not None:
                self._check_ground_stays(record, name)

    def _newest_without(self, deleted: Iterable[int]) -> int:
        """The commit of the last step that would be left, visible or hidden."""
        return max({*self.commits.tolist(), *self.hidden}.difference(deleted), default=0)

    def _check_ground_stays(self, record: Supersede, name: str) -> None:
        """A job may at this moment be working out how its next step differs from the last."""
        for var, layers in self.stitched.items():
            left = len(layers.up_to(self._newest_without(record.deleted)).steps)
            if left < len(layers.steps):
                step = layers.steps[left]
                raise ConflictError(
                    f'a job has run "{name}" open, and its next step of the stitched "{var}" '
                    f"builds on step {step}; call run.rewind({step}) in the job, or delete it once "
                    "the run is closed (after a crash, resume it and close it)"
                )

    def _check_commit(self, commit: Commit, name: str) -> None:
        if commit.step is not None:
            self.check_step(commit.step, commit.time, commit.rewind, name)
        for var, variable in commit.variables.items():
            check_same_type(var, self.variables.get(var, variable), variable)
            if variable.bounds and var not in self.stitched and var not in commit.definitions:
                raise ConflictError(f'the stitched "{var}" was deleted from run "{name}" meanwhile')
        for tag, given in commit.tag_types.items():
            if (known := self.tag_types.get(tag, given)) != given:
                raise ConflictError(wrong_type(tag, known, given))
        if not all(target == ON_RUN or self.holds(target) for target in commit.targets):
            raise ConflictError(
                f'a step of run "{name}" that these tags are for has been superseded; '
                "call refresh(), and look at the step again"
            )

    def check_step(self, step: int, time: float | None, rewind: int | None, name: str) -> None:
        """Step numbers rise, and time never falls."""
        kept, hidden, last = self.kept(rewind), self._hidden_before(rewind), self.last_step(rewind)
        if last is not None and step <= last:
            problem = (
                "is already committed"
                if step in self.steps[:kept] or step in hidden
                else f"would come after step {last}, but step numbers must rise"
            )
            raise ConflictError(
                f'step {step} of run "{name}" {problem}; '
                f"call run.rewind({step}) to replace it and the steps after it"
            )
        if time is not None:
            latest = next((t for t in self.times[:kept][::-1] if not math.isnan(t)), time)
            latest = max([latest, *(t for t in hidden.values() if not math.isnan(t))])
            if time < latest:
                raise ConflictError(
                    f'step {step} of run "{name}" has the time {time}, before the {latest} of an '
                    "earlier step; time never falls"
                )

    def apply(self, record: Record) -> None:
        assert record.number == self.head + 1
        self.head, self.run, self.epoch = record.number, record.run, record.epoch
        job, serial = split_transaction(record.tx)
        if isinstance(record, Commit | Close):
            for var, definition in record.definitions.items():
                self.definitions[var] = self.definitions.get(var, definition).updated(definition)
                if definition.fill is not None:
                    self.stitched[var] = self.layers(var)
        match record:
            case Fence():
                self.is_deleted = False
                self.aborted.pop(self.writer or "", None)
                self.writer, self.job, self.created = job, record.job, self.created or record.date
            case Close():
                self.aborted.pop(job, None)
                self.writer = None
            case Abort():
                self.aborted[job] = max(serial, self.aborted.get(job, serial))
            case Commit():
                self._apply_commit(record)
            case Supersede():
                self._apply_supersede(record)

    def _apply_commit(self, commit: Commit) -> None:
        self.variables.update(commit.variables)
        self.written.update(dict.fromkeys(commit.variables, commit.number))
        self.tag_types.update(commit.tag_types)
        self.links.update(commit.links)
        if commit.targets:
            self.tagging = np.append(self.tagging, commit.number)
        for name, by_var in commit.removals.items():
            known = self.removals[name] = dict(self.removals.get(name, {}))
            for var, removals in by_var.items():
                dated = [replace(r, before=r.before or commit.number) for r in removals]
                known[var] = [*known.get(var, ()), *dated]
        if (cut := commit.rewind) is not None:
            self.hidden = {n: row for n, row in self.hidden.items() if row[0] < cut}
        for var, layers in self.stitched.items():
            layers = layers.beneath(commit.step, commit.rewind)
            if commit.step is not None and var in commit.variables:
                layers = layers.under(commit.number, commit.step)
            self.stitched[var] = layers
        kept = self.kept(commit.rewind)
        columns = self.commits[:kept], self.steps[:kept], self.times[:kept]
        if commit.step is not None:
            self.last_step_tx = commit.tx
            row = commit.number, commit.step, math.nan if commit.time is None else commit.time
            columns = tuple(np.concatenate((c, [v])) for c, v in zip(columns, row, strict=True))  # type: ignore[assignment]
        self.commits, self.steps, self.times = columns

    def _apply_supersede(self, record: Supersede) -> None:
        if record.everything:
            blank = RunState(self.head, self.run, self.epoch, is_deleted=True, run_floor=self.head)
            for name in self.__struct_fields__:
                setattr(self, name, getattr(blank, name))
            return
        visible = zip(self.steps.tolist(), self.times.tolist(), strict=True)
        rows = dict(zip(self.commits.tolist(), visible, strict=True)) | self.hidden
        away = {*self.hidden, *record.hidden} - {*record.shown, *record.deleted}
        self.hidden = {commit: rows[commit] for commit in sorted(away)}
        commits = sorted(rows.keys() - away - record.deleted.keys())
        self.commits = np.array(commits, np.int64)
        self.steps = np.array([rows[commit][0] for commit in commits], np.int64)
        self.times = np.array([rows[commit][1] for commit in commits], np.float64)
        for var, layers in self.stitched.items() if record.deleted else ():
            self.stitched[var] = layers.up_to(self._newest_without(()))  # nothing rests on the rest
        for var in record.variables:
            self.variable_floors[var] = record.number
            for known in (self.variables, self.written, self.definitions, self.stitched):
                known.pop(var, None)
        for name in record.tag_types:
            self.tag_floors[name] = record.number
            self.tag_types.pop(name, None)
            self.removals.pop(name, None)
