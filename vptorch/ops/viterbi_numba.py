"""Viterbi search on the CPU. See `viterbi_torch` for the definition.

The forward pass takes maxima alone, a vector of next tags at a time; the backtrace recomputes the one argmax that it
needs per token. A token's forward scores lie in `groups` rows (one, or one per previous tag) padded to whole vectors.
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.ops.lanes import (
    LANES,
    add,
    first_equal,
    largest,
    load,
    load_first,
    maximum,
    minimum,
    repeat,
    smallest,
    store,
)
from vptorch.ops.threads import array, in_parallel, kernel, parallel_kernel, share_count

PRUNE_FROM = 64  # states; below it, finding the contenders costs more than it saves
at = np.uint64  # an unsigned index spares Numba's check for negative ones
_ALL_LIVE = np.zeros(0, dtype=np.bool_)


@kernel
def search_range(
    emissions: NDArray,
    offsets: NDArray,
    mask: NDArray,
    transitions: NDArray,
    start: NDArray,
    end: NDArray,
    path: NDArray,
    scores: NDArray,
) -> None:
    """Fill `path` and `scores` for the sentences that `offsets` divides. An empty `mask` means all live."""
    real = emissions.dtype.type
    never = real(-np.inf)
    states, tags = transitions.shape
    groups = states // tags
    width = -(-tags // LANES) * LANES
    row = groups * width
    # The predecessor of `group` whose oldest tag is `old` is state `old * groups + group`, at `old * stride + group`.
    stride = width if groups > 1 else 1
    emitted = emissions.shape[1]
    group_emitted = tags if emitted > tags else 0
    prune = states >= PRUNE_FROM

    padded = np.empty((states, width), real)
    lowest, highest = np.empty(states, real), np.empty(states, real)
    for state in range(states):
        low, high = repeat(-never), repeat(never)
        for lane in range(0, width, LANES):
            step = load_first(transitions, state * tags + lane, tags - lane, never)
            store(padded, state * width + lane, step)
            high = maximum(high, step)
            low = minimum(low, load_first(transitions, state * tags + lane, tags - lane, -never))
        lowest[state], highest[state] = smallest(low), largest(high)

    flipped = np.empty((tags if groups == 1 and offsets[-1] - offsets[0] > tags else 0, width), real)
    for tag in range(len(flipped)):  # for the backtrace, where there are tokens enough to pay for it
        for old in range(width):
            flipped[tag, old] = transitions[old, tag] if old < tags else never

    longest = 0
    for sentence in range(len(scores)):
        longest = max(longest, offsets[sentence + 1] - offsets[sentence])
    forward = np.empty(longest * row, real)
    tokens = np.empty(longest, np.int64)
    contenders = np.arange(tags)

    for sentence in range(len(scores)):
        length, total = 0, 0.0
        for token in range(offsets[sentence], offsets[sentence + 1]):
            if len(mask) and not mask[token]:
                path[token] = -1
                continue
            here = length * row
            tops = repeat(never)
            for group in range(groups):
                before = here - row + group
                count = tags
                if prune and length:
                    # Every next tag is sure of `floor`, so a predecessor that cannot reach it never wins.
                    floor = never
                    for old in range(tags):
                        floor = max(floor, forward[at(before + old * stride)] + lowest[at(old * groups + group)])
                    count = 0
                    for old in range(tags):
                        reach = forward[at(before + old * stride)] + highest[at(old * groups + group)]
                        contenders[at(count)] = old
                        count += (reach >= floor) & (reach > never)
                for lane in range(0, width, LANES):
                    if length:
                        best = other = repeat(never)  # two chains hide the latency of a maximum
                        for index in range(0, count, 2):
                            old, next_old = contenders[at(index)], contenders[at(min(index + 1, count - 1))]
                            step = load(padded, (old * groups + group) * width + lane)
                            best = maximum(best, add(repeat(forward[at(before + old * stride)]), step))
                            step = load(padded, (next_old * groups + group) * width + lane)
                            other = maximum(other, add(repeat(forward[at(before + next_old * stride)]), step))
                        best = maximum(best, other)
                    else:
                        best = load_first(start, group * tags + lane, tags - lane, never)
                    emission = token * emitted + group * group_emitted + lane
                    best = add(best, load_first(emissions, emission, tags - lane, never))
                    store(forward, here + group * width + lane, best)
                    tops = maximum(tops, best)
            top = largest(tops)
            if top > never:
                total += top
                for lane in range(here, here + row, LANES):
                    store(forward, lane, add(load(forward, lane), repeat(-top)))
            tokens[length] = token
            length += 1
        if not length:
            scores[sentence] = 0
            continue

        last, group, tag = never, 0, 0
        for last_group in range(groups):
            for last_tag in range(tags):
                score = forward[(length - 1) * row + last_group * width + last_tag] + end[last_group * tags + last_tag]
                if score > last:
                    last, group, tag = score, last_group, last_tag
        scores[sentence] = total + last
        for position in range(length - 1, 0, -1):
            path[tokens[position]] = tag
            before = (position - 1) * row + group
            last, oldest = never, 0
            for lane in range(0, width if len(flipped) else 0, LANES):
                arriving = add(load(forward, before + lane), load(flipped, tag * width + lane))
                score = largest(arriving)
                oldest = lane + first_equal(arriving, score) if score > last else oldest
                last = score if score > last else last
            for old in range(0 if len(flipped) else tags):
                score = forward[at(before + old * stride)] + padded[at(old * groups + group), at(tag)]
                oldest = old if score > last else oldest
                last = score if score > last else last
            group, tag = (oldest, group) if groups > 1 else (0, oldest)
        path[tokens[0]] = tag


@parallel_kernel
def _search_parallel(
    emissions: NDArray,
    offsets: NDArray,
    mask: NDArray,
    transitions: NDArray,
    start: NDArray,
    end: NDArray,
    path: NDArray,
    scores: NDArray,
    cuts: NDArray,
) -> None:
    for share in numba.prange(len(cuts) - 1):
        first, stop = cuts[share], cuts[share + 1]
        search_range(emissions, offsets[first : stop + 1], mask, transitions, start, end, path, scores[first:stop])


def token_cuts(offsets: NDArray, shares: int) -> NDArray:
    """The first sentence of each share, and the end, so that shares have about as many tokens."""
    cuts = offsets.searchsorted(np.arange(shares + 1) * offsets[-1] // shares)
    cuts[-1] = len(offsets) - 1
    return cuts


def search(
    emissions: Tensor, offsets: Tensor, mask: Tensor | None, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    values, bounds, *lattice = map(array, (emissions, offsets, transitions, start, end))
    live = _ALL_LIVE if mask is None else array(mask)
    path, scores = np.zeros(len(values), np.int64), np.empty(len(bounds) - 1, values.dtype)
    arguments = (values, bounds, live, *lattice, path, scores)
    shares = share_count(len(scores), len(path) * lattice[0].size)
    if shares == 1:
        search_range(*arguments)
    else:
        in_parallel(_search_parallel, *arguments, token_cuts(bounds, shares))
    return torch.from_numpy(path), torch.from_numpy(scores)
