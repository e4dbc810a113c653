"""A chain's update on CUDA, for binary features. The chain's structure defines it in plain torch.

A batch lies in a buffer of fixed capacity, and only the kernels read how much of that it fills. So the host never
waits, and a CUDA graph can replay the launches.
"""

import math

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from vptorch.ops.chain.tables import Tables
from vptorch.ops.chain.viterbi_triton import search_into
from vptorch.ops.launching import contiguous, launch, tile_for, triton_kernel
from vptorch.ops.matrices import Update


@triton_kernel
def _gather(
    corpus_ids: tl.tensor,
    corpus_offsets: tl.tensor,
    corpus_gold: tl.tensor,
    examples: tl.tensor,
    offsets: tl.tensor,
    draws: tl.tensor,
    first_draw: tl.tensor,
    ids: tl.tensor,
    gold: tl.tensor,
    places: tl.tensor,
    wrong: tl.tensor,
    slots: int,
    period: int,
    BLOCK: tl.constexpr,
) -> None:
    """Copy a sentence to the batch, less the ids that draw a 0, and note each token's place in it."""
    sentence = tl.program_id(0)
    source = tl.load(corpus_offsets + tl.load(examples + sentence))
    first = tl.load(offsets + sentence)
    length = tl.load(offsets + sentence + 1) - first
    tl.store(wrong, 0, sentence == 0)
    done = tl.zeros((), tl.int64)
    while done < length * tl.maximum(slots, 1):
        entry = done + tl.arange(0, BLOCK)
        is_entry, is_token = entry < length * slots, entry < length
        feature = tl.load(corpus_ids + source * slots + entry, is_entry)
        if draws is not None:
            feature *= tl.load(draws + ((tl.load(first_draw) + first * slots + entry) & (period - 1)), is_entry)
        tl.store(ids + first * slots + entry, feature, is_entry)
        tl.store(gold + first + entry, tl.load(corpus_gold + source + entry, is_token), is_token)
        tl.store(places + first + entry, entry, is_token)
        done += BLOCK


@triton.jit
def _sum_rows(
    ids: tl.tensor,
    slots: tl.tensor,
    weights: tl.tensor,
    columns: tl.tensor,
    sums: tl.tensor,
    SLOT_TILE: tl.constexpr,
    COLUMN_TILE: tl.constexpr,
) -> None:
    """Write to `sums` the sum of the rows of `weights` that one item's `ids` name."""
    first_column = 0
    while first_column < columns:
        column = first_column + tl.arange(0, COLUMN_TILE)
        total = tl.zeros((COLUMN_TILE,), tl.float32)
        first_slot = 0
        while first_slot < slots:
            slot = first_slot + tl.arange(0, SLOT_TILE)[:, None]
            row = tl.load(ids + slot, slot < slots, 0).to(tl.int64)
            total += tl.sum(tl.load(weights + row * columns + column[None, :], (row > 0) & (column < columns), 0), 0)
            first_slot += SLOT_TILE
        tl.store(sums + column, total, column < columns)
        first_column += COLUMN_TILE


