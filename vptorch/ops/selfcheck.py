"""Each Triton kernel against its definition, which runs on the CPU, on a small input. A check raises or returns None.

The arguments are the card and whatever a kernel is compiled for, so that a check builds nothing that is not needed.
"""

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from vptorch.ops import step_torch
from vptorch.ops.chain import partition_torch, viterbi_torch
from vptorch.ops.matrices import Update

OFFSETS = (0, 1, 1, 6)  # three sentences, one of them empty
ROWS, LENGTH = 2, 3


def assert_same(found: Any, expected: Any, tolerance: float = 0.0) -> None:
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, check_device=False)


def whole_numbers(dtype: torch.dtype, *shapes: Sequence[int]) -> list[Tensor]:
    """Small ones, whose sums are exact and often tie."""
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(-3, 4, shape, generator=generator, device="cpu").to(dtype) for shape in shapes]


def _lattice(dtype: torch.dtype, states: int, tags: int, emitted: int) -> list[Tensor]:
    """Emissions (tokens, emitted), transitions, start and end. One move is forbidden."""
    lattice = whole_numbers(dtype, (OFFSETS[-1], emitted), (states, tags), (states,), (states,))
    if tags > 1:
        lattice[1][0, -1] = -math.inf
    return lattice


def _mask() -> Tensor:
    return torch.arange(OFFSETS[-1], device="cpu") != 4


def _rows(dtype: torch.dtype, tags: int) -> list[Tensor]:
    """Emissions (rows, length, tags), mask, transitions, start and end."""
    emissions, *steps = _lattice(dtype, tags, tags, tags)
    return [emissions.view(ROWS, LENGTH, tags), _mask().view(ROWS, LENGTH), *steps]


def _compare(
    definition: Callable[..., Any], device: torch.device, *inputs: Tensor | None, tolerance: float = 0
) -> None:
    kernel = getattr(import_module(definition.__module__.removesuffix("torch") + "triton"), definition.__name__)
    found = kernel(*(part if part is None else part.to(device) for part in inputs))
    assert_same(found, definition(*inputs), tolerance)


def search(device: torch.device, dtype: torch.dtype, states: int, tags: int, emitted: int, masked: bool) -> None:
    emissions, *steps = _lattice(dtype, states, tags, emitted)
    offsets = torch.tensor(OFFSETS, device="cpu")
    _compare(viterbi_torch.search, device, emissions, offsets, _mask() if masked else None, *steps)


def forward_scores(device: torch.device, dtype: torch.dtype, states: int, tags: int, emitted: int) -> None:
    emissions, transitions, start, _ = _lattice(dtype, states, tags, emitted)
    _compare(viterbi_torch.forward_scores, device, emissions, torch.tensor(OFFSETS, device="cpu"), transitions, start)


def search_padded(device: torch.device, dtype: torch.dtype, tags: int, masked: bool) -> None:
    emissions, mask, *steps = _rows(dtype, tags)
    _compare(viterbi_torch.search_padded, device, emissions, mask if masked else None, *steps)


def _gold(given: bool) -> Tensor | None:
    return torch.zeros(ROWS, LENGTH, dtype=torch.int64, device="cpu") if given else None


def log_partition(device: torch.device, dtype: torch.dtype, tags: int, gold: bool) -> None:
    _compare(partition_torch.forward, device, *_rows(dtype, tags), _gold(gold), tolerance=1e-3)


def expected_counts(device: torch.device, dtype: torch.dtype, tags: int, gold: bool) -> None:
    emissions, mask, transitions, start, end = _rows(dtype, tags)
    totals, scores = partition_torch.forward(emissions, mask, transitions, start, end, None)
    inputs = torch.ones_like(totals), scores, mask, transitions, end, _gold(gold)
    _compare(partition_torch.backward, device, *inputs, tolerance=1e-3)


def step(device: torch.device, cell_type: torch.dtype, value_type: torch.dtype, recorded: bool) -> None:
    from vptorch.ops import step_triton

    cells, values, weights = whole_numbers(torch.float32, (200,), (200,), (7,))
    update = Update((cells + 3).to(cell_type), values.to(value_type))
    tables = [weights, weights.new_zeros(len(weights), 2, dtype=torch.float64)]
    on_card = [table.to(device, copy=True) for table in tables]
    votes = weights.new_full((), 5, dtype=torch.float64)
    for damping in (0.0, 10.0, 10.0):
        expected = step_torch.step(tables[0], tables[1], update.nonzero(), damping, votes)
        there = Update(update.cells.to(device), update.values.to(device))
        steps = step_triton.step(on_card[0], on_card[1], there, damping, votes.to(device), recorded)
        assert_same(on_card, tables)
        if steps is not None:
            assert_same(steps.cpu()[values != 0], expected)
