"""Forward-backward over packed sentences, on the lattice that `viterbi_torch` describes."""

import torch
from torch import Tensor

from vptorch.ops.chain import marginals_numba, viterbi_torch
from vptorch.ops.chain.directions import Directions, both_directions
from vptorch.ops.chain.partition import log_partition
from vptorch.ops.packing import padded_groups


def _forward_sums(emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor) -> Tensor:
    """The definition: the log-sum of the paths up to each state, less that of the token's best: (tokens, states)."""
    return viterbi_torch.forward_scores(emissions, offsets, transitions, start, torch.logsumexp)


def _forward_sums_on_card(emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor) -> Tensor:
    """`_forward_sums` at first order, by the kernel for padded sentences."""
    scores, unused_end = torch.zeros_like(emissions), start
    for _, tokens, live in padded_groups(offsets, viterbi_torch.GROUP_SCORES // len(transitions)):
        scores[tokens[live]] = log_partition(emissions[tokens], live, transitions, start, unused_end, None)[1][live]
    return scores


def log_sums(
    emissions: Tensor, offsets: Tensor, transitions: Tensor, start: Tensor, end: Tensor, backend: str = "auto"
) -> Directions:
    """The log-sums of the paths to, from and through each state."""
    recursion = _forward_sums
    if backend == "auto" and emissions.is_cpu:
        recursion = marginals_numba.forward_sums
    elif backend == "auto" and emissions.is_cuda and len(transitions) == transitions.shape[1]:
        recursion = _forward_sums_on_card
    return both_directions(recursion, emissions, offsets, transitions, start, end)
