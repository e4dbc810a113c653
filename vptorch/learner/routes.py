"""The one choice of how a training step runs. Every route learns the same weights."""

from bisect import bisect_right
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.jit.cores import on_free_cores
from vptorch.learner.batch import Batch
from vptorch.learner.capture import FixedSteps
from vptorch.learner.learner import Learner
from vptorch.learner.structure import FusedUpdate, wrong_factors
from vptorch.learner.trial import check_fused_update
from vptorch.ops.matrices import Noise, Update
from vptorch.ops.step_numba import step_cells
from vptorch.ops.step_torch import GRID
from vptorch.ops.trust import kernels_usable, trusted


def share(count: int, rank: int, ranks: int) -> slice:
    """Return a rank's part of `count` things. The parts differ by one at most, and none is repeated."""
    return slice(count * rank // ranks, count * (rank + 1) // ranks)


class Router:
    """Takes each batch to the learner by the quickest route that covers it.

    Args:
        learner: What is trained.
        one_by_one: Update after every example, as the published algorithm does, and not once a batch.
        graphs: On a card, replay steps of fixed shape from CUDA graphs.
        rank: This process's number among the `ranks` that each decode a share of every batch.
    """

    def __init__(
        self, learner: Learner, one_by_one: bool = False, graphs: bool = True, rank: int = 0, ranks: int = 1
    ) -> None:
        self.learner, self.one_by_one, self.graphs, self.rank, self.ranks = learner, one_by_one, graphs, rank, ranks
        self.fixed_steps: FixedSteps | None = None
        self._last_fused: tuple[Batch | None, FusedUpdate | None] = None, None  # a corpus's kernel, without dropout
        self._arrays: tuple[NDArray, NDArray] | None = None  # the weights and records, where a step is all that is done
        if isinstance(learner.weights, Tensor) and learner.weights.is_cpu and ranks == 1 and learner.recorder is None:
            self._arrays = learner.weights.view(-1).numpy(), learner.records.numpy()

    @on_free_cores
    def learn(self, corpus: Batch, examples: Tensor, factors: int) -> Tensor | int:
        """Learn `examples` of a corpus, which have so many `factors`. Returns the number of wrong ones."""
        learner, kernels = self.learner, self.learner.structure.backend == "auto"
        if self.one_by_one:
            block = learner.with_dropout(corpus[examples], learner.first_draw())
            if fused := self._fused_update(block, None):
                return self._each_fused(fused, len(block))
            return self._each_looking_ahead(block) if learner.structure.mistake_driven else self._each_in_turn(block)
        # Fixed shapes pay only where nothing waits for the host; elsewhere it is faster to touch wrong factors alone.
        regular = corpus.regular and learner.structure.regular
        if kernels and self.ranks == 1 and regular and kernels_usable(examples.device):
            if self.fixed_steps is None or self.fixed_steps.corpus is not corpus:
                self.fixed_steps = FixedSteps(learner, corpus, self.graphs, self._fuses_on_card(corpus))
            return self.fixed_steps.learn(examples, factors)
        count = examples.shape[0]
        own = share(count, self.rank, self.ranks)
        first_draw = learner.first_draw(own.start)
        if fused := self._fused_update(corpus, learner.noise(first_draw)):
            wrong, cells, values = fused(examples.numpy()[own])
            learner.account(self._apply(cells, values), count)
            return wrong
        outcome = learner.advance(corpus[examples[own]], learner.votes, first_draw)
        learner.account(outcome.change, count)
        return outcome.wrong

    def _fused_update(self, corpus: Batch, noise: Noise | None) -> FusedUpdate | None:
        learner = self.learner
        if noise is None and corpus is self._last_fused[0]:
            return self._last_fused[1]
        if learner.structure.backend == "torch" or not corpus.offsets.is_cpu:
            return None
        fused = learner.structure.fused_update(learner.weights, corpus, learner.rule.margin, noise)
        self._last_fused = (corpus, fused) if noise is None else (None, None)
        return fused

    def _apply(self, cells: NDArray, values: NDArray) -> Update | None:
        """`Learner.apply` for a kernel's update. Making tensors of it would take longer than a small step does."""
        learner = self.learner
        if self._arrays is None:
            return learner.apply(Update(torch.from_numpy(cells), torch.from_numpy(values)), learner.votes)
        step_cells(*self._arrays, cells, values, learner.rule.damping, learner.votes, GRID)
        return None

    def _fuses_on_card(self, corpus: Batch) -> bool:
        learner, structure = self.learner, self.learner.structure
        if not structure.has_fused_update_on_card(corpus):
            return False
        variant = structure.columns, structure.shared_rows, structure.choices, learner.dropout is None
        return trusted(corpus.offsets.device, "the fused update", variant, partial(check_fused_update, learner, corpus))

    def _each_in_turn(self, block: Batch) -> Tensor | int:
        learner = self.learner
        mistakes: Tensor | int = 0
        for example in range(len(block)):
            wrong, update = learner.structure.update(learner.weights, block[example : example + 1], learner.rule.margin)
            learner.account(learner.apply(update, learner.votes), 1)
            mistakes = mistakes + wrong
        return mistakes

    def _each_fused(self, fused: FusedUpdate, examples: int) -> int:
        learner, mistakes, mistake_driven = self.learner, 0, self.learner.structure.mistake_driven
        for example in np.arange(examples)[:, None]:
            wrong, cells, values = fused(example)
            if wrong or not mistake_driven:
                learner.account(self._apply(cells, values), 1)
            else:
                learner.credit(1)
            mistakes += wrong
        return mistakes

    def _each_looking_ahead(self, block: Batch) -> int:
        """Several examples are decoded at once, since the weights stay as they are until the first mistake."""
        learner, bounds, done, mistakes = self.learner, block.offsets.tolist(), 0, 0
        structure = learner.structure
        if isinstance(learner.weights, Tensor):
            block = block.reading(block.inputs.online(learner.weights))
        while done < len(block):
            usual_run = (learner.examples + 1) * 3 // (2 * learner.updates + 2)
            count = min(max(usual_run, 1), len(block) - done)
            ahead = block[done : done + count]
            scores = structure.score(learner.weights, ahead)
            gold, predicted = structure.cost_augmented_decode(*scores, ahead, learner.rule.margin)
            wrong = np.flatnonzero(wrong_factors(gold, predicted).numpy(force=True))
            if not len(wrong):
                learner.credit(count)
                done += count
                continue
            right = bisect_right(bounds, bounds[done] + wrong[0]) - 1 - done
            learner.credit(right)
            first, stop = bounds[done + right] - bounds[done], bounds[done + right + 1] - bounds[done]
            if count > 1:
                ahead, gold, predicted = ahead[right : right + 1], gold[first:stop], predicted[first:stop]
            learner.account(learner.apply(structure.direction(ahead, gold, predicted), learner.votes), 1)
            mistakes += int(wrong.searchsorted(stop))
            done += right + 1
        return mistakes
