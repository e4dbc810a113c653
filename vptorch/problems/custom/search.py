"""A user's `Structure` as the learner sees it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vptorch.errors import InputError
from vptorch.learner.batch import Batch
from vptorch.learner.structure import BatchStructure
from vptorch.ops.matrices import Update
from vptorch.ops.packing import owners
from vptorch.ops.weights import Table
from vptorch.problems.custom.factors import is_batched, search_batched, search_each
from vptorch.problems.custom.structure import Structure


class FactorSearch(BatchStructure):
    """An output is a list of the user's own outputs. Training compares their counts (factors, labels) of factors.

    A batch's `examples` are `Example`s, and its targets the gold outputs' `Example.cells`.
    """

    def __init__(self, user: Structure, features: int) -> None:
        self.user, self.features = user, features
        self.columns = 1 if user.labels is None else len(user.labels)

    def as_given(self, scores: Tensor) -> Tensor:
        """Return `scores` (factors, columns) without their last dimension, if the factors take no labels."""
        return scores[:, 0] if self.user.labels is None else scores

    def decode(self, scores: Tensor, shared: Tensor | None, batch: Batch) -> list[Any]:
        search = search_batched if is_batched(self.user) else search_each
        return search(self.user, examples_of(batch), self.as_given(scores), batch.offsets)

    def cost_augmented_decode(
        self, scores: Tensor, shared: Tensor, batch: Batch, margin: float
    ) -> tuple[Tensor, Tensor]:
        """A missing factor and a surplus one each cost half the margin, so a swap costs all of it."""
        assert batch.target_offsets is not None
        firsts = batch.offsets[owners(batch.target_offsets)] * self.columns
        gold = self._counted(batch.gold + firsts, batch)
        costs = torch.where(gold > 0, -margin / 2, margin / 2)
        return gold, self._counts(self.decode(scores + costs, shared, batch), batch)

    def direction(self, batch: Batch, gold: Tensor, predicted: Tensor) -> Update:
        return batch.inputs.direction(gold - predicted)

    def add_votes(self, tally: Tensor, output: list[Any], batch: Batch, votes: Tensor) -> None:
        """A hypothesis votes for the factors of its output, and against all others."""
        tally += torch.where(self._counts(output, batch) > 0, votes, -votes)

    def decode_votes(self, tally: Tensor, batch: Batch, averaged: Table) -> list[Any]:
        """Return the output that differs from the voters' in the fewest factors."""
        return self.decode(tally, None, batch)

    def _counts(self, outputs: Sequence[Any], batch: Batch) -> Tensor:
        """Return how often (factors, columns) the examples' outputs have each factor."""
        cells = [np.zeros(0, np.int64)]
        for example, output, first in zip(examples_of(batch), outputs, batch.offsets.tolist(), strict=False):
            try:
                cells.append(example.cells(self.user, output) + first * self.columns)
            except InputError as error:
                raise InputError(f"argmax returned {output!r:.60} for {example.x!r:.60}, for which {error}") from None
        return self._counted(torch.from_numpy(np.concatenate(cells)).to(batch.offsets.device), batch)

    def _counted(self, cells: Tensor, batch: Batch) -> Tensor:
        return torch.bincount(cells, minlength=len(batch.inputs) * self.columns).view(-1, self.columns).float()


def examples_of(batch: Batch) -> Any:
    assert batch.examples is not None
    return batch.examples
