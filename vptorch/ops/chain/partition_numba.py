"""Forward-backward on the CPU. See `partition_torch` for the definition.

A step is a product of exponentiated scores with exponentiated transitions: one exp per tag, not one per pair. Tiny
factors are flushed to zero, and a tag whose sum is too small to be trusted after that is summed exactly instead.
A row of tags is padded to whole vectors, which makes it `pitch` long.
"""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.jit import lanes as v
from vptorch.jit.internals import spread
from vptorch.jit.lanes import LANES
from vptorch.jit.threads import in_shares, inlined, kernel, share_count
from vptorch.ops.arrays import array

FLUSH = -43.0  # the product of two factors above e^FLUSH is a normal float32
_NO_GOLD = np.zeros((0, 0), np.int64)


@inlined
def limits(values: NDArray) -> tuple[float, float]:
    """The log of the smallest factor kept, and the smallest sum that the flushed factors cannot have changed."""
    real = values.dtype.type
    return (real(FLUSH), real(1e-10)) if values.itemsize == 4 else (real(-350), real(1e-130))


@inlined
def exponentiate(source: NDArray, first: int, tags: int, shift: float, target: NDArray, place: int) -> None:
    """Write exp(score + shift) of `tags` scores from `source.flat[first]` on to `target.flat[place]`, flushed."""
    real = source.dtype.type
    for lane in range(0, tags, LANES):
        x = v.add(v.load_first(source, first + lane, tags - lane, real(-np.inf)), v.repeat(real(shift)))
        v.store(target, place + lane, v.where_above(x, limits(source)[0], v.exp(x), real(0)))


@kernel
def _factors(transitions: NDArray) -> tuple[NDArray, float]:
    """exp(transitions − top), with rows padded to whole vectors, and top."""
    tags, real = len(transitions), transitions.dtype.type
    tops = v.repeat(real(-1e30))
    for first in range(0, transitions.size, LANES):
        tops = v.maximum(tops, v.load_first(transitions, first, transitions.size - first, real(-np.inf)))
    top = v.largest(tops)
    factors = np.empty((tags, v.whole_vectors(tags)), real)
    for tag in range(tags):
        exponentiate(transitions, tag * tags, tags, -top, factors, tag * factors.shape[1])
    return factors, top


@inlined
def _sums(weights: NDArray, factors: NDArray, sums: NDArray) -> float:
    """sums = weights @ factors. Returns the smallest."""
    tags, pitch = factors.shape
    real = factors.dtype.type
    low = v.repeat(real(np.inf))
    for lane in range(0, pitch, LANES):
        even = odd = v.repeat(real(0))  # two chains hide the latency of an addition
        for tag in range(1, tags, 2):
            even = v.multiply_add(v.repeat(weights[tag - 1]), v.load(factors, (tag - 1) * pitch + lane), even)
            odd = v.multiply_add(v.repeat(weights[tag]), v.load(factors, tag * pitch + lane), odd)
        if tags % 2:
            even = v.multiply_add(v.repeat(weights[tags - 1]), v.load(factors, (tags - 1) * pitch + lane), even)
        v.store(sums, lane, v.add(even, odd))
        low = v.minimum(low, v.load_first(sums, lane, tags - lane, real(np.inf)))
    return v.smallest(low)


@kernel
def exact_log_sum(scores: NDArray, steps: NDArray, softmax: NDArray) -> float:
    """logsumexp(scores + steps), with the terms' probabilities left in `softmax`."""
    top, total = -np.inf, 0.0
    for tag in range(len(scores)):
        top = max(top, scores[tag] + steps[tag])
    for tag in range(len(scores)):
        gap = scores[tag] + steps[tag] - top
        softmax[tag] = math.exp(gap) if gap > FLUSH else 0
        total += softmax[tag]
    if not total:
        return -np.inf
    for tag in range(len(scores)):
        softmax[tag] /= total
    return top + math.log(total)


