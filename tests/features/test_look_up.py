"""Long texts get the rows that short ones get, and the vocabulary is a dictionary."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vptorch import Tagger
from vptorch.data.sentences import text_of
from vptorch.features import featurizer
from vptorch.features.vocabulary import Vocabulary


@pytest.mark.parametrize(
    "features",
    [
        "auto",
        ["auto", "mentions"],
        "sha-pereira",
        ["word[9]", "col1[-1]"],
        ["word[0] word[1]"],
        ["bias"],
        ["word.suffix2[1] word.shape[1]", "usual[-1]", "U1:%x[0,0]", "U1:%x[1,0]"],
    ],
    ids=str,
)
def test_looking_up_by_word_gives_the_rows_of_each_token(sample, features, monkeypatch):
    X, test = ([[(token[0], token[0][-1]) for token in row] for row in part] for part in sample[::2])
    rows_of = Tagger(features, epochs=1).fit(X, sample[1]).model_.problem.inputs.sparse
    text = text_of([[], *test, [], *X[:20], test[0][:1], []] * 20)
    monkeypatch.setattr(featurizer, "MANY_TOKENS", 0)
    found = rows_of(text).ids
    monkeypatch.setattr(featurizer, "MANY_TOKENS", text.tokens + 1)
    assert found.any()
    assert np.array_equal(found, rows_of(text).ids)


@given(st.integers(0, 999), st.lists(st.integers(0, 300), min_size=1, max_size=5))
def test_the_vocabulary_numbers_keys_in_order_of_arrival(seed, sizes):
    random = np.random.default_rng(seed)
    pool, vocabulary, expected = random.integers(-(2**63), 2**63, 400), Vocabulary(), {}
    for size in sizes:
        keys, rows = random.choice(pool, (1, size)), np.empty((size, 1), np.int32)
        vocabulary.add(keys, rows)
        assert rows[:, 0].tolist() == [expected.setdefault(key, len(expected) + 1) for key in keys[0].tolist()]
    assert vocabulary.keys.tolist() == list(expected)
    assert vocabulary.rows(pool).tolist() == [expected.get(key, 0) for key in pool.tolist()]
