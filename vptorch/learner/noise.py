"""Random draws for feature dropout."""

import torch
from torch import Tensor

PERIOD = 1 << 18


class Dropout:
    """0/1 draws read from a seeded, repeating pool, since fresh ones would cost as much as the rest of a step.

    Examples are shuffled and every batch reads from another place, so a feature meets new draws each time.
    """

    def __init__(self, rate: float, seed: int, device: torch.device) -> None:
        draws = torch.rand(PERIOD, generator=torch.Generator().manual_seed(seed), dtype=torch.float32)
        self.pool = (draws >= rate).to(device, torch.int32)

    def draw(self, count: int, turn: int) -> Tensor:
        if len(self.pool) < PERIOD + count:
            self.pool = self.pool[:PERIOD].repeat(count // PERIOD + 2)
        first = turn * 162_013 % PERIOD  # the golden section of the period spreads the turns evenly
        return self.pool[first : first + count]
