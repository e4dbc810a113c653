"""The map from 64-bit feature keys to rows of the weight table.

It is an open-addressing hash table in Numba: sorting or searching the keys with torch takes ten times as long.
"""

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


@numba.njit(cache=True, nogil=True)
def _find(slots: NDArray, known: NDArray, size: int, keys: NDArray, rows: NDArray, grow: bool) -> int:
    """Write the row of `keys[slot, item]` to `rows[item, slot]`. Returns the new number of rows."""
    last = len(slots) - 1
    for slot in range(keys.shape[0]):
        for item in range(keys.shape[1]):
            key = keys[slot, item]
            place = (key >> 24) & last
            row = slots[np.uint64(place)]
            while row != 0 and known[np.uint32(row)] != key:
                place = (place + 1) & last
                row = slots[np.uint64(place)]
            if grow and row == 0:
                row = size
                slots[place], known[row] = row, key
                size += 1
            rows[item, slot] = row
    return size


class Vocabulary:
    """Rows are numbered from 1 in order of arrival. Row 0 stands for every unknown key."""

    def __init__(self, keys: Tensor | None = None) -> None:
        self._rebuild(np.zeros(0, np.int64) if keys is None else keys.numpy(), 0)

    def __len__(self) -> int:
        return self._size

    @property
    def keys(self) -> Tensor:
        """The keys of rows 1 and up."""
        return torch.from_numpy(self._known[1 : self._size])

    def _rebuild(self, keys: NDArray, spare: int) -> None:
        capacity = 1 << (len(keys) + spare + 1).bit_length()
        self._known, self._slots = np.zeros(capacity, np.int64), np.zeros(2 * capacity, np.int32)
        self._size = _find(self._slots, self._known, 1, keys[None], np.empty((len(keys), 1), np.int32), True)

    def look_up(self, keys: Tensor, rows: Tensor, grow: bool) -> None:
        """Fill `rows` (items, slots), int32, for `keys` (slots, items). With `grow`, new keys get new rows."""
        if grow and self._size + keys.numel() > len(self._known):
            self._rebuild(self._known[1 : self._size], 2 * keys.numel())
        self._size = _find(self._slots, self._known, self._size, keys.numpy(), rows.numpy(), grow)
