import numpy as np
import pytest

import empress


def test_sql_is_collective_even_when_ranks_differ_or_fail(comm, path):
    with empress.create(path, "blast", comm=comm, servers=2) as run:
        for n in range(2):
            with run.step(n):
                block = np.full(2, comm.rank + n, "f4")
                empress.tag("blob", n, on=empress.write("heat", block, (2 * comm.rank,), (10,)))
    store, alone = empress.open(path, comm=comm, servers=2), empress.open(path)
    texts = ["from chunks where step = 1", "from tags", "from runs", "select 1", "from steps"]
    assert repr(store.sql(texts[comm.rank])) == repr(alone.sql(texts[comm.rank]))
    if comm.rank == 1:
        with pytest.raises(empress.QueryError):
            store.sql("selec")
    else:
        assert len(store.sql("from chunks")) == 10
    assert store.sql("select max(max) m from chunks")[0].m == 5
