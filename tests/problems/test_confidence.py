"""Margins, explanations, votes, forced tags and k-best lists against enumeration, in the user's own tags."""

import copy
import itertools
from functools import cache

import numpy as np
import pytest
import torch
from oracles import LETTERS, span_corpus, spans_of, write_spans
from scipy.special import softmax

import vptorch
from vptorch import InputError, Tagger
from vptorch.data.sentences import text_of
from vptorch.ops.chain.kbest import kbest_beams
from vptorch.problems.calibration import Calibration
from vptorch.problems.perceptron_model import PerceptronModel

VARIANTS = {
    "first": {},
    "second": {"order": 2},
    "pair-templates": {"features": ["word[0]", "tag[-1] word[0]"]},
}
SENTENCES = [
    ["O0"],
    ["B-x1", "n0"],
    ["B-x0", "B-x1", "I-x2"],
    ["n1", "I-x0", "B-y1", "B-y0"],
    ["n2", "B-x2", "n0", "n1"],
]
every_model = pytest.mark.parametrize(
    ("scheme", "inner", "variant"), list(itertools.product(LETTERS, ["BIOES", "IOB2"], VARIANTS))
)


@cache
def trained(scheme, inner, variant):
    tagger = Tagger(epochs=1, batch_size=4, vote=True, inner_scheme=inner, **VARIANTS[variant])
    return tagger.fit(*span_corpus(scheme))


@cache
def legal_paths(length, scheme):
    readings = itertools.product(["O", "B-x", "I-x", "B-y", "I-y"], repeat=length)
    return sorted({tuple(write_spans(spans_of(tags), length, scheme)) for tags in readings})


def enumerated(tagger, words, scheme, inner):
    """The score of every legal tag sequence, summed step by step."""
    task, weights = tagger.model_.problem, tagger.model_.averaged
    batch, chain = task.encode(text_of([words])), task.structure
    emissions, steps, start, end = (part.tolist() for part in chain.lattice(*chain.score(weights, batch), batch))
    scores = {}
    for tags in legal_paths(len(words), scheme):
        path = [task.schema.tagset.states.index(tag) for tag in write_spans(spans_of(tags), len(tags), inner)]
        states = list(
            itertools.accumulate(path, lambda state, tag: (state * chain.layout.tags + tag) % chain.layout.states)
        )
        total = start[states[0]] + end[states[-1]] + sum(steps[a][b] for a, b in zip(states, path[1:], strict=False))
        scores[tags] = total + sum(row[state % len(row)] for row, state in zip(emissions, states, strict=True))
    return scores


@every_model
def test_margins_equal_enumeration(scheme, inner, variant):
    tagger = trained(scheme, inner, variant)
    methods = tagger.predict, tagger.predict_margins, tagger.predict_spans, lambda X: tagger.predict_kbest(X, 999)
    for words, best, margins, spans, paths in zip(SENTENCES, *(method(SENTENCES) for method in methods), strict=True):
        scores = enumerated(tagger, words, scheme, inner)
        top = max(scores.values())
        assert scores[tuple(best)] == pytest.approx(top, abs=1e-3)
        assert len(paths) == len(scores)
        assert {tuple(tags): score for tags, score in paths} == pytest.approx(scores, abs=1e-3)
        for at, tag in enumerate(best):
            lead = pytest.approx(top - max(score for tags, score in scores.items() if tags[at] != tag), abs=1e-3)
            why = tagger.explain(words, at)
            assert (margins[at], why["margin"], why["tag"]) == (lead, lead, tag)
            assert why["runner_up"] != tag
            assert top - max(score for tags, score in scores.items() if tags[at] == why["runner_up"]) == lead
        leads = {
            span: top - max(score for tags, score in scores.items() if span not in spans_of(tags))
            for span in spans_of(best)
        }
        assert {(span.type, span.start, span.end - 1): span.margin for span in spans} == pytest.approx(leads, abs=1e-3)


@every_model
@pytest.mark.parametrize("temperature", [0.05, 4.0])
def test_probabilities_equal_enumeration(scheme, inner, variant, temperature):
    tagger = copy.deepcopy(trained(scheme, inner, variant))
    tagger.model_.calibration = Calibration(temperature)
    results = tagger.predict_marginals([[], *SENTENCES])[1:], tagger.predict_spans(SENTENCES, probability=True)
    for words, marginals, spans, best in zip(SENTENCES, *results, tagger.predict(SENTENCES), strict=True):
        scores = enumerated(tagger, words, scheme, inner)
        paths = dict(zip(scores, softmax(np.array(list(scores.values())) / temperature), strict=True))
        for at, found in enumerate(marginals):
            assert sum(found.values()) == pytest.approx(1, abs=1e-4)
            expected = {tag: sum(share for tags, share in paths.items() if tags[at] == tag) for tag in found}
            assert found == pytest.approx(expected, abs=2e-4)
        expected = {span: sum(p for tags, p in paths.items() if span in spans_of(tags)) for span in spans_of(best)}
        assert {(kind, start, end - 1): p for kind, start, end, p in spans} == pytest.approx(expected, abs=2e-4)


