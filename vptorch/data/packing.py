"""Packed sequences: the items of all sequences in one array, and `offsets` (sequences + 1,) to divide them."""

from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


def offsets_of(lengths: ArrayLike) -> NDArray:
    """Return the int64 offsets (sequences + 1,) of sequences with these lengths."""
    lengths = np.asarray(lengths, np.int64)
    offsets = np.zeros(len(lengths) + 1, np.int64)
    lengths.cumsum(out=offsets[1:])
    return offsets


def owners(offsets: NDArray) -> NDArray:
    """Return the sequence that each item belongs to: (items,)."""
    return np.arange(len(offsets) - 1).repeat(np.diff(offsets))


def owner_of(offsets: NDArray, item: int) -> int:
    """Return the sequence that one item belongs to."""
    return int(offsets.searchsorted(item, "right")) - 1


def items_of(offsets: NDArray, chosen: NDArray) -> tuple[NDArray, NDArray]:
    """Return the items of the `chosen` sequences, and the offsets that divide those."""
    return items_in(offsets[chosen], offsets[chosen + 1])


def items_in(starts: NDArray, stops: NDArray) -> tuple[NDArray, NDArray]:
    """Return the items from each of `starts` up to its stop, and the offsets that divide those runs."""
    offsets = offsets_of(stops - starts)
    return np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(stops - starts), offsets


def unpacked(items: list[Any], offsets: NDArray) -> list[list[Any]]:
    """Return a list for each sequence."""
    return [items[first:stop] for first, stop in pairwise(offsets.tolist())]


def boundaries(offsets: NDArray, items: int) -> NDArray:
    """Return flags (items + 1,), of which `[:-1]` marks the first item of every sequence and `[1:]` the last."""
    flags = np.zeros(items + 1, bool)
    flags[offsets] = True
    return flags
