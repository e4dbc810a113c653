"""Hashed keys for a user's own structure."""

import doctest
from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from xxhash import xxh3_64_intdigest

from vptorch import FeatureKeys, InputError
from vptorch.features import conjunctions

PAIR = FeatureKeys(["a", "a b", "b a"])


def defined_key(template, atoms):
    """Return one key, in Python's own integers."""
    key = xxh3_64_intdigest(template.encode())
    for value in map(atoms.get, template.split()):
        if value is None:
            return 0
        number = xxh3_64_intdigest(value.encode()) if isinstance(value, str) else value
        key ^= number
        for _ in range(2):
            key = key * 0x9E3779B97F4A7C15 % 2**64
            key ^= key >> 32
    return key - 2**64 if key >= 2**63 else key


VALUES = st.lists(st.none() | st.text(max_size=3) | st.integers(1 - 2**63, 2**63 - 1), max_size=25)


@given(VALUES, VALUES)
def test_keys_follow_their_definition(first, second):
    keys = PAIR(a=np.array(first, object)[:, None], b=second)
    assert (keys.shape, keys.dtype) == ((len(first), len(second), 3), np.int64)
    pairs = product(first, second)
    assert keys.ravel().tolist() == [defined_key(name, {"a": a, "b": b}) for a, b in pairs for name in PAIR.templates]


def test_keys_never_change():
    """Saved models depend on them."""
    assert PAIR(a="naïve", b=-3).tolist() == [-787706712943667253, 7731399703624115671, 8192372712667771717]


def test_keys_differ_by_template_value_and_order():
    values = np.array([*range(-200, 200), *(1 << bit for bit in range(8, 63))])
    keys = FeatureKeys(["a b", "b a"])(a=values[:, None], b=values)
    assert len(np.unique(keys)) == keys.size
    assert keys[-1, -1].tolist() == [defined_key(name, {"a": 1 << 62, "b": 1 << 62}) for name in ["a b", "b a"]]


def test_a_key_ignores_other_templates_and_atoms():
    assert FeatureKeys([" b  a"])(a="x", b=2, unread=0.5)[0] == PAIR(a="x", b=2)[2]


def test_every_form_of_a_value_gives_one_key():
    words, expected = ["the", "cat"], PAIR(a=["the", "cat"], b=[0, 1])
    for a, b in product([np.array(words), FeatureKeys.hash(words)], [[False, True], np.arange(2, dtype=np.uint8)]):
        assert (PAIR(a=a, b=b) == expected).all()


def test_absent_atoms_leave_their_features_out():
    keys = PAIR(a=[1, 2], b=np.where([True, False], FeatureKeys.ABSENT, 7))
    assert (keys != 0).tolist() == [[True, False, False], [True, True, True]]


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda: FeatureKeys("a b"), "a list of templates"),
        (lambda: FeatureKeys([]), "at least one"),
        (lambda: FeatureKeys([""]), "names of atoms"),
        (lambda: FeatureKeys(["a+b"]), "names of atoms"),
        (lambda: FeatureKeys([("a", "b")]), "names of atoms"),
        (lambda: FeatureKeys(["a b", "a  b"]), "'a b' is given twice"),
        (lambda: PAIR(a=1), "not given: b"),
        (lambda: PAIR(a=[1, 2], b=[1, 2, 3]), r"a \(2,\), b \(3,\)"),
        (lambda: PAIR(a=1, b=np.ones(2)), "atom b .* holds 1.0"),
        (lambda: PAIR(a=[["x"], ["y", "z"]], b=1), "atom a must be a regular array"),
        (lambda: PAIR(a=2**64, b=1), "64-bit"),
        (lambda: FeatureKeys.hash([b"x"]), "FeatureKeys.hash"),
    ],
)
def test_misuse_is_explained(misuse, message):
    with pytest.raises(InputError, match=message):
        misuse()


def test_docstring_example():
    failed, attempted = doctest.testmod(conjunctions)
    assert (failed, attempted > 0) == (0, True)
