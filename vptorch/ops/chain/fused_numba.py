"""A chain's two hot loops on the CPU, for binary features: decoding from ids, and a batch's update.

The chain's structure defines both in plain torch. Here scores never leave the cache, and one call does the work of
dozens of small tensor operations, which is what counts for a single sentence.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload
from numpy.typing import NDArray

from vptorch.jit import lanes as v
from vptorch.jit.ahead import compile_ahead
from vptorch.jit.internals import spread
from vptorch.jit.lanes import LANES
from vptorch.jit.threads import OPTIONS, at, in_shares, inlined, kernel, share_count
from vptorch.ops.chain.tables import Tables
from vptorch.ops.chain.viterbi_numba import own_sentences, search_range
from vptorch.ops.matrices import Noise
from vptorch.ops.sparse_numba import Weights, sum_rows

AHEAD = 6  # tokens between asking for a row of weights and needing it
_NONE, _NONE_DROPPED = np.zeros(0, np.int64), np.zeros(0, np.int32)


@inlined
def first_shared(weights: Weights, contexts: NDArray) -> int:
    """The row of the table at which the shared rows begin."""
    return weights.shape[0] - 1 - contexts[-1, 0]  # the end's row is the last


def _dense_scores(ids: NDArray, weights: Any, first_row: int, parts: NDArray, tags: int) -> NDArray:
    weights = weights[first_row:]
    count, slots = ids.shape
    columns, zero = weights.shape[1], np.float32(0)
    scores, sums = np.empty((count, tags), np.float32), np.empty(columns + LANES, np.float32)
    for item in range(count):
        if item + AHEAD < count:
            for slot in range(slots):
                first = np.int64(ids[item + AHEAD, slot]) * columns
                v.prefetch(weights, first)
                v.prefetch(weights, first + columns - 1)
        for lane in range(0, columns, LANES):
            total = v.repeat(zero)
            for slot in range(slots):
                first = np.int64(ids[item, slot]) * columns
                total = v.add(total, v.load_first(weights, first + lane, columns - lane, zero))
            if len(parts):
                v.store(sums, lane, total)
            else:
                v.store_first(scores, item * tags + lane, tags - lane, total)
        if len(parts):
            for lane in range(0, tags, LANES):
                total = v.repeat(zero)
                for column in range(columns):
                    has_part = v.load_first(parts, column * tags + lane, tags - lane, zero)
                    total = v.multiply_add(v.repeat(sums[column]), has_part, total)
                v.store_first(scores, item * tags + lane, tags - lane, total)
    return scores


def _sparse_scores(ids: NDArray, weights: Any, first_row: int, parts: NDArray, tags: int) -> NDArray:
    """Among so many parts a tag has few, so they are listed."""
    scores, sums = np.zeros((len(ids), tags), np.float32), np.empty(weights.shape[1] + LANES, np.float32)
    (columns, holders), starts = parts.nonzero(), np.empty(ids.shape[1], np.int64)
    for item in range(len(ids)):
        sum_rows(weights, ids, item, first_row, sums, starts)
        if len(parts):
            for pair in range(len(columns)):
                scores[item, at(holders[pair])] += sums[at(columns[pair])]
        else:
            for lane in range(0, tags, LANES):
                v.store_first(scores, item * tags + lane, tags - lane, v.load(sums, lane))
    return scores


def _tag_scores(ids: NDArray, weights: Weights, first_row: int, parts: NDArray, tags: int) -> NDArray:
    """The scores (items, tags) of `ids` (items, slots): sums of rows from `first_row` on, then of each tag's parts."""
    raise NotImplementedError("only kernels call this")


@overload(_tag_scores, jit_options=OPTIONS, strict=False)
def _scores_by_kind_of_table(ids: Any, weights: Any, first_row: Any, parts: Any, tags: Any) -> Any:
    return _dense_scores if isinstance(weights, types.Array) else _sparse_scores


@kernel
def emission_scores(ids: NDArray, weights: Weights, parts: NDArray, tags: int) -> NDArray:
    """The scores (tokens, tags) of feature `ids` (tokens, slots)."""
    return _tag_scores(ids, weights, 0, parts, tags)


