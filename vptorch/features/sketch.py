"""Approximate counts of feature keys, which keep rare features of a streamed corpus out of memory."""

import numpy as np
from numpy.typing import NDArray

from vptorch.jit.threads import kernel

SKETCH_BITS = 28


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
        """Return whether each key may have been added `count` times."""
        return self._counts[self._buckets(keys)] >= min(count, 255)
