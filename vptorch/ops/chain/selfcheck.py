"""The checks of the chain's Triton kernels. `ops.selfcheck` says what a check is."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vptorch.ops.chain import partition_torch, viterbi_torch
from vptorch.ops.operators import kernel_for
from vptorch.ops.selfcheck import assert_same, whole_numbers

BATCH, LENGTH = 2, 3
TOKENS = BATCH * LENGTH
OFFSETS = (0, 1, 1, TOKENS)  # three sentences, one of them empty


def _packed(dtype: torch.dtype, states: int, tags: int, emitted: int) -> list[Tensor]:
    """Emissions (tokens, emitted), offsets, mask, transitions, start and end. One move is forbidden."""
    emissions, transitions, start, end = whole_numbers(dtype, (TOKENS, emitted), (states, tags), (states,), (states,))
    if tags > 1:
        transitions[0, -1] = -math.inf
    offsets, mask = torch.tensor(OFFSETS, device="cpu"), torch.arange(TOKENS, device="cpu") != 4
    return [emissions, offsets, mask, transitions, start, end]


def _padded(dtype: torch.dtype, tags: int) -> list[Tensor]:
    """Emissions (batch, length, tags), mask, transitions, start and end."""
    emissions, _, mask, *steps = _packed(dtype, tags, tags, tags)
    return [emissions.view(BATCH, LENGTH, tags), mask.view(BATCH, LENGTH), *steps]


def _gold(given: bool) -> Tensor | None:
    return torch.zeros(BATCH, LENGTH, dtype=torch.int64, device="cpu") if given else None


def _compare(
    definition: Callable[..., Any], device: torch.device, *inputs: Tensor | None, tolerance: float = 0
) -> None:
    on_card = [None if tensor is None else tensor.to(device) for tensor in inputs]
    assert_same(kernel_for(definition, "triton")(*on_card), definition(*inputs), tolerance)


def check_search(device: torch.device, dtype: torch.dtype, states: int, tags: int, emitted: int, masked: bool) -> None:
    emissions, offsets, mask, *steps = _packed(dtype, states, tags, emitted)
    _compare(viterbi_torch.search, device, emissions, offsets, mask if masked else None, *steps)


def check_forward_scores(device: torch.device, dtype: torch.dtype, states: int, tags: int, emitted: int) -> None:
    emissions, offsets, _, transitions, start, _ = _packed(dtype, states, tags, emitted)
    _compare(viterbi_torch.forward_scores, device, emissions, offsets, transitions, start)


def check_search_padded(device: torch.device, dtype: torch.dtype, tags: int, masked: bool) -> None:
    emissions, mask, *steps = _padded(dtype, tags)
    _compare(viterbi_torch.search_padded, device, emissions, mask if masked else None, *steps)


def check_log_partition(device: torch.device, dtype: torch.dtype, tags: int, has_gold: bool) -> None:
    _compare(partition_torch.forward, device, *_padded(dtype, tags), _gold(has_gold), tolerance=1e-3)


def check_expected_counts(device: torch.device, dtype: torch.dtype, tags: int, has_gold: bool) -> None:
    emissions, mask, transitions, start, end = _padded(dtype, tags)
    totals, scores = partition_torch.forward(emissions, mask, transitions, start, end, None)
    inputs = torch.ones_like(totals), scores, mask, transitions, end, _gold(has_gold)
    _compare(partition_torch.backward, device, *inputs, tolerance=1e-3)
