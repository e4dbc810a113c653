"""The definition of Viterbi search, in plain torch. The kernels repeat its arithmetic step for step.

A lattice state is a tag (first order) or a pair, numbered `previous * tags + current` (second order). In both cases
`transitions` is (states, tags), and state `s` followed by tag `t` is state `(s * tags + t) % states`. Emissions score
either the tags or the states.

After each token the best score is subtracted from all states and summed in float64, so that a long sentence loses no
precision. Ties go to the lowest last state, then to the lowest state before it, and so on.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from vptorch.ops.chain.checks import full_mask
from vptorch.ops.packing import padded_groups
from vptorch.ops.precision import widest_float

GROUP_SCORES = 1 << 24  # the forward scores held at once by a padded group


def recentre(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Split (batch, ...) scores into their distance from the row's best, and that best: 0 if all are −inf."""
    top = scores.flatten(1).amax(1).nan_to_num(neginf=0.0)
    return scores - top.view(-1, *[1] * (scores.dim() - 1)), top


def _arrivals(forward: Tensor, transitions: Tensor) -> Tensor:
    """From one token's forward scores (batch, states), the ways into each next state: (batch, oldest tag, states)."""
    return (forward[:, :, None] + transitions).view(len(forward), transitions.shape[1], len(transitions))


def _emit(arriving: Tensor, emissions: Tensor) -> tuple[Tensor, Tensor]:
    """A token's recentred forward scores (batch, states) and their top, from the scores of `arriving` at its states."""
    return recentre((arriving.unflatten(1, (-1, emissions.shape[1])) + emissions[:, None]).flatten(1))


def search_padded(
    emissions: Tensor, mask: Tensor | None, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    """Best tags (batch, length), −1 where masked, and their scores (batch,). No shape depends on the data."""
    batch, length, _ = emissions.shape
    states, tags = transitions.shape
    groups = states // tags
    mask = full_mask(mask, emissions)
    begun = mask.new_zeros(batch)
    forward = emissions.new_zeros(batch, states)
    total = emissions.new_zeros(batch, dtype=widest_float(emissions.device))
    pointers = []
    for step in range(length):
        live = mask[:, step]
        best, oldest = _arrivals(forward, transitions).max(1)
        best, top = _emit(torch.where(begun[:, None], best, start), emissions[:, step])
        forward = torch.where(live[:, None], best, forward)
        total = total + torch.where(live, top, 0)
        begun = begun | live
        pointers.append(oldest)

    last, state = (forward + end).max(1)
    path = torch.full((batch, length), -1, device=emissions.device)
    for step in reversed(range(length)):
        live = mask[:, step]
        path[:, step] = torch.where(live, state % tags, -1)
        state = torch.where(live, pointers[step].gather(1, state[:, None])[:, 0] * groups + state // tags, state)
    return path, torch.where(begun, total + last, 0).to(emissions.dtype)


def search(
    emissions: Tensor, offsets: Tensor, mask: Tensor | None, transitions: Tensor, start: Tensor, end: Tensor
) -> tuple[Tensor, Tensor]:
    """`search_padded` for packed sentences. Any tokens past the last offset are padding, and get tag 0."""
    path = offsets.new_zeros(len(emissions)) if mask is None else torch.where(mask, 0, -1)
    scores = emissions.new_zeros(len(offsets) - 1)
    for sentences, tokens, live in padded_groups(offsets, GROUP_SCORES // len(transitions)):
        if mask is not None:
            live = live & mask[tokens]
        tags, scores[sentences] = search_padded(emissions[tokens], live, transitions, start, end)
        path[tokens[live]] = tags[live]
    return path, scores


def forward_scores(
    emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, combine: Callable[..., Tensor] = torch.amax
) -> Tensor:
    """The best score up to each state of packed sentences, less that of the token's best state: (tokens, states).

    Another way to `combine` the paths into a state, such as `torch.logsumexp`, gives another recursion.
    """
    scores = emissions.new_zeros(len(emissions), len(transitions))
    for _, tokens, live in padded_groups(offsets, GROUP_SCORES // len(transitions)):
        rows = [_emit(start.expand(len(tokens), -1), emissions[tokens[:, 0]])[0]]
        for token in tokens.T[1:]:
            rows.append(_emit(combine(_arrivals(rows[-1], transitions), 1), emissions[token])[0])
        scores[tokens[live]] = torch.stack(rows, 1)[live]
    return scores
