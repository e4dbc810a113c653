"""What the learner knows of a problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.learner.batch import Batch
from vptorch.ops.matrices import Matrix, Noise, Update

#: From the numbers of some examples to their count of wrong items and their direction as arrays.
Lesson = Callable[[NDArray], tuple[int, NDArray, NDArray]]


class Structure(ABC):
    """Turns scores into outputs, and mistakes into updates.

    The weight table has `columns` columns, a row per feature, and then `shared_rows` rows that do not depend on the
    input, such as transitions. Methods receive `scores` (items, columns), the inputs times the feature rows, and
    `shared` (shared_rows, columns). An output is one value per item.
    """

    features: int
    columns: int
    shared_rows: int = 0
    backend = "auto"  # "torch" rules out kernels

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
        """A CPU kernel for `score`, `contrast` and `direction` together, if one covers this corpus and dropout."""
        return None

    def has_fused_update(self, corpus: Batch) -> bool:
        """Whether `fused_update` covers this corpus."""
        return False

    def fused_update(
        self,
        weights: Tensor,
        corpus: Batch,
        examples: Tensor,
        offsets: Tensor,
        capacity: int,
        margin: float,
        draws: tuple[Tensor, Tensor] | None,
    ) -> tuple[Tensor, Update]:
        """`lesson` on a card: the number of wrong items and the direction, in shapes that `capacity` decides.

        `offsets` divides the items of `examples`, of which there are at most `capacity`. `draws` are the dropout's
        cycle and the place in it to read from. An entry whose value is 0 may have any cell.
        """
        raise NotImplementedError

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
