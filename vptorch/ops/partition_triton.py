"""Forward-backward on CUDA, one program per row. See `partition_torch` for the definition."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vptorch.ops.partition_torch import distribution, step_scores, subtract_path


@triton.jit
def _arriving(
    before: tl.tensor, transitions: tl.tensor, new: tl.tensor, TAGS: tl.constexpr, TILE: tl.constexpr
) -> tl.tensor:
    """For a tile of `new` tags, the log-sum over previous tags, kept as a finite top and a sum relative to it."""
    top = tl.full((TILE,), -3e38, before.dtype.element_ty)
    total = tl.zeros((TILE,), before.dtype.element_ty)
    for tile in range(0, TAGS, TILE):
        old = tile + tl.arange(0, TILE)[:, None]
        edges = tl.load(transitions + old * TAGS + new[None, :], (old < TAGS) & (new[None, :] < TAGS), float("-inf"))
        edges += tl.load(before + old, old < TAGS, float("-inf"))
        higher = tl.maximum(top, tl.max(edges, 0))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(edges - higher[None, :]), 0)
        top = higher
    return top, total


@triton.jit
def _forward(
    emissions: tl.tensor,
    mask: tl.tensor,
    transitions: tl.tensor,
    start: tl.tensor,
    totals: tl.tensor,
    scores: tl.tensor,
    length: int,
    TAGS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    real = emissions.dtype.element_ty
    row = tl.program_id(0).to(tl.int64)
    token = row * length
    seen = tl.zeros((), tl.int32)
    total = tl.zeros((), tl.float64)
    while token < (row + 1) * length:
        live = tl.load(mask + token) != 0
        here = scores + token * TAGS
        tops = tl.full((TILE,), float("-inf"), real)
        for tile in range(0, TAGS, TILE):
            new = tile + tl.arange(0, TILE)
            value = tl.load(here - TAGS + new, (new < TAGS) & (seen > 0), 0)
            if live:
                value = tl.load(start + new, new < TAGS, 0)
                if seen > 0:
                    top, relative = _arriving(here - TAGS, transitions, new, TAGS, TILE)
                    value = top + tl.log(relative)
                value += tl.load(emissions + token * TAGS + new, new < TAGS, float("-inf"))
                tops = tl.maximum(tops, value)
            tl.store(here + new, value, new < TAGS)
        best = tl.max(tops, 0)
        best = tl.where(best > float("-inf"), best, 0).to(real)
        total += best.to(tl.float64)
        seen += live.to(tl.int32)
        tl.debug_barrier()
        for again in range(0, TAGS, TILE):
            tag = again + tl.arange(0, TILE)
            stored = tl.load(here + tag, tag < TAGS)
            tl.debug_barrier()  # several threads may hold one tag, and all must read before any writes
            tl.store(here + tag, stored - best, tag < TAGS)
        tl.debug_barrier()
        token += 1
    tl.store(totals + row, total)


@triton.jit
def _backward(
    scores: tl.tensor,
    follows: tl.tensor,
    transitions: tl.tensor,
    marginals: tl.tensor,
    pairs: tl.tensor,
    length: int,
    TAGS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """`marginals` comes filled at the last position and zero before it; `pairs` (batch, tags, tags) comes zeroed."""
    row = tl.program_id(0).to(tl.int64)
    pairs += row * TAGS * TAGS
    token = (row + 1) * length - 1
    while token > row * length:
        moves = tl.load(follows + token) != 0
        before = scores + (token - 1) * TAGS
        earlier = marginals + (token - 1) * TAGS
        for tile in range(0, TAGS, TILE):
            new = tile + tl.arange(0, TILE)
            marginal = tl.load(earlier + TAGS + new, new < TAGS, 0)
            if moves:
                top, relative = _arriving(before, transitions, new, TAGS, TILE)
                ratio = tl.where(relative > 0, marginal / relative, 0)
                for old_tile in range(0, TAGS, TILE):
                    old = old_tile + tl.arange(0, TILE)
                    edge, is_edge = old[:, None] * TAGS + new[None, :], (old[:, None] < TAGS) & (new[None, :] < TAGS)
                    edges = tl.load(transitions + edge, is_edge, float("-inf"))
                    edges += tl.load(before + old, old < TAGS, float("-inf"))[:, None]
                    joint = tl.exp(edges - top[None, :]) * ratio[None, :]
                    # Only this program adds here, one term at a time, so the order of the sums is fixed.
                    tl.atomic_add(pairs + edge, joint, is_edge, sem="relaxed")
                    tl.atomic_add(earlier + old, tl.sum(joint, 1), old < TAGS, sem="acq_rel")
            else:
                tl.store(earlier + new, marginal, new < TAGS)
            tl.debug_barrier()
        token -= 1


def constants(tags: int) -> dict[str, int]:
    return {"TAGS": tags, "TILE": min(triton.next_power_of_2(tags), 64)}


def _launch(kernel: triton.JITFunction, shape: torch.Size, *tensors: Tensor) -> None:
    fixed = constants(shape[2])
    if shape.numel():
        with torch.cuda.device_of(tensors[0]):
            arguments = (tensor.contiguous() for tensor in tensors)
            kernel[(shape[0],)](*arguments, shape[1], **fixed, num_warps=max(1, fixed["TILE"] ** 2 // 1024))


def forward(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor, tags: Tensor | None
) -> tuple[Tensor, Tensor]:
    totals, scores = emissions.new_zeros(len(emissions), dtype=torch.float64), emissions.new_empty(emissions.shape)
    _launch(_forward, emissions.shape, emissions, mask, transitions, start, totals, scores)
    totals += torch.where(mask.any(1), (scores[:, -1:] + end).logsumexp(2).sum(1), 0)
    if tags is not None:
        totals -= step_scores(emissions, mask, transitions, start, end, tags).double().sum(1)
    return totals.to(emissions.dtype), scores


def backward(
    weights: Tensor, scores: Tensor, mask: Tensor, transitions: Tensor, end: Tensor, tags: Tensor | None
) -> tuple[Tensor, ...]:
    weights = weights * mask.any(1)
    marginals, pairs = scores.new_zeros(scores.shape), scores.new_zeros(len(scores), *transitions.shape)
    marginals[:, -1:] = distribution(scores[:, -1:] + end, 2) * weights[:, None, None]
    _launch(_backward, scores.shape, scores, mask & (mask.cumsum(1) > 1), transitions, marginals, pairs)
    d_start, d_end = marginals[:, :1].sum((0, 1)), marginals[:, -1:].sum((0, 1))
    return subtract_path((marginals.mul_(mask[..., None]), pairs.sum(0), d_start, d_end), weights, mask, tags)
