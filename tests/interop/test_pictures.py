"""Plots, and what notebooks show."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import empress
from empress.cli.main import main
from empress.interop.slices import gather_slice
from empress.interop.trends import gather_trend
from tests.interop import odd_run
from tests.interop.odd_run import HEAT, TIMES

pytest.importorskip("matplotlib")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return empress.open(odd_run.write(tmp_path_factory.mktemp("odd")))


def test_a_slice_has_its_boxes_in_physical_units(store):
    picture = gather_slice(store["odd"], "heat", hits="chunks where min > 460")
    assert (picture.step, picture.time, picture.position) == (20, 1.5, "z = -1 m")
    assert_array_equal(picture.values, HEAT[2, :, :, 2])
    assert len(picture.outlines) == 4
    assert picture.hits.tolist() == [[[2.25, 2.625], [4.75, 3.375]]]
    (front,) = picture.tags
    assert (front.name, front.values) == ("front", [2])
    assert front.boxes.tolist() == [[[1.75, 2.125], [2.75, 2.625]]]


def test_only_what_crosses_the_slice_is_shown(store):
    run = store["odd"]
    for hits in run.chunks(), run.tags():
        picture = gather_slice(run, "heat", box={"x": 4.5}, time=0.5, hits=hits)
        assert_array_equal(picture.values, HEAT[1, 7])
        assert (len(picture.outlines), picture.tags) == (2, [])
        assert len(picture.hits) == (2 if "rank" in hits else 0)


def test_a_long_side_is_thinned_and_loses_no_hit(store):
    query = "cells where heat = 28"  # at (1, 1, 0), between the samples
    picture = gather_slice(store["odd"], "heat", 0, np.s_[..., 0], hits=query, max_samples=4)
    assert_array_equal(picture.values, HEAT[0, ::2, ::2, 0])
    assert np.argwhere(picture.hit_cells).tolist() == [[0, 0]]


def test_a_trend_follows_statistics_and_tags(store):
    trend = gather_trend(store["odd"], "heat", ["max", "mean"])
    assert_array_equal(trend.lines["max"], [TIMES, HEAT.max(axis=(1, 2, 3))])
    assert_array_equal(trend.lines["mean"][1], HEAT.mean(axis=(1, 2, 3)))
    assert_array_equal(
        gather_trend(store["odd"], None, "tag.energy").lines["tag.energy"][1], [0, 1.5, 3]
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("heat --log --tag front", ""),
        ("roaming --step 0", ""),
        ("masked", ""),
        ("speed --statistic max --statistic nans", ""),
        ("", "say which variable"),
        ("count", "plot a statistic"),
        ("rare --step 0", "does not hold"),
        ("heat --step 3", "no step 3"),
        ("heat --tag fron", "front"),
        ("heat --cmap virdis", "viridis"),
        ("heat --statistic maxi", '"max"'),
        ("fields/E/x --log", "positive"),
        ("heat -o a.doc", ".png"),
    ],
)
def test_the_command_draws_or_says_why_not(
    store, tmp_path, monkeypatch, capsys, arguments, message
):
    monkeypatch.chdir(tmp_path)
    assert main(["plot", store.path, *arguments.split()]) == bool(message)
    assert message in capsys.readouterr().err
    assert (tmp_path / "plot.png").exists() != bool(message)


def test_users_text_stays_text(path, tmp_path):
    odd = r"<b>$\nope{$"
    with empress.create(path, odd, params={odd: odd}) as run:
        run.define(odd, (2, 3), "c8", units=odd, axes=(odd, "y"), coords={"y": [0, 1, 5]})
        with run.step(0):
            empress.tag(odd, odd, on=empress.write(odd, np.ones((2, 3), "c8")))
    empress.plot_slice(path, odd, out=tmp_path / "a.png")  # typesetting it would raise
    empress.plot_statistic(path, odd, ["min", "max"], out=tmp_path / "a.svg")
    for shown in empress.open(path), run, run.tags():
        assert "&lt;b&gt;" in shown._repr_html_()
        assert "<b>$" not in shown._repr_html_()


def test_a_missing_extra_names_the_install_command(store, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(empress.EmpressError, match=r"pip install .*\[plot\]"):
        empress.plot_slice(store, "heat")
