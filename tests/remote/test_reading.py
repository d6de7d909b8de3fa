"""One suite for a store that is opened by its path and by its URL."""

import pickle
import random
import uuid

import numpy as np
import pytest

import empress
from tests import cell_model
from tests.model import History, assert_same, check_queries, check_reads
from tests.query.test_model import ACTIONS
from tests.remote.proxy import Proxy, cut

LARGE = np.arange(700_000, dtype="f8").reshape(70, 100, 100)  # more than one piece


@pytest.fixture(scope="module")
def server(serve_for_module, tmp_path_factory):
    path = tmp_path_factory.mktemp("store")
    with empress.create(path, "many") as run, run.step(0):
        for n in range(6000):
            empress.write("x", np.array([n * 1.5]), start=(n,), shape=(6000,))
    with empress.create(path, "large") as run, run.step(0):
        empress.write("x", LARGE)
    return serve_for_module(path)


@pytest.fixture(params=["path", "url"])
def opened(request, server):
    return server.open if request.param == "url" else lambda: empress.open(server.store)


@pytest.fixture
def writer(server):
    with empress.create(server.store, uuid.uuid4().hex) as run:
        yield run


def write(run, steps):
    for n in steps:
        with run.step(n, time=n / 2):
            empress.write("x", np.full(4, n))


@pytest.mark.parametrize("seed", range(2))
def test_queries_and_reads_agree_with_a_full_scan(opened, writer, seed):
    history = History(writer, rng := random.Random(seed))
    for action in rng.choices(ACTIONS, k=22):
        getattr(history, action)()
    run = opened()[writer.name]
    check_queries(run, history.model, rng, 8)
    check_reads(run, history.model, rng, 10)


@pytest.mark.parametrize("seed", range(3))
def test_searches_agree_with_numpy(opened, writer, seed):
    steps = cell_model.write_fields(writer, rng := random.Random(seed))
    run = opened()[writer.name]
    for _ in range(6):
        cell_model.check_find(run, steps, rng)


def test_a_handle_keeps_its_snapshot_through_compaction_until_refreshed(opened, writer):
    write(writer, range(3))
    run = opened()[writer.name]
    hits, sent = run.chunks(), pickle.dumps(run)
    write(writer, range(3, 36))
    for handle in (run, pickle.loads(sent)):
        assert handle.steps()["step"].tolist() == [0, 1, 2]
        assert handle.sql("select count(*) as n from chunks")[0].n == 3
        assert handle.read("x")[0] == 2
    assert [values[0] for values in hits.read()] == [0, 1, 2]
    assert run.refresh().last_step == run.read("x")[0] == 35


def test_a_pickled_handle_can_do_all_that_its_original_can(opened, writer):
    write(writer, range(2))
    store = opened()
    stored, run = pickle.loads(pickle.dumps((store, store[writer.name])))
    for copy in (run, stored[writer.name]):
        assert copy.variables["x"].bounds_at(1) == store[writer.name].variables["x"].bounds_at(1)
        with copy.watch("steps", since=0) as events:
            assert next(iter(events)).step == 0


def test_a_deleted_run_is_gone_after_refresh(opened, server):
    with empress.create(server.store, name := uuid.uuid4().hex) as made:
        write(made, [0])
    run = opened()[name]
    empress.open(server.store).delete(name)
    run.refresh()
    with pytest.raises(empress.NotFoundError):
        run.chunks()


def test_only_the_columns_and_rows_that_are_used_travel(server):
    with Proxy(server) as proxy:
        run = empress.open(proxy.url, token=server.token)["many"]
        before = proxy.received_bytes
        hits = run.chunks()
        assert hits[100:200][5:7]["max"].tolist() == [157.5, 159]
        assert (len(hits), len(hits[9:2]["start"])) == (6000, 0)
        assert proxy.received_bytes - before < 5000
        assert hits["max"].tolist() == [n * 1.5 for n in range(6000)]
        assert proxy.received_bytes - before < 5000 + 6000 * 8 + 1000


def test_long_tables_read_their_chunks(opened):
    hits = opened()["many"].chunks()[3000:]
    assert np.concatenate(list(hits.read())).tolist() == hits["max"].tolist()
    assert "(3,000 rows)" in repr(hits)


def test_joined_tables_read_each_chunk_from_its_own_run(opened):
    store = opened()
    hits = empress.Table.concatenate([store["many"].chunks()[2:3], store["large"].chunks()])
    small, large = hits.read()
    assert small.tolist() == [3]
    assert_same(large, LARGE)


def test_large_reads_come_whole_with_their_masks_and_gaps(opened, writer):
    values = np.ma.masked_where(LARGE % 1001 == 0, LARGE)
    with writer.step(0):
        empress.write("x", values[:30], start=(0, 0, 0), shape=(80, 100, 100))
        empress.write("x", np.asfortranarray(LARGE[30:]), start=(30, 0, 0))
    values.mask[30:] = False
    run = opened()[writer.name]
    assert_same(run.read("x", 0, np.s_[:70]), values)
    assert_same(run.read("x", 0, np.s_[1:70, 1:]), values[1:, 1:])
    out = np.empty((80, 100, 100), order="F")
    assert run.read("x", 0, fill=np.float32(-1), out=out) is out
    assert_same(out, np.concatenate([values.filled(-1), np.full((10, 100, 100), -1.0)]))
    with pytest.raises(empress.UnwrittenError):
        run.read("x")
    for fill in ("no", 1j, [1], np.ones(2)):
        with pytest.raises(empress.UsageError, match="fill="):
            run.read("x", fill=fill)


