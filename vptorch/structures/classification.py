"""One class per example, with a table column per class. Ties go to the lowest class."""

from functools import partial
from typing import cast

from torch import Tensor

from vptorch.learner.batch import Batch
from vptorch.learner.structure import Lesson, Structure, lower_gold
from vptorch.ops.arrays import array
from vptorch.ops.dense_numba import class_update
from vptorch.ops.matrices import Dense, Noise, Update

KERNEL_CELLS = 1 << 14  # a larger table leaves the first-level cache, and matrix products are quicker


class Classes(Structure):
    def __init__(self, features: int, classes: int) -> None:
        self.features, self.columns = features, classes

    def lesson(self, weights: Tensor, corpus: Batch, margin: float, noise: Noise | None) -> Lesson | None:
        if noise or not corpus.holds(Dense) or weights.numel() > KERNEL_CELLS:
            return None
        return partial(class_update, *map(array, (cast(Dense, corpus.inputs).values, corpus.targets, weights)), margin)

    def decode(self, scores: Tensor, shared: Tensor, batch: Batch) -> Tensor:
        return scores.max(-1).indices

    def contrast(self, scores: Tensor, shared: Tensor, batch: Batch, margin: float) -> tuple[Tensor, Tensor]:
        return batch.targets, self.decode(lower_gold(scores, batch.targets, margin), shared, batch)

    def direction(self, batch: Batch, gold: Tensor, predicted: Tensor) -> Update:
        wrong = batch.weighted((gold != predicted).float())[:, None]
        residual = wrong.new_zeros(len(wrong), self.columns)
        residual.scatter_(1, predicted[:, None], -wrong).scatter_(1, gold[:, None], wrong)
        return batch.inputs.direction(residual, 2 if batch.padded else None)

    def elect(self, tally: Tensor, batch: Batch) -> Tensor:
        return tally.argmax(1)
