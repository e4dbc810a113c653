"""Applying an update on CUDA. See `step_torch` for the definition.

An entry whose value is zero is passed over, and its cell is not even read. A cell's entries are summed as integers, so
the order of the additions is of no account.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vptorch.ops.launching import launch, triton_kernel
from vptorch.ops.matrices import Update
from vptorch.ops.step_torch import GRID, Records, fixed_point_unit

BLOCK = 1024
ROUNDER = tl.constexpr(1.5 * 2**23)  # adding this to a small float32 and taking it away again rounds half to even


@triton.jit
def _entries(cells: tl.tensor, values: tl.tensor, count: tl.tensor, BLOCK: tl.constexpr) -> tuple[tl.tensor, ...]:
    """This program's entries: their numbers, their cells and their values."""
    entry = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(values + entry, entry < count, 0)
    return entry, tl.load(cells + entry, value != 0, 0).to(tl.int64), value


@triton_kernel
def _mark(cells: tl.tensor, values: tl.tensor, scratch: tl.tensor, count: int, BLOCK: tl.constexpr) -> None:
    """A cell's scratch gets the sum of its values if they are integers, and else `count` less its first entry."""
    entry, cell, value = _entries(cells, values, count, BLOCK)
    if value.dtype.is_int():
        tl.atomic_add(scratch + 4 * cell, value.to(tl.int32), value != 0, sem="relaxed")
    else:
        tl.atomic_max(scratch + 4 * cell, (count - entry).to(tl.int32), value != 0, sem="relaxed")


@triton_kernel
def _sum(
    cells: tl.tensor,
    values: tl.tensor,
    scratch: tl.tensor,
    totals: tl.tensor,
    unit: tl.tensor,
    count: int,
    BLOCK: tl.constexpr,
) -> None:
    """Add fractions, in fixed point, to `totals` at their cell's first entry."""
    _, cell, value = _entries(cells, values, count, BLOCK)
    first = count - tl.load(scratch + 4 * cell, value != 0, 0)
    rounder = tl.full((), 1.5 * 2**52, tl.float64)
    units = value.to(tl.float64) / tl.load(unit) + rounder - rounder
    tl.atomic_add(totals + first, units.to(tl.int64), value != 0, sem="relaxed")


@triton_kernel
def _apply(
    cells: tl.tensor,
    values: tl.tensor,
    scratch: tl.tensor,
    totals: tl.tensor,
    unit: tl.tensor,
    weights: tl.tensor,
    weighted_steps: tl.tensor,
    squares: tl.tensor,
    votes: tl.tensor,
    steps: tl.tensor,
    damping: float,
    count: int,
    GRID: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One entry of each cell finds the cell's sum and takes the step. All of them clear its scratch."""
    entry, cell, value = _entries(cells, values, count, BLOCK)
    if totals is None:
        total = tl.atomic_xchg(scratch + 4 * cell, 0, value != 0, sem="relaxed")
        step = tl.where(value != 0, total, 0).to(tl.float32)
    else:
        tl.store(scratch + 4 * cell, 0, value != 0)
        step = (tl.load(totals + entry, value != 0, 0).to(tl.float64) * tl.load(unit)).to(tl.float32)
    moves = step != 0
    if damping > 0:
        squared = tl.load(squares + 4 * cell, moves, 0) + step * step
        tl.store(squares + 4 * cell, squared, moves)
        step = (tl.div_rn(step * GRID, tl.sqrt_rn(squared + damping)) + ROUNDER - ROUNDER) * (1 / GRID)
    tl.store(weights + cell, tl.load(weights + cell, moves) + step, moves)
    weighted = tl.load(weighted_steps + 2 * cell, moves) + step.to(tl.float64) * tl.load(votes)
    tl.store(weighted_steps + 2 * cell, weighted, moves)
    if steps is not None:
        tl.store(steps + entry, step, entry < count)


def step(
    weights: Tensor, records: Tensor, update: Update, damping: float, votes: Tensor, recorded: bool
) -> Tensor | None:
    """`step_torch.step`, for `votes` in a float64 scalar. It returns the steps only if `recorded`, for float values."""
    cells, values = update.cells.contiguous(), update.values.contiguous()
    weighted_steps, squares, scratch = Records.of(records)
    count, entries = len(cells), (cells, values, scratch.view(torch.int32))
    grid, totals, unit = (triton.cdiv(count, BLOCK),), None, None
    launch(_mark, grid, *entries, count, BLOCK=BLOCK, warps=4)
    if values.is_floating_point() and count:
        totals, unit = torch.zeros_like(cells, dtype=torch.int64), fixed_point_unit(values)
        launch(_sum, grid, *entries, totals, unit, count, BLOCK=BLOCK, warps=4)
    steps = torch.empty_like(values) if recorded else None
    tables = weights, weighted_steps, squares, votes, steps
    launch(_apply, grid, *entries, totals, unit, *tables, float(damping), count, GRID=GRID, BLOCK=BLOCK, warps=4)
    return steps
