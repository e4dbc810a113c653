"""One class per example, with a table column per class. Ties go to the lowest class."""

import math
from functools import partial

from torch import Tensor

from vptorch.learner.batch import Batch
from vptorch.learner.structure import BatchStructure, FusedUpdate, lower_gold
from vptorch.ops.arrays import array
from vptorch.ops.classes_numba import sparse_class_update
from vptorch.ops.dense_numba import class_update
from vptorch.ops.matrices import Dense, Noise, Sparse, Update
from vptorch.ops.weights import Table

KERNEL_CELLS = 1 << 14  # a larger table leaves the first-level cache, and matrix products are quicker


class Classes(BatchStructure):
    votes_in_blocks = True

    def __init__(self, features: int, classes: int) -> None:
        self.features, self.columns = features, classes

    def decode(self, scores: Tensor, shared: Tensor, batch: Batch) -> Tensor:
        return scores.max(-1).indices

    def cost_augmented_decode(
        self, scores: Tensor, shared: Tensor, batch: Batch, margin: float
    ) -> tuple[Tensor, Tensor]:
        return batch.gold, self.decode(lower_gold(scores, batch.gold, margin), shared, batch)

    def direction(self, batch: Batch, gold: Tensor, predicted: Tensor) -> Update:
        wrong = batch.weighted((gold != predicted).float())[:, None]
        residual = wrong.new_zeros(len(wrong), self.columns)
        residual.scatter_(1, predicted[:, None], -wrong).scatter_(1, gold[:, None], wrong)
        return batch.inputs.direction(residual, 2 if batch.padded else None)

    def count_block_votes(self, scores: Tensor, batch: Batch, votes: Tensor) -> Tensor:
        classes = scores.max(2).indices
        return votes.new_zeros(len(scores), self.columns).scatter_add_(1, classes, votes.expand(classes.shape))

    def decode_votes(self, tally: Tensor, batch: Batch, averaged: Table) -> Tensor:
        return tally.argmax(1)

    def fused_update(self, weights: Table, corpus: Batch, margin: float, noise: Noise | None) -> FusedUpdate | None:
        inputs, rest = corpus.inputs, (array(corpus.gold), weights.numpy(), margin)
        if noise or not corpus.plain:
            return None
        if isinstance(inputs, Sparse):
            return partial(sparse_class_update, *map(array, (inputs.ids, inputs.values, inputs.offsets)), *rest)
        if isinstance(inputs, Dense) and math.prod(self.shape) <= KERNEL_CELLS:
            return partial(class_update, array(inputs.values), *rest)
        return None
