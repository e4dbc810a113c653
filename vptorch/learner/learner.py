"""The voted perceptron's training state and its one training step."""

from bisect import bisect_right
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from vptorch.learner.batch import Batch
from vptorch.learner.history import History, Recorder
from vptorch.learner.noise import Dropout
from vptorch.learner.rules import Rule
from vptorch.learner.structure import Lesson, Structure
from vptorch.ops.matrices import Noise, Update
from vptorch.ops.memory import zeros
from vptorch.ops.step import step
from vptorch.ops.step_torch import GRID, Records

BYTES_PER_CELL = 24  # a weight, its record and its average


class Outcome(NamedTuple):
    """The number of wrong items in a step, and the change that it made to the weights, if that is recorded."""

    wrong: Tensor | int
    change: Update | None


class Learner:
    """Holds the current hypothesis and, lazily, the average of all of them; with `vote`, their history too.

    A hypothesis earns votes for the examples that created it and for those that it then gets through unchanged.
    Where several processes learn together, `exchange` turns this one's update into that of all of them.
    """

    def __init__(self, structure: Structure, rule: Rule, vote: bool, seed: int, device: torch.device) -> None:
        self.structure, self.rule = structure, rule
        self.weights = zeros(*structure.shape, device=device)
        self.records = zeros(self.weights.numel(), 2, dtype=torch.float64, device=device)
        self.recorder = Recorder.starting_from(Update(*self.weights.new_zeros(2, 0))) if vote else None
        self.dropout = Dropout(rule.dropout, seed, device) if rule.dropout else None
        self.exchange: Callable[[Update], Update] | None = None
        self.updates = self.examples = 0
        self.votes = 0.0

    def experience(self) -> Tensor:
        """(rows,) uint8: log2 of each row's mean Σd², which is how far the adaptive rule has shrunk its steps."""
        return Records.of(self.records).squares.view(self.weights.shape).mean(1).add_(1).log2_().round_().byte()

    def start_from(self, weights: Tensor, experience: Tensor) -> None:
        """Make `weights` the first hypothesis of a new learner. Without each cell's `experience`, it would forget."""
        Records.of(self.records).squares.copy_(experience.flatten().exp2() - 1)
        flat = self.weights.copy_((weights * GRID).round_() / GRID if self.rule.damping else weights).view(-1)
        if self.recorder is not None:
            cells = flat.nonzero()[:, 0]
            self.recorder = Recorder.starting_from(Update(cells, flat[cells]))

    def learn(self, corpus: Batch, examples: Tensor, own: slice = slice(0, None)) -> Tensor | int:
        """Make one update from `examples` of a corpus. Returns the number of wrong items.

        Where several processes learn together, this one decodes only its `own` share of them.
        """
        first_draw = self._first_draw(own.start)
        if lesson := self._lesson(corpus, self._noise(first_draw)):
            wrong, *update = lesson(examples.numpy()[own])
            outcome = Outcome(wrong, self.apply(Update(*map(torch.from_numpy, update)), self.votes))
        else:
            outcome = self.advance(corpus[examples[own]], self.votes, first_draw)
        self.account(outcome.change, examples.shape[0])
        return outcome.wrong

    def advance(self, batch: Batch, votes: float | Tensor, first_draw: int | Tensor) -> Outcome:
        """The part of `learn` that runs on the device, in plain torch."""
        batch = self._thinned(batch, first_draw)
        gold, predicted = self._contrast(batch)
        wrong = batch.weighted(gold != predicted).count_nonzero()
        return Outcome(wrong, self.apply(self.structure.direction(batch, gold, predicted), votes))

    def account(self, change: Update | None, examples: int) -> None:
        """The part of `learn` that runs on the host."""
        self.updates += 1
        if self.recorder is not None and change is not None:
            self.recorder.add(change)
        self._credit(examples)

    def learn_each(self, block: Batch) -> int:
        """Learn from the examples one at a time, as the published algorithm does. Returns the number of wrong items."""
        block = self._thinned(block, self._first_draw())
        if not (lesson := self._lesson(block, None)):
            return self._learn_looking_ahead(block.reading(block.inputs.online(self.weights)))
        mistakes = 0
        for example in np.arange(len(block))[:, None]:
            wrong, cells, values = lesson(example)
            if wrong:
                self.account(self.apply(Update(torch.from_numpy(cells), torch.from_numpy(values)), self.votes), 1)
            else:
                self._credit(1)
            mistakes += wrong
        return mistakes

    def _learn_looking_ahead(self, block: Batch) -> int:
        """Several examples are decoded at once, since the weights stay as they are until the first mistake."""
        bounds, done, mistakes = block.offsets.tolist(), 0, 0
        while done < len(bounds) - 1:
            count = min((self.examples + 1) * 3 // (2 * self.updates + 2) or 1, len(bounds) - 1 - done)
            ahead = block[done : done + count]
            gold, predicted = self._contrast(ahead)
            wrong = np.flatnonzero(gold.cpu().numpy() != predicted.cpu().numpy())
            right = bisect_right(bounds, bounds[done] + wrong[0]) - 1 - done if len(wrong) else count
            self._credit(right)
            if len(wrong):
                first, stop = bounds[done + right] - bounds[done], bounds[done + right + 1] - bounds[done]
                if count > 1:
                    ahead, gold, predicted = ahead[right : right + 1], gold[first:stop], predicted[first:stop]
                self.account(self.apply(self.structure.direction(ahead, gold, predicted), self.votes), 1)
                mistakes += int(wrong.searchsorted(stop))
            done += right + bool(len(wrong))
        return mistakes

    def _contrast(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.structure.contrast(*self.structure.score(self.weights, batch), batch, self.rule.margin)

    def _lesson(self, corpus: Batch, noise: Noise | None) -> Lesson | None:
        if self.structure.backend == "torch":
            return None
        return self.structure.lesson(self.weights, corpus, self.rule.margin, noise)

    def _first_draw(self, skipped: int = 0) -> int:
        return 0 if self.dropout is None else self.dropout.first_draw(self.examples + skipped)

    def _noise(self, first_draw: int | Tensor) -> Noise | None:
        return None if self.dropout is None else self.dropout.noise(first_draw)

    def _thinned(self, batch: Batch, first_draw: int | Tensor) -> Batch:
        return batch.reading(batch.inputs.dropped_out(noise)) if (noise := self._noise(first_draw)) else batch

    def apply(self, update: Update, votes: float | Tensor) -> Update | None:
        """Step along a direction, after `votes` votes have been cast. Returns the change, if that is recorded."""
        update = update if self.exchange is None else self.exchange(update)
        tables, recorded = (self.weights.view(-1), self.records), self.recorder is not None
        return step(*tables, update, self.rule.damping, votes, self.structure.backend, recorded)

    def _credit(self, examples: int) -> None:
        votes = examples * self.rule.stake(self.updates)
        self.examples += examples
        self.votes += votes
        if self.recorder is not None:
            self.recorder.credit(votes)

    def averaged(self) -> Tensor:
        """The mean of the hypotheses, weighted by their votes."""
        average = zeros(*self.weights.shape, device=self.weights.device)
        parts = (average.view(-1), self.weights.view(-1), Records.of(self.records).weighted_steps)
        piece = 1 << (17 if average.is_cpu else 24)  # on the CPU, pieces stay in cache
        for out, weights, lag in zip(*(part.split(piece) for part in parts), strict=True):
            out.copy_(weights.double().sub_(lag, alpha=1 / max(self.votes, 1)))
        return average

    def history(self) -> History | None:
        return None if self.recorder is None else self.recorder.history()

    def state_dict(self) -> dict[str, Any]:
        """Everything that resuming needs, for the cells that have been touched."""
        lag, squares, _ = Records.of(self.records)
        cells = (self.weights.view(-1).bool() | lag.bool() | squares.bool()).nonzero()[:, 0]
        lag, squares, _ = Records.of(self.records.index_select(0, cells))
        history = self.history()
        return {
            "cells": cells,
            "weights": self.weights.take(cells),
            "lag": lag.clone(),
            "squares": squares.clone(),
            "history": None if history is None else dict(vars(history)),
            "counts": [self.updates, self.examples, self.votes],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Fill a new learner."""
        device = self.weights.device
        cells, records = state["cells"].to(device), Records.of(self.records)
        for name, table in {
            "weights": self.weights.view(-1),
            "lag": records.weighted_steps,
            "squares": records.squares,
        }.items():
            table[cells] = state[name].to(device)
        self.recorder = None if state["history"] is None else Recorder(History(**state["history"]).to(device))
        self.updates, self.examples, self.votes = state["counts"]
