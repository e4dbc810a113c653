"""What the learner knows of a problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.ops import packing
from vptorch.ops.matrices import Matrix, Noise, Update, select

#: From the numbers of some examples to their count of wrong items and their direction as arrays.
Lesson = Callable[[NDArray], tuple[int, NDArray, NDArray]]


@dataclass(frozen=True)
class Batch:
    """Encoded examples: sentences of tokens, queries of candidates, or single items. A whole corpus is one too.

    `inputs` has a row per item and `targets` (items,) the right outputs; `offsets` (examples + 1,) divides the items.
    `extras` holds further tensors with a row per item, such as "importance", a factor for its updates. A `padded`
    batch has items of no importance past its last offset, and is learnt without shapes that depend on the data.
    """

    inputs: Matrix
    offsets: Tensor
    targets: Tensor
    extras: Mapping[str, Tensor] = field(default_factory=dict)
    padded: bool = False

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __getitem__(self, examples: Tensor | slice) -> Batch:
        return self._taking(*packing.gather(self.offsets, examples))

    @cached_property
    def longest(self) -> int:
        """The most items that an example has."""
        return int(self.offsets.diff().max()) if len(self) else 0

    def holds(self, kind: type[Matrix]) -> bool:
        """Whether this is a plain batch on the CPU with inputs of this kind, as kernels read it."""
        return type(self.inputs) is kind and not self.extras and self.offsets.is_cpu

    def _taking(self, items: Tensor | slice, offsets: Tensor) -> Batch:
        extras = {name: select(extra, items) for name, extra in self.extras.items()}
        return Batch(self.inputs[items], offsets, select(self.targets, items), extras)

    def padded_to(self, examples: Tensor, capacity: int) -> Batch:
        """`examples` in a buffer of `capacity` items."""
        batch = self._taking(*packing.gather(self.offsets, examples, capacity))
        real = torch.arange(capacity, device=examples.device) < batch.offsets[-1]
        return replace(batch, extras={**batch.extras, "importance": batch.weighted(real.float())}, padded=True)

    def weighted(self, values: Tensor) -> Tensor:
        """`values` (..., items) times the items' importance."""
        return values * self.extras["importance"] if "importance" in self.extras else values

    def reading(self, inputs: Matrix) -> Batch:
        return Batch(inputs, self.offsets, self.targets, self.extras, self.padded)

    def to(self, device: torch.device) -> Batch:
        if self.offsets.device == device:
            return self
        extras = {name: extra.to(device) for name, extra in self.extras.items()}
        return Batch(self.inputs.to(device), self.offsets.to(device), self.targets.to(device), extras)


class Structure(ABC):
    """Turns scores into outputs, and mistakes into updates.

    The weight table has `columns` columns, a row per feature, and then `shared_rows` rows that do not depend on the
    input, such as transitions. Methods receive `scores` (items, columns), the inputs times the feature rows, and
    `shared` (shared_rows, columns). An output is one value per item.
    """

    features: int
    columns: int
    shared_rows: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        return self.features + self.shared_rows, self.columns

    def score(self, weights: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        """`scores` and `shared` under a table."""
        features = weights.shape[0] - self.shared_rows
        return batch.inputs @ weights[:features], weights[features:]

    def predict(self, weights: Tensor, batch: Batch) -> Tensor:
        """`score`, then `decode`. A structure may have a kernel for the two together."""
        return self.decode(*self.score(weights, batch), batch)

    def lesson(self, weights: Tensor, corpus: Batch, margin: float, noise: Noise | None) -> Lesson | None:
        """A kernel for `score`, `contrast` and `direction` together, if one covers this corpus and dropout."""
        return None

    @property
    def width(self) -> int:
        """Roughly how many numbers decoding holds per item."""
        return self.columns

    @abstractmethod
    def decode(self, scores: Tensor, shared: Tensor, batch: Batch) -> Tensor:
        """The best output."""

    @abstractmethod
    def contrast(self, scores: Tensor, shared: Tensor, batch: Batch, margin: float) -> tuple[Tensor, Tensor]:
        """The gold output, and the best one after gold scores are lowered by `margin`. `scores` may be overwritten."""

    @abstractmethod
    def direction(self, batch: Batch, gold: Tensor, predicted: Tensor) -> Update:
        """F(x, gold) − F(x, predicted), summed over the batch."""

    @property
    def choices(self) -> int:
        """How many things an item's votes are counted for."""
        return self.columns

    def tally(self, scores: Tensor, batch: Batch, votes: Tensor) -> Tensor:
        """Votes (items, choices) from `scores` (items, hypotheses, columns), where items choose on their own.

        With shared rows they do not, and each hypothesis makes a whole prediction instead.
        """
        choices = scores.max(2).indices
        return votes.new_zeros(len(scores), self.choices).scatter_add_(1, choices, votes.expand(choices.shape))

    @abstractmethod
    def elect(self, tally: Tensor, batch: Batch) -> Tensor:
        """The output with most votes."""

    def to(self, device: torch.device) -> None:
        for name, part in vars(self).items():
            if isinstance(part, Tensor | Matrix):
                setattr(self, name, part.to(device))


def lower_gold(scores: Tensor, gold: Tensor, margin: float) -> Tensor:
    """Subtract `margin` in place from `scores` (items, ..., choices) at the `gold` (items,) choices."""
    if margin:
        index = gold.view(-1, *[1] * (scores.dim() - 1)).expand(*scores.shape[:-1], 1)
        scores.scatter_add_(-1, index, scores.new_full((), -margin).expand(index.shape))
    return scores
