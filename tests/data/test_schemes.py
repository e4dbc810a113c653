"""Tags come back in the user's own scheme and spelling, or are refused."""

import itertools

import numpy as np
import pytest
import torch
from oracles import LETTERS, span_corpus, spans_of, write_spans

from vptorch import InputError, Tagger
from vptorch.data.sentences import text_of
from vptorch.data.tagset import Tagset
from vptorch.metrics import SpanF1
from vptorch.nn import CRF

schemes = pytest.mark.parametrize("scheme", LETTERS)
inner_schemes = pytest.mark.parametrize("inner", ["BIOES", "IOB2"])


def fitted(tags, **options):
    words = [f"w{chr(97 + place)}" for place in range(len(tags))]
    return Tagger(epochs=20, **options).fit([words] * 4, [tags] * 4), words


def is_legal(tags, scheme):
    return list(tags) == write_spans(spans_of(tags), len(tags), scheme)


def labels_of(scheme):
    return sorted({tag for row in span_corpus(scheme)[1] for tag in row})


@schemes
@inner_schemes
def test_tags_come_back_in_their_scheme(scheme, inner):
    X, y = span_corpus(scheme)
    Tagger(epochs=3, inner_scheme=inner).fit(X, y).save("model")
    tagger = Tagger.load("model")
    predicted = tagger.predict(X)
    assert tagger.model_.problem.schema.tagset.scheme == scheme
    assert all(is_legal(row, scheme) for row in predicted)
    assert list(map(tagger.predict_single, X)) == predicted
    found, gold = ({(n, *span) for n, row in enumerate(rows) for span in spans_of(row)} for rows in (predicted, y))
    assert tagger.score(X, y) == pytest.approx(2 * len(found & gold) / (len(found) + len(gold)))
    assert all(is_legal(row, scheme) for row in tagger.partial_fit(X[:5], y[:5], epochs=1).predict(X))


@schemes
@inner_schemes
def test_states_decode_to_the_tags_that_they_encode(scheme, inner):
    """Every legal sentence of up to four tokens, the empty one too, packed so that spans meet at sentence edges."""
    rows = (row for length in range(5) for row in itertools.product(labels_of(scheme), repeat=length))
    y = [list(row) for row in rows if is_legal(row, scheme)]
    text = text_of(y, y)
    tagset = Tagset.recognise([text], scheme, inner)
    labels = tagset.decode(tagset.encode(text), text.offsets)
    assert labels.dtype == np.int64
    assert text.by_sentence([tagset.labels[label] for label in labels]) == y


@schemes
def test_scheme_is_recognised_from_partial_labels(scheme):
    X, y = span_corpus(scheme, 80)
    partial = [[None if (n + at) % 4 == 0 else tag for at, tag in enumerate(row)] for n, row in enumerate(y)]
    assert Tagger(epochs=1).fit(X, partial).model_.problem.schema.tagset.scheme == scheme


@pytest.mark.parametrize(
    ("tags", "options"),
    [
        ("I-PER E-PER O E-LOC", {}),
        ("I-PER E-PER I-PER O I-LOC", {}),
        ("I E E O", {}),
        ("PER-B PER-I O LOC-B LOC-B", {}),
        ("person-artist person-artist O E-MAIL", {"scheme": "IO"}),
    ],
)
def test_gold_comes_back(tags, options):
    tagger, words = fitted(tags.split(), **options)
    tagger.save("model")
    tagger = Tagger.load("model")
    assert tagger.predict([words] * 20)[0] == tagger.predict_single(words) == tags.split()
    assert tagger.predict_spans([words])[0][0][1:3] == (0, 2)


def test_types_without_a_prefix_are_spans():
    tagger, words = fitted(["person-artist", "person-artist", "O", "E-MAIL"], scheme="IO")
    assert [span[:3] for span in tagger.predict_spans([words])[0]] == [("person-artist", 0, 2), ("E-MAIL", 3, 4)]
    assert tagger.score([words], [["person-artist", "O", "O", "E-MAIL"]]) == 0.5
    assert tagger.predict([words], forced=[[None, "O", None, None]])[0][1] == "O"
    assert tagger.partial_fit([["Oslo", "is"]] * 4, [["place", None]] * 4).predict([["Oslo"]]) == [["place"]]
    with pytest.raises(InputError, match="token 0: 'B-place' is not a span tag such as X or O"):
        tagger.partial_fit([["Oslo"]], [["B-place"]])
    labels = ["O", "PER", "LOC"]
    assert SpanF1(labels, scheme="IO")([["PER", "PER", "LOC"]], [["PER", "PER", "O"]]) == pytest.approx(2 / 3)
    assert CRF(3, labels, "IO").spans(torch.eye(3)[None, [1, 1, 0]])[0][0][:3] == ("PER", 0, 2)
    for make in (lambda: SpanF1(labels, scheme="IOB2"), lambda: CRF(3, labels, "IOB2")):
        with pytest.raises(InputError, match="need the scheme 'IO'"):
            make()


