"""Max-marginals, in plain torch, on the lattice that `viterbi_torch` describes."""

import torch
from torch import Tensor

from vptorch.ops.packing import padded_groups
from vptorch.ops.viterbi_torch import GROUP_SCORES, recentre


def shortfalls(emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """(tokens, tags): how far the best path with this tag at this token lies below the best path of all."""
    states, tags = transitions.shape
    result = emissions.new_empty(len(emissions), tags)
    for _, tokens, live in padded_groups(offsets, GROUP_SCORES // transitions.numel() * 8):
        scores = emissions[tokens].repeat(1, 1, states // emissions.shape[1])
        batch, length = live.shape
        forward, backward = [recentre(start + scores[:, 0])[0]], [end.expand(batch, states)]
        for step in range(1, length):
            arriving = (forward[-1][:, :, None] + transitions).view(batch, tags, states).amax(1)
            forward.append(recentre(arriving + scores[:, step])[0])
            later = (backward[-1] + scores[:, -step]).view(batch, 1, -1, tags)
            leaving = (later + transitions.view(tags, -1, tags)).amax(3).flatten(1)
            backward.append(torch.where(live[:, -step, None], recentre(leaving)[0], end))
        through = (torch.stack(forward, 1) + torch.stack(backward[::-1], 1))[live].unflatten(1, (-1, tags)).amax(1)
        result[tokens[live]] = through.amax(1, keepdim=True) - through
    return result
