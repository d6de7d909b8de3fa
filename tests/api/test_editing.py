"""Tagging afterwards, hiding and deleting. tests/query/test_model.py mixes them at random."""

import numpy as np
import pytest

import empress
from empress.cli.main import main

T = "temperature"


def places(tags):
    return [(tag.step, tag.var, tag.box) for tag in tags]


def test_the_hits_of_any_query_can_be_tagged(run):
    for name, hits in ("a", run.chunks(T, "max > 2100")), ("b", run.tags("front", "value > 0.3")):
        run.tag(name, 1, on=hits)
        assert places(run.tags(name)) == places(hits)
    run.tag("c", on=run.steps("tag.energy > 2"))
    assert places(run.tags("c")) == [(2, None, None), (3, None, None)]
    run.tag("d", (1, 2), on=run.find(f"{T} in (0, 1001)"))
    assert [(t.step, t.start, t.stop, t.value) for t in run.tags("d", var=T)] == [
        (0, (0, 0, 0), (1, 1, 1), (1, 2)),
        (1, (0, 0, 1), (1, 1, 2), (1, 2)),
    ]
    run.tag("e", on=run.tags("converged"))
    assert places(run.tags("e")) == [(None, None, None)]


def test_no_hits_change_nothing(run):
    before = places(run.tags())
    run.tag("x", on=run.chunks(T, "max < 0"))
    run.tag("x", on=run.find(f"{T} < 0"))
    run.untag(run.tags("energy", "value < 0"))
    run.hide(run.steps("nans > 0")["step"])
    assert places(run.tags()) == before


def test_a_batch_commits_whole_or_not_at_all(run):
    with pytest.raises(empress.NotFoundError), run.tagging() as batch:  # noqa: PT012
        batch.untag("converged")
        batch.tag("note", "a", step=1)
        batch.tag("note", "b", step=9)
    assert run.refresh().tag_types().values("name") == ["blob", "converged", "energy", "front"]
    with pytest.raises(empress.UsageError, match="has ended"):
        batch.tag("note", "c")


def test_a_list_of_tags_can_be_removed(run):
    run.untag([tag for tag in run.tags("energy") if tag.step % 2])
    assert run.tags("energy")["step"].tolist() == [0, 2]


def test_a_deleted_tag_type_can_take_another_type(run):
    run.delete_tag_type("energy")
    run.tag("energy", "high", step=1)
    assert run.steps("tag.energy = 'high'")["step"].tolist() == [1]


def test_files_go_only_at_gc(path, store, run):
    run.hide(0)
    with pytest.raises(empress.NotFoundError, match=r"step 0 .* is hidden"):
        run.read(T, time=0)
    run.delete_steps([1, 2])
    assert len(list(path.glob("runs/blast/data/*"))) == 4
    empress.gc(path)
    assert len(list(path.glob("runs/blast/data/*"))) == 2
    run.show(0)
    assert run.read(T, 0).min() == 0
    run.delete()
    assert (list(store), repr(run)) == (["calm"], '<run "blast": deleted>')


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: run.delete_steps([False, True]), "steps takes"),
        (lambda run: run.delete_steps([0, 9]), "no step 9"),
        (lambda run: run.hide(range(7, 9)), "in the range 7:9"),
        (lambda run: run.query("tags", step=1), 'did you mean "steps"'),
        (lambda run: run.show(1), "no hidden step 1"),
        (lambda run: run.delete_variable("temp"), "no variable"),
        (lambda run: run.delete_tag_type("blobs"), "did you mean"),
        (lambda run: run.untag("front", step=1), "no tag"),
        (lambda run: run.untag(list(run.chunks())), "untag takes"),
        (lambda run: run.tag("x", on=run.tag_types()), "on= takes"),
        (lambda run: run.tag("x", {}, on=[]), "cannot hold"),
    ],
)
def test_a_bad_edit_changes_nothing(path, run, call, message):
    before = places(run.tags())
    with pytest.raises(empress.EmpressError, match=message):
        call(run)
    assert places(empress.open(path)["blast"].tags()) == before


def test_the_command_line_edits_too(path, run):
    for edit in ("hide --steps 1:", "show --steps 3", "delete --steps 0", "delete --tag blob"):
        name, *options = edit.split()
        assert main([name, str(path), "blast", *options]) == 0
    assert (run.refresh().steps()["step"].tolist(), run.hidden_steps) == ([3], [1, 2])
    assert np.all(run.tag_types()["name"] != "blob")
