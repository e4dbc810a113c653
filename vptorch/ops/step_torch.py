"""The definition of applying an update to the weight table, in plain torch.

Beside each weight lies a 16-byte record, so that a step fetches two cache lines per cell and not four.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from vptorch.ops.matrices import Update

#: Adaptive steps are multiples of 1 / GRID. Sums of them are exact in float32, so scores do not depend on the order of
#: summation: not on the device, the thread count or how the vote history is replayed.
GRID = 1024


class Records(NamedTuple):
    """Views (cells,) of a (cells, 2) float64 tensor."""

    weighted_steps: Tensor  # float64: Σ step × the votes cast before it. The average is weights − this / all votes.
    squares: Tensor  # float32: Σ direction²
    scratch: Tensor  # float32: zero between steps

    @classmethod
    def of(cls, records: Tensor) -> "Records":
        halves = records.view(torch.float32)
        return cls(records[:, 0], halves[:, 2], halves[:, 3])


def fixed_point_unit(values: Tensor) -> Tensor:
    """A float64 scalar: the power of two that lies 30 bits below the largest value."""
    return (values.abs().amax().double().clamp(min=1e-30).log2().ceil() - 30).exp2()


def exact_sums(values: Tensor, places: Tensor, count: int) -> Tensor:
    """The sums (count,) of `values` by their `places`, in fixed point, so that their order is of no account."""
    unit = fixed_point_unit(values)
    totals = values.new_zeros(count, dtype=torch.int64).index_add_(0, places, (values.double() / unit).round_().long())
    return (totals.double() * unit).float()


def step(weights: Tensor, records: Tensor, update: Update, damping: float, votes: float | Tensor) -> Tensor:
    """Add `update` to the flat `weights`, adaptively if `damping` is positive, after `votes` votes have been cast.

    Returns the step taken at each of `update.cells`: at a cell's first occurrence, and zero at its others.
    """
    cells, values = update
    weighted_steps, squares, scratch = Records.of(records)
    if not len(cells):
        return values
    places = torch.arange(len(cells), dtype=torch.int32, device=cells.device)
    scratch.view(torch.int32).scatter_reduce_(0, cells, places, "amin", include_self=False)
    firsts = scratch.view(torch.int32).index_select(0, cells)  # for each entry, the first that has its cell
    scratch.index_fill_(0, cells, 0)
    steps = exact_sums(values, firsts, len(cells))
    if damping:
        scales = squares.index_add_(0, cells, steps * steps).index_select(0, cells).add_(damping).sqrt_()
        steps = steps.mul_(GRID).div_(scales).round_().div_(GRID)
    weights.index_add_(0, cells, steps)
    weighted_steps.index_add_(0, cells, steps.double() * votes)
    return steps
