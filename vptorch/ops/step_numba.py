"""Applying an update on the CPU. See `step` for the definition."""

import numba
import numpy as np
from numpy.typing import NDArray


@numba.njit(cache=True, nogil=True, error_model="numpy")
def step_cells(
    weights: NDArray, records: NDArray, cells: NDArray, values: NDArray, damping: float, votes: float, grid: int
) -> NDArray:
    halves = records.view(np.float32)
    floor, scale = np.float32(damping), np.float32(grid)
    steps = np.empty(len(cells), np.float32)
    for index in range(len(cells)):
        halves[np.uint64(cells[index]), 3] += values[index]
    # No branch on the values: a mispredicted one would stop the cache misses from overlapping.
    for index in range(len(cells)):
        cell = np.uint64(cells[index])
        step = halves[cell, 3]
        halves[cell, 3] = 0
        if damping:
            halves[cell, 2] += step * step
            step = np.rint(step * scale / np.sqrt(halves[cell, 2] + floor)) / scale
        weights[cell] += step
        records[cell, 0] += step * votes
        steps[index] = step
    return steps
