"""Viterbi search on CUDA, one program per sentence. See `viterbi_torch` for the definition."""

import torch
import triton
import triton.language as tl
from torch import Tensor


@triton.jit
def _search(
    emissions: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    transitions: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    forward: tl.tensor,
    pointers: tl.tensor,
    path: tl.tensor,
    scores: tl.tensor,
    STATES: tl.constexpr,
    TAGS: tl.constexpr,
    EMITTED: tl.constexpr,
    MASKED: tl.constexpr,
    STATE_TILE: tl.constexpr,
    TAG_TILE: tl.constexpr,
) -> None:
    """`forward` (sentences, 2, states) holds the last two tokens' scores, which are recentred as they are read."""
    real = emissions.dtype.element_ty
    never = float("-inf")
    sentence = tl.program_id(0).to(tl.int64)
    first = tl.load(offsets + sentence)
    stop = tl.load(offsets + sentence + 1)
    forward += sentence * 2 * STATES
    length = tl.zeros((), tl.int32)
    top = tl.zeros((), real)
    total = tl.zeros((), tl.float64)

    token = first
    while token < stop:
        live = tl.load(mask + token) != 0 if MASKED else True
        if live:
            before = forward + ((length + 1) % 2) * STATES
            tops = tl.full((STATE_TILE,), never, real)
            for state_tile in range(0, STATES, STATE_TILE):
                state = state_tile + tl.arange(0, STATE_TILE)
                is_state = state < STATES
                best = tl.full((STATE_TILE,), never, real)
                oldest = tl.zeros((STATE_TILE,), tl.int32)
                if length == 0:
                    best = tl.load(start + state, is_state, never)
                else:
                    for tag_tile in range(0, TAGS, TAG_TILE):
                        old = tag_tile + tl.arange(0, TAG_TILE)[:, None]
                        is_edge = (old < TAGS) & is_state[None, :]
                        edge = old * STATES + state[None, :]
                        arriving = tl.load(before + edge // TAGS, is_edge, never) - top
                        score, index = tl.max(arriving + tl.load(transitions + edge, is_edge, never), 0, True)
                        oldest = tl.where(score > best, tag_tile + index, oldest)
                        best = tl.maximum(score, best)
                best += tl.load(emissions + token * EMITTED + state % EMITTED, is_state, never)
                tl.store(forward + (length % 2) * STATES + state, best, is_state)
                tl.store(pointers + token * STATES + state, oldest.to(pointers.dtype.element_ty), is_state)
                tops = tl.maximum(tops, best)
            top = tl.max(tops, 0)
            top = tl.where(top > never, top, 0).to(real)
            total += top.to(tl.float64)
            length += 1
            tl.debug_barrier()  # other threads read these scores for the next token
        token += 1

    last = tl.full((), never, real)
    current = tl.zeros((), tl.int32)
    for last_tile in range(0, STATES, STATE_TILE):
        final = last_tile + tl.arange(0, STATE_TILE)
        ending = tl.load(forward + ((length + 1) % 2) * STATES + final, (final < STATES) & (length > 0), never) - top
        final_score, final_index = tl.max(ending + tl.load(end + final, final < STATES, never), 0, True)
        current = tl.where(final_score > last, last_tile + final_index, current)
        last = tl.maximum(final_score, last)
    tl.store(scores + sentence, tl.where(length > 0, total + last.to(tl.float64), 0).to(real))

    while token > first:
        token -= 1
        traced = tl.load(mask + token) != 0 if MASKED else True
        tl.store(path + token, tl.where(traced, current % TAGS, -1).to(tl.int64))
        if traced:
            current = tl.load(pointers + token * STATES + current).to(tl.int32) * (STATES // TAGS) + current // TAGS


def constants(states: int, tags: int, emitted: int, masked: bool) -> dict[str, int]:
    """The kernel's compile-time arguments."""
    tiles = {"STATE_TILE": min(triton.next_power_of_2(states), 128), "TAG_TILE": min(triton.next_power_of_2(tags), 32)}
    return {"STATES": states, "TAGS": tags, "EMITTED": emitted, "MASKED": masked, **tiles}


def search(
    emissions: Tensor, offsets: Tensor, mask: Tensor | None, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    (tokens, emitted), (states, tags), sentences = emissions.shape, transitions.shape, len(offsets) - 1
    path, scores = offsets.new_zeros(tokens), emissions.new_zeros(sentences)
    if tokens:
        forward = emissions.new_empty(sentences, 2, states)
        pointers = offsets.new_empty(tokens, states, dtype=torch.uint8 if tags <= 256 else torch.int32)
        inputs = (emissions, offsets, offsets if mask is None else mask, transitions, start, end)
        fixed = constants(states, tags, emitted, mask is not None)
        warps = max(1, fixed["STATE_TILE"] * fixed["TAG_TILE"] // 1024)
        with torch.cuda.device_of(emissions):
            arguments = (*(tensor.contiguous() for tensor in inputs), forward, pointers, path, scores)
            _search[(sentences,)](*arguments, **fixed, num_warps=warps)
    return path, scores
