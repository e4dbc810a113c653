"""A batch's CRF update on the CPU, for binary features. The CRF's structure defines it in plain torch.

Sentences are taken one at a time, so that their forward and backward scores stay in the cache.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vptorch.jit import lanes as v
from vptorch.jit.internals import spread
from vptorch.jit.lanes import LANES
from vptorch.jit.threads import at, in_shares, inlined, kernel, share_count
from vptorch.ops.chain.fused_numba import empty_batch, first_shared, gather, lowered_emissions, state_after, step_scores
from vptorch.ops.chain.marginals_numba import step_factors, sum_range
from vptorch.ops.chain.tables import Tables
from vptorch.ops.chain.viterbi_numba import own_sentences
from vptorch.ops.matrices import Noise
from vptorch.ops.sparse_numba import Weights

#: Shares are shrunk by this before they are rounded. Weights of zero give probabilities such as 1/128, which would
#: otherwise lie on a tie and go wherever a route's last bit sends them.
TIE_BREAK = 1 - 1e-7


@inlined
def _rounded(share: float, grid: int) -> float:
    return np.rint(share * (grid * TIE_BREAK)) * (1 / grid)


@inlined
def _softmax(scores: NDArray) -> None:
    """Turn `scores`, which are padded to whole vectors with −inf, into probabilities."""
    tops, totals = v.repeat(-np.inf), v.repeat(0.0)
    for lane in range(0, len(scores), LANES):
        tops = v.maximum(tops, v.load(scores, lane))
    top = v.repeat(v.largest(tops))
    for lane in range(0, len(scores), LANES):
        gap = v.subtract(v.load(scores, lane), top)
        weight = v.where_above(gap, -50.0, v.exp(gap), 0.0)
        v.store(scores, lane, weight)
        totals = v.add(totals, weight)
    scale = v.repeat(1 / max(v.total(totals), 1.0))
    for lane in range(0, len(scores), LANES):
        v.store(scores, lane, v.multiply(v.load(scores, lane), scale))


@kernel
def _both_ways(weights: Weights, parts: NDArray, contexts: NDArray, forbidden: NDArray, temperature: float) -> Any:
    """What `sum_range` needs of the shared rows, in float64: for sentences, and for their mirror images."""
    transitions, start, end = step_scores(weights, parts, contexts, forbidden)
    states, tags = transitions.shape
    groups, scale = states // tags, 1 / temperature
    onwards, opening = np.empty((states, tags)), np.empty(states)
    mirrored, closing = np.empty((states, tags)), np.empty(states)
    for group in range(groups):
        for tag in range(tags):
            state, swapped = group * tags + tag, tag * groups + group
            opening[state], closing[swapped] = start[state] * scale, end[state] * scale
            for other in range(tags):
                onwards[state, other] = transitions[state, other] * scale
                mirrored[swapped, other] = transitions[other * groups + group, tag] * scale
    return (onwards, *step_factors(onwards), opening), (mirrored, *step_factors(mirrored), closing)


@kernel
def _residual_share(
    sentences: NDArray,
    bounds: NDArray,
    corpus_ids: NDArray,
    corpus_offsets: NDArray,
    corpus_gold: NDArray,
    kept: NDArray,
    ids: NDArray,
    gold: NDArray,
    weights: Weights,
    parts: NDArray,
    parts_of: NDArray,
    onwards: Any,
    backwards: Any,
    margin: float,
    temperature: float,
    grid: int,
    residual: NDArray,
    all_counts: NDArray,
    wrong: NDArray,
    shares: int,
    share: int,
    team: int,
) -> None:
    """Gather a share of `sentences` to `bounds`, and put its number of wrong tokens in `wrong` (shares,).

    Gold's shares less the expected ones go to `residual` (tokens, columns) for the features, and are added to
    `all_counts` (shares, states + 2, tags) for the contexts.
    """
    if team:
        return spread(team, shares)
    first, stop = own_sentences(bounds, shares, share)
    sentences, bounds, counts = sentences[first:stop], bounds[first : stop + 1], all_counts[share]
    gather(corpus_ids, corpus_offsets, corpus_gold, kept, sentences, bounds, ids, gold)
    mirrored_steps = backwards[0]
    states, tags = mirrored_steps.shape
    groups, columns, mistakes, longest = states // tags, weights.shape[1], 0, 0
    all_emissions = lowered_emissions(ids[bounds[0] : bounds[-1]], gold[bounds[0] :], weights, parts, tags, margin)
    for sentence in range(len(sentences)):
        longest = max(longest, bounds[sentence + 1] - bounds[sentence])
    emissions, mirrored = np.empty((longest, states)), np.empty((longest, states))
    forward, backward = np.empty((longest, states)), np.empty((longest, states))
    marginals, before = np.empty(v.whole_vectors(states)), np.empty(v.whole_vectors(tags))
    of_tags, of_columns, offsets = np.empty(tags), np.empty(columns), np.zeros(2, np.int64)

    for sentence in range(len(sentences)):
        first, length = bounds[sentence], bounds[sentence + 1] - bounds[sentence]
        for place in range(length):
            for group in range(groups):
                for tag in range(tags):
                    score = all_emissions[at(first - bounds[0] + place), at(tag)] * (1 / temperature)
                    emissions[at(place), at(group * tags + tag)] = score
                    mirrored[at(length - 1 - place), at(tag * groups + group)] = score
        offsets[1] = length
        sum_range(emissions, offsets, *onwards, forward)
        sum_range(mirrored, offsets, *backwards, backward)

        gold_state = states  # the start
        for place in range(length):
            right = gold[first + place]
            for group in range(groups):
                for tag in range(tags):
                    state, swapped = group * tags + tag, tag * groups + group
                    onward = backward[at(length - 1 - place), at(swapped)] - emissions[at(place), at(state)]
                    marginals[at(state)] = forward[at(place), at(state)] + onward
            for state in range(states, len(marginals)):
                marginals[state] = -np.inf
            _softmax(marginals)
            for tag in range(tags):
                of_tags[tag] = marginals[tag]
            for group in range(1, groups):
                for tag in range(tags):
                    of_tags[tag] += marginals[at(group * tags + tag)]
            mistakes += _rounded(of_tags[right], grid) <= 0.5

            counts[gold_state, right] += 1
            gold_state = state_after(gold_state, right, states, tags)
            if place == 0:
                for tag in range(tags):
                    counts[states, tag] -= _rounded(of_tags[tag], grid)
            else:
                for lane in range(0, len(marginals), LANES):
                    likely = v.at_least(v.load(marginals, lane), v.repeat(0.5 / grid))
                    while likely:
                        state = lane + v.lowest_bit(likely)
                        likely &= likely - 1  # clears that bit
                        group, tag = divmod(state, tags)
                        for old in range(tags):
                            step = mirrored_steps[at(tag * groups + group), at(old)]
                            before[old] = forward[at(place - 1), at(old * groups + group)] + step
                        for old in range(tags, len(before)):
                            before[old] = -np.inf
                        _softmax(before)
                        _take_shares(before, marginals[state], grid, counts, groups, group, tag)
            if place == length - 1:
                counts[states + 1, right] += 1
                for tag in range(tags):
                    counts[states + 1, tag] -= _rounded(of_tags[tag], grid)

            of_tags[right] -= 1
            if len(parts):
                for column in range(columns):
                    of_columns[column] = 0
                for tag in range(tags):
                    for rank in range(parts_of.shape[1]):
                        if parts_of[tag, rank] >= 0:
                            of_columns[at(parts_of[tag, rank])] += of_tags[tag]
            for column in range(columns):
                excess = of_columns[column] if len(parts) else of_tags[column]
                residual[at(first + place), at(column)] = _rounded(-excess, grid)
    wrong[share] = mistakes


@inlined
def _take_shares(
    before: NDArray, marginal: float, grid: int, counts: NDArray, groups: int, group: int, tag: int
) -> None:
    """Subtract from `counts` the steps into a state, given its `marginal` and the chances of the states `before` it."""
    for lane in range(0, len(before), LANES):
        likely = v.at_least(v.multiply(v.load(before, lane), v.repeat(marginal)), v.repeat(0.5 / grid))
        while likely:
            old = lane + v.lowest_bit(likely)
            likely &= likely - 1
            counts[old * groups + group, tag] -= _rounded(before[old] * marginal, grid)


@kernel
def _direction(
    ids: NDArray, residual: NDArray, counts: NDArray, parts_of: NDArray, contexts: NDArray, weights: Weights
) -> tuple[NDArray, NDArray]:
    """The cells and values of the direction. As in `fused_numba`, padding is written but not counted."""
    columns, shared, most_parts = weights.shape[1], first_shared(weights, contexts), parts_of.shape[1]
    shares = residual.reshape(-1)
    room = np.count_nonzero(shares) * ids.shape[1] + np.count_nonzero(counts) * most_parts * contexts.shape[1] + 1
    cells, values, count = np.empty(room, np.int64), np.empty(room, np.float32), 0
    for token in range(len(ids)):
        for column in range(columns):
            share = residual[token, column]
            if share:
                for slot in range(ids.shape[1]):
                    cells[at(count)], values[at(count)] = np.int64(ids[token, slot]) * columns + column, share
                    count += ids[token, slot] != 0
    for state in range(len(counts)):
        for tag in range(counts.shape[1]):
            if counts[state, tag]:
                for rank in range(most_parts):
                    for slot in range(contexts.shape[1]):
                        cells[count] = (shared + contexts[state, slot]) * columns + parts_of[tag, rank]
                        values[count] = counts[state, tag]
                        count += contexts[state, slot] != 0 and parts_of[tag, rank] >= 0
    return cells[:count], values[:count]


def fused_update(
    ids: NDArray,
    offsets: NDArray,
    gold: NDArray,
    weights: Weights,
    tables: Tables,
    margin: float,
    temperature: float,
    grid: int,
    noise: Noise | None,
    sentences: NDArray,
) -> tuple[int, NDArray, NDArray]:
    """The number of wrong tokens in some `sentences` of a corpus, and the cells and values of their direction."""
    bounds, kept, batch_ids, batch_gold = empty_batch(ids, offsets, noise, sentences)
    residual = np.empty((len(batch_ids), weights.shape[1]), np.float32)
    inputs = ids, offsets, gold, kept, batch_ids, batch_gold, weights, tables.parts, tables.parts_of
    ways = _both_ways(weights, tables.parts, tables.contexts, tables.forbidden, temperature)
    rest = margin, temperature, grid, residual
    shares = share_count(len(sentences), 4 * len(batch_ids) * tables.forbidden.size)
    counts, wrong = np.zeros((shares, *tables.forbidden.shape), np.float32), np.zeros(shares, np.int64)
    in_shares(_residual_share, shares, sentences, bounds, *inputs, *ways, *rest, counts, wrong)
    cells, values = _direction(batch_ids, residual, counts.sum(0), tables.parts_of, tables.contexts, weights)
    return int(wrong.sum()), cells, values
