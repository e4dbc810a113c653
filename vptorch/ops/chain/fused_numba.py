"""A chain's two hot loops on the CPU, for binary features: decoding from ids, and a batch's update.

`structures.chain.Chain` defines both in plain torch. Here scores never leave the cache, and one call does the work of
dozens of small tensor operations, which is what counts for a single sentence.
"""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from vptorch.jit import lanes as v
from vptorch.jit.lanes import LANES
from vptorch.jit.threads import at, in_parallel, inlined, kernel, parallel_kernel, share_count
from vptorch.ops.chain.tables import Tables
from vptorch.ops.chain.viterbi_numba import search_range, token_cuts
from vptorch.ops.matrices import Noise

AHEAD = 6  # tokens between asking for a row of weights and needing it
_NONE, _NONE_DROPPED = np.zeros(0, np.int64), np.zeros(0, np.int32)


@inlined
def _first_shared(weights: NDArray, contexts: NDArray) -> int:
    return len(weights) - 1 - contexts[-1, 0]  # the end's row is the last


@kernel
def _tag_scores(ids: NDArray, weights: NDArray, parts: NDArray, tags: int) -> NDArray:
    (count, slots), columns, zero = ids.shape, weights.shape[1], np.float32(0)
    scores, sums = np.empty((count, tags), np.float32), np.empty(columns + LANES, np.float32)
    for item in range(count):
        for slot in range(slots if item + AHEAD < count else 0):
            first = np.int64(ids[item + AHEAD, slot]) * columns
            v.prefetch(weights, first)
            v.prefetch(weights, first + columns - 1)
        for lane in range(0, columns, LANES):
            total = v.repeat(zero)
            for slot in range(slots):
                total = v.add(
                    total, v.load_first(weights, np.int64(ids[item, slot]) * columns + lane, columns - lane, zero)
                )
            if len(parts):
                v.store(sums, lane, total)
            else:
                v.store_first(scores, item * tags + lane, tags - lane, total)
        for lane in range(0, tags if len(parts) else 0, LANES):
            total = v.repeat(zero)
            for column in range(columns):
                total = v.multiply_add(
                    v.repeat(sums[column]), v.load_first(parts, column * tags + lane, tags - lane, zero), total
                )
            v.store_first(scores, item * tags + lane, tags - lane, total)
    return scores


@kernel
def _gather(
    ids: NDArray, offsets: NDArray, gold: NDArray, kept: NDArray, sentences: NDArray, bounds: NDArray, batch: Any
) -> None:
    """Copy `sentences` of a corpus to `bounds` in a batch's ids and gold, and leave out the ids that are not `kept`."""
    slots, source, target = ids.shape[1], ids.reshape(-1), batch[0].reshape(-1)
    for place, sentence in enumerate(sentences):
        first, here, length = offsets[sentence], bounds[place], bounds[place + 1] - bounds[place]
        for token in range(length):
            batch[1][here + token] = gold[first + token]
        for entry in range(length * slots):
            target[at(here * slots + entry)] = source[at(first * slots + entry)]
    for entry in range(bounds[0] * slots, min(len(kept), bounds[-1] * slots)):
        target[at(entry)] *= kept[at(entry)]


@kernel
def _decode_range(
    sentences: NDArray,
    bounds: NDArray,
    corpus_ids: NDArray,
    corpus_offsets: NDArray,
    corpus_gold: NDArray,
    kept: NDArray,
    ids: NDArray,
    gold: NDArray,
    weights: NDArray,
    parts: NDArray,
    contexts: NDArray,
    forbidden: NDArray,
    margin: float,
    path: NDArray,
) -> None:
    """Fill `path` within `bounds`, after gathering `ids` and `gold` from any `sentences` of the corpus."""
    _gather(corpus_ids, corpus_offsets, corpus_gold, kept, sentences, bounds, (ids, gold))
    states, tags = len(forbidden) - 2, forbidden.shape[1]
    first, stop = bounds[0], bounds[-1]
    emissions = _tag_scores(ids[first:stop], weights, parts, tags)
    steps = _tag_scores(contexts, weights[_first_shared(weights, contexts) :], parts, tags)
    for token in range(first, stop if margin else first):
        emissions[token - first, gold[token]] -= np.float32(margin)
    start, end, offsets = np.empty(states, np.float32), np.empty(states, np.float32), np.empty(len(bounds), np.int64)
    for row in range(states + 2):
        for tag in range(tags):
            steps[row, tag] += forbidden[row, tag]
    for state in range(states):
        start[state], end[state] = steps[states, state] if state < tags else -np.inf, steps[states + 1, state % tags]
    for sentence in range(len(bounds)):
        offsets[sentence] = bounds[sentence] - first
    scores = np.empty(len(bounds) - 1, np.float32)
    search_range(
        emissions, offsets, np.empty(0, np.bool_), steps[:states], start, end, path[first:stop], scores, scores[:0]
    )