@kernel
def _forward_rows(
    emissions: NDArray,
    mask: NDArray,
    transitions: NDArray,
    start: NDArray,
    end: NDArray,
    gold: NDArray,
    totals: NDArray,
    scores: NDArray,
    shares: int,
    share: int,
    team: int,
) -> None:
    """Fill one share's rows of `totals` and `scores`. A row that meets NaN, +inf or an unknown gold tag totals NaN."""
    if team:
        return spread(team, shares)
    batch, length, tags = emissions.shape
    real = emissions.dtype.type
    never, least_sum = real(-np.inf), limits(emissions)[1]
    factors, shift = _factors(transitions)
    pitch = factors.shape[1]
    weights, sums, current = np.empty(pitch, real), np.empty(pitch, real), np.empty(pitch, real)
    spare = np.empty(tags, real)
    start, end = start.copy(), end.copy()  # threads would contend for a shared array's reference count
    sound = v.sum_of(transitions) < np.inf and end.sum() < np.inf

    for row in range(share, batch, shares):
        total, begun, before = 0.0, False, 0
        current[:] = 0
        check = v.repeat(real(0))  # a sum of all scores, which is NaN or +inf if one of them is
        for step in range(length):
            here = (row * length + step) * tags
            if mask[row, step]:
                if begun:
                    exponentiate(current, 0, tags, 0.0, weights, 0)
                    doubtful = _sums(weights, factors, sums) <= least_sum
                    for lane in range(0, pitch, LANES):
                        v.store(current, lane, v.add(v.log(v.load(sums, lane)), v.repeat(shift)))
                    if doubtful:
                        for tag in range(tags):
                            if sums[tag] <= least_sum:
                                current[tag] = exact_log_sum(scores[row, step - 1], transitions[:, tag], spare)
                else:
                    current[:tags] = start
                tops = v.repeat(never)
                for lane in range(0, pitch, LANES):
                    emitted = v.load_first(emissions, here + lane, tags - lane, never)
                    new = v.add(v.load_first(current, lane, tags - lane, never), emitted)
                    v.store(current, lane, new)
                    tops, check = v.maximum(tops, new), v.add(check, new)
                top = v.largest(tops)
                if top > never:
                    total += top
                    for lane in range(0, pitch, LANES):
                        v.store(current, lane, v.add(v.load(current, lane), v.repeat(-top)))
                if len(gold):
                    tag = gold[row, step]
                    if 0 <= tag < tags:
                        total -= (transitions[before, tag] if begun else start[tag]) + emissions[row, step, tag]
                        before = tag
                    else:
                        total = np.nan
                begun = True
            for lane in range(0, pitch, LANES):
                v.store_first(scores, here + lane, tags - lane, v.load(current, lane))
        if begun:
            total += exact_log_sum(current[:tags], end, spare) - (end[before] if len(gold) else 0)
        totals[row] = total if sound and v.total(check) < np.inf else np.nan


