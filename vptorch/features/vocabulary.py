"""Maps from 64-bit feature keys to rows of the weight table.

The hash tables are in Numba: sorting or searching the keys with torch takes ten times as long.
"""

import numpy as np
from numpy.typing import NDArray

from vptorch.ops.threads import kernel

SKETCH_BITS = 28


@kernel
def _find(slots: NDArray, known: NDArray, size: int, keys: NDArray, rows: NDArray, births: NDArray) -> int:
    """Write the row of `keys[template, item]` to `rows[item, template]`, and return the new number of rows.

    If there is room in `births`, a new key gets a new row, and its flat place in `rows` is noted. Key 0 never does.
    """
    last, first = len(slots) - 1, size
    for template in range(keys.shape[0]):
        for item in range(keys.shape[1]):
            key = keys[template, item]
            place = (key >> 24) & last
            row = slots[np.uint64(place)]
            while row != 0 and known[np.uint32(row)] != key:
                place = (place + 1) & last
                row = slots[np.uint64(place)]
            if row == 0 and len(births) and key != 0:
                row = size
                slots[place], known[row], births[row - first] = row, key, item * keys.shape[0] + template
                size += 1
            rows[item, template] = row
    return size


class Vocabulary:
    """Rows are numbered from 1 in order of arrival. Row 0 stands for every unknown key."""

    def __init__(self, keys: NDArray | None = None) -> None:
        self._rebuild(np.zeros(0, np.int64) if keys is None else keys, 0)

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> NDArray:
        """The keys of rows 1 and up."""
        return self._known[1 : self._size]

    def _rebuild(self, keys: NDArray, spare: int) -> None:
        capacity = 1 << (len(keys) + spare + 1).bit_length()
        self._known, self._slots, self._size = np.zeros(capacity, np.int64), np.zeros(2 * capacity, np.int32), 1
        self.add(keys[None], np.empty((len(keys), 1), np.int32))

    def look_up(self, keys: NDArray, rows: NDArray) -> None:
        """Fill `rows` (items, templates), int32, for `keys` (templates, items)."""
        _find(self._slots, self._known, self._size, keys, rows, self._known[:0])

    def add(self, keys: NDArray, rows: NDArray) -> NDArray:
        """`look_up`, giving new keys new rows. Returns where each new row first stands in the flattened `rows`."""
        if self._size + keys.size > len(self._known):
            self._rebuild(self.keys, 2 * keys.size)
        before, births = self._size, np.empty(keys.size, np.int64)
        self._size = _find(self._slots, self._known, before, keys, rows, births)
        return births[: self._size - before].copy()


@kernel
def _count(counts: NDArray, buckets: NDArray) -> None:
    for bucket in buckets:
        counts[bucket] = min(counts[bucket] + 1, 255)


class Sketch:
    """Counts of keys in fixed memory. Keys may share a counter, so a count is an upper bound, until it stops at 255."""

    def __init__(self) -> None:
        self._counts = np.zeros(1 << SKETCH_BITS, np.uint8)

    def _buckets(self, keys: NDArray) -> NDArray:
        return keys.view(np.uint64) >> np.uint64(64 - SKETCH_BITS)

    def add(self, keys: NDArray) -> None:
        _count(self._counts, self._buckets(keys).ravel())

    def may_reach(self, keys: NDArray, count: int) -> NDArray:
        return self._counts[self._buckets(keys)] >= min(count, 255)
