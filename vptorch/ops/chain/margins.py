"""Max-marginals, on the lattice that `viterbi_torch` describes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from vptorch.ops.chain.directions import both_directions
from vptorch.ops.chain.viterbi import forward_scores_by


class Copies(NamedTuple):
    """Copies of `tags` (copies,). Which may `follow` (previous, next), `open` and `close` limits where each stands."""

    tags: Tensor
    follow: Tensor
    open: Tensor
    close: Tensor

    def lattice(self, emissions: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> tuple[Tensor, ...]:
        """The same lattice with the copies as its tags, each with its original's scores."""
        tags, follow, opens, closes = (part.to(emissions.device) for part in self)
        states, count = transitions.shape
        state_of = tags if states == count else (tags[:, None] * count + tags).flatten()
        last = torch.arange(len(state_of), device=tags.device) % len(tags)
        emitted = tags if emissions.shape[1] == count else state_of
        return (
            emissions[:, emitted],
            transitions[state_of[:, None], tags].masked_fill_(~follow[last], -math.inf),
            start[state_of].masked_fill_(~opens[last], -math.inf),
            end[state_of].masked_fill_(~closes[last], -math.inf),
        )


def max_marginal_gaps(
    emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor, backend: str = "auto"
) -> Tensor:
    """How far the best path with each tag at each token lies below the best path of all: (tokens, tags)."""
    through = both_directions(forward_scores_by(backend), emissions, offsets, transitions, start, end).through
    through = through.unflatten(1, (-1, transitions.shape[1])).amax(1)
    return through.amax(1, keepdim=True) - through
