"""The nearest of some centres to each of many vectors: `(vectors @ centres.T).argmax(1)`.

NumPy's own product would start a second pool of threads, whose spinning slows the kernels that follow it.
"""

import numpy as np
from numpy.typing import NDArray

from vptorch.jit import lanes as v
from vptorch.jit.internals import spread
from vptorch.jit.lanes import LANES
from vptorch.jit.threads import at, in_shares, kernel, share_count

TILE = 4 * LANES  # centres whose sums for two vectors stay in registers
BLOCK = 32  # vectors that read a tile while it is in the cache


@kernel
def _find_nearest(vectors: NDArray, tiles: NDArray, found: NDArray, shares: int, share: int, team: int) -> None:
    if team:
        return spread(team, shares)
    size, pitch, zeros = vectors.shape[1], len(tiles) * TILE, v.repeat(np.float32(0))
    scores = np.empty((BLOCK, pitch), np.float32)
    for first in range(share * BLOCK, len(vectors), shares * BLOCK):
        count = min(BLOCK, len(vectors) - first)
        for tile in range(len(tiles)):
            for row in range(0, count, 2):
                upper, lower = at(first + row), at(first + min(row + 1, count - 1))
                a = b = c = d = e = f = g = h = zeros
                for component in range(size):
                    place = (tile * size + component) * TILE
                    above, below = v.repeat(vectors[upper, component]), v.repeat(vectors[lower, component])
                    centres = v.load(tiles, place)
                    a, e = v.multiply_add(above, centres, a), v.multiply_add(below, centres, e)
                    centres = v.load(tiles, place + LANES)
                    b, f = v.multiply_add(above, centres, b), v.multiply_add(below, centres, f)
                    centres = v.load(tiles, place + 2 * LANES)
                    c, g = v.multiply_add(above, centres, c), v.multiply_add(below, centres, g)
                    centres = v.load(tiles, place + 3 * LANES)
                    d, h = v.multiply_add(above, centres, d), v.multiply_add(below, centres, h)
                for number, sums in enumerate((a, b, c, d, e, f, g, h)):
                    v.store(scores, (row + number // 4) * pitch + tile * TILE + number % 4 * LANES, sums)
        for row in range(count):
            tops, lane = v.load(scores, row * pitch), 0
            for other in range(LANES, pitch, LANES):
                tops = v.maximum(tops, v.load(scores, row * pitch + other))
            tops = v.repeat(v.largest(tops))
            while not v.at_least(v.load(scores, row * pitch + lane), tops):
                lane += LANES
            found[first + row] = lane + v.lowest_bit(v.at_least(v.load(scores, row * pitch + lane), tops))


class Centres:
    """`centres` is (centres, size). Copies of the first fill the last tile, and never win, since ties go to it."""

    def __init__(self, centres: NDArray) -> None:
        padded = np.concatenate([centres, centres[:1].repeat(-len(centres) % TILE, 0)]).astype(np.float32)
        self._tiles = padded.reshape(-1, TILE, centres.shape[1]).transpose(0, 2, 1).copy()

    def nearest(self, vectors: NDArray) -> NDArray:
        """Return the int16 index (vectors,) of the centre at the least angle to each of finite float32 `vectors`."""
        found = np.empty(len(vectors), np.int16)
        shares = share_count(len(vectors) // BLOCK, len(vectors) * self._tiles.size // LANES)
        in_shares(_find_nearest, shares, np.ascontiguousarray(vectors), self._tiles, found)
        return found