@triton_kernel
def _tag_scores(
    ids: tl.tensor,
    gold: tl.tensor,
    filled: tl.tensor,
    weights: tl.tensor,
    shared: tl.tensor,
    parts_of: tl.tensor,
    contexts: tl.tensor,
    forbidden: tl.tensor,
    sums: tl.tensor,
    scores: tl.tensor,
    margin: float,
    capacity: int,
    slots: int,
    context_slots: int,
    columns: int,
    tags: int,
    MOST_PARTS: tl.constexpr,
    SLOT_TILE: tl.constexpr,
    COLUMN_TILE: tl.constexpr,
    TAG_TILE: tl.constexpr,
) -> None:
    """A program scores one row: the first `capacity` rows are tokens, and the rest contexts, which read `shared`."""
    row = tl.program_id(0).to(tl.int64)
    context = row - capacity
    is_token = row < tl.load(filled)
    if is_token | (context >= 0):
        if is_token:
            _sum_rows(ids + row * slots, slots, weights, columns, sums + row * columns, SLOT_TILE, COLUMN_TILE)
        else:
            rows = contexts + context * context_slots
            _sum_rows(rows, context_slots, shared, columns, sums + row * columns, SLOT_TILE, COLUMN_TILE)
        right = tl.load(gold + row, is_token, -1)
        tl.debug_barrier()  # other threads wrote the sums
        first_tag = 0
        while first_tag < tags:
            tag = first_tag + tl.arange(0, TAG_TILE)
            score = tl.load(forbidden + context * tags + tag, (context >= 0) & (tag < tags), 0)
            for rank in tl.static_range(MOST_PARTS):
                part = tl.load(parts_of + tag * MOST_PARTS + rank, tag < tags, -1)
                score += tl.load(sums + row * columns + part, part >= 0, 0)
            tl.store(scores + row * tags + tag, tl.where(tag == right, score - margin, score), tag < tags)
            first_tag += TAG_TILE


@triton.jit
def _state_before(path: tl.tensor, token: tl.tensor, place: tl.tensor, states: tl.tensor, tags: tl.tensor) -> tl.tensor:
    """The state before a token, or `states` at the start. At second order, tag 0 stands before a sentence."""
    older = tl.load(path + token - 2, (place > 1) & (states > tags), 0)
    return tl.where(place > 0, older * tags + tl.load(path + token - 1, place > 0, 0), states)


@triton_kernel
def _direction(
    ids: tl.tensor,
    gold: tl.tensor,
    predicted: tl.tensor,
    places: tl.tensor,
    filled: tl.tensor,
    parts_of: tl.tensor,
    contexts: tl.tensor,
    cells: tl.tensor,
    values: tl.tensor,
    wrong: tl.tensor,
    features: int,
    slots: int,
    context_slots: int,
    columns: int,
    states: int,
    tags: int,
    MOST_PARTS: tl.constexpr,
    PART_TILE: tl.constexpr,
    ROW_TILE: tl.constexpr,
) -> None:
    """A token has an entry for each side, each part of that side's tag, and each of its features, contexts and end."""
    token = tl.program_id(0).to(tl.int64)
    live = token < tl.load(filled)
    place = tl.load(places + token, live, 0)
    is_last = tl.load(places + token + 1, token + 1 < tl.load(filled), 0) == 0
    right, guess = tl.load(gold + token, live, 0), tl.load(predicted + token, live, 0)
    right_state = _state_before(gold, token, place, states, tags)
    guess_state = _state_before(predicted, token, place, states, tags)
    differ = right != guess
    all_slots = slots + context_slots + 1
    cells += token * 2 * MOST_PARTS * all_slots
    values += token * 2 * MOST_PARTS * all_slots
    if differ | (right_state != guess_state):
        tl.atomic_add(wrong, 1, differ, sem="relaxed")
        rank = tl.arange(0, PART_TILE)[:, None]
        for side in tl.static_range(2):
            own = guess if side else right
            other = right if side else guess
            state = guess_state if side else right_state
            part = tl.load(parts_of + own * MOST_PARTS + rank, rank < MOST_PARTS, -1)
            alone = part >= 0  # the features' updates cancel in a part that both tags have
            for other_rank in tl.static_range(MOST_PARTS):
                alone &= part != tl.load(parts_of + other * MOST_PARTS + other_rank)
            first_slot = 0
            while first_slot < all_slots:
                slot = first_slot + tl.arange(0, ROW_TILE)[None, :]
                feature = tl.load(ids + token * slots + slot, slot < slots, 0)
                is_context, is_end = (
                    (slot >= slots) & (slot < all_slots - 1),
                    differ & is_last & (slot == all_slots - 1),
                )
                shared = tl.load(contexts + state * context_slots + slot - slots, is_context, 0)
                shared = tl.where(is_end, tl.load(contexts + (states + 1) * context_slots), shared)
                moves = tl.where(slot < slots, (feature > 0) & alone, (shared > 0) & (part >= 0))
                row = tl.where(slot < slots, feature, features + shared).to(tl.int64)
                entry = (side * MOST_PARTS + rank) * all_slots + slot
                tl.store(cells + entry, row * columns + part, moves)
                tl.store(values + entry, tl.where(moves, 1 - 2 * side, 0), (rank < MOST_PARTS) & (slot < all_slots))
                first_slot += ROW_TILE
    else:
        cleared = 0
        while cleared < 2 * MOST_PARTS * all_slots:
            unused = cleared + tl.arange(0, 4 * ROW_TILE)
            tl.store(values + unused, 0, unused < 2 * MOST_PARTS * all_slots)
            cleared += 4 * ROW_TILE


