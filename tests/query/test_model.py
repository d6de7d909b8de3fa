"""Random runs and random questions, against a model that looks at everything."""

import random
import tempfile

from hypothesis import given, settings
from hypothesis import strategies as st

import empress
from tests.model import History, check_queries, check_reads

ACTIONS = [
    *["step"] * 12,
    *["tag_afterwards", "untag", "replace", "untag_found", "hide"] * 2,
    *["rewind", "abort", "tag_run", "show", "delete_steps", "delete_variable", "delete_tag_type"],
]


@settings(max_examples=settings().max_examples // 4)
@given(seed=st.integers(0, 2**32))
def test_every_query_and_read_agrees_with_a_full_scan(seed):
    rng = random.Random(seed)
    with tempfile.TemporaryDirectory() as path:
        with empress.create(path) as run:
            history = History(run, rng)
            for count in (rng.randint(2, 14), rng.randint(20, 30)):  # enough to be compacted
                for action in rng.choices(ACTIONS, k=count):
                    getattr(history, action)()
                check_queries(run, history.model, rng, 4)
                check_reads(run, history.model, rng, 3)
        empress.gc(path)
        reader = empress.open(path)["run"]
        check_queries(reader, history.model, rng, 20)
        check_reads(reader, history.model, rng, 15)
