"""Applying an update on the CPU. See `step_torch` for the definition."""

import numpy as np
from numpy.typing import NDArray

from vptorch.jit.internals import spread
from vptorch.jit.lanes import prefetch
from vptorch.jit.threads import at, in_shares, inlined, kernel, share_count

AHEAD = 24  # entries between asking for a cell and needing it
SQUARES, SCRATCH = 2, 3  # the places of `Records.squares` and `Records.scratch` among a record's four float32


@inlined
def _share_of(cell: int, shares: int) -> int:
    """The share that owns a cell, by a 16-bit hash of the cache line in which its weight lies."""
    return (((cell >> 4) * 40503 & 0xFFFF) * shares) >> 16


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
    shares: int,
    share: int,
    team: int,
) -> None:
    """Take the steps of one share's cells. No loop branches on the data, so that cache misses overlap."""
    if team:
        return spread(team, shares)
    halves, floor, scale = records.view(np.float32), np.float32(damping), np.float32(grid)
    own, count = np.zeros(len(cells) + AHEAD + 1, np.int32), 0
    for entry in range(len(cells)):  # list the share's own entries
        own[at(count)] = entry
        count += _share_of(cells[entry], shares) == share
    for place in range(count):  # sum each cell's values in its scratch
        coming, index = cells[at(own[place + AHEAD])], at(own[place])
        prefetch(records, 2 * coming)
        prefetch(weights, coming)
        halves[at(cells[index]), SCRATCH] += values[index]
    firsts = 0
    totals = np.empty(count + 1, np.float32)
    for place in range(count):  # keep each cell's first occurrence, unless its sum is zero
        index = at(own[place])
        total = halves[at(cells[index]), SCRATCH]
        totals[at(firsts)], halves[at(cells[index]), SCRATCH] = total, 0
        own[at(firsts)] = index
        firsts += total != 0
    for place in range(firsts):
        index, step = at(own[place]), totals[place]
        cell = at(cells[index])
        if damping:
            halves[cell, SQUARES] += step * step
            step = np.rint(step * scale / np.sqrt(halves[cell, SQUARES] + floor)) / scale
        weights[cell] += step
        records[cell, 0] += step * votes
        steps[index] = step


def step_cells(
    weights: NDArray, records: NDArray, cells: NDArray, values: NDArray, damping: float, votes: float, grid: int
) -> NDArray:
    """`step_torch.step` on arrays: it returns the step taken at each of `cells`."""
    steps = np.zeros(len(cells), np.float32)
    shares = share_count(len(cells) // 2048, 25 * len(cells))
    in_shares(_step_share, shares, weights, records, cells, values, steps, damping, votes, grid)
    return steps
