"""The kernel that reads Python's lists gives the columns of the general path, and leaves the rest to it."""

import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vptorch import InputError
from vptorch.data import sentences
from vptorch.data.objects import columns_of
from vptorch.data.packing import offsets_of
from vptorch.data.sentences import text_of

WORDS = st.one_of(st.text("aé字😀\0", max_size=3), st.text(max_size=20))


def read(X):
    return columns_of(X, offsets_of(list(map(len, X))))


def plainly(columns):
    return [(column.values, column.codes.tolist()) for column in columns]


@given(st.sampled_from([WORDS, st.tuples(WORDS), st.tuples(WORDS, WORDS, WORDS)]), st.data())
def test_it_equals_the_general_path(tokens, data):
    X = data.draw(st.lists(st.lists(tokens, max_size=30), min_size=1).filter(any))
    assert plainly(read(X)) == plainly(text_of(X).columns)


def test_equal_strings_are_one_value_and_references_are_counted():
    word = "".join(["wo", "rd"])
    before = sys.getrefcount(word), sys.getrefcount(tuple)
    columns = read([[(word, f"{number % 2}x"), [word.upper().lower(), "0x"]] for number in range(500)])
    assert [column.values for column in columns] == [["word"], ["0x", "1x"]]
    del columns
    assert (sys.getrefcount(word), sys.getrefcount(tuple)) == before


@pytest.mark.parametrize(
    "X",
    [
        [["a", None]],
        [["a", ("b",)]],
        [[("a", "b"), "ab"]],
        [[("a", "b"), ("a",)]],
        [[("a", 1)]],
        [[()]],
        [["a"], ("b",)],
        [["a", np.str_("b")]],
        [["a", b"b"]],
    ],
    ids=str,
)
def test_anything_else_is_left_alone(X):
    assert read(X) is None


def test_lengths_that_have_changed_are_not_trusted():
    assert columns_of([["a"]], np.array([0, 2])) is None
    assert columns_of([["a"]], np.array([0, 1, 2])) is None


def test_long_inputs_keep_their_errors_and_unknown_tags():
    X, y = [["a", "b"]] * sentences.MANY_TOKENS, [["x", "y"]] * sentences.MANY_TOKENS
    assert text_of(X, [*y[1:], ["x", None]]).tags.values == ["x", "y", sentences.UNKNOWN]
    for odd in (3, "\ud800"):
        with pytest.raises(InputError, match=f"sentence {len(X)}, token 1"):
            text_of([*X, ["a", odd]])
