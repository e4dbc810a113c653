"""Maps from 64-bit feature keys to rows of the weight table.

The hash tables are in Numba: sorting or searching the keys with torch takes ten times as long.
"""

import numba
import numpy as np
from numpy.typing import NDArray

from vptorch.jit.lanes import prefetch
from vptorch.jit.threads import at, in_parallel, inlined, kernel, parallel_kernel, share_count

AHEAD = 12  # keys between asking for an entry and needing it


@inlined
def _home(key: int, last: int) -> int:
    return (key >> 24) & last


@inlined
def _probe(slots: NDArray, known: NDArray, keys: NDArray, template: int, item: int) -> tuple[int, int]:
    """The place of a key in `slots`, and its row, which is 0 if the place is free."""
    last, key = len(slots) - 1, keys[template, item]
    prefetch(slots, _home(keys[template, min(item + AHEAD, keys.shape[1] - 1)], last))
    place = _home(key, last)
    row = slots[at(place)]
    while (row != 0) & (known[np.uint32(row)] != key):
        place = (place + 1) & last
        row = slots[at(place)]
    return place, row


@kernel
def _find(slots: NDArray, known: NDArray, keys: NDArray, rows: NDArray, first: int, stop: int) -> None:
    found, last = np.empty(stop - first, np.int32), len(slots) - 1
    for template in range(len(keys)):
        for item in range(first, stop):  # in a pass of their own, the cache misses overlap
            found[at(item - first)] = slots[at(_home(keys[template, at(item)], last))]
        for item in range(first, stop):
            row = found[at(item - first)]
            prefetch(known, found[at(min(item + AHEAD, stop - 1) - first)])
            if (row != 0) & (known[at(row)] != keys[template, at(item)]):
                row = _probe(slots, known, keys, template, item)[1]
            rows[at(item), template] = row


@parallel_kernel
def _find_parallel(slots: NDArray, known: NDArray, keys: NDArray, rows: NDArray, shares: int) -> None:
    for share in numba.prange(shares):
        _find(
            slots, known, keys, rows, len(rows) * np.int64(share) // shares, len(rows) * (np.int64(share) + 1) // shares
        )


@kernel
def _insert(slots: NDArray, known: NDArray, size: int, keys: NDArray, rows: NDArray, births: NDArray) -> int:
    """Returns the new number of rows. Key 0 never gets one."""
    first = size
    for template in range(len(keys)):
        for item in range(len(rows)):
            place, row = _probe(slots, known, keys, template, item)
            if row == 0 and keys[template, item] != 0:
                row = size
                slots[place], known[row], births[row - first] = row, keys[template, item], item * len(keys) + template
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
        if (shares := share_count(len(rows), 4 * keys.size)) == 1:
            _find(self._slots, self._known, keys, rows, 0, len(rows))
        else:
            in_parallel(_find_parallel, self._slots, self._known, keys, rows, shares)

    def add(self, keys: NDArray, rows: NDArray) -> NDArray:
        """`look_up`, giving new keys new rows. Returns where each new row first stands in the flattened `rows`."""
        if self._size + keys.size > len(self._known):
            self._rebuild(self.keys, 2 * keys.size)
        before, births = self._size, np.empty(keys.size, np.int64)
        self._size = _insert(self._slots, self._known, before, keys, rows, births)
        return births[: self._size - before].copy()
