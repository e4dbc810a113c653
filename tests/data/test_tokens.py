"""Sentences in the containers that users have are read rightly or refused, before any kernel sees them."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from sklearn.model_selection import KFold, LeaveOneOut, cross_val_predict

from vptorch import InputError, Tagger
from vptorch.data.sentences import text_of
from vptorch.data.text import Column, Text
from vptorch.problems.tagging.problem import Tagging
from vptorch.problems.tagging.settings import TaggingSettings

X = [[("Ana", "NNP"), ("sang", "VBD")], [("hear", "VB"), ("Bo", "NNP"), (":", ":")]]
Y = [["B-PER", "O"], ["O", "B-PER", "O"]]
WORDS = [[word for word, _ in row] for row in X]


@pytest.fixture(scope="module")
def tagger():
    return Tagger().fit(WORDS, Y)


def miscounting(kind, length):
    return type("Miscounting", (kind,), {"__len__": lambda _: length})


@pytest.mark.parametrize("container", [tuple, iter, np.array, pd.Series, lambda row: np.array(row, object)])
def test_containers_of_tokens_and_tags(tagger, container):
    def wrapped(rows):
        return map(container, rows)

    assert torch.equal(Tagger().fit(wrapped(WORDS), wrapped(Y)).model_.averaged, tagger.model_.averaged)
    assert tagger.predict(pd.Series(list(wrapped(WORDS)), index=[7, 3])) == Y


@pytest.mark.parametrize(
    ("sentence", "message"),
    [
        (pd.DataFrame({"word": ["hear", "Bo", ":"]}), "sentence 0 is a table"),
        (pd.DataFrame({"a": ["x"] * 3, "b": ["y"] * 3, "c": ["z"] * 3}), "sentence 0 is a table"),
        (pa.table({"word": ["hear", "Bo", ":"]}), "sentence 0 is a table"),
        (miscounting(list, 3)(["hear"]), "sentence 0 has length 3, but iterating"),
        (miscounting(tuple, 3)(["hear"] * 9), "sentence 0 has length 3, but iterating"),
        ({"hear", "Bo", ":"}, "sentence 0 must be a list"),
        (np.array("hear"), "sentence 0 must be a list"),
        (None, "sentence 0 must be a list"),
    ],
)
def test_sentences_that_would_be_misread(tagger, sentence, message):
    for attempt in (
        lambda: tagger.predict([sentence]),
        lambda: tagger.predict_margins([sentence]),
        lambda: tagger.explain(sentence, 0),
        lambda: tagger.predict(WORDS[1:], forced=[sentence]),
        lambda: Tagger().fit([sentence], Y[1:]),
        lambda: Tagger().fit(WORDS[1:], [sentence]),
    ):
        with pytest.raises(InputError, match=message):
            attempt()


def test_a_table_is_no_corpus(tagger):
    with pytest.raises(InputError, match="X is a table"):
        tagger.predict(pd.DataFrame({("a", "b"): ["hear", "Bo"]}))


def test_tokens_whose_length_is_wrong_are_read_as_they_iterate():
    for kind, token in ((dict, lambda word: {"w": word}), (list, lambda word: [f"w={word}"]), (tuple, lambda x: (x,))):
        plain, odd = ([[made(token(word)) for word in row] for row in WORDS] for made in (kind, miscounting(kind, 5)))
        assert torch.equal(Tagger().fit(odd, Y).model_.averaged, Tagger().fit(plain, Y).model_.averaged)


@pytest.mark.parametrize("offsets", [[0, 9], [0, 1], [1, 2], [0, 9, 2]])
def test_the_feature_kernel_gets_only_bounds_that_fit(offsets):
    featurizer = Tagger(["word[0]"]).fit(WORDS, Y).model_.problem.inputs.sparse
    with pytest.raises(InputError, match="bounds do not fit"):
        featurizer(Text([Column.of(["a", "b"])], np.array(offsets)))


def test_the_chain_kernels_get_only_bounds_that_fit():
    dicts = [[{"word": word} for word in row] for row in WORDS]
    with pytest.raises(InputError, match="bounds do not fit"):
        Tagger().fit(dicts, Y).model_.predict(replace(text_of(dicts), offsets=torch.tensor([0, 9])))
    for tags in (None, Column.of(["O"])):
        with pytest.raises(InputError, match="a tag, or None, for each of the 5 tokens"):
            Tagging.fit(replace(text_of(WORDS), tags=tags), TaggingSettings())


@pytest.mark.parametrize("features", ["auto", ["auto"]])
def test_lists_of_columns_are_read_as_tuples(features):
    lists = json.loads(json.dumps(X))
    tagger = Tagger(features).fit(lists, Y, validation=(lists, Y))
    assert torch.equal(tagger.model_.averaged, Tagger(features).fit(X, Y, validation=(X, Y)).model_.averaged)
    assert tagger.predict(lists) == tagger.predict(X) == tagger.predict(list(map(np.array, X)))
    with pytest.raises(InputError, match=r"sentence 20, token 0 is \['Bo'\]"):
        Tagger(features).fit([*lists * 10, [["Bo"]]], [*Y * 10, ["O"]])


@pytest.mark.parametrize(
    "names", [lambda word: [f"word={word}", "title"], lambda word: ["bias", word], lambda word: [word, *word]]
)
def test_lists_of_names_are_features(names):
    lists, sets = ([[kind(names(word)) for word in row] for row in WORDS] for kind in (list, set))
    tagger = Tagger().fit(lists, Y)
    assert tagger.model_.problem.schema.input_columns == 0
    assert tagger.predict(sets) == Y


@pytest.mark.parametrize("value", [[0.5, 2.0], (1, 2), np.array([0.5, 2.0]), {"inner": [0.5]}, [None], [["a"]]])
def test_numbers_in_a_list_point_to_vectors(value):
    with pytest.raises(InputError, match="in `vectors`"):
        Tagger().fit([[{"vec": value}]], [["x"]])


@pytest.mark.parametrize("rows", [[[1, 0]], np.array([[1, 0]]), torch.tensor([[1, 0]])])
def test_integer_tags_ask_for_their_names(rows):
    with pytest.raises(InputError, match=r"sentence 0, token 0: a tag must be .* the tags' names"):
        Tagger().fit(WORDS[:1], rows)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"vectors": [[0.5, 2.0]]}, r"must have shape \(2, size\), got \(2,\)"),
        ({"vectors": [np.ones((2, 0))]}, r"must have shape \(2, size\)"),
        ({"vectors": [[[1], [1, 2]]]}, "vectors: sentence 0 must be an array of numbers"),
        ({"vectors": [[["a"], ["b"]]]}, "vectors: sentence 0 must be an array of numbers"),
        ({"sample_weight": ["heavy"]}, "sample_weight must be an array of numbers"),
        ({"validation": (WORDS, None)}, "y is None"),
    ],
)
def test_bad_arguments_of_fit(given, message):
    with pytest.raises(InputError, match=message):
        Tagger().fit(WORDS[:1], Y[:1], **given)


def test_numbers_keep_their_precision_under_another_default_dtype():
    torch.set_default_dtype(torch.bfloat16)
    try:
        text = text_of([["a"]], [["x"]], [[[1.001]]], [1.001])
    finally:
        torch.set_default_dtype(torch.float32)
    assert [text.vectors.item(), text.weights.item()] == pytest.approx([1.001] * 2)


def test_vectors_and_weights_may_be_any_tensors():
    numbers = torch.tensor([[0.5, 2.0]], dtype=torch.bfloat16, requires_grad=True)
    text = text_of([["a"]], [["x"]], [numbers], numbers[:, 0])
    assert (text.vectors.tolist(), text.weights.tolist()) == ([[0.5, 2.0]], [0.5])
    assert text.vectors.dtype == text.weights.dtype == np.float32
    with pytest.raises(InputError, match="sentence 0 must be an array of numbers"):
        text_of([["a"]], [["x"]], [list(numbers.float())])


def test_missing_tags_and_other_misuse(tagger):
    for method in (Tagger().fit, Tagger().partial_fit, tagger.partial_fit, tagger.score):
        with pytest.raises(InputError, match="y is None"):
            method(WORDS, None)
    for attempt, message in (
        (lambda: tagger.predict(None), "X must be a list of sentences"),
        (lambda: tagger.explain(WORDS[0], 0.5), "the token must be from 0 to 1"),
        (lambda: tagger.top_features(-1), "count must be"),
        (lambda: tagger.partial_fit([], []), "corpus is empty"),
        (lambda: tagger.partial_fit(WORDS, [[None] * len(row) for row in Y]), "no token has a tag"),
    ):
        with pytest.raises(InputError, match=message):
            attempt()
    assert tagger.predict(WORDS) == Y


@pytest.mark.parametrize(("count", "folds"), [(60, KFold(2, shuffle=True, random_state=0)), (3, LeaveOneOut())])
def test_cross_val_predict(sample, count, folds):
    sentences, tags, expected = sample[0][:count], sample[1][:count], [None] * count
    for train, test in folds.split(sentences):
        tagger = Tagger(epochs=2).fit([sentences[at] for at in train], [tags[at] for at in train])
        for at in test:
            expected[at] = tagger.predict_single(sentences[at])
    assert cross_val_predict(Tagger(epochs=2), sentences, tags, cv=folds).tolist() == expected


def test_numpy_reads_predictions_as_any_list(tagger):
    assert np.concatenate(tagger.predict(WORDS)).tolist() == Y[0] + Y[1]
    same_length = tagger.predict(WORDS[:1] * 2)
    assert np.array_equal(same_length, [Y[0]] * 2)
    assert np.stack([same_length] * 3).shape == (3, 2, 2)
    assert np.where(np.array(same_length) == "O", "-", same_length).tolist() == [["B-PER", "-"]] * 2