@parallel_kernel
def _decode_parallel(sentences: NDArray, bounds: NDArray, rest: Any, cuts: NDArray) -> None:
    for share in numba.prange(len(cuts) - 1):
        _decode_range(sentences[cuts[share] : cuts[share + 1]], bounds[cuts[share] : cuts[share + 1] + 1], *rest)


def _decode(
    sentences: NDArray,
    bounds: NDArray,
    inputs: tuple[NDArray, ...],
    weights: NDArray,
    tables: Tables,
    margin: float,
) -> NDArray:
    path = np.empty(bounds[-1], np.int64)
    rest = *inputs, weights, tables.parts, tables.contexts, tables.forbidden, margin, path
    if (shares := share_count(len(bounds) - 1, len(path) * tables.forbidden.size)) == 1:
        _decode_range(sentences, bounds, *rest)
    else:
        in_parallel(_decode_parallel, sentences, bounds, rest, token_cuts(bounds, shares))
    return path


def decode(ids: NDArray, offsets: NDArray, weights: NDArray, tables: Tables) -> NDArray:
    """The best tags (tokens,)."""
    return _decode(_NONE, offsets, (ids, offsets, _NONE, _NONE_DROPPED, ids, _NONE), weights, tables, 0.0)


@kernel
def _direction(
    ids: NDArray,
    offsets: NDArray,
    gold: NDArray,
    predicted: NDArray,
    parts_of: NDArray,
    contexts: NDArray,
    weights: NDArray,
) -> tuple[int, NDArray, NDArray]:
    """The wrong tokens' count, and F(gold) − F(predicted) without id 0 and the first shared row, which pad."""
    (tags, most), states = parts_of.shape, len(contexts) - 2
    columns, shared = weights.shape[1], _first_shared(weights, contexts)
    wrong = 0
    for token in range(len(gold)):
        wrong += gold[token] != predicted[token]
    room = 2 * most * wrong * (ids.shape[1] + 4 * contexts.shape[1]) + 1
    cells, values, count = np.empty(room, np.int64), np.empty(room, np.float32), 0
    for sentence in range(len(offsets) - 1):
        right = guess = states
        last = offsets[sentence + 1] - 1
        for token in range(offsets[sentence], last + 1):
            differ = gold[token] != predicted[token]
            for side in range(2 if differ or right != guess else 0):
                tag, other, context = (
                    (predicted[token], gold[token], guess) if side else (gold[token], predicted[token], right)
                )
                for rank in range(most):
                    part = parts_of[tag, rank]
                    if part < 0:
                        break
                    begun, alone = count, differ
                    for other_rank in range(most):
                        alone &= parts_of[other, other_rank] != part
                    for slot in range(ids.shape[1] if alone else 0):
                        cells[count] = np.int64(ids[token, slot]) * columns + part
                        count += ids[token, slot] != 0
                    for slot in range(contexts.shape[1]):
                        cells[count] = (shared + contexts[context, slot]) * columns + part
                        count += contexts[context, slot] != 0
                    if token == last and differ:
                        cells[count] = (shared + contexts[-1, 0]) * columns + part
                        count += 1
                    for place in range(begun, count):
                        values[place] = 1 - 2 * side
            if states > tags:  # at second order the state keeps the tag before, which at the start is tag 0
                right, guess = (
                    right % tags * tags * (right < states) + gold[token],
                    guess % tags * tags * (guess < states) + predicted[token],
                )
            else:
                right, guess = gold[token], predicted[token]
    return wrong, cells[:count], values[:count]


@kernel
def _bounds(offsets: NDArray, sentences: NDArray) -> NDArray:
    bounds = np.zeros(len(sentences) + 1, np.int64)
    for place, sentence in enumerate(sentences):
        bounds[place + 1] = bounds[place] + offsets[sentence + 1] - offsets[sentence]
    return bounds


def fused_update(
    ids: NDArray,
    offsets: NDArray,
    gold: NDArray,
    weights: NDArray,
    tables: Tables,
    margin: float,
    noise: Noise | None,
    sentences: NDArray,
) -> tuple[int, NDArray, NDArray]:
    """The number of wrong tokens in some `sentences` of a corpus, and the cells and values of their direction."""
    bounds = _bounds(offsets, sentences)
    chosen, right = np.empty((tokens := int(bounds[-1]), ids.shape[1]), np.int32), np.empty(tokens, np.int64)
    kept = _NONE_DROPPED if noise is None else noise(chosen.size).numpy()
    path = _decode(sentences, bounds, (ids, offsets, gold, kept, chosen, right), weights, tables, margin)
    return _direction(chosen, bounds, right, path, tables.parts_of, tables.contexts, weights)
