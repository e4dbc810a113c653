import itertools
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from oracles import spans_of, write_spans
from sklearn.metrics import ndcg_score
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from vptorch.data.text import Column
from vptorch.metrics import Accuracy, RankingMetrics, SpanF1
from vptorch.metrics.analysis import analyse
from vptorch.metrics.spans import counts_by_sentence

LABELS = ["O", *(f"{letter}-{kind}" for letter in "BIES" for kind in ("x", "creative-work"))]


def sentence_pairs(labels):
    return st.lists(st.lists(st.tuples(*[st.sampled_from(labels)] * 2), max_size=7), min_size=1, max_size=4)


def columns(pairs):
    return ([[pair[side] for pair in sentence] for sentence in pairs] for side in (0, 1))


def f1(predicted, gold, read):
    found, right = ({(n, *span) for n, row in enumerate(rows) for span in read(row)} for rows in (predicted, gold))
    return 2 * len(found & right) / max(1, len(found) + len(right))


@given(sentence_pairs(LABELS))
def test_span_f1_equals_naive_reading(pairs):
    predicted, gold = columns(pairs)
    expected = pytest.approx(f1(predicted, gold, spans_of))
    assert SpanF1(LABELS)(predicted, gold) == expected
    assert SpanF1(["O", "B-x"])(predicted, gold) == expected  # types that the labels lack still count
    padded = [
        torch.tensor([[-100] * (8 - len(row)) + [LABELS.index(t) for t in row] for row in rows])
        for rows in (predicted, gold)
    ]
    metric = SpanF1(LABELS)
    for row in zip(*padded, strict=True):
        metric.update(*row)
    assert metric.compute() == expected
    only_x = f1(predicted, gold, lambda row: {span for span in spans_of(row) if span[0] == "x"})
    assert metric.per_type()["x"]["f1"] == pytest.approx(only_x)


@pytest.mark.parametrize(("scheme", "labels"), [("IOB2", LABELS[:5]), ("BIOES", LABELS)])
@given(data=st.data())
def test_strict_mode_drops_malformed_spans(scheme, labels, data):
    def well_formed(row):
        proper = write_spans(spans_of(row), len(row), scheme)
        return {(kind, a, b) for kind, a, b in spans_of(row) if row[a : b + 1] == proper[a : b + 1]}

    predicted, gold = columns(data.draw(sentence_pairs(labels)))
    assert SpanF1(labels, strict=True)(predicted, gold) == pytest.approx(f1(predicted, gold, well_formed))


def test_plain_tags_get_token_accuracy():
    metric = SpanF1(["VBD", "IN", "EX"])
    assert metric(torch.tensor([[0, 1, 1, 9]]), torch.tensor([[0, 1, 2, 0]]), torch.tensor([[1, 1, 1, 0]])) == 2 / 3
    assert list(metric.figures()) == ["accuracy"]
    with pytest.raises(ValueError, match=r"preds\[0, 0\] is 9"):
        metric(torch.tensor([[9]]), torch.tensor([[0]]))


@given(
    st.lists(st.lists(st.tuples(st.integers(-2, 0), st.integers(0, 2)), min_size=1, max_size=5), min_size=1, max_size=3)
)
def test_ranking_metrics_average_over_every_order_of_ties(queries):
    def figures(grades):
        hits = [place for place, grade in enumerate(grades, 1) if grade]
        dcg = [
            sum((2**g - 1) / math.log2(p + 2) for p, g in enumerate(row[:3])) for row in (grades, sorted(grades)[::-1])
        ]
        return (
            [np.mean([n / place for n, place in enumerate(hits, 1)]), 1 / hits[0], dcg[0] / dcg[1]] if hits else [0] * 3
        )

    def over_orders(rows):
        orders = (sorted(order, key=lambda row: -row[0]) for order in itertools.permutations(rows))
        return np.mean([figures([grade for _, grade in order]) for order in orders], 0)

    rows = sorted((grade, score, query) for query, candidates in enumerate(queries) for score, grade in candidates)
    grades, scores, qid = torch.tensor(rows).T
    result = RankingMetrics(top_k=3)(scores.float(), grades, qid)
    assert [value.item() for value in result.values()] == pytest.approx(np.mean(list(map(over_orders, queries)), 0))


def test_ndcg_equals_scikit_learn():
    draw = np.random.default_rng(0)
    grades, scores = draw.integers(3, size=(6, 30)), draw.integers(-5, 3, (6, 30)).astype(float)
    result = RankingMetrics()(scores.ravel(), grades.ravel(), np.arange(6).repeat(30))
    assert result["ndcg"].item() == pytest.approx(ndcg_score(2**grades - 1, scores, k=10))


class WithoutFloat64(TorchDispatchMode):
    """Makes the meta device refuse float64, as Apple's MPS does."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        for leaf in tree_leaves(result):
            assert not (isinstance(leaf, torch.Tensor) and leaf.is_meta and leaf.dtype == torch.float64), function
        return result


def test_metrics_need_no_float64_on_the_device():
    tags, offsets = np.array([1, 0, 2]), np.array([0, 3])
    with WithoutFloat64():
        spans, ranking = SpanF1(LABELS).to("meta"), RankingMetrics().to("meta")
        spans.update(tags, tags, offsets=offsets)
        ranking.update(np.array([0.5, 0.25]), np.array([0, 1]), [7, 7])
        figures = spans.figures() | ranking.figures()
    assert [(value.is_meta, value.dtype) for value in figures.values()] == [(True, torch.float32)] * 7


def test_metrics_take_arrays_and_tensors_of_any_float_type():
    preds, target = np.array([[1, 0, 2, 5]]), np.array([[1, 0, 0, -100]])
    for convert in (np.asarray, torch.from_numpy):
        assert SpanF1(LABELS)(convert(preds), target) == pytest.approx(2 / 3)
    scores = torch.tensor([0.25, 0.5], dtype=torch.bfloat16, requires_grad=True)
    assert RankingMetrics()(scores, torch.tensor([True, False]), ["q", "q"])["mrr"] == 0.5


def test_metrics_refuse_what_they_would_miscount():
    with pytest.raises(ValueError, match=r"one shape, got \(3, 1\) and \(3,\)"):
        Accuracy()(torch.zeros(3, 1), torch.zeros(3))
    with pytest.raises(ValueError, match=r"target\[1\] is no finite grade"):
        RankingMetrics()([0.5, 0.25], [1, math.nan], [7, 7])


@pytest.mark.parametrize("scheme", ["IOB2", "plain"])
def test_counts_by_sentence_agree_with_the_scores_across_unicode_forms(scheme):
    gold, predicted, offsets = Column.of(["B-\u00e9"]), Column.of(["B-e\u0301"]), np.array([0, 1])
    assert analyse(gold, predicted, offsets, scheme=scheme)["accuracy"] == 1
    assert counts_by_sentence(gold, predicted, offsets, scheme).tolist() == [[1, 1, 1]]


def test_counts_by_sentence_read_types_without_a_prefix_as_spans():
    gold, predicted = Column.of(["PER", "PER", "O", "LOC"]), Column.of(["PER", "PER", "O", "O"])
    assert counts_by_sentence(gold, predicted, np.array([0, 3, 4]), "IO").tolist() == [[1, 1, 1], [0, 0, 1]]
