"""Checking a Triton kernel against its definition, which runs on the CPU, on a small input.

A check raises if the two differ. Its arguments are the card and whatever the kernel is compiled for, so that it builds
nothing that is not needed. The step's check is here, and the chain's are in `chain.selfcheck`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from vptorch.ops import step_torch
from vptorch.ops.matrices import Update


def assert_same(found: Any, expected: Any, tolerance: float = 0.0) -> None:
    """Raise unless two tensors, or two collections of them, hold the same values, on whatever devices."""
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, check_device=False)


def whole_numbers(dtype: torch.dtype, *shapes: Sequence[int]) -> list[Tensor]:
    """A CPU tensor for each shape, with seeded numbers from −3 to 3, whose sums are exact and often tie."""
    generator = torch.Generator().manual_seed(0)
    return [torch.randint(-3, 4, shape, generator=generator, device="cpu").to(dtype) for shape in shapes]


def check_step(device: torch.device, cell_type: torch.dtype, value_type: torch.dtype, recorded: bool) -> None:
    """Take a plain step and two adaptive ones, in which every cell occurs many times."""
    from vptorch.ops import step_triton

    cells, values, weights = whole_numbers(torch.float32, (200,), (200,), (7,))
    update = Update((cells + 3).to(cell_type), values.to(value_type))
    records, votes = weights.new_zeros(len(weights), 2, dtype=torch.float64), weights.new_full((), 5).double()
    card_weights, card_records = weights.to(device, copy=True), records.to(device, copy=True)
    card_update = Update(update.cells.to(device), update.values.to(device))
    for damping in (0.0, 10.0, 10.0):
        expected = step_torch.step(weights, records, update.nonzero(), damping, votes)
        steps = step_triton.step(card_weights, card_records, card_update, damping, votes.to(device), recorded)
        assert_same((card_weights, card_records), (weights, records))
        if steps is not None:
            assert_same(steps.cpu()[values != 0], expected)
