import contextlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from empress import QueryError
from empress.core import predicate
from empress.core.columns import objects
from empress.core.parser import MAX_NESTING, parse_condition, parse_statement

X = np.arange(-2, 8)
TEXT = objects(["a", "ab", "A_", "a%", "it's", "", "[a]", "*", "a\nb", "ρ"])


def holds(text, **params):
    columns = {"x": X, "y": X[::-1], "s": TEXT, 'odd "name': X, "info": X}
    node = parse_condition(text, params)
    return predicate.evaluate(node, lambda test: predicate.matches(test, lambda f: columns[f.name]))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x = 1 Or x == 2", (X == 1) | (X == 2)),
        ("x<>1 AND NOT x!=2", X == 2),
        ("x < 0 or x > 2 and x < 5", (X < 0) | ((X > 2) & (X < 5))),
        ("not (x < 0 or x > 2)", (X >= 0) & (X <= 2)),
        ("not not x>-1", X > -1),
        ("1 < x < 5", (X > 1) & (X < 5)),
        ("5 >= x > y", (X <= 5) & (X[::-1] < X)),
        ("x between 1 and 3 and x != 2", np.isin(X, [1, 3])),
        ("x not between 1 and 3", (X < 1) | (X > 3)),
        ("x in (1, 2.0, 1e3)", np.isin(X, [1, 2])),
        ("x not in []", X == X),
        ("x < inf and x > -.5e0 and x < 1_000", X >= 0),
        (f"x < {10**400} and x > -{2**70}", X == X),
        ('"odd ""name" > 3 and info > 4', X > 4),
    ],
)
def test_a_condition_means_what_it_does_in_python_and_sql(text, expected):
    assert holds(text).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("s like 'a%'", ["a", "ab", "a%", "a\nb"]),
        ("s LIKE '_\\_'", ["A_"]),
        ("s like '[a]' or s like '*'", ["[a]", "*"]),
        ("s glob 'a?'", ["ab", "a%"]),
        ("s = 'it''s'", ["it's"]),
    ],
)
def test_text_takes_single_quotes_and_patterns(text, expected):
    assert TEXT[holds(text)].tolist() == expected


def test_a_parameter_is_a_value_and_never_query_text():
    assert not holds("s = $s", s="a' or s != 'a").any()
    assert X[holds("x in $some or x = $one", some=np.array([1, 2]), one=np.array(7))].tolist() == [
        1,
        2,
        7,
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "found the end"),
        ("x > 1 y", r"found y\n    x > 1 y\n          \^"),
        ("(x > 1", r'"\)"'),
        ("x > 1 && y", "write and"),
        ("x + 1 > 2", "no arithmetic"),
        ("s = 'a", "never closed"),
        ("1 < 2", "needs a name"),
        ("x > 1__0", "not a number"),
        ("__import__('os')", "expected"),
        ("(" * 99 + "x" + ")" * 99, "nest"),
        ("x or " * 30_000, "limit"),
    ],
    ids=lambda text: text[:20],
)
def test_malformed_text_is_refused_with_its_place(text, message):
    with pytest.raises(QueryError, match=message):
        parse_condition(text)


def test_the_deepest_nesting_allowed_parses():
    assert (
        holds(
            "x = 99 or x > 1 and not (" * MAX_NESTING + "x > $x" + ")" * MAX_NESTING, x=1
        ).tolist()
        == (X > 1).tolist()
    )


def test_a_statement_has_a_subject_an_order_and_a_limit():
    statement = parse_statement("CHUNKS where x > 1 ORDER BY x desc, abs(y) limit 5")
    keys = ("x", True, False), ("y", False, True)
    assert statement == ("chunks", parse_condition("x > 1"), keys, 5)


WORDS = "x tag.a not and or in between like has abs ( ) [ ] , < = 1 1e 'a' \" $p nan ² ."


@given(st.lists(st.sampled_from(WORDS.split()) | st.text(max_size=2), max_size=9))
def test_any_text_parses_or_raises_a_query_error(words):
    with contextlib.suppress(QueryError):
        parse_condition(" ".join(words), {"p": 1})
