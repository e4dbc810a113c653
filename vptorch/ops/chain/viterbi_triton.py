"""Viterbi search on CUDA, one program per sentence. See `viterbi_torch` for the definition.

The forward pass keeps scores and no back pointers, since a maximum is far cheaper than its index. The way back then
finds the best predecessor of one state a token.
"""

import math
from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.nn.functional import pad

from vptorch.ops.launching import contiguous, launch, tile_for, triton_kernel

REGISTER_BYTES = 512  # a first-order chain keeps its transitions in registers if a row of them is no larger
NEVER = tl.constexpr(float("-inf"))


@triton.jit
def _largest(scores: tl.tensor) -> tl.tensor:
    """The largest score. Floats are mapped to integers of their order, which a warp compares in one instruction."""
    if scores.dtype == tl.float32:
        bits = scores.to(tl.int32, bitcast=True)
        top = tl.max(bits ^ ((bits >> 31) & 0x7FFFFFFF), 0)
        return (top ^ ((top >> 31) & 0x7FFFFFFF)).to(tl.float32, bitcast=True)
    else:
        return tl.max(scores, 0)


@triton.jit
def _first_largest(scores: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.min(tl.where(scores < _largest(scores), scores.shape[0], index), 0)


@triton.jit
def _is_live(mask: tl.tensor, token: tl.tensor, inside: tl.tensor) -> tl.tensor:
    if mask is None:
        return inside
    else:
        return tl.load(mask + token, inside, 0) != 0


@triton.jit
def _invalid(scores: tl.tensor) -> tl.tensor:
    return ~(scores < float("inf"))


@triton_kernel
def _search_in_registers(
    emissions: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    transitions: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    forward: tl.tensor,
    path: tl.tensor,
    scores: tl.tensor,
    tags: int,
    length: int,
    TILE: tl.constexpr,
) -> None:
    """Without `offsets`, sentences have one `length`. A sentence that meets NaN or +inf gets the score NaN.

    Each loop asks for the next token's values before it works on this one's.
    """
    sentence = tl.program_id(0).to(tl.int64)
    if offsets is None:
        first = sentence * length
        count = length
    else:
        first = tl.load(offsets + sentence)
        count = (tl.load(offsets + sentence + 1) - first).to(tl.int32)
    tag = tl.arange(0, TILE)
    is_tag = tag < tags
    steps = tl.load(transitions + tag[:, None] * tags + tag[None, :], is_tag[:, None] & is_tag[None, :], NEVER)
    arriving = tl.load(start + tag, is_tag, NEVER)
    leaving = tl.load(end + tag, is_tag, NEVER)
    invalid = _invalid(arriving) | _invalid(leaving) | (tl.max(_invalid(steps).to(tl.int32), 0) > 0)

    current = tl.zeros_like(arriving)
    total = tl.zeros((), tl.float64)
    begun = tl.zeros((), tl.int1)
    cell = first * tags
    next_emitted = tl.load(emissions + cell + tag, is_tag & (count > 0), 0)
    next_live = _is_live(mask, first, count > 0)
    place = 0
    while place < count:
        emitted, live = next_emitted, next_live
        place += 1
        next_emitted = tl.load(emissions + cell + tags + tag, is_tag & (place < count), 0)
        next_live = _is_live(mask, first + place, place < count)
        if mask is None or live:
            invalid |= _invalid(emitted)
            current = arriving + emitted
            top = _largest(current)
            top = tl.where(top > NEVER, top, 0)
            current -= top
            tl.store(forward + cell + tag, current, is_tag)
            total += top.to(tl.float64)
            begun = live
            edges = current[:, None] + steps
            if TILE >= 32:  # several short runs of maxima overlap, where one long run would wait on itself
                edges = tl.max(edges.reshape(TILE // 8, 8, TILE), 1)
            arriving = tl.max(edges, 0)
        cell += tags

    if path is not None:
        total = tl.where(begun, total + _largest(current + leaving).to(tl.float64), 0)
        tl.store(scores + sentence, tl.where(tl.max(invalid.to(tl.int32), 0) > 0, float("nan"), total))
        tl.debug_barrier()
        cell -= tags
        next_reached = tl.load(forward + cell + tag, is_tag & (count > 0), NEVER)
        next_live = _is_live(mask, first + count - 1, count > 0)
        while place > 0:
            reached, live = next_reached, next_live
            place -= 1
            cell -= tags
            next_reached = tl.load(forward + cell + tag, is_tag & (place > 0), NEVER)
            next_live = _is_live(mask, first + place - 1, place > 0)
            best = -1
            if mask is None or live:
                best = _first_largest(reached + leaving, tag)
                leaving = tl.load(transitions + tag * tags + best, is_tag, NEVER)
            tl.store(path + first + place, best)


@partial(triton_kernel, aligned="transitions")
def _search_in_tiles(
    emissions: tl.tensor,
    offsets: tl.tensor,
    mask: tl.tensor,
    transitions: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    forward: tl.tensor,
    tops: tl.tensor,
    path: tl.tensor,
    scores: tl.tensor,
    TAGS: tl.constexpr,
    GROUPS: tl.constexpr,
    EMITTED: tl.constexpr,
    PITCH: tl.constexpr,
    ALL_TAGS: tl.constexpr,
    OLD_TILE: tl.constexpr,
    GROUP_TILE: tl.constexpr,
    NEW_TILE: tl.constexpr,
) -> None:
    """A move leads from state (old, group) to state (group, new); at first order there is one group.

    `transitions` is padded to (states, PITCH). A token's scores in `forward` are recentred by its entry in `tops` as
    they are read.
    """
    STATES: tl.constexpr = GROUPS * TAGS
    real = emissions.dtype.element_ty
    sentence = tl.program_id(0).to(tl.int64)
    first = tl.load(offsets + sentence)
    stop = tl.load(offsets + sentence + 1)
    last = first - 1  # the last live token so far
    top = tl.zeros((), real)
    total = tl.zeros((), tl.float64)

    token = first
    while token < stop:
        if _is_live(mask, token, token < stop):
            highest = tl.full((GROUP_TILE, NEW_TILE), NEVER, real)
            for first_group in range(0, GROUPS, GROUP_TILE):
                for first_new in range(0, TAGS, NEW_TILE):
                    group = first_group + tl.arange(0, GROUP_TILE)[:, None]
                    new = first_new + tl.arange(0, NEW_TILE)[None, :]
                    state, is_state = group * TAGS + new, (group < GROUPS) & (new < TAGS)
                    emitted = tl.load(emissions + token * EMITTED + state % EMITTED, is_state, NEVER)
                    if last < first:
                        arriving = tl.load(start + state, is_state, NEVER)
                    else:
                        edges = tl.full((OLD_TILE, GROUP_TILE, NEW_TILE), NEVER, real)
                        for first_old in range(0, TAGS, OLD_TILE):
                            old = first_old + tl.arange(0, OLD_TILE)[:, None, None]
                            source, is_source = old * GROUPS + group[None], (old < TAGS) & (group[None] < GROUPS)
                            step = tl.load(transitions + source * PITCH + new[None], is_source & (new < PITCH), NEVER)
                            before = tl.load(forward + last * STATES + source, is_source, NEVER) - top
                            edges = tl.maximum(edges, before + step)
                        arriving = tl.max(edges, 0)
                    tl.store(forward + token * STATES + state, arriving + emitted, is_state)
                    highest = tl.maximum(highest, arriving + emitted)
            top = _largest(tl.max(highest, 0))
            top = tl.where(top > NEVER, top, 0)
            tl.store(tops + token, top)
            total += top.to(tl.float64)
            last = token
            tl.debug_barrier()  # other threads read these scores for the next token
        token += 1

    if path is not None:
        tag = tl.arange(0, ALL_TAGS)
        best = tl.full((), NEVER, real)
        current = 0
        for first_final in range(0, STATES, ALL_TAGS):
            final = first_final + tag
            ending = tl.load(forward + last * STATES + final, (final < STATES) & (last >= first), NEVER) - top
            ending += tl.load(end + final, final < STATES, NEVER)
            if _largest(ending) > best:
                best = _largest(ending)
                current = first_final + _first_largest(ending, tag)
        tl.store(scores + sentence, tl.where(last >= first, total + best.to(tl.float64), 0))

        while token > first:
            token -= 1
            live = _is_live(mask, token, token >= first)
            if live & (token < last):
                sources = tag * GROUPS + current // TAGS
                reached = tl.load(forward + token * STATES + sources, tag < TAGS, NEVER) - tl.load(tops + token)
                reached += tl.load(transitions + sources * PITCH + current % TAGS, tag < TAGS, NEVER)
                current = _first_largest(reached, tag) * GROUPS + current // TAGS
            tl.store(path + token, tl.where(live, current % TAGS, -1))


def _fits_registers(transitions: Tensor) -> bool:
    states, tags = transitions.shape
    return states == tags and tags * transitions.itemsize <= REGISTER_BYTES


def _in_registers(*tensors: Tensor | None, sentences: int, tags: int, length: int = 0) -> None:
    """Launch `_search_in_registers`, with a thread for the transitions into each tag."""
    tile = tile_for(tags)
    launch(_search_in_registers, (sentences,), *tensors, tags, length, TILE=tile, warps=max(1, tile // 32))


def _tiles(groups: int, tags: int, itemsize: int) -> dict[str, int]:
    """The tile sizes and warps for `_search_in_tiles`.

    A thread holds up to 128 bytes of a tile. At second order, few old tags a tile spare it a change of layout.
    """
    new_tile = min(tile_for(tags), 512)
    if groups == 1:
        group_tile, old_tile, warps = 1, 128 // itemsize, new_tile // 32
    else:
        group_tile, old_tile = min(tile_for(groups), 1024 // new_tile), 2
        warps = max(1, group_tile * new_tile // 256)
    return {"OLD_TILE": old_tile, "GROUP_TILE": group_tile, "NEW_TILE": new_tile, "warps": warps}


def search_into(
    emissions: Tensor,
    offsets: Tensor,
    mask: Tensor | None,
    transitions: Tensor,
    start: Tensor,
    end: Tensor,
    path: Tensor | None,
) -> tuple[Tensor, Tensor | None, Tensor]:
    """Fill any `path` up to the last offset.

    Returns forward scores (tokens, states), the tops (tokens,) to take from them if that is not done yet, and the
    paths' scores (sentences,).
    """
    tokens, emitted = emissions.shape
    states, tags = transitions.shape
    sentences = len(offsets) - 1
    forward, scores = emissions.new_empty(tokens, states), emissions.new_empty(sentences)
    if _fits_registers(transitions):
        inputs = contiguous(emissions, offsets, mask, transitions, start, end)
        _in_registers(*inputs, forward, path, scores, sentences=sentences, tags=tags)
        return forward, None, scores
    tops = emissions.new_empty(tokens)
    pitch = tags + -tags % 4  # so that rows are read four numbers at a time
    inputs = contiguous(emissions, offsets, mask, pad(transitions, (0, pitch - tags), value=-math.inf), start, end)
    sizes = {"TAGS": tags, "GROUPS": states // tags, "EMITTED": emitted, "PITCH": pitch, "ALL_TAGS": tile_for(tags)}
    tiles = _tiles(states // tags, tags, emissions.itemsize)
    launch(_search_in_tiles, (sentences,), *inputs, forward, tops, path, scores, **sizes, **tiles)
    return forward, tops, scores


def search(
    emissions: Tensor, offsets: Tensor, mask: Tensor | None, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    path = offsets.new_zeros(len(emissions))
    return path, search_into(emissions, offsets, mask, transitions, start, end, path)[2]


def forward_scores(emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor) -> Tensor:
    forward, tops, _ = search_into(emissions, offsets, None, transitions, start, start, None)
    return forward if tops is None else forward.sub_(tops[:, None])


def search_padded(
    emissions: Tensor, mask: Tensor | None, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    """Tags and scores as the definition gives them, except that an input of NaN or +inf makes a path's score NaN."""
    batch, length, tags = emissions.shape
    if not _fits_registers(transitions):
        offsets = torch.arange(0, (batch + 1) * length, length, device=emissions.device)
        live = None if mask is None else mask.flatten()
        path, scores = search(emissions.flatten(0, 1), offsets, live, transitions, start, end)
        highest = torch.stack([part.detach().amax() for part in (emissions, transitions, start, end)]).amax()
        return path.view(batch, length), scores.where(highest < math.inf, math.nan)
    inputs = contiguous(emissions, None, mask, transitions, start, end)
    path, scores = emissions.new_empty(batch, length, dtype=torch.int64), emissions.new_empty(batch)
    forward = emissions.new_empty(emissions.shape)
    _in_registers(*inputs, forward, path, scores, sentences=batch, tags=tags, length=length)
    return path, scores
