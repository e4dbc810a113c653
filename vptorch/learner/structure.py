"""What the learner knows of a problem."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.learner.batch import Batch
from vptorch.ops.matrices import Matrix, Noise, Update
from vptorch.ops.memory import zeros
from vptorch.ops.sparse_table import SparseTable
from vptorch.ops.weights import Table, add_entries

#: From the numbers of some examples to their count of wrong factors, and the cells and values of their direction.
FusedUpdate = Callable[[NDArray], tuple[int, NDArray, NDArray]]


class BatchStructure(ABC):
    """Turns a batch's scores into outputs, and mistakes into updates. It owns no weights.

    The weight table has `columns` columns, a row per feature, and then `shared_rows` rows that do not depend on the
    input, such as transitions. Methods receive `scores` (factors, columns), the inputs times the feature rows, and
    `shared` (shared_rows, columns). An output may have any form; only its structure and problem read it.
    """

    features: int
    columns: int
    shared_rows: int = 0
    backend = "auto"  # "torch" rules out kernels
    votes_in_blocks = False  # whether `count_block_votes` is defined
    mistake_driven = True  # whether `update` is `direction`'s, so that an example decoded rightly changes nothing
    regular = True  # whether a padded batch can be learnt in shapes that do not depend on the data

    @property
    def shape(self) -> tuple[int, int]:
        return self.features + self.shared_rows, self.columns

    @property
    def numbers_per_factor(self) -> int:
        """Roughly how many numbers decoding holds for each factor."""
        return self.columns

    @property
    def choices(self) -> int:
        """How many counts of votes each factor has."""
        return self.columns

    def sparse_on(self, device: torch.device) -> bool:
        """Return whether the table is a `SparseTable` there."""
        return False

    def zeros(self, device: torch.device) -> Table:
        return SparseTable.zeros(self.shape) if self.sparse_on(device) else zeros(*self.shape, device=device)

    def table_of(self, entries: Update) -> Table:
        """Return the table that holds the sums of these entries, on their device."""
        return add_entries(self.zeros(entries.cells.device), entries)

    def score(self, weights: Table, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return `scores` and `shared` under a table."""
        features = weights.shape[0] - self.shared_rows
        if isinstance(weights, SparseTable):
            return weights.scores(batch.inputs, self.backend), weights[features:]
        return batch.inputs @ weights[:features], weights[features:]

    def predict(self, weights: Table, batch: Batch) -> Any:
        """Return the best output under a table. A structure may have a kernel for scoring and decoding together."""
        return self.decode(*self.score(weights, batch), batch)

    @abstractmethod
    def decode(self, scores: Tensor, shared: Tensor, batch: Batch) -> Any:
        """Return the best output."""

    @abstractmethod
    def cost_augmented_decode(
        self, scores: Tensor, shared: Tensor, batch: Batch, margin: float
    ) -> tuple[Tensor, Tensor]:
        """Return the gold output, and the best one once gold has lost a lead of `margin` for each factor.

        Both are (factors, ...), and say how the output uses each factor. `scores` may be overwritten.
        """

    @abstractmethod
    def direction(self, batch: Batch, gold: Tensor, predicted: Tensor) -> Update:
        """Return F(x, gold) − F(x, predicted), summed over the batch, for outputs of `cost_augmented_decode`."""

    def update(self, weights: Table, batch: Batch, margin: float) -> tuple[Tensor, Update]:
        """Return the number of wrong factors under a table, and the batch's direction."""
        gold, predicted = self.cost_augmented_decode(*self.score(weights, batch), batch, margin)
        wrong = batch.weighted(wrong_factors(gold, predicted)).count_nonzero()
        return wrong, self.direction(batch, gold, predicted)

    def add_votes(self, tally: Tensor, output: Any, batch: Batch, votes: Tensor) -> None:
        """Add one hypothesis's `votes` for its `output` to `tally` (factors, choices)."""
        tally.scatter_add_(1, output[:, None], votes.expand(len(tally), 1))

    def count_block_votes(self, scores: Tensor, batch: Batch, votes: Tensor) -> Tensor:
        """Return the votes (factors, choices) of many hypotheses, from `scores` (factors, hypotheses, columns)."""
        raise NotImplementedError

    @abstractmethod
    def decode_votes(self, tally: Tensor, batch: Batch, averaged: Table) -> Any:
        """Return the output with most votes in `tally` (factors, choices). The `averaged` table may break ties."""

    def fused_update(self, weights: Table, corpus: Batch, margin: float, noise: Noise | None) -> FusedUpdate | None:
        """Return a CPU kernel that scores, decodes and finds the direction, if one covers this corpus and dropout."""
        return None

    def has_fused_update_on_card(self, corpus: Batch) -> bool:
        return False

    def fused_update_on_card(
        self,
        weights: Tensor,
        corpus: Batch,
        examples: Tensor,
        offsets: Tensor,
        capacity: int,
        margin: float,
        draws: tuple[Tensor, Tensor] | None,
    ) -> tuple[Tensor, Update]:
        """Return the number of wrong factors and the direction, in shapes that `capacity` decides.

        `offsets` divides the factors of `examples`, of which there are at most `capacity`. `draws` are the dropout's
        cycle and the place in it to read from. An entry whose value is 0 may have any cell.
        """
        raise NotImplementedError

    def to(self, device: torch.device) -> None:
        for name, part in vars(self).items():
            if isinstance(part, Tensor | Matrix):
                setattr(self, name, part.to(device))


def wrong_factors(gold: Tensor, predicted: Tensor) -> Tensor:
    """Return (factors,) bool: where two outputs of `cost_augmented_decode` differ."""
    differ = gold != predicted
    return differ if differ.dim() == 1 else differ.any(1)


def lower_gold(scores: Tensor, gold: Tensor, margin: float) -> Tensor:
    """Subtract `margin` in place from `scores` (factors, ..., choices) at the `gold` (factors,) choices."""
    if margin:
        index = gold.view(-1, *[1] * (scores.dim() - 1)).expand(*scores.shape[:-1], 1)
        scores.scatter_add_(-1, index, scores.new_full((), -margin).expand(index.shape))
    return scores
