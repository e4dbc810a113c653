"""Max-marginals, on the lattice that `viterbi_torch` describes."""

import math

from torch import Tensor

from vptorch.ops.viterbi import forward_scores


def shortfalls(emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """(tokens, tags): how far the best path with this tag at this token lies below the best path of all."""
    tags = transitions.shape[1]

    def mirrored(scores: Tensor) -> Tensor:
        """(..., states) as the reversed sentence numbers them: with the two tags of a pair swapped."""
        return scores.unflatten(-1, (-1, tags)).transpose(-1, -2).flatten(-2)

    steps = transitions.reshape(tags, -1, tags).transpose(0, 2).flatten(0, 1)
    emissions = emissions.repeat(1, len(transitions) // emissions.shape[1])
    backward = forward_scores(mirrored(emissions).flip(0), offsets[-1] - offsets.flip(0), steps, mirrored(end))
    through = forward_scores(emissions, offsets, transitions, start).sub_(emissions)  # both directions count them
    through = through.add_(mirrored(backward).flip(0)).nan_to_num_(-math.inf, neginf=-math.inf)
    through = through.unflatten(1, (-1, tags)).amax(1)
    return through.amax(1, keepdim=True) - through
