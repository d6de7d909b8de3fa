import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import empress
from empress import Table
from empress.core import columns
from empress.core.columns import objects


@pytest.fixture
def table():
    return Table.of(
        {
            "id": np.array([2**63 - 1, 2**53 + 1, 0]),
            "max": np.array([2, np.nan, 0.1], "f4"),
            "start": np.arange(6).reshape(3, 2),
            "name": objects(["b", None, "a"]),
        }
    )


def test_a_table_gives_rows_columns_and_smaller_tables(table):
    assert [(row.name, row.start) for row in table] == [
        ("b", (0, 1)),
        (None, (2, 3)),
        ("a", (4, 5)),
    ]
    assert table[-1].max == 0.1  # as the float32 that it is
    assert table[table["id"] > 0][1:]["id"].tolist() == [2**53 + 1]
    assert not table["id"].flags.writeable
    assert not hasattr(table[0], "other")
    assert "max" in table


@pytest.mark.parametrize("key", [3, -4, 1.5, None, np.s_[:, 0], [True], [7]], ids=str)
def test_a_bad_index_is_an_empress_error_and_an_index_error(table, key):
    with pytest.raises(empress.UsageError, match="table of 3") as caught:
        table[key]
    assert isinstance(caught.value, IndexError)


def test_a_list_of_names_selects_columns(table):
    assert table[["name", "id"]].columns == ("name", "id")
    assert len(table[[]]) == 0
    with pytest.raises(empress.NotFoundError, match='did you mean "name"'):
        table[["nme"]]


@pytest.mark.parametrize("name", ["max", "name"])
def test_missing_values_sort_last_either_way(table, name):
    assert table.sorted([(name, False)])["start"][:, 0].tolist() == [4, 0, 2]
    assert table.sorted([(name, True)])["start"][:, 0].tolist() == [0, 4, 2]


def test_conversions_keep_values_and_types(table):
    arrow, frame = table.to_arrow(), table.to_pandas()
    assert arrow["id"].to_pylist() == frame["id"].tolist() == table["id"].tolist()
    assert arrow["start"].to_pylist() == [[0, 1], [2, 3], [4, 5]]
    assert (str(arrow["max"].type), frame["max"].dtype) == ("float", "f4")
    assert str(2**63 - 1) in repr(table)


def test_the_repr_of_a_long_table_is_short():
    lines = repr(Table.of({"n": np.arange(5000)})).splitlines()
    assert (len(lines), lines[-1]) == (13, "(5,000 rows)")


@pytest.mark.parametrize(
    "values",
    [
        [2**53 + 1, 0.5],
        [0.5, 2**53 + 1],
        [2**53 + 1, None],
        [2**64 - 1, -1],
        [(2**53 + 1, 0.5), (1,)],
        [(0.5,), (2**64 - 1,)],
        [True, 2**53 + 1, "a", b"b"],
    ],
    ids=str,
)
def test_no_conversion_rounds_a_wide_integer(values):
    table = Table.of({"value": objects(values)})
    assert table.to_pandas()["value"].tolist() == values
    assert table.to_arrow()["value"].to_pylist() in (values, list(map(str, values)))


COLUMNS = st.one_of(
    st.lists(elements, min_size=1, max_size=3).map(lambda v, t=dtype: np.array(v * 12, t))
    for dtype, elements in [
        ("i8", st.integers(-(2**63), 2**63 - 1)),
        ("u8", st.integers(0, 2**64 - 1)),
        ("f4", st.floats(width=32, allow_nan=False)),
        ("O", st.text(max_size=2)),
    ]
)


@given(st.lists(COLUMNS, min_size=1, max_size=3))
def test_columns_are_stored_and_joined_without_losing_a_digit(parts):
    stored = [columns.decode(columns.encode(part, shrink=True)) for part in parts]
    assert columns.concatenate(stored).tolist() == [v for part in parts for v in part.tolist()]
