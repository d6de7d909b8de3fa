import numpy as np
import pytest
from mpi4py import MPI

import empress
from io_patterns import cases, options
from io_patterns.harness.bench import Bench
from io_patterns.harness.checks import WrongAnswerError
from io_patterns.harness.figures import EMPRESS, Timings, at_least, at_most


@pytest.fixture
def bench(tmp_path):
    return Bench(options.parse(["--size", "tiny"], 1), MPI.COMM_SELF, tmp_path, lambda text: None)


def one_cell_off(values):
    values.flat[-1] = np.nextafter(values.flat[-1], np.inf)
    return values


@pytest.mark.parametrize(
    ("case", "method", "spoil"),
    [
        ("write", "read", one_cell_off),
        ("patterns", "read", one_cell_off),
        ("threshold", "chunks", lambda hits: hits[1:]),
        ("history", "chunks", lambda hits: hits[1:]),
        ("intake", "tags", lambda hits: hits[1:]),
        ("tags", "tags", lambda hits: hits[1:]),
    ],
)
def test_a_wrong_answer_is_caught(case, method, spoil, bench, monkeypatch):
    honest = getattr(empress.Run, method)
    monkeypatch.setattr(empress.Run, method, lambda *a, **k: spoil(honest(*a, **k)))

    with pytest.raises(WrongAnswerError, match=r"Empress .* NumPy"):
        list(cases.load(case).measure(bench))


def test_sides_take_turns_and_warming_up_is_not_counted(bench):
    calls = []
    sides = {"a": lambda: calls.append("a"), "b": lambda: calls.append("b")}

    timings = bench.take_turns("work", sides, None, repeats=2)

    assert "".join(calls) == "abbaab"
    assert [len(samples) for samples in timings.samples_s.values()] == [2, 2]


def test_a_figure_is_a_ratio_of_medians_against_the_peer_at_its_best():
    timings = Timings("work", {EMPRESS: [1, 2, 90], "peer: slow": [9], "peer: fast": [3, 4, 5]})

    assert timings.faster("peer").value == 2
    assert timings.faster("peer", target=at_least(3)).verdict == "missed"
    assert timings.faster("peer", target=at_least(3, or_under_s=2.5)).verdict == "met"
    assert timings.slower("peer", at_most(0.5)).verdict == "met"
