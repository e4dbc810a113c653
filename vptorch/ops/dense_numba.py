"""The fused updates of a classifier and a ranker on the CPU, for dense features.

Their structures define them in plain torch. Here an example is read once, where it lies in the corpus, and one call
does the work of dozens of small tensor operations.
"""

import numpy as np
from numpy.typing import NDArray

from vptorch.jit import lanes as v
from vptorch.jit.lanes import LANES
from vptorch.jit.threads import inlined, kernel

AHEAD = 16  # examples between asking for one and needing it


@inlined
def _dot(left: NDArray, left_row: int, right: NDArray, right_row: int) -> float:
    """The inner product of a row of `left` and a row of `right`."""
    features, zero = left.shape[1], np.float32(0)
    left_first, right_first, rest = left_row * features, right_row * features, features % LANES
    total, whole = v.repeat(zero), features - rest
    for lane in range(0, whole, LANES):
        total = v.multiply_add(v.load(left, left_first + lane), v.load(right, right_first + lane), total)
    left_rest = v.load_first(left, left_first + whole, rest, zero)
    right_rest = v.load_first(right, right_first + whole, rest, zero)
    return v.total(v.multiply_add(left_rest, right_rest, total))


@inlined
def _add_row(source: NDArray, source_row: int, factor: float, target: NDArray, target_row: int) -> None:
    features, zero = source.shape[1], np.float32(0)
    for lane in range(0, features, LANES):
        place, count = target_row * features + lane, features - lane
        added = v.multiply(v.repeat(factor), v.load_first(source, source_row * features + lane, count, zero))
        v.store_first(target, place, count, v.add(v.load_first(target, place, count, zero), added))


@kernel
def class_update(
    values: NDArray, gold: NDArray, weights: NDArray, margin: float, examples: NDArray
) -> tuple[int, NDArray, NDArray]:
    """The number of wrong examples, and the cells and values of their direction."""
    columns, features, wrong = weights.T.copy(), values.shape[1], 0
    direction = np.zeros(columns.shape, np.float32)
    for place, example in enumerate(examples):
        coming = examples[min(place + AHEAD, len(examples) - 1)]
        v.prefetch(gold, coming)
        for lane in range(0, features, LANES):
            v.prefetch(values, coming * features + lane)
        right, guess, best = gold[example], 0, np.float32(-np.inf)
        for choice in range(len(columns)):
            score = _dot(values, example, columns, choice)
            if choice == right:
                score -= np.float32(margin)
            if score > best:
                guess, best = choice, score
        if guess != right:
            wrong += 1
            _add_row(values, example, np.float32(1), direction, right)
            _add_row(values, example, np.float32(-1), direction, guess)
    return wrong, np.arange(weights.size), direction.T.copy().reshape(-1)


@inlined
def _rank(first: NDArray, second: NDArray, count: int, places: NDArray) -> None:
    """`rank_within` for one query, by counting who stands ahead: for a short list that is quicker than sorting."""
    for item in range(count):
        ahead, key, tie = 0, first[item], second[item]
        for other in range(count):
            level = (second[other] > tie) | ((second[other] == tie) & (other < item))
            ahead += (first[other] > key) | ((first[other] == key) & level)
        places[item] = ahead


@kernel
def ranking_update(
    values: NDArray,
    offsets: NDArray,
    grades: NDArray,
    weights: NDArray,
    discounts: NDArray,
    margin: float,
    queries: NDArray,
) -> tuple[int, NDArray, NDArray]:
    """The number of misplaced candidates, and the cells and values of their direction.

    `discounts` has an entry for each place in the longest list. Predicted ties are ranked worst grade first, and
    candidates of one grade keep their predicted order.
    """
    row, direction, wrong = weights.reshape(1, -1), np.zeros((1, len(weights)), np.float32), 0
    first, second = np.empty(len(discounts), np.float32), np.empty(len(discounts), np.float32)
    predicted, gold = np.empty(len(discounts), np.int32), np.empty(len(discounts), np.int32)
    for query in queries:
        start, count = offsets[query], offsets[query + 1] - offsets[query]
        for item in range(count):
            first[item] = _dot(values, start + item, row, 0) - np.float32(margin) * grades[start + item]
            second[item] = -grades[start + item]
        _rank(first, second, count, predicted)
        for item in range(count):
            first[item], second[item] = grades[start + item], -predicted[item]
        _rank(first, second, count, gold)
        for item in range(count):
            gain = discounts[gold[item]] - discounts[predicted[item]]
            if gain:
                wrong += 1
                _add_row(values, start + item, gain, direction, 0)
    return wrong, np.arange(len(weights)), direction.reshape(-1)
