"""Running a forward recursion from both ends of a sentence, on the lattice that `viterbi_torch` describes."""

import math
from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Directions(NamedTuple):
    """Scores (tokens, states), each up to a constant per token. All include the token's own emission, once."""

    forward: Tensor  # of the paths from the start to a state
    backward: Tensor  # of the paths from a state to the end
    through: Tensor  # of the whole paths through a state


def both_directions(
    recursion: Callable[..., Tensor],
    emissions: Tensor,
    offsets: Tensor,
    transitions: Tensor,
    start: Tensor,
    end: Tensor,
) -> Directions:
    """The scores that a `recursion` like `forward_scores` gives to the sentences and to their mirror images."""
    tags = transitions.shape[1]

    def mirrored(scores: Tensor) -> Tensor:
        """Scores (..., states) as the reversed sentence numbers them: with the two tags of a pair swapped."""
        return scores.unflatten(-1, (-1, tags)).transpose(-1, -2).flatten(-2)

    mirrored_transitions = transitions.reshape(tags, -1, tags).transpose(0, 2).flatten(0, 1)
    emissions = emissions.repeat(1, len(transitions) // emissions.shape[1])
    mirrored_offsets = offsets[-1] - offsets.flip(0)
    backward = recursion(mirrored(emissions).flip(0), mirrored_offsets, mirrored_transitions, mirrored(end))
    forward, backward = recursion(emissions, offsets, transitions, start), mirrored(backward).flip(0)
    through = emissions.neg_().add_(forward).add_(backward)  # both directions count the emission
    return Directions(forward, backward, through.nan_to_num_(-math.inf, neginf=-math.inf))
