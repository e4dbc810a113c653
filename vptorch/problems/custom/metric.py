"""The figures of a user's structure."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor
from torchmetrics import Metric


class Ratios(Metric):
    """Figures that are each a sum of numerators over a sum of denominators."""

    full_state_update = False
    totals: Tensor

    def __init__(self, names: Iterable[str]) -> None:
        super().__init__()
        self.names = list(names)
        self.add_state("totals", torch.zeros(len(self.names), 2, dtype=torch.float64), "sum")

    def update(self, counts: list[Mapping[str, tuple[float, float]]]) -> None:
        """`counts` has each example's `Structure.counts`."""
        rows = [[list(map(float, example[name])) for name in self.names] for example in counts]
        self.totals += self.totals.new_tensor(rows).view(-1, *self.totals.shape).sum(0)

    def compute(self) -> Tensor:
        numerators, denominators = self.totals.T
        return torch.where(denominators != 0, numerators / denominators, 0)

    def figures(self) -> dict[str, Tensor]:
        return dict(zip(self.names, self.compute().view(-1), strict=True))
