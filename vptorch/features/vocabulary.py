"""Maps from 64-bit feature keys to rows of the weight table.

It is a hash table with linear probing: `table` holds rows, 0 where it is free, and `row_keys` holds each row's key.
Sorting or searching the keys in place of it takes ten times as long.
"""

import numpy as np
from numpy.typing import NDArray

from vptorch.jit.internals import spread
from vptorch.jit.lanes import prefetch
from vptorch.jit.threads import at, in_shares, inlined, kernel, share_count

AHEAD = 12  # keys between asking for an entry and needing it


@inlined
def _home(key: int, mask: int) -> int:
    """Return the place where the search for a key begins."""
    return (key >> 24) & mask


@inlined
def _probe(table: NDArray, row_keys: NDArray, keys: NDArray, template: int, item: int) -> tuple[int, int]:
    """Return the place of a key in `table`, and its row, which is 0 if the place is free."""
    mask, key = len(table) - 1, keys[template, item]
    prefetch(table, _home(keys[template, min(item + AHEAD, keys.shape[1] - 1)], mask))
    place = _home(key, mask)
    row = table[at(place)]
    while (row != 0) & (row_keys[np.uint32(row)] != key):
        place = (place + 1) & mask
        row = table[at(place)]
    return place, row


@kernel
def _find(table: NDArray, row_keys: NDArray, keys: NDArray, rows: NDArray, shares: int, share: int, team: int) -> None:
    """Fill `rows` for a share of the items."""
    if team:
        return spread(team, shares)
    first, stop = len(rows) * share // shares, len(rows) * (share + 1) // shares
    found, mask = np.empty(stop - first, np.int32), len(table) - 1
    for template in range(len(keys)):
        for item in range(first, stop):  # in a pass of their own, the cache misses overlap
            found[at(item - first)] = table[at(_home(keys[template, at(item)], mask))]
        for item in range(first, stop):
            row = found[at(item - first)]
            prefetch(row_keys, found[at(min(item + AHEAD, stop - 1) - first)])
            if (row != 0) & (row_keys[at(row)] != keys[template, at(item)]):
                row = _probe(table, row_keys, keys, template, item)[1]
            rows[at(item), template] = row


@kernel
def _insert(table: NDArray, row_keys: NDArray, size: int, keys: NDArray, rows: NDArray, firsts: NDArray) -> int:
    """Fill `rows` and `firsts` as `Vocabulary.add` does, and return the new number of rows. Key 0 never gets one."""
    old_size = size
    for template in range(len(keys)):
        for item in range(len(rows)):
            place, row = _probe(table, row_keys, keys, template, item)
            if row == 0 and keys[template, item] != 0:
                row = size
                table[place], row_keys[row] = row, keys[template, item]
                firsts[row - old_size] = item * len(keys) + template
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
        return self._row_keys[1 : self._size]

    def _rebuild(self, keys: NDArray, spare: int) -> None:
        capacity = 1 << (len(keys) + spare + 1).bit_length()
        self._row_keys, self._table, self._size = np.zeros(capacity, np.int64), np.zeros(2 * capacity, np.int32), 1
        self.add(keys[None], np.empty((len(keys), 1), np.int32))

    def look_up(self, keys: NDArray, rows: NDArray) -> None:
        """Fill `rows` (items, templates), int32, for `keys` (templates, items)."""
        in_shares(_find, share_count(len(rows), 4 * keys.size), self._table, self._row_keys, keys, rows)

    def rows(self, keys: NDArray) -> NDArray:
        """Return the int32 row of each key, in any shape."""
        rows = np.empty((keys.size, 1), np.int32)
        self.look_up(keys.reshape(1, -1), rows)
        return rows.reshape(keys.shape)

    def add(self, keys: NDArray, rows: NDArray) -> NDArray:
        """`look_up`, giving new keys new rows. Return where each new row first stands in the flattened `rows`."""
        if self._size + keys.size > len(self._row_keys):
            self._rebuild(self.keys, 2 * keys.size)
        old_size, firsts = self._size, np.empty(keys.size, np.int64)
        self._size = _insert(self._table, self._row_keys, old_size, keys, rows, firsts)
        return firsts[: self._size - old_size].copy()