def fused_update(
    corpus: tuple[Tensor, Tensor, Tensor],
    examples: Tensor,
    offsets: Tensor,
    capacity: int,
    weights: Tensor,
    features: int,
    tables: Tables,
    margin: float,
    draws: tuple[Tensor, Tensor] | None,
) -> tuple[Tensor, Update]:
    """The number of wrong tokens in some `examples`, and their direction. A value of 0 leaves its cell undefined.

    Args:
        corpus: The corpus's ids (tokens, slots), offsets and gold tags.
        examples: (batch,) numbers of sentences.
        offsets: (batch + 1,) the offsets of those sentences in the batch.
        capacity: At least the number of their tokens.
        weights: The table: the features' rows, then the shared rows.
        features: The number of the features' rows.
        tables: The chain's tables, as tensors on the card.
        margin: The amount by which gold scores are lowered.
        draws: For dropout, a cycle of 0/1 draws whose length is a power of two, and the place of the first to read.
    """
    corpus_ids, corpus_offsets, corpus_gold = contiguous(*corpus)
    _, parts_of, contexts, forbidden = tables
    tags, most_parts = parts_of.shape
    rows, context_slots = contexts.shape
    slots, columns, states, filled = corpus_ids.shape[1], weights.shape[1], rows - 2, offsets[-1:]

    ids = corpus_ids.new_empty(capacity, slots)
    gold, predicted = offsets.new_empty(2, capacity)
    places, wrong = offsets.new_empty(capacity, dtype=torch.int32), offsets.new_empty(())
    cycle, first_draw = draws or (None, None)
    source = corpus_ids, corpus_offsets, corpus_gold, examples, offsets, cycle, first_draw
    period = 0 if cycle is None else len(cycle)
    launch(_gather, (len(examples),), *source, ids, gold, places, wrong, slots, period, BLOCK=1024, warps=4)

    sums, scores = weights.new_empty(capacity + rows, columns), weights.new_empty(capacity + rows, tags)
    column_tile = min(tile_for(columns), 64)
    launch(
        _tag_scores,
        (capacity + rows,),
        *(ids, gold, filled, weights, weights[features:], parts_of, contexts, forbidden, sums, scores),
        *(float(margin), capacity, slots, context_slots, columns, tags),
        MOST_PARTS=most_parts,
        SLOT_TILE=min(64, 1024 // column_tile),
        COLUMN_TILE=column_tile,
        TAG_TILE=min(tile_for(tags), 256),
    )

    start, end = scores[-2], scores[-1]
    if states > tags:
        start, end = pad(start, (0, states - tags), value=-math.inf), end.repeat(tags)
    search_into(scores[:capacity], offsets, None, scores[capacity:-2], start, end, predicted)

    entries = capacity * 2 * most_parts * (slots + context_slots + 1)
    cells = offsets.new_empty(entries, dtype=torch.int32 if weights.numel() < 1 << 31 else torch.int64)
    values = offsets.new_empty(entries, dtype=torch.int8)
    launch(
        _direction,
        (capacity,),
        *(ids, gold, predicted, places, filled, parts_of, contexts, cells, values, wrong),
        *(features, slots, context_slots, columns, states, tags),
        MOST_PARTS=most_parts,
        PART_TILE=tile_for(most_parts),
        ROW_TILE=64,
    )
    return wrong, Update(cells, values)