@kernel
def _backward_rows(
    row_weights: NDArray,
    scores: NDArray,
    mask: NDArray,
    transitions: NDArray,
    end: NDArray,
    gold: NDArray,
    d_emissions: NDArray,
    d_steps: NDArray,
    shares: int,
    share: int,
    team: int,
) -> None:
    """`d_steps[share]` (tags + 2, tags) receives the gradients for the transitions, the start and the end."""
    if team:
        return spread(team, shares)
    batch, length, tags = scores.shape
    real = scores.dtype.type
    least_sum, gradient, end = limits(scores)[1], np.zeros((tags + 2, tags), real), end.copy()
    factors = _factors(transitions)[0]
    pitch = factors.shape[1]
    transposed, outer = np.zeros((tags, pitch), real), np.zeros((tags, pitch), real)
    transposed[:, :tags] = factors[:, :tags].T
    weights, sums, ratios = np.empty(pitch, real), np.empty(pitch, real), np.empty(pitch, real)
    marginal, earlier, spare = np.zeros(pitch, real), np.zeros(pitch, real), np.empty(tags, real)

    for row in range(share, batch, shares):
        first = 0
        while first < length and not mask[row, first]:
            first += 1
        if first == length:
            continue
        weight, after = row_weights[row], -1
        for tag in range(tags):
            spare[tag] = scores[row, length - 1, tag]
        exact_log_sum(spare, end, marginal)
        for tag in range(tags):
            gradient[tags + 1, tag] += weight * marginal[tag]
        for step in range(length - 1, first - 1, -1):
            if not mask[row, step]:
                continue
            here = (row * length + step) * tags
            for lane in range(0, pitch, LANES):
                v.store_first(
                    d_emissions, here + lane, tags - lane, v.multiply(v.load(marginal, lane), v.repeat(weight))
                )
            if len(gold):
                tag = min(max(gold[row, step], 0), tags - 1)
                d_emissions[row, step, tag] -= weight
                if after < 0:  # the row's last token
                    gradient[tags + 1, tag] -= weight
                else:
                    gradient[tag, after] -= weight
                after = tag
            if step == first:
                break
            for lane in range(0, pitch, LANES):
                v.store(weights, lane, v.load_first(scores, here - tags + lane, tags - lane, real(0)))
            exponentiate(weights, 0, tags, 0.0, weights, 0)
            doubtful = _sums(weights, factors, sums) <= least_sum
            for lane in range(0, pitch, LANES):
                divisor = v.load(sums, lane)
                ratio = v.where_above(divisor, least_sum, v.divide(v.load(marginal, lane), divisor), real(0))
                v.store(ratios, lane, v.where_above(ratio, least_sum * least_sum * real(20), ratio, real(0)))
            _sums(ratios, transposed, earlier)
            for lane in range(0, pitch, LANES):
                v.store(earlier, lane, v.multiply(v.load(earlier, lane), v.load(weights, lane)))
            for tag in range(tags):
                amount = v.repeat(weights[tag] * weight)
                for lane in range(0, pitch, LANES):
                    place = tag * pitch + lane
                    v.store(outer, place, v.multiply_add(amount, v.load(ratios, lane), v.load(outer, place)))
            if doubtful:
                for tag in range(tags):
                    if sums[tag] <= least_sum and marginal[tag] > least_sum * least_sum:
                        exact_log_sum(scores[row, step - 1], transitions[:, tag], spare)
                        for old in range(tags):
                            earlier[old] += spare[old] * marginal[tag]
                            gradient[old, tag] += spare[old] * marginal[tag] * weight
            marginal, earlier = earlier, marginal
        for tag in range(tags):
            gradient[tags, tag] += d_emissions[row, first, tag]
    for old in range(tags):
        for tag in range(tags):
            gradient[old, tag] += outer[old, tag] * factors[old, tag]
    d_steps[share] = gradient


def forward(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor, gold: Tensor | None
) -> tuple[Tensor, Tensor]:
    batch, length, tags = emissions.shape
    values, *inputs = map(array, (emissions, mask, transitions, start, end))
    totals, scores = np.empty(batch, values.dtype), np.empty_like(values)
    arrays = (values, *inputs, _NO_GOLD if gold is None else array(gold), totals, scores)
    in_shares(_forward_rows, share_count(batch, 4 * batch * length * tags**2), *arrays)
    return torch.from_numpy(totals), torch.from_numpy(scores)


def backward(
    weights: Tensor, scores: Tensor, mask: Tensor, transitions: Tensor, end: Tensor, gold: Tensor | None
) -> tuple[Tensor, ...]:
    batch, length, tags = scores.shape
    inputs = tuple(map(array, (weights, scores, mask, transitions, end)))
    shares, real = share_count(batch, 4 * batch * length * tags**2), inputs[1].dtype
    d_emissions, d_steps = np.zeros((batch, length, tags), real), np.zeros((shares, tags + 2, tags), real)
    in_shares(_backward_rows, shares, *inputs, _NO_GOLD if gold is None else array(gold), d_emissions, d_steps)
    total = d_steps[0] if shares == 1 else d_steps.sum(0)
    return tuple(map(torch.from_numpy, (d_emissions, total[:-2], total[-2].copy(), total[-1].copy())))
