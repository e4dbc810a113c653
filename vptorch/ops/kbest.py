"""Exact k-best Viterbi, on the lattice that `viterbi_torch` describes.

A forward score is the best that any beginning can add to a path's end. So a beam of k ends, grown backwards, loses no
path that belongs among the k best. An end's lag is how far its best completion lies below the best path.
"""

import math

import torch
from torch import Tensor

from vptorch.errors import check_count
from vptorch.ops.checks import check_reachable, checked_lattice
from vptorch.ops.packing import offsets_of, padded_groups
from vptorch.ops.viterbi import best_paths, forward_scores
from vptorch.ops.viterbi_torch import GROUP_SCORES


def _extended(lags: Tensor, arriving: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The k best of a beam's extensions: their lags, the ends that they extend, and their choices, all (batch, k).

    `lags` is (batch, k), best first, and `arriving` (batch, k, choices) scores each way into each end.
    """
    top, first = arriving.max(2, keepdim=True)
    totals = (arriving - top.nan_to_num(neginf=0.0) + lags[..., None]).flatten(1)
    totals.scatter_(1, first[:, 0], math.inf)  # among equals, the first path must be Viterbi's
    totals, places = totals.topk(lags.shape[1])
    return torch.cat([lags[:, :1], totals[:, 1:]], 1), places // arriving.shape[2], places % arriving.shape[2]


def _walk_back(
    forward: Tensor, tokens: Tensor, live: Tensor, steps: Tensor, end: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """Tags (batch, k, length) and lags (batch, k), for sentences whose `tokens` (batch, length) run backwards."""
    states, tags = steps.shape
    groups, into = states // tags, steps.view(tags, states).T.contiguous()
    oldest = torch.arange(tags, device=steps.device) * groups
    lags = torch.nn.functional.pad(end.new_zeros(len(tokens), 1), (0, k - 1), value=-math.inf)
    lags, parent, state = _extended(lags, (forward[tokens[:, 0]] + end)[:, None].expand(-1, k, -1))
    trail, same = [(parent, state)], torch.arange(k, device=steps.device)
    for token, going in zip(tokens.T[1:], live.T[1:, :, None], strict=True):
        before = forward[token].view(-1, tags, groups).transpose(1, 2)
        before = before if groups == 1 else before.gather(1, (state // tags)[..., None].expand(-1, -1, tags))
        longer, parent, old = _extended(lags, before + into[state])
        lags, state = longer.where(going, lags), oldest[old] + state.gather(1, parent) // tags
        trail.append((parent.where(going, same), state))
    paths, rank = [], same.expand_as(lags)
    for parent, state in reversed(trail):
        paths.append(state.gather(1, rank) % tags)
        rank = parent.gather(1, rank)
    return torch.stack(paths[::-1], 2).masked_fill_((lags == -math.inf)[..., None], -1), lags


def kbest_paths(
    emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """Unchecked search over packed sentences: tags (k, tokens) and scores (sentences, k)."""
    forward = forward_scores(emissions, offsets, transitions, start)
    paths, lags = offsets.new_empty(k, len(emissions)), emissions.new_full((len(offsets) - 1, k), -math.inf)
    lags[:, 0] = 0
    for sentences, tokens, live in padded_groups(offsets, GROUP_SCORES // (k * transitions.shape[1])):
        tokens = (offsets[sentences] + offsets[sentences + 1] - 1)[:, None] - tokens
        tags, lags[sentences] = _walk_back(forward, tokens, live, transitions.contiguous(), end, k)
        paths[:, tokens[live]] = tags.transpose(0, 1)[:, live]
    return paths, lags + best_paths(emissions, offsets, None, transitions, start, end)[1][:, None]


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
        fewer than `k` legal paths, the rest have tags of −1 and a score of −inf.
    """
    check_count("k", k)
    emissions, mask, transitions, start, end = checked_lattice(emissions, transitions, mask, start, end)
    live = emissions.new_ones(emissions.shape[:2], dtype=torch.bool) if mask is None else mask
    paths, scores = _kbest_rows(emissions, live, transitions, start, end, k)
    check_reachable(scores[:, 0])
    return paths, scores