def test_a_large_read_uses_many_connections(server):
    with Proxy(server) as proxy:
        assert_same(empress.open(proxy.url, token=server.token)["large"].read("x"), LARGE)
        assert 2 < proxy.connections <= 9  # one is for queries


def test_a_stream_of_cells_goes_on_after_a_cut(server):
    with Proxy(server) as proxy:
        run = empress.open(proxy.url, token=server.token)["large"]
        proxy.after(2**20, cut)
        batches = [cells["x"] for cells in run.find_batches("x < 200000", rows=np.int32(9000))]
    assert np.sort(np.concatenate(batches)).tolist() == list(range(200_000))


@pytest.mark.parametrize("rows", [1, 70])
def test_a_flipped_byte_is_caught(opened, server, writer, rows):
    with writer.step(0):
        empress.write("x", LARGE[:rows])
    (file,) = (server.store / "runs" / writer.name / "data").iterdir()
    data = bytearray(file.read_bytes())
    data[data.index(LARGE[0, 50].tobytes())] ^= 1
    file.chmod(0o644)
    file.write_bytes(data)
    run = opened()[writer.name]
    for read in (lambda: run.read("x"), run.chunks()[0].read):
        with pytest.raises(empress.DamagedError, match="checksum"):
            read()


def test_stitched_and_shapeless_variables(opened, writer):
    writer.define("s", dtype="f8", stitch=True, fill=-1)
    whole = LARGE.copy()
    with writer.step(0):
        empress.write("s", whole, start=(-5, 0, 0))
        empress.write("free", np.ones(3), start=(-7,))
    whole[10:50, :60] = 7
    with writer.step(1):
        empress.write("s", whole[5:60], start=(0, 0, 0))
    with writer.step(2):
        empress.tag("idle")
    run, local = opened()[writer.name], empress.open(writer._own_reader.path)[writer.name]
    for step, expected in enumerate([LARGE, whole, whole]):
        assert_same(run.read("s", step), expected)
    assert run.read("s", 1, np.s_[-7:-4, 0, 1]).tolist() == [-1, -1, 1]
    assert run.variables["free"].bounds_at() == empress.Box((-7,), (-4,))
    assert run.variables["s"].bounds_at(1) == empress.Box((-5, 0, 0), (65, 100, 100))
    for ours, theirs in zip(run.chunks().read(), local.chunks().read(), strict=True):
        assert_same(ours, theirs)


def test_sql_gives_every_type_as_it_does_locally(server):
    text = """select * from (select 1::tinyint a, 18446744073709551615::ubigint b, 0.1::float c,
        'nan'::double d, 1.25::decimal(5, 2) e, (2**100)::hugeint f, true g, 'ρ' h, null i,
        '\\xff'::blob j, date '2020-01-02' k, interval 1 day l, [[1, null], []] m,
        {'x': [(2**70)::hugeint]} n, map {1: 'a'} o, 'a'::enum('a') p, [1, 2]::int[2] q, $x r,
        $y s, $z t)
        full join (select 1 as "<b>") on false"""
    for tail in ("", " limit 1", " limit 0"):
        ours, theirs = (
            store.sql(text + tail, {"x": np.arange(2), "y": range(2), "z": 2**70}, run="large")
            for store in (server.open(), empress.open(server.store))
        )
        assert ours.columns == theirs.columns
        for name in theirs.columns:
            assert ours[name].dtype == theirs[name].dtype
            assert repr(ours.values(name)) == repr(theirs.values(name))


@pytest.mark.parametrize("name", ["../x", "a/b?c=%2F#d&e +", "ρ'; drop table", ".", "<b>"])
def test_odd_names_stay_text(opened, server, name):
    if name not in empress.open(server.store):
        with empress.create(server.store, name) as made, made.step(0):
            empress.tag(name, name, on=empress.write(name, np.arange(3)))
    run = opened()[name].refresh()
    assert run.read(name).tolist() == [0, 1, 2]
    assert [(t.run, t.var, t.value) for t in run.tags(name)] == [(name,) * 3]


def test_errors_keep_their_kinds(opened):
    run = opened()["large"]
    for kind, act in [
        (empress.NotFoundError, lambda: run.read("y")),
        (empress.NotFoundError, lambda: run.read("x", 3)),
        (empress.QueryError, lambda: run.chunks(where="max >")),
        (empress.QueryError, lambda: run.sql("select nothing")),
        (empress.EmpressError, lambda: run.find_batches("y > 1")),
        (empress.UsageError, lambda: run.read("x", 0, np.s_[99])),
    ]:
        with pytest.raises(kind):
            act()
    assert run.find("x = 5").explain().__class__.__name__ == "Explanation"


def test_a_damaged_run_does_not_hide_the_others(opened, server):
    with empress.create(server.store, name := uuid.uuid4().hex) as made:
        write(made, [0])
    file = max((server.store / "runs" / name / "log").iterdir())
    file.chmod(0o644)
    intact = file.read_bytes()
    file.write_bytes(b"")
    try:
        store = opened()
        assert len(store["large"].chunks()) == 1
        with pytest.raises(empress.DamagedError):
            store[name]
    finally:
        file.write_bytes(intact)
