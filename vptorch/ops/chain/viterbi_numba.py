"""Viterbi search on the CPU. See `viterbi_torch` for the definition.

The forward pass takes maxima alone, a vector of next tags at a time; the backtrace recomputes the one argmax that it
needs per token. A token's forward scores lie in `groups` rows (one, or one per previous tag) padded to whole vectors,
which makes them `pitch` long. The predecessor of `group` whose oldest tag is `old` is state `old * groups + group`,
and lies at `old * stride + group`.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.jit import lanes as v
from vptorch.jit.internals import spread
from vptorch.jit.lanes import LANES
from vptorch.jit.threads import at, in_shares, inlined, kernel, share_count
from vptorch.ops.arrays import array

PRUNE_FROM = 97  # tags, at first order; below it, finding the contenders costs more than it saves
_ALL_LIVE = np.zeros(0, dtype=np.bool_)
#: `np.finfo` in a kernel would make loading it import SciPy's linear algebra.
LOWEST_SINGLE, LOWEST_DOUBLE = float(np.finfo(np.float32).min), float(np.finfo(np.float64).min)


@kernel
def _step_bounds(padded: NDArray, tags: int, lowest: NDArray, highest: NDArray) -> None:
    """Fill in each state's `lowest` and `highest` step to the tags that its group can reach.

    Both are laid out as forward scores are.
    """
    states, pitch = padded.shape
    never = padded.dtype.type(-np.inf)
    groups, reached = states // tags, np.empty(pitch, padded.dtype)
    stride = pitch if groups > 1 else 1
    for place in range(len(lowest)):
        lowest[place] = highest[place] = never
    for group in range(groups):
        for lane in range(0, pitch, LANES):
            best = v.repeat(never)
            for old in range(tags):
                best = v.maximum(best, v.load(padded, (old * groups + group) * pitch + lane))
            v.store(reached, lane, best)
        for old in range(tags):
            low, high = v.repeat(-never), v.repeat(never)
            for lane in range(0, pitch, LANES):
                step = v.load(padded, (old * groups + group) * pitch + lane)
                low = v.minimum(low, v.where_above(v.load(reached, lane), never, step, -never))
                high = v.maximum(high, step)
            highest[old * stride + group] = v.largest(high)
            lowest[old * stride + group] = min(v.smallest(low), v.largest(high))


@inlined
def _advance_contenders(
    forward: NDArray, here: int, padded: NDArray, groups: int, lowest: NDArray, highest: NDArray
) -> None:
    """Fill a token's row of `forward` with the best way to arrive at each state.

    Every next tag of a group is sure of some floor, so a predecessor that cannot reach that floor never wins.
    """
    row, pitch, never = len(lowest), padded.shape[1], forward.dtype.type(-np.inf)
    before, stride = here - row, pitch if groups > 1 else LANES  # from one vector of predecessors to the next
    for lane in range(0, row, LANES):
        v.store(forward, here + lane, v.repeat(never))
    for lane in range(0, stride, LANES):
        floor = v.repeat(forward.dtype.type(LOWEST_SINGLE if forward.itemsize == 4 else LOWEST_DOUBLE))
        for place in range(lane, row, stride):
            floor = v.maximum(floor, v.add(v.load(forward, before + place), v.load(lowest, place)))
        if groups == 1:
            floor = v.repeat(v.largest(floor))
        for number, place in enumerate(range(lane, row, stride)):
            contenders = v.at_least(v.add(v.load(forward, before + place), v.load(highest, place)), floor)
            while contenders:
                bit = v.lowest_bit(contenders)
                contenders &= contenders - 1  # clears that bit
                group, old = (lane + bit, number) if groups > 1 else (0, place + bit)
                score, steps = v.repeat(forward[at(before + place + bit)]), (old * groups + group) * pitch
                for tag in range(0, pitch, LANES):
                    arriving, target = v.add(score, v.load(padded, steps + tag)), here + group * pitch + tag
                    v.store(forward, target, v.maximum(v.load(forward, target), arriving))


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
    forward_out: NDArray,
) -> None:
    """Fill `path`, `scores` and, unless it is empty, `forward_out`. An empty `mask` means that all tokens are live."""
    real = emissions.dtype.type
    never = real(-np.inf)
    states, tags = transitions.shape
    groups = states // tags
    pitch = v.whole_vectors(tags)
    row, stride = groups * pitch, pitch if groups > 1 else 1
    emitted = emissions.shape[1]
    group_emitted = tags if emitted > tags else 0
    many = offsets[-1] - offsets[0] > min(tags, 16)  # tokens enough to pay for tables
    prune = groups > 1 or (tags >= PRUNE_FROM and many)

    padded = np.empty((states, pitch), real)
    for state in range(states):
        for lane in range(0, pitch, LANES):
            v.store(padded, state * pitch + lane, v.load_first(transitions, state * tags + lane, tags - lane, never))
    lowest, highest = np.empty(row, real), np.empty(row, real)
    if prune:
        _step_bounds(padded, tags, lowest, highest)
    use_transposed = groups == 1 and offsets[-1] - offsets[0] > tags  # then the backtrace works on vectors too
    transposed = np.empty((tags if use_transposed else 0, pitch), real)
    for tag in range(len(transposed)):
        for old in range(pitch):
            transposed[tag, old] = transitions[old, tag] if old < tags else never

    longest = 0
    for sentence in range(len(scores)):
        longest = max(longest, offsets[sentence + 1] - offsets[sentence])
    forward, tokens = np.empty(longest * row, real), np.empty(longest, np.int64)

    for sentence in range(len(scores)):
        length, total = 0, 0.0
        for token in range(offsets[sentence], offsets[sentence + 1]):
            if len(mask) and not mask[token]:
                path[token] = -1
                continue
            here, tops = length * row, v.repeat(never)
            if prune and length:
                _advance_contenders(forward, here, padded, groups, lowest, highest)
            for group in range(groups):
                for lane in range(0, pitch, LANES):
                    best = other = v.repeat(never)
                    if not length:
                        best = v.load_first(start, group * tags + lane, tags - lane, never)
                    elif prune:
                        best = v.load(forward, here + group * pitch + lane)
                    else:
                        for old in range(tags):
                            step = v.add(v.repeat(forward[at(here - row + old)]), v.load(padded, old * pitch + lane))
                            best, other = other, v.maximum(best, step)  # two chains hide a maximum's latency
                    emission = v.load_first(
                        emissions, token * emitted + group * group_emitted + lane, tags - lane, never
                    )
                    best = v.add(v.maximum(best, other), emission)
                    v.store(forward, here + group * pitch + lane, best)
                    tops = v.maximum(tops, best)
            top = v.largest(tops)
            if top > never:
                total += top
                for lane in range(here, here + row, LANES):
                    v.store(forward, lane, v.add(v.load(forward, lane), v.repeat(-top)))
            if len(forward_out):
                for group in range(groups):
                    for lane in range(0, pitch, LANES):
                        best = v.load(forward, here + group * pitch + lane)
                        v.store_first(forward_out, token * states + group * tags + lane, tags - lane, best)
            tokens[length] = token
            length += 1
        if not length:
            scores[sentence] = 0
            continue

        last, group, tag = never, 0, 0
        for last_group in range(groups):
            for last_tag in range(tags):
                score = forward[(length - 1) * row + last_group * pitch + last_tag] + end[last_group * tags + last_tag]
                if score > last:
                    last, group, tag = score, last_group, last_tag
        scores[sentence] = total + last
        for position in range(length - 1, 0, -1):
            path[tokens[position]] = tag
            before, last, oldest = (position - 1) * row + group, never, 0
            if use_transposed:
                oldest = _first_largest(forward, before, transposed, tag)
            else:
                for old in range(tags):
                    score = forward[at(before + old * stride)] + padded[at(old * groups + group), at(tag)]
                    if score > last:
                        last, oldest = score, old
            group, tag = (oldest, group) if groups > 1 else (0, oldest)
        path[tokens[0]] = tag


@inlined
def _first_largest(forward: NDArray, before: int, transposed: NDArray, tag: int) -> int:
    """The first predecessor from which `tag` gets its best score. Among NaNs it is any tag, but never padding."""
    pitch, tops, first = transposed.shape[1], v.repeat(forward.dtype.type(-np.inf)), 0
    for lane in range(0, pitch, LANES):
        tops = v.maximum(tops, v.add(v.load(forward, before + lane), v.load(transposed, tag * pitch + lane)))
    tops = v.repeat(v.largest(tops))
    for lane in range(pitch - LANES, -1, -LANES):
        found = v.at_least(v.add(v.load(forward, before + lane), v.load(transposed, tag * pitch + lane)), tops)
        if found:
            first = lane + v.lowest_bit(found)
    return min(first, len(transposed) - 1)


@kernel
def search_small(
    emissions: NDArray, mask: NDArray, transitions: NDArray, start: NDArray, end: NDArray
) -> tuple[NDArray, NDArray, bool]:
    """Tags and scores of padded rows, found on one thread, and whether they are sound.

    They are not if a score may be NaN or +inf, or if a row has no legal path.
    """
    batch, length, tags = emissions.shape
    path, scores = np.empty((batch, length), np.int64), np.empty(batch, emissions.dtype)
    packed, offsets = emissions.reshape(batch * length, tags), np.arange(0, (batch + 1) * length, length)
    search_range(packed, offsets, mask.reshape(-1), transitions, start, end, path.reshape(-1), scores, scores[:0])
    total = v.sum_of(emissions) + v.sum_of(transitions) + v.sum_of(start) + v.sum_of(end)
    return path, scores, total < np.inf and scores.sum() > -np.inf


@inlined
def own_sentences(offsets: NDArray, shares: int, share: int) -> tuple[int, int]:
    """A share's first sentence and the one after its last, so that shares have about as many tokens."""
    first = stop = 0
    for sentence in range(len(offsets) - 1):
        first += offsets[sentence] * shares < offsets[-1] * share
        stop += offsets[sentence] * shares < offsets[-1] * (share + 1)
    return first, stop if share + 1 < shares else len(offsets) - 1


