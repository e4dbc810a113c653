"""The log-sum recursion over packed sentences on the CPU. `marginals` has the definition.

As in `partition_numba`, a step is a product of exponentiated scores, and a sum too small to be trusted is taken again
exactly. The predecessor of the states in `group` whose oldest tag is `old` is state `old * groups + group`.
"""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.jit import lanes as v
from vptorch.jit.internals import spread
from vptorch.jit.lanes import LANES
from vptorch.jit.threads import at, in_shares, inlined, kernel, share_count
from vptorch.ops.arrays import array
from vptorch.ops.chain.partition_numba import exact_log_sum, exponentiate, limits
from vptorch.ops.chain.viterbi_numba import own_sentences


@kernel
def step_factors(transitions: NDArray) -> tuple[NDArray, NDArray]:
    """The factors exp(transitions − shift), and the shifts: the best step into each state, or −inf if there is none.

    The shifts are (groups, tags), padded to whole vectors. The factors lie in the order in which they are read:
    (groups, vectors of tags, oldest tag, lanes).
    """
    states, tags = transitions.shape
    real = transitions.dtype.type
    groups, pitch, never = states // tags, v.whole_vectors(tags), real(-np.inf)
    factors, shifts = np.empty((groups, pitch // LANES, tags, LANES), real), np.empty((groups, pitch), real)
    for group in range(groups):
        for lane in range(0, pitch, LANES):
            v.store(shifts, group * pitch + lane, v.repeat(never))
        for old in range(tags):
            for lane in range(0, pitch, LANES):
                step = v.load_first(transitions, (old * groups + group) * tags + lane, tags - lane, never)
                v.store(shifts, group * pitch + lane, v.maximum(v.load(shifts, group * pitch + lane), step))
        for old in range(tags):
            for lane in range(0, pitch, LANES):
                step = v.load_first(transitions, (old * groups + group) * tags + lane, tags - lane, never)
                gap = v.subtract(step, v.load(shifts, group * pitch + lane))
                factor = v.where_above(gap, limits(transitions)[0], v.exp(gap), real(0))
                v.store(factors, (group * pitch + lane) * tags + old * LANES, factor)
    return factors, shifts


@inlined
def _weighted_sum(weights: NDArray, factors: NDArray, first: int, tags: int) -> Any:
    """The sum of the vectors from `factors.flat[first]` on, each times its weight.

    `partition_numba._sums` has its own copy of this loop: calling a shared one doubles the time of a backward pass
    over few tags.
    """
    even = odd = v.repeat(factors.dtype.type(0))
    for old in range(1, tags, 2):  # two chains hide the latency of an addition
        even = v.multiply_add(v.repeat(weights[at(old - 1)]), v.load(factors, first + (old - 1) * LANES), even)
        odd = v.multiply_add(v.repeat(weights[at(old)]), v.load(factors, first + old * LANES), odd)
    if tags % 2:
        even = v.multiply_add(v.repeat(weights[at(tags - 1)]), v.load(factors, first + (tags - 1) * LANES), even)
    return v.add(even, odd)


@kernel
def sum_range(
    emissions: NDArray,
    offsets: NDArray,
    transitions: NDArray,
    factors: NDArray,
    shifts: NDArray,
    start: NDArray,
    forward: NDArray,
) -> None:
    """Fill `forward` (tokens, states) between the `offsets`. `emissions` has the same shape."""
    (groups, pitch), tags = shifts.shape, transitions.shape[1]
    real = emissions.dtype.type
    states, never, least_sum = groups * tags, real(-np.inf), limits(emissions)[1]
    before, weights, spare = np.full(pitch, never), np.empty(pitch, real), np.empty(tags, real)
    for sentence in range(len(offsets) - 1):
        for token in range(offsets[sentence], offsets[sentence + 1]):
            here = token * states
            if token == offsets[sentence]:
                for state in range(states):
                    forward[token, state] = start[state]
            else:
                for group in range(groups):
                    top = never
                    for old in range(tags):
                        before[at(old)] = forward[at(token - 1), at(old * groups + group)]
                    for lane in range(0, pitch, LANES):
                        top = max(top, v.largest(v.load(before, lane)))
                    if top == never:
                        for lane in range(0, pitch, LANES):
                            v.store_first(forward, here + group * tags + lane, tags - lane, v.repeat(never))
                        continue
                    exponentiate(before, 0, tags, -top, weights, 0)
                    for lane in range(0, pitch, LANES):
                        sums = _weighted_sum(weights, factors, (group * pitch + lane) * tags, tags)
                        shift = v.load(shifts, group * pitch + lane)
                        arriving = v.add(v.log(sums), v.add(shift, v.repeat(top)))
                        v.store_first(forward, here + group * tags + lane, tags - lane, arriving)
                        doubtful = v.at_least(v.repeat(least_sum), v.where_above(shift, never, sums, real(1)))
                        while doubtful:
                            tag = lane + v.lowest_bit(doubtful)
                            doubtful &= doubtful - 1  # clears that bit
                            steps = transitions[group::groups, tag]
                            forward[token, group * tags + tag] = exact_log_sum(before[:tags], steps, spare)
            _emit(emissions, forward, here, states)


@inlined
def _emit(emissions: NDArray, forward: NDArray, here: int, states: int) -> None:
    """Add a token's emissions to its scores, which begin at `forward.flat[here]`, and recentre them."""
    never = emissions.dtype.type(-np.inf)
    tops = v.repeat(never)
    for lane in range(0, states, LANES):
        emitted = v.load_first(emissions, here + lane, states - lane, never)
        tops = v.maximum(tops, v.add(v.load_first(forward, here + lane, states - lane, never), emitted))
    top = v.largest(tops)
    shift = v.repeat(top if top > never else emissions.dtype.type(0))
    for lane in range(0, states, LANES):
        emitted = v.load_first(emissions, here + lane, states - lane, never)
        scores = v.add(v.load_first(forward, here + lane, states - lane, never), emitted)
        v.store_first(forward, here + lane, states - lane, v.subtract(scores, shift))


@kernel
def _sum_share(emissions: NDArray, offsets: NDArray, rest: Any, shares: int, share: int, team: int) -> None:
    if team:
        return spread(team, shares)
    first, stop = own_sentences(offsets, shares, share)
    sum_range(emissions, offsets[first : stop + 1], *rest)


def forward_sums(emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor) -> Tensor:
    values, bounds, steps = array(emissions), array(offsets), array(transitions)
    forward = np.zeros_like(values)
    rest = steps, *step_factors(steps), array(start), forward
    in_shares(_sum_share, share_count(len(bounds) - 1, len(values) * steps.size), values, bounds, rest)
    return torch.from_numpy(forward)