@pytest.mark.parametrize(
    ("tags", "unseen"), [("b-x i-x o b-y", "i-y"), ("B_x I_x O B_y", "I_y"), ("x_B x_I O y_B", "y_I")]
)
def test_unseen_tags_are_spelled_like_the_others(tags, unseen):
    tagger, words = fitted(tags.split())
    written = {tag for path, _ in tagger.predict_kbest([words], 999)[0] for tag in path}
    assert written == {*tags.split(), unseen}


@pytest.mark.parametrize("stack", ["B-ORG|B-LOC", "B-ORG+B-LOC", "B-ORG,B-LOC", "B-ORG/B-LOC", "B-ORG|O", "O|B-LOC"])
def test_stacked_tags_are_refused(stack):
    tags = ["O", stack, "I-ORG"]
    flat, words = fitted(["O", "B-ORG", "I-ORG"])
    for attempt in (
        lambda: fitted(tags),
        lambda: fitted(tags, scheme="IOB2"),
        lambda: flat.partial_fit([words], [tags]),
    ):
        with pytest.raises(InputError, match=r"sentence 0, token 1: .* stacks several"):
            attempt()
    for attempt in (lambda: CRF(3, tags), lambda: SpanF1(tags), lambda: SpanF1(["O", "B-ORG"])([tags], [tags])):
        with pytest.raises(InputError, match="stacks several"):
            attempt()
    assert fitted(tags, scheme="plain")[0].predict([words]) == [tags]


def test_positional_tags_stay_plain():
    tagger, _ = fitted(["i--------", "e--------", "b--------", "n-s---mn-", "v3spia---"])
    assert tagger.model_.problem.schema.tagset.scheme == "plain"


def test_types_may_hold_separators():
    tags = ["B-C++", "B-I/O", "B-R&D", "B-NOUN+Case=Nom|Number=Sing", "B-work of art", "O"]
    tagger, words = fitted(tags)
    assert tagger.predict([words]) == [tags]


@pytest.mark.parametrize(
    ("tags", "options", "message"),
    [
        ("B-x I-x O B-x I-x O B-x O S-x", {}, "token 8: 'S-x' has a letter .* the other tags are IOB2"),
        ("B-x I-x O S-x S-x S-x", {}, "closest to BIOES, which would write the letter E"),
        ("B-x I-x E-x O B-x E-x B-x E-x O B-x", {}, "closest to BIOES, which would write the letter S"),
        ("B-x E-x S-x U-x", {}, "token 3: 'U-x' has a letter"),
        ("I-x E-x NN VB DT", {}, "'DT' is not a span tag"),
        ("ORG|LOC ORG O", {"scheme": "IO"}, "token 0: .* is not a span tag"),
        ("PER O", {"scheme": "IOB2"}, "'IO' if all of them are types without a letter"),
        ("PER 0", {"scheme": "IO"}, "token 1: '0' is not a span tag"),
        ("I-x I-y O PER", {"scheme": "IO"}, "token 3: 'PER' is not a span tag"),
    ],
)
def test_tags_that_would_come_back_as_others_are_refused(tags, options, message):
    with pytest.raises(InputError, match=message):
        fitted(tags.split(), **options)


def test_a_named_scheme_rewrites_the_tags():
    tagger, words = fitted(["B-x", "I-x", "O", "S-x"], scheme="BIOES")
    assert tagger.predict([words]) == [["B-x", "E-x", "O", "S-x"]]


def test_warm_start_keeps_the_scheme():
    tagger, words = fitted(["B-x", "I-x", "O"])
    with pytest.raises(InputError, match=r"token 1: 'E-x' .* the model's scheme is IOB2"):
        tagger.partial_fit([words], [["I-x", "E-x", "O"]])
    tagger, words = fitted(["I-x", "I-x", "O"])  # too little data to show a scheme
    assert tagger.partial_fit([words] * 4, [["E-x", "I-x", "O"]] * 4).predict([words]) == [["E-x", "I-x", "O"]]


@schemes
def test_the_layer_allows_just_the_legal_paths(scheme):
    labels = labels_of(scheme)
    head = CRF(len(labels), labels, scheme if scheme.endswith("1") else "auto")
    paths, scores = head.kbest(torch.zeros(1, 3, len(labels)), 999)
    legal = {path for path in itertools.product(labels, repeat=3) if is_legal(path, scheme)}
    assert {tuple(labels[tag] for tag in path) for path in paths[scores.isfinite()].tolist()} == legal


def test_the_layer_refuses_labels_of_another_scheme():
    with pytest.raises(InputError, match="'E-x' has a letter that IOB2 lacks"):
        CRF(3, ["O", "I-x", "E-x"], "IOB2")


@pytest.mark.parametrize(
    ("scheme", "gold", "malformed"),
    [("auto", "I-x E-x O E-x", "I-x E-x O I-x"), ("IOE1", "E-x I-x O I-x", "E-x I-x O E-x")],
)
def test_strict_scoring_knows_ioe(scheme, gold, malformed):
    labels, tags = ["O", "I-x", "E-x"], ([malformed.split()], [gold.split()])
    spans = len(spans_of(gold.split()))
    assert SpanF1(labels, scheme=scheme)(*tags) == 1
    assert SpanF1(labels, True, scheme)(*tags) == pytest.approx(2 * (spans - 1) / (2 * spans - 1))
