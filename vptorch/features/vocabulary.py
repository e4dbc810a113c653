"""Maps from 64-bit feature keys to rows of the weight table.

It is a hash table with linear probing. Some bits of a key choose its home there, and its entry holds the row in place
of those bits, so that a search costs one cache miss. A free entry is 0. Two keys are confused if they lie in one run of
entries and have all other bits in common, which is about as unlikely as two features having one key.
"""

import numpy as np
from numpy.typing import NDArray

from vptorch.jit.internals import spread
from vptorch.jit.lanes import prefetch
from vptorch.jit.threads import at, in_shares, inlined, kernel, share_count

AHEAD = 32  # keys between asking for an entry and needing it
SHIFT = 24  # bits of a key below those that choose its home
_IN_ORDER = np.zeros(0, np.int64)


@inlined
def _home(key: int, mask: int) -> int:
    """Return the place where the search for a key begins or, given an entry, its row."""
    return (key >> SHIFT) & mask


@inlined
def _place_of(table: NDArray, key: int) -> int:
    """Return the place of a key in `table`, or else the free one that it would get."""
    mask = len(table) - 1
    place, other_bits = _home(key, mask), ~(mask << SHIFT)
    while (table[at(place)] != 0) & ((table[at(place)] ^ key) & other_bits != 0):
        place = (place + 1) & mask
    return place


@inlined
def row_of(table: NDArray, key: int) -> int:
    """Return a key's row, or 0."""
    return _home(table[at(_place_of(table, key))], len(table) - 1)


@inlined
def _next_key(table: NDArray, keys: NDArray, template: int, item: int) -> int:
    """Return a key, and start to fetch the entry of one that is soon to come."""
    prefetch(table, _home(keys[template, at(min(item + AHEAD, keys.shape[1] - 1))], len(table) - 1))
    return keys[template, at(item)]


@kernel
def _find(table: NDArray, keys: NDArray, rows: NDArray, slots: NDArray, shares: int, share: int, team: int) -> None:
    """Fill `rows` for a share of the items."""
    if team:
        return spread(team, shares)
    for template in range(len(keys)):
        slot = slots[template] if len(slots) else template
        for item in range(len(rows) * share // shares, len(rows) * (share + 1) // shares):
            rows[at(item), at(slot)] = row_of(table, _next_key(table, keys, template, item))


@kernel
def _insert(table: NDArray, row_keys: NDArray, size: int, keys: NDArray, rows: NDArray, firsts: NDArray) -> int:
    """Fill `rows` and `firsts` as `Vocabulary.add` does, and return the new number of rows. Key 0 never gets one."""
    old_size, mask = size, len(table) - 1
    for template in range(len(keys)):
        for item in range(len(rows)):
            key = _next_key(table, keys, template, item)
            place = at(_place_of(table, key))
            if table[place] == 0 and key != 0:
                table[place], row_keys[size] = key & ~(mask << SHIFT) | size << SHIFT, key
                firsts[size - old_size] = item * len(keys) + template
                size += 1
            rows[item, template] = _home(table[place], mask)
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
        self._row_keys, self.table, self._size = np.zeros(capacity, np.int64), np.zeros(2 * capacity, np.int64), 1
        self.add(keys[None], np.empty((len(keys), 1), np.int32))

    def look_up(self, keys: NDArray, rows: NDArray, slots: NDArray = _IN_ORDER) -> None:
        """Fill `rows` (items, templates), int32, for `keys` (templates, items), or the `slots` (templates,) of them."""
        in_shares(_find, share_count(len(rows), 4 * keys.size), self.table, keys, rows, slots)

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
        self._size = _insert(self.table, self._row_keys, old_size, keys, rows, firsts)
        return firsts[: self._size - old_size].copy()
