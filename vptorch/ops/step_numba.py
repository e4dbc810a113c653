"""Applying an update on the CPU. See `step_torch` for the definition."""

from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray

from vptorch.jit.lanes import prefetch
from vptorch.jit.threads import at, in_parallel, kernel, parallel_kernel, share_count

AHEAD = 24  # entries between asking for a cell and needing it


@kernel
def _step_share(
    weights: NDArray,
    records: NDArray,
    cells: NDArray,
    values: NDArray,
    steps: NDArray,
    damping: float,
    votes: float,
    grid: int,
    share: int,
    shares: int,
) -> None:
    """Each share owns the cells of some cache lines. No loop branches on the data, so cache misses overlap."""
    halves, floor, scale = records.view(np.float32), np.float32(damping), np.float32(grid)
    own, count = np.zeros(len(cells) + AHEAD + 1, np.int32), 0
    for entry in range(len(cells)):
        own[at(count)] = entry
        count += (((cells[entry] >> 4) * 40503 & 0xFFFF) * shares) >> 16 == share
    for place in range(count):
        coming, index = cells[at(own[place + AHEAD])], at(own[place])
        prefetch(records, 2 * coming)
        prefetch(weights, coming)
        halves[at(cells[index]), 3] += values[index]
    firsts = 0
    totals = np.empty(count + 1, np.float32)
    for place in range(count):  # keep each cell's first occurrence, unless its sum is zero
        index = at(own[place])
        total = halves[at(cells[index]), 3]
        totals[at(firsts)], halves[at(cells[index]), 3] = total, 0
        own[at(firsts)] = index
        firsts += total != 0
    for place in range(firsts):
        index, step = at(own[place]), totals[place]
        cell = at(cells[index])
        if damping:
            halves[cell, 2] += step * step
            step = np.rint(step * scale / np.sqrt(halves[cell, 2] + floor)) / scale
        weights[cell] += step
        records[cell, 0] += step * votes
        steps[index] = step


@parallel_kernel
def _step_parallel(arguments: Any, shares: int) -> None:
    for share in numba.prange(shares):
        _step_share(*arguments, np.int64(share), shares)


def step_cells(
    weights: NDArray, records: NDArray, cells: NDArray, values: NDArray, damping: float, votes: float, grid: int
) -> NDArray:
    steps = np.zeros(len(cells), np.float32)
    arguments = weights, records, cells, values, steps, damping, votes, grid
    if (shares := share_count(len(cells) // 2048, 25 * len(cells))) == 1:
        _step_share(*arguments, 0, 1)
    else:
        in_parallel(_step_parallel, arguments, shares)
    return steps
