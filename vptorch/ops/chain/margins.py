"""Max-marginals, on the lattice that `viterbi_torch` describes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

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
    tags, forward_scores = transitions.shape[1], forward_scores_by(backend)

    def mirrored(scores: Tensor) -> Tensor:
        """Scores (..., states) as the reversed sentence numbers them: with the two tags of a pair swapped."""
        return scores.unflatten(-1, (-1, tags)).transpose(-1, -2).flatten(-2)

    mirrored_transitions = transitions.reshape(tags, -1, tags).transpose(0, 2).flatten(0, 1)
    emissions = emissions.repeat(1, len(transitions) // emissions.shape[1])
    mirrored_offsets = offsets[-1] - offsets.flip(0)
    backward = forward_scores(mirrored(emissions).flip(0), mirrored_offsets, mirrored_transitions, mirrored(end))
    through = forward_scores(emissions, offsets, transitions, start).sub_(emissions)  # both directions count them
    through = through.add_(mirrored(backward).flip(0)).nan_to_num_(-math.inf, neginf=-math.inf)
    through = through.unflatten(1, (-1, tags)).amax(1)
    return through.amax(1, keepdim=True) - through
