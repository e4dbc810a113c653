"""A sparse weight table on the CPU: giving its cells slots, and summing its rows. `sparse_table` has the layout."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vptorch.jit import lanes as v
from vptorch.jit.internals import spread
from vptorch.jit.lanes import LANES
from vptorch.jit.threads import at, inlined, kernel

AHEAD = 16  # cells between asking for a row's bounds, asking for its slots, and needing those
LEAST_ROOM = 2  # slots in a row
FULL_FROM = 8  # a row that has one in so many of the columns gets them all


class SparseArrays(NamedTuple):
    """A `SparseTable` as kernels read it."""

    shape: tuple[int, int]
    bounds: NDArray
    columns: NDArray
    values: NDArray


Weights = NDArray | SparseArrays


@inlined
def _has_room(count: int) -> bool:
    """Whether a row that is not full has a spare slot. Its room is a power of two."""
    return 0 < count < LEAST_ROOM or (count & (count - 1)) != 0


@kernel
def _move_row(table: SparseArrays, beside: NDArray, row: int, used: int) -> int:
    """Move a row to the unused slots, with twice the room or all columns. Returns the number of used slots."""
    width, (start, count) = table.shape[1], table.bounds[row]
    full = max(count, 1) * FULL_FROM >= width
    for place in range(count):
        old = start + place
        new = used + (table.columns[old] if full else place)
        table.columns[new], table.values[new] = table.columns[old], table.values[old]
        for field in range(beside.shape[1]):
            beside[new, field] = beside[old, field]
    table.bounds[row, 0] = used
    if not full:
        return used + max(2 * count, LEAST_ROOM)
    for column in range(width):
        table.columns[used + column] = column
    table.bounds[row, 1] = width
    return used + width


@kernel
def admit(
    table: SparseArrays, beside: NDArray, used: int, cells: NDArray, first: int, places: NDArray
) -> tuple[int, int]:
    """Give slots to `cells` from `first` on, and note in `places` where each then lies within its row.

    It stops early if a full row would not fit. Returns where it stopped, and the number of used slots.
    """
    width, bounds, columns = table.shape[1], table.bounds, table.columns
    for entry in range(first, len(cells)):
        if entry + 2 * AHEAD < len(cells):
            v.prefetch(bounds, 2 * (at(cells[entry + 2 * AHEAD]) // at(width)))
            v.prefetch(columns, bounds[at(cells[entry + AHEAD]) // at(width), 0])
        row = np.int64(at(cells[entry]) // at(width))
        column, start, count = cells[entry] - row * width, bounds[row, 0], bounds[row, 1]
        if count == width:
            continue
        place = 0
        while place < count and columns[at(start + place)] != column:
            place += 1
        places[entry] = place
        if place < count:
            continue
        if not _has_room(count):
            if used + width > len(columns):
                return entry, used
            used = _move_row(table, beside, row, used)
        if bounds[row, 1] < width:
            columns[bounds[row, 0] + place] = column
            bounds[row, 1] += 1
    return len(cells), used


@kernel
def to_slots(table: SparseArrays, cells: NDArray, places: NDArray) -> None:
    """Turn the `places` from `admit` into slots, once no row moves any more."""
    width, bounds = table.shape[1], table.bounds
    for entry in range(len(cells)):
        row = np.int64(at(cells[entry]) // at(width))
        places[entry] = bounds[row, 0] + (cells[entry] - row * width if bounds[row, 1] == width else places[entry])


@kernel
def sum_rows(table: SparseArrays, ids: NDArray, item: int, first_row: int, sums: NDArray, starts: NDArray) -> None:
    """Fill `sums`, which is padded to whole vectors, with the sum of an item's rows. Ids count from `first_row`.

    `starts` (slots,) is room to work in.
    """
    width, bounds, columns, values, zero = table.shape[1], table.bounds, table.columns, table.values, np.float32(0)
    if item + 2 < len(ids):
        for slot in range(ids.shape[1]):
            v.prefetch(bounds, 2 * (first_row + ids[item + 2, slot]))
            start = bounds[at(first_row + ids[item + 1, slot]), 0]
            v.prefetch(columns, start)
            v.prefetch(values, start)
    full = 0
    for slot in range(ids.shape[1]):  # list the full rows, so that their sums can stay in a register
        row = at(first_row + ids[item, slot])
        starts[at(full)] = bounds[row, 0]
        full += bounds[row, 1] == width
    for lane in range(0, width, LANES):
        total = v.repeat(zero)
        for number in range(full):
            total = v.add(total, v.load_first(values, starts[number] + lane, width - lane, zero))
        v.store(sums, lane, total)
    for slot in range(ids.shape[1]):
        row = at(first_row + ids[item, slot])
        start, count = bounds[row, 0], bounds[row, 1]
        if count < width:
            for place in range(start, start + count):
                sums[at(columns[at(place)])] += values[at(place)]


@kernel
def score_share(table: SparseArrays, ids: NDArray, scores: NDArray, shares: int, share: int, team: int) -> None:
    """Fill a share of `scores` (items, columns) for `ids` (items, slots)."""
    if team:
        return spread(team, shares)
    width = table.shape[1]
    sums, starts = np.empty(width + LANES, np.float32), np.empty(ids.shape[1], np.int64)
    for item in range(len(ids) * share // shares, len(ids) * (share + 1) // shares):
        sum_rows(table, ids, item, 0, sums, starts)
        for lane in range(0, width, LANES):
            v.store_first(scores, item * width + lane, width - lane, v.load(sums, lane))
