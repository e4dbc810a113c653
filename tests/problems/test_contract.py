"""`check_structure` passes sound structures, and catches each planted fault."""

import math
from itertools import count, pairwise, product

import numpy as np
import pytest

from vptorch import FeatureKeys, InputError, Structure, check_structure

X = ["a", "abc", "abcd", "abcde", "abcdef"]
ENDS = [[1], [1, 3], [2, 4], [1, 2, 5], [3, 6]]
CASES = [["up" if place % 2 else "low" for place in range(len(x))] for x in X]


class Segments(Structure):
    """Named features in a dict. An output is the ends of the segments."""

    def features(self, x):
        return {(start, end): [x[start:end]] for end in range(len(x) + 1) for start in range(end)}

    def factors(self, x, y):
        return pairwise([0, *y])

    def argmax(self, x, scores):
        best = [(0, [])]
        for end in range(1, len(x) + 1):
            best.append(max((total + scores[start, end], [*ends, end]) for start, (total, ends) in enumerate(best)))
        return best[-1][1]


def segmentations(x):
    for cuts in product([False, True], repeat=len(x) - 1):
        yield [*(end for end, cut in enumerate(cuts, 1) if cut), len(x)]


class Letters(Structure):
    """Hashed keys, labels found in the data, and a batched search."""

    def find_labels(self, X, y):
        return sorted({label for labels in y for label in labels})

    def features(self, x):
        return FeatureKeys(["letter"])(letter=list(x))

    def factors(self, x, y):
        return enumerate(map(self.labels.index, y))

    def argmax_batch(self, X, scores):
        best = scores.argmax(2).tolist()
        return [[self.labels[label] for label in row[: len(x)]] for x, row in zip(X, best, strict=True)]


def planted(base, **methods):
    return type("Planted", (base,), methods)()


def searching(change):
    """Return `Segments` with a search that reads changed scores."""
    return planted(
        Segments, argmax=lambda self, x, scores: Segments.argmax(self, x, {k: change(k, v) for k, v in scores.items()})
    )


def batching(change):
    """Return `Letters` with a search that reads changed scores."""
    return planted(Letters, argmax_batch=lambda self, X, scores: Letters.argmax_batch(self, X, change(scores)))


def test_sound_structures_pass():
    check_structure(Segments(), X, ENDS, outputs=segmentations)
    valued = planted(Segments, features=lambda self, x: {key: {"size": 0.5} for key in Segments.features(self, x)})
    check_structure(valued, X, ENDS)
    letters = Letters()
    check_structure(letters, X, CASES, outputs=lambda x: product(["low", "up"], repeat=len(x)))
    assert letters.labels is None


def test_a_search_may_overwrite_its_scores():
    check_structure(batching(lambda scores: scores.sub_(scores.amax(2, keepdim=True))), X, CASES)


def featuring(own):
    return planted(Segments, features=lambda self, x: {factor: own() for factor in Segments.features(self, x)})


def needs_a_positive_score(self, x, scores):
    return Segments.argmax(self, x, scores) if max(scores.values()) > 0 else None


CALLS = count()
SEGMENT_FAULTS = {
    "example 0: features: .* a dict, a list or an array": planted(Segments, features=lambda self, x: None),
    "example 0: features: .* integer keys": planted(Segments, features=lambda self, x: np.ones((2, 2))),
    "example 0, factor 0: .* a list or a dict, got 'word'": featuring(lambda: "word"),
    "example 0, factor 0.* finite": featuring(lambda: {"size": math.nan}),
    "example 0: features gave another result": featuring(lambda: [str(next(CALLS))]),
    "example 1: the gold output: factors gave \\(0, 3\\)": planted(
        Segments,
        features=lambda self, x: {(start, start + 1): ["one"] for start in range(len(x))},
        factors=lambda self, x, y: [(0, len(x))],
    ),
    "example 0: argmax fails .* must define argmax": planted(Segments, argmax=Structure.argmax),
    "example 0: argmax returned \\[2\\] .* factors gave \\(0, 2\\)": planted(Segments, argmax=lambda *_: [2]),
    "example 0: argmax fails on all-zero scores: ZeroDivisionError": searching(lambda _, score: score**2 / score),
    "example 0: argmax returned None for all-zero scores": planted(Segments, argmax=needs_a_positive_score),
    "example 1: .* favour gold: .* but the gold output \\[1, 3\\] scores 2": searching(lambda _, score: -score),
    "example 4: .* favour gold": searching(lambda span, score: -99 if span == (3, 6) else score),
    "example 1: argmax .* (random|negative) scores: it scores": searching(lambda _, score: max(score, -1)),
}
LETTER_FAULTS = {
    "example 0: features gave another result": planted(
        Letters, features=lambda _, x: np.full((len(x), 1), next(CALLS))
    ),
    "example 0: the gold output: .* a label's number": planted(Letters, factors=lambda self, x, y: enumerate(y)),
    "example 0: argmax_batch fails .* 0 outputs for 1": planted(Letters, argmax_batch=lambda *_: []),
    "example 0: argmax returned \\['low'\\] for": planted(Letters, argmax=lambda self, x, scores: ["low"] * len(x)),
    "example 0: argmax_batch returned": batching(lambda scores: -scores),
    "alone, but not several together: RuntimeError": batching(lambda scores: scores.view(1, *scores.shape[1:])),
    "example 3: argmax_batch, given the example among others": batching(lambda scores: scores[:1].expand_as(scores)),
    "example 2: argmax_batch, given the example among others": batching(lambda x: x + 0 * x.sum(1, keepdim=True)),
}


@pytest.mark.parametrize("message", SEGMENT_FAULTS)
def test_faults_of_a_plain_structure(message):
    with pytest.raises(InputError, match=message):
        check_structure(SEGMENT_FAULTS[message], X, ENDS)


@pytest.mark.parametrize("message", LETTER_FAULTS)
def test_faults_of_a_batched_structure(message):
    with pytest.raises(InputError, match=message):
        check_structure(LETTER_FAULTS[message], X, CASES)


def test_a_search_that_changes_the_example():
    def argmax(self, x, scores):
        x[0] = "changed"
        return [1]

    with pytest.raises(InputError, match="was x changed"):
        check_structure(planted(Segments, features=lambda self, x: {(0, 1): x}, argmax=argmax), [["a"]], [[1]])


def test_factors_that_vary():
    calls = count()
    varying = planted(Segments, factors=lambda self, x, y: [(0, 1)] if next(calls) else [])
    with pytest.raises(InputError, match="factors gave another result"):
        check_structure(varying, X[:1], ENDS[:1], exact=False)


def test_listed_outputs_show_what_a_search_never_returns():
    short = searching(lambda span, score: -999 if span[1] - span[0] > 3 else score)
    check_structure(short, X, ENDS)
    check_structure(short, X, ENDS, outputs=segmentations, exact=False)
    with pytest.raises(InputError, match=r"example 2: .* but the output \[4\] scores"):
        check_structure(short, X, ENDS, outputs=segmentations)


def test_listed_outputs_show_an_illegal_result():
    with pytest.raises(InputError, match=r"example 1: .* not among the listed outputs"):
        check_structure(Segments(), X, ENDS, outputs=lambda x: [y for y in segmentations(x) if len(y) < 3])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((Segments, X, ENDS), "an instance"), ((Segments(), X, ENDS[:2]), "5 and 2"), ((Segments(), [], []), "0 and 0")],
)
def test_misuse_is_explained(arguments, message):
    with pytest.raises(InputError, match=message):
        check_structure(*arguments)
