"""Exact k-best Viterbi, on the lattice that `viterbi_torch` describes.

A forward score is the best that any beginning can add to a path's suffix. So a beam of k suffixes, grown backwards,
loses no path that belongs among the k best. A suffix's score is that of its best completion, less the best path's.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from vptorch.ops.chain.checks import check_path_count, check_reachable, checked_lattice, full_mask
from vptorch.ops.chain.viterbi import forward_scores_by, search_by
from vptorch.ops.chain.viterbi_torch import GROUP_SCORES
from vptorch.ops.packing import offsets_of, padded_groups

TRIM_FROM = 64  # suffixes; a smaller beam is not worth the wait for a device to count those that exist


class Beam(NamedTuple):
    """The best paths of some `sentences` (batch,), whose `tokens` and `live` mask (batch, length) are padded in front.

    `tags` is (batch, paths, length) and `scores` (batch, paths). A path that does not exist has −1 and −inf.
    """

    sentences: Tensor
    tokens: Tensor
    live: Tensor
    tags: Tensor
    scores: Tensor


def _extended(scores: Tensor, arriving: Tensor, k: int) -> tuple[Tensor, Tensor, Tensor]:
    """Up to `k` best extensions of a beam: their scores, the suffixes that they extend, and their choices.

    `scores` is (batch, suffixes), best first, and `arriving` (batch, suffixes, choices) scores each way into each
    suffix. The results are (batch, extensions).
    """
    _, suffixes, choices = arriving.shape
    top, best_choice = arriving.max(2, keepdim=True)
    totals = (arriving - top.nan_to_num(neginf=0.0) + scores[..., None]).flatten(1)
    totals.scatter_(1, best_choice[:, 0], math.inf)  # among equals, the first path must be Viterbi's
    count = min(k, suffixes * choices)
    if count > max(suffixes, TRIM_FROM):
        legal = int((totals > -math.inf).sum(1).max())
        count = min(count, max(suffixes, legal))
    totals, places = totals.topk(count)
    return torch.cat([scores[:, :1], totals[:, 1:]], 1), places // choices, places % choices


def _walk_back(
    forward: Tensor, tokens: Tensor, live: Tensor, transitions: Tensor, end: Tensor, k: int
) -> tuple[Tensor, Tensor]:
    """Tags (batch, paths, length) and scores (batch, paths), for `tokens` (batch, length) that are padded in front."""
    states, tags = transitions.shape
    groups = states // tags
    into = transitions.view(tags, states).T.contiguous()  # (state, the oldest tag of the state before it)
    first_states = torch.arange(tags, device=end.device) * groups  # of each oldest tag
    scores, parent, state = _extended(end.new_zeros(len(tokens), 1), (forward[tokens[:, -1]] + end)[:, None], k)
    ranks = torch.arange(scores.shape[1], device=end.device)
    trail = [(parent, state)]
    for token, is_live in zip(tokens.flip(1).T[1:], live.flip(1).T[1:, :, None], strict=True):
        before = forward[token].view(-1, tags, groups).transpose(1, 2)
        if groups > 1:
            before = before.gather(1, (state // tags)[..., None].expand(-1, -1, tags))
        extended, parent, oldest = _extended(scores, before + into[state], k)
        suffixes, extensions = scores.shape[1], extended.shape[1]
        if extensions > suffixes:
            scores = pad(scores, (0, extensions - suffixes), value=-math.inf)
            ranks = torch.arange(extensions, device=end.device)
        # In the padding, a sentence keeps its scores, and each of its paths is its own parent.
        scores, state = extended.where(is_live, scores), first_states[oldest] + state.gather(1, parent) // tags
        trail.append((parent.where(is_live, ranks.clamp(max=suffixes - 1)), state))
    paths, rank = [], ranks.expand_as(scores)
    for parent, state in reversed(trail):
        paths.append(state.gather(1, rank) % tags)
        rank = parent.gather(1, rank)
    return torch.stack(paths, 2).masked_fill_((scores == -math.inf)[..., None], -1), scores


def kbest_beams(
    emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor, k: int, backend: str = "auto"
) -> Iterator[Beam]:
    """The `k` best paths of packed sentences, unchecked, as a beam for each group of similar length.

    Empty sentences are left out, and a beam grows only as paths are found.
    """
    forward = forward_scores_by(backend)(emissions, offsets, transitions, start)
    best = search_by(backend)(emissions, offsets, None, transitions, start, end)[1]
    for sentences, tokens, live in padded_groups(offsets, GROUP_SCORES // (k * transitions.shape[1])):
        first, last = offsets[sentences, None], offsets[sentences + 1, None] - 1
        tokens, live = (first + last - tokens).flip(1), live.flip(1)  # now the padding is in front
        tags, scores = _walk_back(forward, tokens, live, transitions.contiguous(), end, k)
        yield Beam(sentences, tokens, live, tags, scores + best[sentences, None])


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
    paths, scores = _kbest_rows(emissions, full_mask(mask, emissions), transitions, start, end, k)
    check_reachable(scores[:, 0])
    return paths, scores
