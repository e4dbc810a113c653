"""Exact k-best Viterbi, in plain torch, on the lattice that `viterbi_torch` describes."""

import math

import torch
from torch import Tensor

from vptorch.errors import check_count
from vptorch.ops.checks import check_reachable, checked_lattice
from vptorch.ops.packing import padded_groups
from vptorch.ops.viterbi_torch import GROUP_SCORES, recentre


def _merge(lists: Tensor, steps: Tensor) -> tuple[Tensor, Tensor]:
    """For every target, the k best of `lists[source, rank] + steps[source, target]`.

    `lists` (..., sources, k) is sorted, best first, and `steps` is (..., sources, targets). Only the k sources with the
    best heads can contribute, and the one with p better ones at most k − p entries, so few sums need sorting.
    Returns the scores and their origins, `source * k + rank`, both (..., targets, k).
    """
    sources, k = lists.shape[-2:]
    steps = steps.transpose(-1, -2)
    heads = lists[..., None, :, 0] + steps
    leaders = heads.argsort(dim=-1, descending=True, stable=True)
    pairs = [(place, rank) for place in range(min(k, sources)) for rank in range(k - place)]
    places, ranks = torch.tensor(pairs, device=lists.device).T
    source = leaders[..., places]
    origins = source * k + ranks
    sums = lists.flatten(-2).gather(-1, origins.flatten(-2)).view_as(origins) + steps.expand_as(heads).gather(
        -1, source
    )
    scores, order = sums.sort(dim=-1, descending=True, stable=True)
    return scores[..., :k], origins.gather(-1, order[..., :k])


def _search_padded(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """Tags (batch, k, length) and scores (batch, k)."""
    batch, length, width = emissions.shape
    states, tags = transitions.shape
    groups = states // tags
    steps = transitions.view(tags, groups, tags).transpose(0, 1)
    opening = torch.nn.functional.pad(start[:, None], (0, k - 1), value=-math.inf)
    begun = mask.new_zeros(batch)
    forward = emissions.new_zeros(batch, states, k)
    total = emissions.new_zeros(batch, dtype=torch.float64)
    pointers = []
    for step in range(length):
        live = mask[:, step]
        best, origins = _merge(forward.view(batch, tags, groups, k).transpose(1, 2), steps)
        best = torch.where(begun[:, None, None], best.flatten(1, 2), opening)
        best, top = recentre(best + emissions[:, step].repeat(1, states // width)[:, :, None])
        forward = torch.where(live[:, None, None], best, forward)
        total += torch.where(live, top, 0)
        begun |= live
        pointers.append(origins.flatten(1).int())

    last, entry = (result[:, 0] for result in _merge(forward, end[:, None]))  # an entry is `state * k + rank`
    empty = torch.where(torch.arange(k, device=last.device) == 0, 0.0, -math.inf)
    scores = torch.where(begun[:, None], total[:, None] + last, empty).to(emissions.dtype)
    paths = torch.full((batch, k, length), -1, device=emissions.device)
    for step in reversed(range(length)):
        live, state, origin = mask[:, step, None], entry // k, pointers[step].gather(1, entry)
        paths[:, :, step] = torch.where(live & (scores > -math.inf), state % tags, -1)
        entry = torch.where(live, (origin // k * groups + state // tags) * k + origin % k, entry)
    return paths, scores


def kbest_paths(
    emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """Unchecked search over packed sentences: tags (k, tokens) and scores (sentences, k)."""
    paths = offsets.new_empty(k, len(emissions))
    scores = emissions.new_full((len(offsets) - 1, k), -math.inf)
    scores[:, 0] = 0
    for sentences, tokens, live in padded_groups(offsets, GROUP_SCORES // (transitions.numel() * k)):
        tags, scores[sentences] = _search_padded(emissions[tokens], live, transitions, start, end, k)
        paths[:, tokens[live]] = tags.transpose(0, 1)[:, live]
    return paths, scores


def viterbi_kbest(
    emissions: Tensor,
    transitions: Tensor,
    k: int,
    mask: Tensor | None = None,
    start: Tensor | None = None,
    end: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Find the `k` highest-scoring tag sequences of every row, exactly. The other arguments are `viterbi`'s.

    Returns:
        Tags (batch, k, length) and scores (batch, k), best first; the first path is `viterbi`'s. Where a row has
        fewer than `k` legal paths, the rest have tags of −1 and a score of −inf.
    """
    check_count("k", k)
    emissions, mask, transitions, start, end = checked_lattice(emissions, transitions, mask, start, end)
    live = emissions.new_ones(emissions.shape[:2], dtype=torch.bool) if mask is None else mask
    tags, scores = _search_padded(emissions, live, transitions.contiguous(), start, end, k)
    check_reachable(scores[:, 0])
    return tags, scores
