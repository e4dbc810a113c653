"""Applying an update to the weight table: the plain-torch definition, and the choice of kernel.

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

    lag: Tensor  # float64: Σ step × the votes cast before it, so that the average is weights − lag / all votes
    squares: Tensor  # float32: Σ direction²
    scratch: Tensor  # float32: zero between steps

    @classmethod
    def of(cls, records: Tensor) -> "Records":
        halves = records.view(torch.float32)
        return cls(records[:, 0], halves[:, 2], halves[:, 3])


def step_torch(weights: Tensor, records: Tensor, update: Update, damping: float, votes: float) -> Tensor:
    """Add `update` to the flat `weights`, adaptively if `damping` is positive, after `votes` votes have been cast.

    Returns the step taken at each of `update.cells`: at a cell's first occurrence, and zero at its others.
    """
    cells, (lag, squares, scratch) = update.cells, Records.of(records)
    steps = scratch.index_add_(0, cells, update.values).index_select(0, cells)
    places = torch.arange(len(cells), dtype=torch.int32, device=cells.device)
    owner = scratch.view(torch.int32).scatter_reduce_(0, cells, places, "amin", include_self=False)
    steps *= owner.index_select(0, cells) == places
    scratch.index_fill_(0, cells, 0)
    if damping:
        scales = squares.index_add_(0, cells, steps * steps).index_select(0, cells).add_(damping).sqrt_()
        steps = steps.mul_(GRID).div_(scales).round_().div_(GRID)
    weights.index_add_(0, cells, steps)
    lag.index_add_(0, cells, steps.double() * votes)
    return steps


def step(weights: Tensor, records: Tensor, update: Update, damping: float, votes: float) -> Tensor:
    """`step_torch`, by a kernel where the device has one."""
    if not weights.is_cpu:
        return step_torch(weights, records, update, damping, votes)
    from vptorch.ops.step_numba import step_cells

    arrays = (tensor.numpy() for tensor in (weights, records, *update))
    return torch.from_numpy(step_cells(*arrays, damping, votes, GRID))
