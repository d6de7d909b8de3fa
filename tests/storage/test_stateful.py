"""Any sequence of writing, editing and housekeeping leaves the run that the NumPy model has."""

import copy
import random
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import empress
from empress.storage import compaction
from tests import model
from tests.storage.runs import log_of


class Life(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.path = Path(tempfile.mkdtemp()) / "out"
        self.run = empress.create(self.path, "r")
        self.patch = pytest.MonkeyPatch()
        self.old = []  # handles, each with the model as it was when it was opened
        self.removed_since = False

    def teardown(self):
        self.run.close()
        self.patch.undo()
        shutil.rmtree(self.path.parent)

    @initialize(seed=st.integers(0, 2**32), keep_bytes=st.sampled_from([0, 2**20]))
    def begin(self, seed, keep_bytes):
        self.patch.setattr(compaction, "SMALLEST_SPAN", 4)
        self.patch.setattr(compaction, "_FAN_IN", 2)
        self.patch.setattr(compaction, "_KEEP_BYTES", keep_bytes)
        self.rng = random.Random(seed)
        self.history = model.History(self.run, self.rng)
        self.model = self.history.model
        self.history.step()

    @rule(change=st.sampled_from(["step", "step", "abort", "rewind"]))
    def write(self, change):
        self.show()  # the model numbers a new step after the last that it shows
        self.removed_since |= change == "rewind"
        getattr(self.history, change)()

    @rule(change=st.sampled_from(["tag_afterwards", "tag_run"]), by_analyst=st.booleans())
    def tag(self, change, by_analyst):
        self.history.run = empress.open(self.path)["r"] if by_analyst else self.run
        getattr(self.history, change)()
        self.history.run = self.run

    @precondition(lambda self: len(self.model.steps) > 1)
    @rule(for_good=st.booleans())
    def take_away(self, for_good):
        step = self.model.steps.pop(self.rng.randrange(len(self.model.steps)))
        self.removed_since = True
        if for_good:
            self.run.delete_steps(step.number)
        else:
            self.run.hide(step.number)
            self.model.hidden.append(step)

    @rule()
    def show(self):
        if self.model.hidden:
            self.run.show([step.number for step in self.model.hidden])
            self.model.steps += self.model.hidden
            self.model.steps.sort(key=lambda step: step.number)
            self.model.hidden = []

    @rule()
    def compact(self):
        compaction.compact(log_of(self.path))

    @rule()
    def gc(self):
        empress.gc(self.path, older_than=0)
        assert not empress.gc(self.path, dry_run=True)
        assert not empress.verify(self.path)
        assert not empress.rebuild(self.path)
        if self.removed_since:  # gc does not wait for readers of what has been removed
            self.old, self.removed_since = [], False

    @rule()
    def reopen(self):
        self.run.close()
        self.run = self.history.run = empress.create(self.path, "r", resume=True)

    @rule()
    def keep_a_handle(self):
        self.old = [*self.old[-1:], (empress.open(self.path), copy.deepcopy(self.model))]

    @rule()
    def ask_old_handles(self):
        for store, then in self.old:
            self.check(store["r"], then)

    @invariant()
    def a_new_handle_agrees_with_the_model(self):
        self.check(empress.open(self.path)["r"], self.model)

    def check(self, run, expected):
        assert run.steps()["step"].tolist() == [step.number for step in expected.steps]
        assert len(run.chunks()) == sum(len(step.chunks) for step in expected.steps)
        tags = len(expected.run_tags) + sum(len(step.tags) for step in expected.steps)
        assert len(run.tags()) == tags
        model.check_queries(run, expected, self.rng, 1)
        model.check_reads(run, expected, self.rng, 1)


def test_any_life_of_a_run_agrees_with_the_model():
    examples = max(1, settings().max_examples // 5)
    run_state_machine_as_test(
        Life, settings=settings(max_examples=examples, stateful_step_count=30)
    )
