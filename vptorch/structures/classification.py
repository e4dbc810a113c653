"""One class per example, with a table column per class. Ties go to the lowest class."""

from torch import Tensor

from vptorch.ops.matrices import Update
from vptorch.structures.base import Batch, Structure, count_votes, lower_gold


class Classes(Structure):
    def __init__(self, features: int, classes: int) -> None:
        self.features, self.columns = features, classes

    def decode(self, scores: Tensor, shared: Tensor, batch: Batch) -> Tensor:
        return scores.max(-1).indices

    def contrast(self, scores: Tensor, shared: Tensor, batch: Batch, margin: float) -> tuple[Tensor, Tensor]:
        return batch.targets, self.decode(lower_gold(scores, batch.targets, margin), shared, batch)

    def direction(self, batch: Batch, gold: Tensor, predicted: Tensor) -> Update:
        wrong = batch.weighted((gold != predicted).float())[:, None]
        residual = wrong.new_zeros(len(wrong), self.columns)
        residual.scatter_(1, predicted[:, None], -wrong).scatter_(1, gold[:, None], wrong)
        return batch.inputs.direction(residual, 2 if batch.padded else None)

    def tally(self, scores: Tensor, shared: Tensor, batch: Batch, votes: Tensor) -> Tensor:
        return count_votes(self.decode(scores, shared, batch), votes, self.columns)

    def elect(self, tally: Tensor, batch: Batch) -> Tensor:
        return tally.argmax(1)