@kernel
def gather(
    corpus_ids: NDArray,
    corpus_offsets: NDArray,
    corpus_gold: NDArray,
    kept: NDArray,
    sentences: NDArray,
    bounds: NDArray,
    ids: NDArray,
    gold: NDArray,
) -> None:
    """Copy `sentences` of a corpus to `bounds` in a batch's `ids` and `gold`, less the ids that are not `kept`."""
    slots, source, target = ids.shape[1], corpus_ids.reshape(-1), ids.reshape(-1)
    for place, sentence in enumerate(sentences):
        first, here, length = corpus_offsets[sentence], bounds[place], bounds[place + 1] - bounds[place]
        for token in range(length):
            gold[here + token] = corpus_gold[first + token]
        for entry in range(length * slots):
            target[at(here * slots + entry)] = source[at(first * slots + entry)]
    if len(kept):
        for entry in range(bounds[0] * slots, bounds[-1] * slots):
            target[at(entry)] *= kept[at(entry)]


@inlined
def lowered_emissions(
    ids: NDArray, gold: NDArray, weights: Weights, parts: NDArray, tags: int, margin: float
) -> NDArray:
    """The scores (tokens, tags) of `ids` (tokens, slots), less any `margin` at the `gold` tags."""
    emissions = _tag_scores(ids, weights, 0, parts, tags)
    if margin:
        for token in range(len(ids)):
            emissions[token, gold[token]] -= np.float32(margin)
    return emissions


@inlined
def step_scores(
    weights: Weights, parts: NDArray, contexts: NDArray, forbidden: NDArray
) -> tuple[NDArray, NDArray, NDArray]:
    """The transitions (states, tags), start (states,) and end (states,), with −inf for what is forbidden."""
    states, tags = len(forbidden) - 2, forbidden.shape[1]
    steps = _tag_scores(contexts, weights, first_shared(weights, contexts), parts, tags)
    for row in range(states + 2):
        for tag in range(tags):
            steps[row, tag] += forbidden[row, tag]
    start, end = np.empty(states, np.float32), np.empty(states, np.float32)
    for state in range(states):
        start[state] = steps[states, state] if state < tags else -np.inf
        end[state] = steps[states + 1, state % tags]
    return steps[:states], start, end


@kernel
def _decode_share(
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
    contexts: NDArray,
    forbidden: NDArray,
    margin: float,
    path: NDArray,
    shares: int,
    share: int,
    team: int,
) -> None:
    """Fill a share of `path`, after gathering `ids` and `gold` from any `sentences` of the corpus."""
    if team:
        return spread(team, shares)
    first, stop = own_sentences(bounds, shares, share)
    sentences, bounds = sentences[first:stop], bounds[first : stop + 1]
    gather(corpus_ids, corpus_offsets, corpus_gold, kept, sentences, bounds, ids, gold)
    first, stop = bounds[0], bounds[-1]
    emissions = lowered_emissions(ids[first:stop], gold[first:], weights, parts, forbidden.shape[1], margin)
    transitions, start, end = step_scores(weights, parts, contexts, forbidden)
    offsets = np.empty(len(bounds), np.int64)
    for sentence in range(len(bounds)):
        offsets[sentence] = bounds[sentence] - first
    scores = np.empty(len(bounds) - 1, np.float32)
    all_live, no_forward = np.empty(0, np.bool_), scores[:0]
    search_range(emissions, offsets, all_live, transitions, start, end, path[first:stop], scores, no_forward)


def _decode(
    sentences: NDArray,
    bounds: NDArray,
    inputs: tuple[NDArray, ...],
    weights: Weights,
    tables: Tables,
    margin: float,
) -> NDArray:
    """The best tags (tokens,), on as many threads as pays. `inputs` are `_decode_share`'s, `corpus_ids` to `gold`."""
    path = np.empty(bounds[-1], np.int64)
    rest = *inputs, weights, tables.parts, tables.contexts, tables.forbidden, margin, path
    shares = share_count(len(bounds) - 1, len(path) * tables.forbidden.size)
    in_shares(_decode_share, shares, sentences, bounds, *rest)
    return path


def decode(ids: NDArray, offsets: NDArray, weights: Weights, tables: Tables) -> NDArray:
    """The best tags (tokens,) for `ids` (tokens, slots), which `offsets` divide into sentences."""
    return _decode(_NONE, offsets, (ids, offsets, _NONE, _NONE_DROPPED, ids, _NONE), weights, tables, 0.0)


def compile_decoder_ahead() -> None:
    """Have another core compile the decoder for dense tables, which is half of all that a first fit compiles."""
    zeros, ids = np.zeros((3, 1), np.float32), np.zeros((3, 1), np.int32)
    tables = Tables(zeros[:0], None, ids, zeros)
    compile_ahead(_decode_share, lambda: decode(ids, np.array([0, 3]), zeros, tables))


