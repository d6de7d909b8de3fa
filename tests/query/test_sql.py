import subprocess
import sys

import numpy as np
import pytest

import empress
from empress.query import sql, sql_needs, sql_tables

WIDE = 2**53 + 1


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    path = tmp_path_factory.mktemp("sql") / "out.empress"
    with empress.create(path, "blast", params={"dt": 0.01}) as run:
        for n in range(3):
            with run.step(n, time=n / 2):
                empress.write("heat", np.full(2, 10.0 * n), (0,), (4,))
                empress.write("heat", np.full(2, np.nan), (2,), (4,))
                empress.write("thin", np.full((1, 1), 0.1, "f4"))
                empress.write("ids", np.array([-1, WIDE + n]))
                empress.write("huge", np.array([2**64 - 1], "u8"))
                empress.tag("front", n / 4, var="heat", box=np.s_[:1])
                empress.tag("count", WIDE)
        run.tag("note", "fine")
    empress.create(path, "calm").close()
    return empress.open(path)


def rows(table):
    return list(zip(*map(table.values, table.columns), strict=True))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("select max(max) from chunks where var = 'heat'", [(20.0,)]),
        ("select count(*), count(mean) from chunks", [(15, 12)]),
        ("select max(max) from chunks where var = 'ids'", [(WIDE + 2,)]),
        ("select max from chunks where var = 'huge' and step = 0", [(2**64 - 1,)]),
        ("select min(min_int), max(max_int) from chunks", [(-1, 2**64 - 1)]),
        ("select max(max) from chunks where var like 'he%'", [(20.0,)]),
        ("select sum(value) from tags where name = 'count'", [(3 * WIDE,)]),
        ("select step, value from tags where name = 'note'", [(None, "fine")]),
        ("select value_text from tags where type = 'text'", [("fine",)]),
        ("select start, stop from tags where var = 'heat' and step > 1", [((0,), (1,))]),
        ("select params->>'dt', last_step from runs", [("0.01", 2), (None, None)]),
        ("select count(*) from chunks where var = 'nothing'", [(0,)]),
        ("select 1 a, 2 a", [(1, 2)]),
    ],
)
def test_answers_are_exact(store, text, expected):
    assert rows(store.sql(text)) == expected


@pytest.mark.parametrize("limit", ["var = 'thin'", "var like 'thi%'"])
@pytest.mark.parametrize("number", ["0.1", "1e-1", "$x"])
def test_float32_compares_as_in_numpy(store, limit, number):
    text = "select 'é', count(*) n from chunks where {} and max {} {}"
    counts = [store.sql(text.format(limit, op, number), {"x": 0.1})[0].n for op in (">", "=")]
    assert counts == [0, 3]


def test_parameters_may_be_numpy_scalars(store):
    text = "select step from steps where step >= $n and time < $t and run = $r"
    given = {"n": np.int64(1), "t": np.float32(0.75), "r": np.str_("blast")}
    assert rows(store.sql(text, given)) == [(1,)]


@pytest.mark.parametrize(
    "text",
    [
        "from steps where 1 <= step and run in ('blast', 'other')",
        "select * exclude (min, max) from chunks",
        "select * exclude (value) from tags",
        "select step, name from tags where step != 1",
        "select s.step, name from steps s left join tags t on t.step = s.step where var = 'heat'",
        "select count(*) from chunks a join chunks b using (var) where a.step = 0 and b.step = 1",
        "select count(*), (select count(*) from chunks) from chunks where step between 1 and 1",
        "with steps as (select step + 1 step from main.steps) from steps where step = 3",
        "select step from steps s(a, b, step) where step = 1",
        "select s from steps s where step = '1' or step = 2",
        "select count(*) from steps natural join tags",
        "select count(*) from steps s asof join tags t on s.step >= t.step where t.step = 0",
        "select #2 from steps",
        "from variables",
    ],
)
def test_loading_less_and_in_pages_changes_no_answer(store, monkeypatch, text):
    with monkeypatch.context() as patch:
        everything = {name: sql_needs.Need(set(c)) for name, c in sql_tables.TABLES.items()}
        patch.setattr(sql_needs, "needs", lambda *_: everything)
        expected = repr(rows(store.sql(text)))
    monkeypatch.setattr(sql_tables, "PAGE_ROWS", 1)
    assert repr(rows(store.sql(text))) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("select max(max) from chunks", "use max_int"),
        ("select sum(value) from tags", "use value_int"),
        ("select stpe from chunks where max > 0.1", r'(?s)"step".*\^'),
        ("select from where", r"\^"),
        ("from chunk", "chunks"),
        ("select $x", "--param x="),
        ("drop view chunks", "one SELECT"),
        ("select 1; select 2", "one SELECT"),
        ("", "one SELECT"),
        ("set threads = 2", "one SELECT"),
        ("from read_text('own.csv')", "not available"),
        ("from 'own.csv'", "own.csv"),
    ],
)
def test_a_refusal_names_its_cause(store, tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "own.csv").write_text("a\n1\n")
    with pytest.raises(empress.QueryError, match=message):
        store.sql(text)


def test_sql_runs_over_given_tables(store):
    given = {"chunks": store["blast"].chunks("heat", steps=1), "types": store["blast"].tag_types()}
    assert rows(sql.over(given, "select max(max), count(*) from chunks, types")) == [(10.0, 6)]


def test_other_queries_import_no_sql_library(store):
    code = (
        "import sys; from empress.cli.main import main; main(['query', sys.argv[1], 'chunks']);"
        "assert not {'duckdb', 'pyarrow', 'sqlite_utils'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, store.path], check=True, capture_output=True)
