"""Forward-backward on CUDA. See `partition_torch` for the definition.

The two recursions have one program per row, whose threads each own a tag. What does not depend on the token before is
left to kernels that fill the card.
"""

import triton
import triton.language as tl
from torch import Tensor

from vptorch.ops.launching import contiguous, launch, tile_for, triton_kernel

NEVER = tl.constexpr(float("-inf"))
LOWEST = tl.constexpr(-3e38)  # a finite top for scores that are all −inf


@triton.jit
def _arriving(
    before: tl.tensor, transitions: tl.tensor, tags: tl.tensor, ROWS: tl.constexpr, TILE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """For each tag, the log-sum over previous tags, kept as a finite top and a sum relative to it."""
    new = tl.arange(0, TILE)[None, :]
    top = tl.full((TILE,), LOWEST, before.dtype.element_ty)
    total = tl.zeros((TILE,), before.dtype.element_ty)
    first = 0
    while first < tags:
        old = first + tl.arange(0, ROWS)[:, None]
        edges = tl.load(transitions + old * tags + new, (old < tags) & (new < tags), NEVER)
        edges += tl.load(before + old, old < tags, NEVER)
        higher = tl.maximum(top, tl.max(edges, 0))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(edges - higher[None, :]), 0)
        top = higher
        first += ROWS
    return top, total


@triton.jit
def _first_live(mask: tl.tensor, first: tl.tensor, stop: tl.tensor) -> tl.tensor:
    while tl.load(mask + first, first < stop, 1) == 0:
        first += 1
    return first