@inlined
def state_after(state: int, tag: int, states: int, tags: int) -> int:
    """The state that `tag` leads to. At second order it keeps the tag before, which at the start is tag 0."""
    if states == tags or state == states:
        return tag
    return state % tags * tags + tag


@kernel
def _direction(
    ids: NDArray,
    offsets: NDArray,
    gold: NDArray,
    predicted: NDArray,
    parts_of: NDArray,
    contexts: NDArray,
    weights: Weights,
) -> tuple[int, NDArray, NDArray]:
    """The number of wrong tokens, and the cells and values of F(gold) − F(predicted).

    Id 0 and context 0 are padding. Their entries are written but not counted, which is quicker than a branch.
    """
    tags, most_parts = parts_of.shape
    states, columns, shared = len(contexts) - 2, weights.shape[1], first_shared(weights, contexts)
    wrong = 0
    for token in range(len(gold)):
        if gold[token] != predicted[token]:
            wrong += 1
    room = 2 * most_parts * wrong * (ids.shape[1] + 4 * contexts.shape[1]) + 1
    cells, values, count = np.empty(room, np.int64), np.empty(room, np.float32), 0
    for sentence in range(len(offsets) - 1):
        gold_state = predicted_state = states  # the start
        last = offsets[sentence + 1] - 1
        for token in range(offsets[sentence], last + 1):
            differ = gold[token] != predicted[token]
            if differ or gold_state != predicted_state:
                for sign in (1, -1):
                    if sign > 0:
                        tag, other_tag, state = gold[token], predicted[token], gold_state
                    else:
                        tag, other_tag, state = predicted[token], gold[token], predicted_state
                    first_entry = count
                    for rank in range(most_parts):
                        part = parts_of[tag, rank]
                        if part < 0:
                            break
                        alone = differ  # the features' updates cancel in a part that both tags have
                        for other_rank in range(most_parts):
                            alone &= parts_of[other_tag, other_rank] != part
                        if alone:
                            for slot in range(ids.shape[1]):
                                cells[count] = np.int64(ids[token, slot]) * columns + part
                                count += ids[token, slot] != 0
                        for slot in range(contexts.shape[1]):
                            cells[count] = (shared + contexts[state, slot]) * columns + part
                            count += contexts[state, slot] != 0
                        if token == last and differ:
                            cells[count] = (shared + contexts[-1, 0]) * columns + part
                            count += 1
                    for entry in range(first_entry, count):
                        values[entry] = sign
            gold_state = state_after(gold_state, gold[token], states, tags)
            predicted_state = state_after(predicted_state, predicted[token], states, tags)
    return wrong, cells[:count], values[:count]


@kernel
def _bounds(offsets: NDArray, sentences: NDArray) -> NDArray:
    """The offsets of some `sentences` of a corpus, once they are copied to a batch."""
    bounds = np.zeros(len(sentences) + 1, np.int64)
    for place, sentence in enumerate(sentences):
        bounds[place + 1] = bounds[place] + offsets[sentence + 1] - offsets[sentence]
    return bounds


def empty_batch(ids: NDArray, offsets: NDArray, noise: Noise | None, sentences: NDArray) -> tuple[NDArray, ...]:
    """What `gather` needs for some `sentences`: their bounds, the draws `kept`, and room for ids and gold."""
    bounds = _bounds(offsets, sentences)
    tokens = int(bounds[-1])
    batch_ids, batch_gold = np.empty((tokens, ids.shape[1]), np.int32), np.empty(tokens, np.int64)
    return bounds, _NONE_DROPPED if noise is None else noise(batch_ids.size).numpy(), batch_ids, batch_gold


def fused_update(
    ids: NDArray,
    offsets: NDArray,
    gold: NDArray,
    weights: Weights,
    tables: Tables,
    margin: float,
    noise: Noise | None,
    sentences: NDArray,
) -> tuple[int, NDArray, NDArray]:
    """The number of wrong tokens in some `sentences` of a corpus, and the cells and values of their direction."""
    bounds, kept, batch_ids, batch_gold = empty_batch(ids, offsets, noise, sentences)
    path = _decode(sentences, bounds, (ids, offsets, gold, kept, batch_ids, batch_gold), weights, tables, margin)
    return _direction(batch_ids, bounds, batch_gold, path, tables.parts_of, tables.contexts, weights)