@pytest.mark.parametrize("variant", VARIANTS)
def test_any_run_of_any_path_has_enumerations_probability(variant):
    tagger, words = copy.deepcopy(trained("BIOES", "BIOES", variant)), SENTENCES[-1]
    model, scores = tagger.model_, enumerated(tagger, words, "BIOES", "BIOES")
    model.calibration, states = Calibration(3.0), model.problem.schema.tagset.states
    result = model.problem.tagger(model, "averaged")(model.problem.encode(text_of([words])))
    paths = dict(zip(scores, softmax(np.array(list(scores.values())) / 3), strict=True))
    runs = list(itertools.combinations(range(len(words) + 1), 2))
    for tags in list(paths)[::17]:
        found = result.run_log_probabilities(np.array(list(map(states.index, tags))), *np.array(runs).T)
        expected = [sum(p for other, p in paths.items() if other[a:b] == tags[a:b]) for a, b in runs]
        np.testing.assert_allclose(found, np.log(expected), atol=1e-3)


@every_model
def test_vote_shares_count_the_hypotheses_that_write_the_voted_tag(scheme, inner, variant):
    tagger = trained(scheme, inner, variant)
    task, history = tagger.model_.problem, tagger.model_.history
    voters = [PerceptronModel(task, task.structure.table_of(history.hypothesis(at))) for at in range(len(history))]
    ballots = [list(itertools.chain(*voter.predict(text_of(SENTENCES)))) for voter in voters]
    expected = [
        sum(votes for ballot, votes in zip(ballots, history.votes.tolist(), strict=True) if ballot[at] == tag)
        / history.votes.sum().item()
        for at, tag in enumerate(itertools.chain(*tagger.predict(SENTENCES, "voted")))
    ]
    assert list(itertools.chain(*tagger.vote_shares(SENTENCES))) == pytest.approx(expected)
    assert min(expected) < 1


def agrees(tags, forced, scheme):
    """In IOB1 and IOE1, B and E mark the edge of a span, and I gives only the type where that neighbour is free."""
    if scheme not in ("IOB1", "IOE1"):
        return all(wanted in (None, tag) for tag, wanted in zip(tags, forced, strict=True))
    side, explicit = (-1, "IOB2") if scheme == "IOB1" else (1, "IOE2")
    marked = write_spans(spans_of(tags), len(tags), explicit)
    for at, wanted in enumerate(forced):
        free = 0 <= at + side < len(tags) and forced[at + side] is None
        if wanted and free and wanted not in (marked[at], "I" + tags[at][1:]):
            return False
        if wanted and not free and wanted != tags[at]:
            return False
    return True


@every_model
def test_forced_tags_leave_just_the_paths_that_agree(scheme, inner, variant):
    tagger, legal = trained(scheme, inner, variant), legal_paths(3, scheme)
    patterns = {
        tuple(tag if given else None for tag, given in zip(tags, mask, strict=True))
        for tags in legal
        for mask in itertools.product([False, True], repeat=3)
    }
    patterns = sorted(patterns, key=str)
    lists = tagger.predict_kbest([SENTENCES[2]] * len(patterns), 99, forced=patterns)
    for forced, paths in zip(patterns, lists, strict=True):
        assert {tuple(tags) for tags, _ in paths} == {tags for tags in legal if agrees(tags, forced, scheme)}, forced


def test_confidence_ignores_autocast_and_takes_empty_input():
    tagger = trained("IOB1", "BIOES", "first")
    for method in (tagger.predict_margins, tagger.vote_shares, lambda X: tagger.predict_kbest(X, 3)):
        with torch.autocast("cpu"):
            inside = method(SENTENCES)
        assert inside == method(SENTENCES)
        assert (method([]), len(method([[]]))) == ([], 1)


def test_a_beam_is_as_wide_as_the_paths_that_exist():
    emissions, steps = torch.randn(30, 20), torch.randn(22, 20)
    emissions[:, 1:][2:] = -torch.inf
    [beam] = kbest_beams(emissions, torch.tensor([0, 30]), steps[:20], steps[20], steps[21], 100_000)
    assert beam.tags.shape == (1, 400, 30)
    assert len(trained("IOB2", "BIOES", "first").predict_kbest([["a", "b"]], 100_000)[0]) == 11


def test_the_number_of_paths_has_a_limit(run):
    tagger, head, emissions = trained("IOB2", "BIOES", "first"), vptorch.nn.CRF(2), torch.zeros(1, 2, 2)
    for attempt in (
        lambda k: tagger.predict_kbest([["a", "b"]], k),
        lambda k: vptorch.viterbi_kbest(emissions, head.transitions, k),
        lambda k: head.kbest(emissions, k),
        lambda k: head.sample(emissions, k),
    ):
        with pytest.raises(InputError, match="10,000,000, which is past the limit of 100,000"):
            attempt(10**7)
    tagger.save("model")
    assert "limit of 100,000" in run("predict", "model", "--kbest", 10**7, stdin="a\nb\n", fails=True)
