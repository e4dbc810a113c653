"""The voted perceptron's training state and its one training step."""

from typing import Any

import torch
from torch import Tensor

from vptorch.learner.history import History, Recorder
from vptorch.learner.noise import Dropout
from vptorch.learner.rules import Rule
from vptorch.ops.matrices import Update
from vptorch.ops.memory import zeros
from vptorch.ops.step import Records, step
from vptorch.structures.base import Batch, Structure


class Learner:
    """Holds the current hypothesis and, lazily, the average of all of them; with `vote`, their history too.

    A hypothesis earns votes for the examples that created it and for those that it then gets through unchanged.
    """

    def __init__(self, structure: Structure, rule: Rule, vote: bool, seed: int, device: torch.device) -> None:
        self.structure, self.rule = structure, rule
        self.weights = zeros(*structure.shape, device=device)
        self.records = zeros(self.weights.numel(), 2, dtype=torch.float64, device=device)
        self.recorder = Recorder.empty(device) if vote else None
        self.dropout = Dropout(rule.dropout, seed, device) if rule.dropout else None
        self.updates = self.examples = 0
        self.votes = 0.0

    def learn(self, batch: Batch) -> Tensor:
        """Make one update from a whole batch. Returns the number of wrong items."""
        batch = self._thinned(batch)
        gold, predicted = self._contrast(batch)
        self._update(self.structure.direction(batch, gold, predicted))
        self._credit(len(batch))
        return (gold != predicted).sum()

    def learn_each(self, block: Batch) -> Tensor:
        """Learn from the examples one at a time, as the published algorithm does. Returns the number of wrong items.

        Several are decoded at once, since the weights stay as they are until the first mistake among them.
        """
        block = self._thinned(block)
        block = block.reading(block.inputs.online(self.weights))
        done = mistakes = 0
        while done < len(block):
            ahead = block[done : min(done + 1 + 2 * (self.examples + 1) // (self.updates + 1), len(block))]
            gold, predicted = self._contrast(ahead)
            wrong = (gold != predicted).nonzero()
            right = int(torch.searchsorted(ahead.offsets, wrong[0], right=True)) - 1 if len(wrong) else len(ahead)
            self._credit(right)
            done += right
            if len(wrong):
                items = slice(*ahead.offsets[right : right + 2].tolist())
                self._update(self.structure.direction(ahead[right : right + 1], gold[items], predicted[items]))
                self._credit(1)
                mistakes += int((wrong < items.stop).sum())
                done += 1
        return torch.tensor(mistakes, device=self.weights.device)

    def _thinned(self, batch: Batch) -> Batch:
        dropout = self.dropout
        if dropout is None:
            return batch
        return batch.reading(batch.inputs.thinned(lambda count: dropout.draw(count, self.examples)))

    def _contrast(self, batch: Batch) -> tuple[Tensor, Tensor]:
        return self.structure.contrast(*self.structure.score(self.weights, batch), batch, self.rule.margin)

    def _update(self, update: Update) -> None:
        steps = step(self.weights.view(-1), self.records, update, self.rule.damping, self.votes)
        self.updates += 1
        if self.recorder is not None:
            moved = steps.nonzero()[:, 0]
            self.recorder.add(Update(update.cells[moved], steps[moved]))

    def _credit(self, examples: int) -> None:
        votes = examples * self.rule.stake(self.updates)
        self.examples += examples
        self.votes += votes
        if self.recorder is not None:
            self.recorder.credit(votes)

    def averaged(self) -> Tensor:
        """The mean of the hypotheses, weighted by their votes."""
        average = zeros(*self.weights.shape, device=self.weights.device)
        parts = (average.view(-1), self.weights.view(-1), Records.of(self.records).lag)
        for out, weights, lag in zip(*(part.split(1 << 17) for part in parts), strict=True):  # pieces stay in cache
            out.copy_(torch.sub(weights, lag / max(self.votes, 1)))
        return average

    def history(self) -> History | None:
        return None if self.recorder is None else self.recorder.history()

    def state_dict(self) -> dict[str, Any]:
        """Everything that resuming needs, for the cells that have been touched."""
        cells = (self.records.view(torch.int64).any(1) | (self.weights.view(-1) != 0)).nonzero()[:, 0]
        lag, squares, _ = Records.of(self.records[cells])
        history = self.history()
        return {
            "cells": cells,
            "weights": self.weights.view(-1)[cells],
            "lag": lag.clone(),
            "squares": squares.clone(),
            "history": None if history is None else {name: part.clone() for name, part in vars(history).items()},
            "counts": [self.updates, self.examples, self.votes],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Fill a new learner."""
        device = self.weights.device
        cells, records = state["cells"].to(device), Records.of(self.records)
        for name, table in {"weights": self.weights.view(-1), "lag": records.lag, "squares": records.squares}.items():
            table[cells] = state[name].to(device)
        self.recorder = None if state["history"] is None else Recorder(History(**state["history"]).to(device))
        self.updates, self.examples, self.votes = state["counts"]
