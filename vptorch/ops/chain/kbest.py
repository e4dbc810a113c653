"""Exact k-best Viterbi, on the lattice that `viterbi_torch` describes.

A forward score is the best that any beginning can add to a path's end. So a beam of k ends, grown backwards, loses no
path that belongs among the k best. An end's lag is how far its best completion lies below the best path.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from vptorch.ops.chain.checks import check_path_count, check_reachable, checked_lattice
from vptorch.ops.chain.viterbi import forward_scores_by, search_by
from vptorch.ops.chain.viterbi_torch import GROUP_SCORES
from vptorch.ops.packing import offsets_of, padded_groups

TRIM_FROM = 64  # ends; a narrower beam is not worth the wait for a device to count those that exist


class Beam(NamedTuple):
    """The best paths of some `sentences` (batch,), whose `tokens` and `live` mask (batch, length) are padded in front.

    `tags` is (batch, paths, length) and `scores` (batch, paths). A path that does not exist has −1 and −inf.
    """

    sentences: Tensor
    tokens: Tensor
    live: Tensor
    tags: Tensor
    scores: Tensor


def _extended(lags: Tensor, arriving: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Up to `k` best extensions of a beam: their lags, the ends that they extend, and their choices, all (batch, new).

    `lags` is (batch, ends), best first, and `arriving` (batch, ends, choices) scores each way into each end.
    """
    top, first = arriving.max(2, keepdim=True)
    totals = (arriving - top.nan_to_num(neginf=0.0) + lags[..., None]).flatten(1)
    totals.scatter_(1, first[:, 0], math.inf)  # among equals, the first path must be Viterbi's
    width = min(k, totals.shape[1])
    if width > max(lags.shape[1], TRIM_FROM):
        width = min(width, max(lags.shape[1], int((totals > -math.inf).sum(1).max())))
    totals, places = totals.topk(width)
    return torch.cat([lags[:, :1], totals[:, 1:]], 1), places // arriving.shape[2], places % arriving.shape[2]


def _walk_back(
    forward: Tensor, tokens: Tensor, live: Tensor, steps: Tensor, end: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """Tags (batch, paths, length) and lags (batch, paths), for `tokens` (batch, length) that are padded in front."""
    states, tags = steps.shape
    groups, into = states // tags, steps.view(tags, states).T.contiguous()
    oldest = torch.arange(tags, device=steps.device) * groups
    lags, parent, state = _extended(end.new_zeros(len(tokens), 1), (forward[tokens[:, -1]] + end)[:, None], k)
    trail, same = [(parent, state)], torch.arange(lags.shape[1], device=steps.device)
    for token, going in zip(tokens.flip(1).T[1:], live.flip(1).T[1:, :, None], strict=True):
        before = forward[token].view(-1, tags, groups).transpose(1, 2)
        before = before if groups == 1 else before.gather(1, (state // tags)[..., None].expand(-1, -1, tags))
        longer, parent, old = _extended(lags, before + into[state], k)
        if growth := longer.shape[1] - lags.shape[1]:
            lags = pad(lags, (0, growth), value=-math.inf)
            same = torch.arange(lags.shape[1], device=steps.device)
        lags, state = longer.where(going, lags), oldest[old] + state.gather(1, parent) // tags
        trail.append((parent.where(going, same.clamp(max=len(same) - growth - 1)), state))
    paths, rank = [], same.expand_as(lags)
    for parent, state in reversed(trail):
        paths.append(state.gather(1, rank) % tags)
        rank = parent.gather(1, rank)
    return torch.stack(paths, 2).masked_fill_((lags == -math.inf)[..., None], -1), lags


def kbest_beams(
    emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor, k: int, backend: str = "auto"
) -> Iterator[Beam]:
    """Unchecked search over packed sentences, leaving out empty ones. A beam grows only as paths are found."""
    forward = forward_scores_by(backend)(emissions, offsets, transitions, start)
    best = search_by(backend)(emissions, offsets, None, transitions, start, end)[1]
    for sentences, tokens, live in padded_groups(offsets, GROUP_SCORES // (k * transitions.shape[1])):
        tokens, live = ((offsets[sentences] + offsets[sentences + 1] - 1)[:, None] - tokens).flip(1), live.flip(1)
        tags, lags = _walk_back(forward, tokens, live, transitions.contiguous(), end, k)
        yield Beam(sentences, tokens, live, tags, lags + best[sentences, None])


def kbest_paths(
    emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """`kbest_beams` as tags (k, tokens) and scores (sentences, k)."""
    paths, scores = offsets.new_full((k, len(emissions)), -1), emissions.new_full((len(offsets) - 1, k), -math.inf)
    scores[:, 0] = 0
    for beam in kbest_beams(emissions, offsets, transitions, start, end, k):
        found = beam.scores.shape[1]
        scores[beam.sentences, :found] = beam.scores
        paths[:found, beam.tokens[beam.live]] = beam.tags.transpose(0, 1)[:, beam.live]
    return paths, scores


@torch.library.custom_op("vptorch::kbest_rows", mutates_args=())
def _kbest_rows(
    emissions: Tensor, live: Tensor, transitions: Tensor, start: Tensor, end: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """`kbest_paths` for padded rows. As an operator, it can be compiled although its shapes depend on the mask."""
    paths, scores = kbest_paths(emissions[live], offsets_of(live.sum(1)), transitions, start, end, k)
    return paths.new_full((k, *live.shape), -1).masked_scatter_(live, paths).transpose(0, 1).contiguous(), scores


@_kbest_rows.register_fake
def _shapes(
    emissions: Tensor, live: Tensor, transitions: Tensor, start: Tensor, end: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    batch, length = live.shape
    return live.new_empty(batch, k, length, dtype=torch.int64), emissions.new_empty(batch, k)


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
        fewer than `k` legal paths, the rest have tags of −1 and a score of −inf. `k` is at most 100,000.
    """
    check_path_count("k", k)
    emissions, mask, transitions, start, end = checked_lattice(emissions, transitions, mask, start, end)
    live = emissions.new_ones(emissions.shape[:2], dtype=torch.bool) if mask is None else mask
    paths, scores = _kbest_rows(emissions, live, transitions, start, end, k)
    check_reachable(scores[:, 0])
    return paths, scores
