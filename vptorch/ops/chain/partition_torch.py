"""The definition of forward-backward, in plain torch, on padded first-order chains.

The forward pass is Viterbi's with a log-sum for the maximum. The backward pass needs only its scores: given the tag
at one token, the tag before it is distributed as the softmax of forward score plus transition.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import pad

from vptorch.ops.chain.viterbi_torch import recentre
from vptorch.ops.precision import widest_float


def distribution(scores: Tensor, dim: int) -> Tensor:
    """Softmax, but all zeros where every score is −inf."""
    return scores.softmax(dim).nan_to_num(0)


def previous_tags(tags: Tensor, mask: Tensor) -> Tensor:
    """The last live tag before each position, or −1: (batch, length + 1). The extra column has the row's last."""
    places = torch.arange(1, tags.shape[1] + 1, device=tags.device).where(mask, 0)
    return pad(tags, (1, 0), value=-1).gather(1, pad(places, (1, 0)).cummax(1).values)


def step_scores(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor, tags: Tensor
) -> Tensor:
    """What each live token adds to the score of the path `tags`, then what the end adds: (batch, length + 1).

    It is differentiable. A live tag out of range adds NaN.
    """
    safe = tags.clamp(0, emissions.shape[2] - 1)
    before = previous_tags(safe, mask)
    steps = torch.cat([transitions, start[None]])[before[:, :-1], safe] + emissions.gather(2, safe[..., None])[..., 0]
    steps = torch.where(mask, torch.where(safe == tags, steps, math.nan), 0)
    return torch.cat([steps, pad(end, (0, 1))[before[:, -1:]]], 1)


def forward(
    emissions: Tensor, mask: Tensor, transitions: Tensor, start: Tensor, end: Tensor, gold: Tensor | None
) -> tuple[Tensor, Tensor]:
    """log Z (batch,), less the score of any `gold` path, and the recentred forward scores (batch, length, tags).

    Masked positions repeat the scores before them, which are 0 before the first live one.
    """
    batch, length, tags = emissions.shape
    begun, current = mask.new_zeros(batch), emissions.new_zeros(batch, tags)
    total = emissions.new_zeros(batch, dtype=widest_float(emissions.device))
    scores = emissions.new_empty(batch, length, tags)
    for step in range(length):
        live = mask[:, step]
        arriving = torch.where(begun[:, None], (current[:, :, None] + transitions).logsumexp(1), start)
        new, top = recentre(arriving + emissions[:, step])
        scores[:, step] = current = torch.where(live[:, None], new, current)
        total += torch.where(live, top, 0)
        begun = begun | live
    total = torch.where(begun, total + (current + end).logsumexp(1), 0)
    if gold is not None:
        total -= step_scores(emissions, mask, transitions, start, end, gold).to(total.dtype).sum(1)
    return total.to(emissions.dtype), scores


def backward(
    weights: Tensor, scores: Tensor, mask: Tensor, transitions: Tensor, end: Tensor, gold: Tensor | None
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Gradients of Σ weights × `forward`'s result, for emissions, transitions, start and end.

    With weights of 1 and no gold path, the first is the token marginals.
    """
    batch, length, tags = scores.shape
    d_emissions, d_transitions = scores.new_zeros(batch, length, tags), transitions.new_zeros(tags, tags)
    if not length:
        return d_emissions, d_transitions, torch.zeros_like(end), torch.zeros_like(end)
    weights = weights * mask.any(1)
    marginal = distribution(scores[:, -1] + end, 1) * weights[:, None]
    d_end, follows = marginal.sum(0), mask & (mask.cumsum(1) > 1)
    for step in reversed(range(length)):
        d_emissions[:, step] = marginal * mask[:, step, None]
        moves = follows[:, step, None]
        pairs = distribution(scores[:, step - 1, :, None] + transitions, 1) * (marginal * moves)[:, None]
        d_transitions += pairs.sum(0)
        marginal = torch.where(moves, pairs.sum(2), marginal)
    counts = d_emissions, d_transitions, marginal.sum(0), d_end
    return counts if gold is None else _subtract_path(counts, weights, mask, gold)


def _subtract_path(
    counts: tuple[Tensor, Tensor, Tensor, Tensor], weights: Tensor, mask: Tensor, gold: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Expected counts, less those of the path `gold`."""
    d_emissions, d_transitions, d_start, d_end = counts
    tags = len(d_end)
    gold = gold.clamp(0, tags - 1)
    before, amounts = previous_tags(gold, mask), weights[:, None] * mask
    # The last row of `edges` stands for the start, and its last column for the end.
    edges = d_end.new_zeros(tags + 1, tags + 1).index_put_((before[:, :-1], gold), amounts, accumulate=True)
    edges.index_put_((before[:, -1], torch.full_like(before[:, -1], tags)), weights, accumulate=True)
    d_emissions = d_emissions.scatter_add_(2, gold[..., None], -amounts[..., None])
    return d_emissions, d_transitions - edges[:-1, :-1], d_start - edges[-1, :-1], d_end - edges[:-1, -1]
