"""An order of each query's candidates, with one table column.

F(x, order) is the sum of the candidates' features, each times the discount of its place, so the argmax is a sort.
The classic update counts the first place alone; the graded one discounts place p by 1 / log2(p + 2), as NDCG does.
"""

from functools import partial

import torch
from torch import Tensor

from vptorch.errors import InputError
from vptorch.learner.batch import Batch
from vptorch.learner.structure import BatchStructure, FusedUpdate
from vptorch.ops.arrays import array
from vptorch.ops.dense_numba import ranking_update
from vptorch.ops.matrices import Dense, Noise, Update
from vptorch.ops.packing import owners, rank_within
from vptorch.ops.weights import Table

KERNEL_CANDIDATES = 500  # the kernel compares all pairs of a query, so longer ones are sorted by torch


class Candidates(BatchStructure):
    """Targets are relevance grades. Outputs are scores, higher first; in training they are the discounts."""

    votes_in_blocks = True

    def __init__(self, features: int, graded: bool) -> None:
        self.features, self.columns, self.graded = features, 1, graded
        self._discounts = self._discount(torch.arange(KERNEL_CANDIDATES)).numpy()

    def decode(self, scores: Tensor, shared: Tensor, batch: Batch) -> Tensor:
        return scores[:, 0]

    def cost_augmented_decode(
        self, scores: Tensor, shared: Tensor, batch: Batch, margin: float
    ) -> tuple[Tensor, Tensor]:
        relevance = batch.gold
        # Ties go to the worse candidate, so they count as mistakes. Equally relevant ones keep their predicted order.
        predicted = rank_within(batch.offsets, scores[:, 0] - margin * relevance, -relevance)
        gold = rank_within(batch.offsets, relevance, -predicted)
        return self._discount(gold), self._discount(predicted)

    def _discount(self, places: Tensor) -> Tensor:
        return (places.float() + 2).log2().reciprocal() if self.graded else (places == 0).float()

    def direction(self, batch: Batch, gold: Tensor, predicted: Tensor) -> Update:
        return batch.inputs.direction(batch.weighted(gold - predicted)[:, None], 1 if batch.padded else None)

    def count_block_votes(self, scores: Tensor, batch: Batch, votes: Tensor) -> Tensor:
        """A hypothesis votes for its top candidate; candidates that tie for the top share its votes."""
        scores, owner = scores[:, :, 0], owners(batch.offsets)
        top = scores == torch.segment_reduce(scores, "max", offsets=batch.offsets)[owner]
        ties = torch.segment_reduce(top.double(), "sum", offsets=batch.offsets)[owner]
        return (top / ties * votes).sum(1, keepdim=True)

    def decode_votes(self, tally: Tensor, batch: Batch, averaged: Table) -> Tensor:
        """Return vote shares, plus under 1e-12 to order equals, such as those that get none, as the average does."""
        if len(batch) == len(tally) > 1:
            raise InputError("candidates are voted on within their queries, but each stands alone here: give qid")
        votes, scores = tally[:, 0], self.predict(averaged, batch)
        totals = torch.segment_reduce(votes, "sum", offsets=batch.offsets)[owners(batch.offsets)]
        return votes / totals + 1e-12 / (rank_within(batch.offsets, scores) + 2).double()

    def fused_update(self, weights: Table, corpus: Batch, margin: float, noise: Noise | None) -> FusedUpdate | None:
        if noise or not isinstance(corpus.inputs, Dense) or not corpus.plain or corpus.longest > KERNEL_CANDIDATES:
            return None
        tensors = corpus.inputs.values, corpus.offsets, corpus.gold
        return partial(ranking_update, *map(array, tensors), weights.numpy(), self._discounts, margin)
