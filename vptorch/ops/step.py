"""Applying an update to the weight table: the choice of kernel. `step_torch` has the definition."""

from functools import partial

import torch
from torch import Tensor

from vptorch.ops import step_torch
from vptorch.ops.matrices import Update
from vptorch.ops.selfcheck import check_step
from vptorch.ops.step_numba import step_cells
from vptorch.ops.step_torch import GRID
from vptorch.ops.trust import trusted


def step(
    weights: Tensor,
    records: Tensor,
    update: Update,
    damping: float,
    votes: float | Tensor,
    backend: str = "auto",
    recorded: bool = True,
) -> Update | None:
    """Take `step_torch.step`, and return the change that it made. That may be None unless it is to be `recorded`."""
    if backend == "auto" and weights.is_cpu:
        arrays = weights.numpy(), records.numpy(), update.cells.numpy(), update.values.numpy()
        return Update(update.cells, torch.from_numpy(step_cells(*arrays, damping, float(votes), GRID)))
    if recorded:  # the kernel puts a cell's step at its first entry only if the values are floats
        update = Update(update.cells, update.values.float())
    variant = weights.device, update.cells.dtype, update.values.dtype, recorded
    if backend == "auto" and trusted(weights.device, "the step kernel", variant, partial(check_step, *variant)):
        from vptorch.ops import step_triton

        if not isinstance(votes, Tensor):
            votes = records.new_full((), votes)
        steps = step_triton.step(weights, records, update, damping, votes, recorded)
        return None if steps is None else Update(update.cells, steps)
    update = update.nonzero()
    return Update(update.cells, step_torch.step(weights, records, update, damping, votes))
