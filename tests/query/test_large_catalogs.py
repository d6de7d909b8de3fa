"""Catalogs of many batches, in which large shards stay as they are while small ones merge."""

import numpy as np

import empress

COUNTS = [6000, 3, 70_000, *[5] * 20, 6000, 2]


def test_queries_agree_with_numpy_across_batches_and_compaction(path):
    rng = np.random.default_rng(0)
    values = [rng.normal(size=count).astype("f4") for count in COUNTS]
    marked = [rng.random(count) < 0.3 for count in COUNTS]
    with empress.create(path) as run:
        for number, cells in enumerate(values):
            with run.step(number):
                for index in range(len(cells)):
                    empress.write("v", cells[index : index + 1], (index,), cells.shape)
            # Each step is tagged afterwards, so that its tags lie in another commit's shard.
            start = np.flatnonzero(marked[number])
            run.tag_boxes("mark", start, var="v", step=number, start=start, stop=start + 1)
    run = empress.open(path)["run"]
    step, index = np.repeat(range(len(COUNTS)), COUNTS), np.concatenate([*map(np.arange, COUNTS)])
    value, mark = np.concatenate(values), np.concatenate(marked)
    for where, filters, expected in [
        ("max > 2 and not tag.mark", {}, (value > 2) & ~mark),
        ("tag.mark > 5000 or min < -3", {}, (mark & (index > 5000)) | (value < -3)),
        ("tag.mark", {"box": np.s_[4:66_000]}, mark & (index >= 4) & (index < 66_000)),
        ("not max > 0", {"steps": [1, 2, 23]}, (value <= 0) & np.isin(step, [1, 2, 23])),
    ]:
        hits = run.chunks("v", where, **filters)
        assert np.array_equal(hits["step"], step[expected]), where
        assert np.array_equal(hits["start"][:, 0], index[expected]), where
        assert np.array_equal(hits["max"], value[expected]), where
    assert np.array_equal(run.tags("mark")["value"], index[mark])
    assert np.array_equal(run.read("v", 2), values[2])