@kernel
def _search_share(
    emissions: NDArray,
    offsets: NDArray,
    lattice: tuple[NDArray, ...],
    scores: NDArray,
    forward_out: NDArray,
    shares: int,
    share: int,
    team: int,
) -> None:
    if team:
        return spread(team, shares)
    first, stop = own_sentences(offsets, shares, share)
    search_range(emissions, offsets[first : stop + 1], *lattice, scores[first:stop], forward_out)


def _search_arrays(
    emissions: NDArray,
    offsets: NDArray,
    mask: NDArray | None,
    transitions: NDArray,
    start: NDArray,
    end: NDArray,
    forward_out: NDArray | None = None,
) -> tuple[NDArray, NDArray]:
    """The tags and scores of packed sentences, found on as many threads as pays."""
    path, scores = np.zeros(len(emissions), np.int64), np.empty(len(offsets) - 1, emissions.dtype)
    lattice = _ALL_LIVE if mask is None else mask, transitions, start, end, path
    if forward_out is None:
        forward_out = scores[:0]
    shares = share_count(len(scores), len(path) * transitions.size)
    in_shares(_search_share, shares, emissions, offsets, lattice, scores, forward_out)
    return path, scores


def search(
    emissions: Tensor, offsets: Tensor, mask: Tensor | None, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    live = None if mask is None else array(mask)
    path, scores = _search_arrays(array(emissions), array(offsets), live, array(transitions), array(start), array(end))
    return torch.from_numpy(path), torch.from_numpy(scores)


def forward_scores(emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor) -> Tensor:
    values, opening = array(emissions), array(start)
    forward = np.zeros((len(values), len(opening)), values.dtype)
    unused_end = opening
    _search_arrays(values, array(offsets), None, array(transitions), opening, unused_end, forward.reshape(-1))
    return torch.from_numpy(forward)
