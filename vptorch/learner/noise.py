"""Random draws that are the same on every device: the order of examples, and feature dropout."""

import math
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.ops.matrices import Noise

PERIOD = 1 << 18
STRIDE = 162_013  # the golden section of the period spreads the batches evenly


def scrambled(count: int, seed: int, device: torch.device) -> Tensor:
    """Return (count,) int64 hashes of the numbers below `count`, by multiplying and folding as SplitMix64 does."""
    keys = torch.arange(count, device=device) + (seed * 0x9E3779B97F4A7C15 + 1) % (1 << 62)
    for factor, shift in ((-0x61C8864680B583EB, 30), (-0x40A7B892E31B1A47, 27), (-0x6B2FB644ECCEEE15, 31)):
        keys *= factor
        keys ^= (keys >> shift) & ((1 << 64 - shift) - 1)
    return keys


def permutation(count: int, seed: int, device: torch.device) -> Tensor:
    keys = scrambled(count, seed, device)  # all differ, so every sort gives one order
    return torch.from_numpy(_order_of(keys.numpy())) if keys.is_cpu else keys.argsort()


def _order_of(keys: NDArray) -> NDArray:
    """Return `keys.argsort()`. Sorting is several times quicker, so each key takes its index along in its low bits."""
    bits = len(keys).bit_length()
    packed = keys >> bits << bits
    packed |= np.arange(len(keys))
    packed.sort()
    high = packed >> bits
    return keys.argsort() if (high[1:] == high[:-1]).any() else packed & ((1 << bits) - 1)


class Dropout:
    """0/1 draws read from a seeded cycle, since fresh ones would cost as much as the rest of a step.

    Examples are shuffled and every batch reads from another place, so a feature meets new draws each time.
    """

    def __init__(self, rate: float, seed: int, device: torch.device) -> None:
        self.cycle = ((scrambled(PERIOD, ~seed, device) & 0xFFFF) >= math.ceil(rate * 0x10000)).int()
        self._repeated = self.cycle

    def first_draw(self, examples: int) -> int:
        """Return the place in the cycle from which a batch reads, after so many `examples`."""
        return examples * STRIDE % PERIOD

    def noise(self, first: int | Tensor) -> Noise:
        return partial(self._draw, first)

    def _draw(self, first: int | Tensor, count: int) -> Tensor:
        if isinstance(first, Tensor):
            return self.cycle.index_select(0, (torch.arange(count, device=first.device) + first) % PERIOD)
        if len(self._repeated) < PERIOD + count:
            self._repeated = self.cycle.repeat(count // PERIOD + 2)
        return self._repeated[first : first + count]
