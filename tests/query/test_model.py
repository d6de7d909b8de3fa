"""Random runs and random questions, against a model that looks at everything."""

import random
import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

import empress
from tests.model import History, check_queries, check_reads

ACTIONS = st.sampled_from(["step"] * 9 + ["tag_afterwards"] * 3 + ["rewind", "abort", "tag_run"])


@settings(max_examples=settings().max_examples // 4)
@given(
    seed=st.integers(0, 2**32),
    early=st.lists(ACTIONS, min_size=2, max_size=14),
    late=st.lists(ACTIONS, min_size=16, max_size=30),  # enough records to be compacted
)
def test_every_query_and_read_agrees_with_a_full_scan(seed, early, late):
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as path:
        with empress.create(path) as run:
            history = History(run, rng)
            for actions in (early, late):
                for action in actions:
                    getattr(history, action)()
                check_queries(run, history.model, rng, 4)
                check_reads(run, history.model, rng, 3)
        reader = empress.open(path)["run"]
        check_queries(reader, history.model, rng, 20)
        check_reads(reader, history.model, rng, 15)