@triton_kernel
def _forward(
    emissions: tl.tensor,
    mask: tl.tensor,
    transitions: tl.tensor,
    start: tl.tensor,
    end: tl.tensor,
    gold: tl.tensor,
    totals: tl.tensor,
    scores: tl.tensor,
    length: int,
    tags: int,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    tag = tl.arange(0, TILE)
    is_tag = tag < tags
    current = tl.zeros((TILE,), emissions.dtype.element_ty)
    total = tl.zeros((), tl.float64)
    gold_total = tl.zeros((), tl.float64)
    previous = tl.full((), -1, tl.int64)  # the last gold tag, or 0 if there are none; −1 before the first live token
    token = row * length
    while token < (row + 1) * length:
        if tl.load(mask + token) != 0:
            emitted = tl.load(emissions + token * tags + tag, is_tag, NEVER)
            if previous < 0:
                arriving = tl.load(start + tag, is_tag, NEVER)
            else:
                top, relative = _arriving(scores + (token - 1) * tags, transitions, tags, ROWS, TILE)
                arriving = top + tl.log(relative)
            current = arriving + emitted
            best = tl.max(current, 0)
            best = tl.where(best > NEVER, best, 0)
            current -= best
            total += best.to(tl.float64)
            if gold is None:
                previous = tl.zeros((), tl.int64)
            else:
                given = tl.load(gold + token)
                right = tl.minimum(tl.maximum(given, 0), tags - 1)
                step = tl.load(transitions + previous * tags + right, previous >= 0, 0)
                step += tl.load(start + right, previous < 0, 0)
                step += tl.load(emissions + token * tags + right)
                gold_total += tl.where(right == given, step, float("nan")).to(tl.float64)
                previous = right
        tl.store(scores + token * tags + tag, current, is_tag)
        tl.debug_barrier()  # other threads read these scores for the next token
        token += 1

    if previous >= 0:
        ending = current + tl.load(end + tag, is_tag, NEVER)
        highest = tl.maximum(tl.max(ending, 0), LOWEST)
        total += (highest + tl.log(tl.sum(tl.exp(ending - highest), 0))).to(tl.float64)
        if gold is not None:
            total -= gold_total + tl.load(end + previous).to(tl.float64)
    tl.store(totals + row, total)


@triton_kernel
def _normalisers(
    scores: tl.tensor,
    mask: tl.tensor,
    transitions: tl.tensor,
    tops: tl.tensor,
    sums: tl.tensor,
    tags: int,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """`_arriving` again, for every live token at once."""
    token = tl.program_id(0).to(tl.int64) + 1
    if tl.load(mask + token) != 0:
        top, relative = _arriving(scores + (token - 1) * tags, transitions, tags, ROWS, TILE)
        tag = tl.arange(0, TILE)
        tl.store(tops + token * tags + tag, top, tag < tags)
        tl.store(sums + token * tags + tag, relative, tag < tags)


@triton_kernel
def _backward(
    scores: tl.tensor,
    mask: tl.tensor,
    transposed: tl.tensor,
    end: tl.tensor,
    gold: tl.tensor,
    weights: tl.tensor,
    tops: tl.tensor,
    sums: tl.tensor,
    ratios: tl.tensor,
    d_emissions: tl.tensor,
    d_start: tl.tensor,
    d_end: tl.tensor,
    length: int,
    tags: int,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """`d_emissions` comes zeroed, and `d_start` and `d_end` are (batch, tags). A ratio is a marginal over its sum."""
    row = tl.program_id(0).to(tl.int64)
    tag = tl.arange(0, TILE)
    is_tag = tag < tags
    weight = tl.load(weights + row)
    token = (row + 1) * length - 1
    first = _first_live(mask, row * length, token + 1)

    ending = tl.load(scores + token * tags + tag, is_tag, NEVER) + tl.load(end + tag, is_tag, NEVER)
    marginal = tl.exp(ending - tl.maximum(tl.max(ending, 0), LOWEST))
    marginal = marginal / tl.maximum(tl.sum(marginal, 0), 1) * weight
    gradient = tl.zeros_like(marginal)
    last_gradient = tl.zeros_like(marginal)
    seen = 0
    while token >= first:
        if tl.load(mask + token) != 0:
            gradient = marginal
            if gold is not None:
                gradient -= tl.where(tag == tl.load(gold + token), weight, 0)
            tl.store(d_emissions + token * tags + tag, gradient, is_tag)
            last_gradient = tl.where(seen > 0, last_gradient, gradient)
            seen = 1
            if token > first:
                relative = tl.load(sums + token * tags + tag, is_tag, 0)
                tl.store(ratios + token * tags + tag, tl.where(relative > 0, marginal / relative, 0), is_tag)
                before = tl.load(scores + (token - 1) * tags + tag, is_tag, NEVER)
                tl.debug_barrier()  # every thread reads all the ratios
                marginal = tl.zeros_like(marginal)
                first_new = 0
                while first_new < tags:
                    new = first_new + tl.arange(0, ROWS)[:, None]
                    edges = tl.load(transposed + new * tags + tag[None, :], (new < tags) & is_tag[None, :], NEVER)
                    edges = edges + before[None, :] - tl.load(tops + token * tags + new, new < tags, 0)
                    marginal += tl.sum(tl.exp(edges) * tl.load(ratios + token * tags + new, new < tags, 0), 0)
                    first_new += ROWS
        token -= 1
    tl.store(d_start + row * tags + tag, gradient, is_tag)
    tl.store(d_end + row * tags + tag, last_gradient, is_tag)


@triton_kernel
def _pairs(
    scores: tl.tensor,
    mask: tl.tensor,
    transitions: tl.tensor,
    gold: tl.tensor,
    weights: tl.tensor,
    tops: tl.tensor,
    ratios: tl.tensor,
    d_transitions: tl.tensor,
    length: int,
    tags: int,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A program sums one row's gradient, in `d_transitions` (batch, tags, tags), for some of the previous tags."""
    row = tl.program_id(0).to(tl.int64)
    old = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    new = tl.arange(0, TILE)[None, :]
    is_edge = (old < tags) & (new < tags)
    steps = tl.load(transitions + old * tags + new, is_edge, NEVER)
    total = tl.zeros_like(steps)
    weight = tl.load(weights + row)
    previous = _first_live(mask, row * length, (row + 1) * length)
    token = previous + 1
    while token < (row + 1) * length:
        if tl.load(mask + token) != 0:
            edges = steps + tl.load(scores + (token - 1) * tags + old, old < tags, NEVER)
            edges -= tl.load(tops + token * tags + new, new < tags, 0)
            total += tl.exp(edges) * tl.load(ratios + token * tags + new, new < tags, 0)
            if gold is not None:
                total -= tl.where((old == tl.load(gold + previous)) & (new == tl.load(gold + token)), weight, 0)
            previous = token
        token += 1
    tl.store(d_transitions + row * tags * tags + old * tags + new, total, is_edge)


def _tiles(tags: int, itemsize: int) -> dict[str, int]:
    """The size of a tile of ROWS × TILE scores, and the warps, so that a thread holds up to 128 bytes of it.

    With as many rows as threads, the compiler would lay the threads along the rows, and transpose every tile.
    """
    tile = tile_for(tags)
    warps = min(max(1, tile // 32), 16)
    return {"ROWS": max(1, min(tile, 16 * warps, warps * 4096 // (tile * itemsize))), "TILE": tile, "warps": warps}


def forward(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor, gold: Tensor | None
) -> tuple[Tensor, Tensor]:
    batch, length, tags = emissions.shape
    totals, scores = emissions.new_zeros(batch), emissions.new_empty(emissions.shape)
    if length:
        inputs = contiguous(emissions, mask, transitions, start, end, gold)
        launch(_forward, (batch,), *inputs, totals, scores, length, tags, **_tiles(tags, scores.itemsize))
    return totals, scores


def backward(
    weights: Tensor, scores: Tensor, mask: Tensor, transitions: Tensor, end: Tensor, gold: Tensor | None
) -> tuple[Tensor, ...]:
    batch, length, tags = scores.shape
    d_emissions = scores.new_zeros(scores.shape)
    if not batch or not length:
        return d_emissions, scores.new_zeros(tags, tags), scores.new_zeros(tags), scores.new_zeros(tags)
    weights, scores, mask, transitions, end, gold = contiguous(weights, scores, mask, transitions, end, gold)
    tiles = _tiles(tags, scores.itemsize)
    tops, sums, ratios = scores.new_empty(3, *scores.shape)
    d_start, d_end = scores.new_empty(2, batch, tags)
    d_transitions = scores.new_empty(batch, tags, tags)

    launch(_normalisers, (batch * length - 1,), scores, mask, transitions, tops, sums, tags, **tiles)
    inputs = scores, mask, transitions.T.contiguous(), end, gold, weights, tops, sums
    launch(_backward, (batch,), *inputs, ratios, d_emissions, d_start, d_end, length, tags, **tiles)
    grid = batch, triton.cdiv(tags, tiles["ROWS"])
    launch(_pairs, grid, scores, mask, transitions, gold, weights, tops, ratios, d_transitions, length, tags, **tiles)
    return d_emissions, d_transitions.sum(0), d_start.sum(0), d_end.sum(0)
