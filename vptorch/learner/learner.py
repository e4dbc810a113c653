"""The voted perceptron's training state and the definition of its step."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vptorch.jit.cores import on_free_cores
from vptorch.learner.batch import Batch
from vptorch.learner.history import History, Recorder
from vptorch.learner.noise import Dropout
from vptorch.learner.rules import Rule
from vptorch.learner.structure import BatchStructure
from vptorch.ops.matrices import Noise, Update
from vptorch.ops.memory import zeros
from vptorch.ops.sparse_table import BYTES_PER_ROW, SparseTable
from vptorch.ops.step import step
from vptorch.ops.step_torch import GRID, Records
from vptorch.ops.weights import Table, marked_cells, stored

BYTES_PER_CELL = 24  # a weight, its record and its average


def least_memory(structure: BatchStructure, device: torch.device) -> int:
    """Return the bytes that training needs before any update."""
    rows, columns = structure.shape
    return rows * (2 * BYTES_PER_ROW if structure.sparse_on(device) else columns * BYTES_PER_CELL)


class Outcome(NamedTuple):
    """The number of wrong factors in a step, and the change that it made to the weights, if that is recorded."""

    wrong: Tensor | int
    change: Update | None


class Learner:
    """Holds the current hypothesis and, lazily, the average of all of them; with `vote`, their history too.

    A hypothesis earns votes for the examples that created it and for those that it then gets through unchanged.
    Where several processes learn together, `exchange` turns this one's update into that of all of them.
    """

    def __init__(self, structure: BatchStructure, rule: Rule, vote: bool, seed: int, device: torch.device) -> None:
        self.structure, self.rule = structure, rule
        self.weights = structure.zeros(device)
        self.records = zeros(len(stored(self.weights)), 2, dtype=torch.float64, device=device)
        self.recorder = Recorder.starting_from(Update(*stored(self.weights).new_zeros(2, 0))) if vote else None
        self.dropout = Dropout(rule.dropout, seed, device) if rule.dropout else None
        self.exchange: Callable[[Update], Update] | None = None
        self.updates = self.examples = 0
        self.votes = 0.0

    def _slots(self, cells: Tensor) -> Tensor:
        """Return where the weights and records of some cells lie. This may replace both, and move other cells."""
        if not isinstance(self.weights, SparseTable):
            return cells
        slots, self.records = self.weights.slots(cells, self.records)
        return slots

    @on_free_cores
    def log_squares(self) -> Tensor:
        """Return (rows,) uint8: log2 of each row's mean Σd², by which the adaptive rule has shrunk its steps."""
        squares = Records.of(self.records).squares
        if isinstance(self.weights, SparseTable):
            means = self.weights.row_sums(squares) / self.structure.columns
        else:
            means = squares.view(self.weights.shape).mean(1)
        return means.add_(1).log2_().round_().byte()

    def start_from(self, weights: Update, log_squares: Update) -> None:
        """Make `weights` the first hypothesis. Without the cells' `log_squares`, large steps would soon undo them."""
        slots = self._slots(log_squares.cells)
        Records.of(self.records).squares[slots] = log_squares.values.exp2() - 1
        if self.rule.damping:
            weights = Update(weights.cells, (weights.values * GRID).round_() / GRID).nonzero()
        slots = self._slots(weights.cells)
        stored(self.weights)[slots] = weights.values
        if self.recorder is not None:
            self.recorder = Recorder.starting_from(weights)

    def advance(self, batch: Batch, votes: float | Tensor, first_draw: int | Tensor) -> Outcome:
        """Make one update from a batch, in plain torch. This is the device's part of a step; `account` is the rest."""
        wrong, update = self.structure.update(self.weights, self.with_dropout(batch, first_draw), self.rule.margin)
        return Outcome(wrong, self.apply(update, votes))

    def first_draw(self, skipped: int = 0) -> int:
        """Return the place in the dropout's cycle for the next batch, or for its examples after some `skipped`."""
        return 0 if self.dropout is None else self.dropout.first_draw(self.examples + skipped)

    def noise(self, first_draw: int | Tensor) -> Noise | None:
        return None if self.dropout is None else self.dropout.noise(first_draw)

    def with_dropout(self, batch: Batch, first_draw: int | Tensor) -> Batch:
        noise = self.noise(first_draw)
        return batch if noise is None else batch.reading(batch.inputs.dropped_out(noise))

    def apply(self, update: Update, votes: float | Tensor) -> Update | None:
        """Step along a direction, after `votes` votes have been cast. Returns the change, if that is recorded."""
        update = update if self.exchange is None else self.exchange(update)
        slots = self._slots(update.cells)
        tables, recorded = (stored(self.weights), self.records), self.recorder is not None
        change = step(*tables, Update(slots, update.values), self.rule.damping, votes, self.structure.backend, recorded)
        if change is not None and isinstance(self.weights, SparseTable):
            return Update(update.cells, change.values)
        return change

    def account(self, change: Update | None, examples: int) -> None:
        """Begin the hypothesis that `change` made, with the votes of the `examples` that caused it."""
        self.updates += 1
        if self.recorder is not None and change is not None:
            self.recorder.add(change)
        self.credit(examples)

    def credit(self, examples: int) -> None:
        """Give the current hypothesis the votes of so many examples."""
        votes = examples * self.rule.votes_per_example(self.updates)
        self.examples += examples
        self.votes += votes
        if self.recorder is not None:
            self.recorder.credit(votes)

    @on_free_cores
    def averaged(self) -> Table:
        """Return the mean of the hypotheses, weighted by their votes."""
        if isinstance(self.weights, SparseTable):
            return self.weights.holding(self._averaged_slots(self.weights.used))
        return self._averaged_slots(self.weights.numel()).view(self.weights.shape)

    def _averaged_slots(self, count: int) -> Tensor:
        average = zeros(count, device=self.weights.device)
        parts = (average, stored(self.weights)[:count], Records.of(self.records).weighted_steps[:count])
        piece = 1 << (17 if average.is_cpu else 24)  # on the CPU, pieces stay in cache
        for out, weights, weighted_steps in zip(*(part.split(piece) for part in parts), strict=True):
            out.copy_(weights.double().sub_(weighted_steps, alpha=1 / max(self.votes, 1)))
        return average

    def history(self) -> History | None:
        return None if self.recorder is None else self.recorder.history()

    @on_free_cores
    def state_dict(self) -> dict[str, Any]:
        """Return everything that resuming needs, for the cells that have been touched."""
        weighted_steps, squares, _ = Records.of(self.records)
        cells, slots = marked_cells(self.weights, stored(self.weights).bool() | weighted_steps.bool() | squares.bool())
        history = self.history()
        return {
            "cells": cells,
            "weights": stored(self.weights)[slots],
            "lag": weighted_steps[slots],  # the name that checkpoints have for it
            "squares": squares[slots],
            "history": None if history is None else dict(vars(history)),
            "counts": [self.updates, self.examples, self.votes],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Fill a new learner."""
        device = self.weights.device
        slots = self._slots(state["cells"].to(device))
        records = Records.of(self.records)
        tables = {"weights": stored(self.weights), "lag": records.weighted_steps, "squares": records.squares}
        for name, table in tables.items():
            table[slots] = state[name].to(device)
        self.recorder = None if state["history"] is None else Recorder(History(**state["history"]).to(device))
        self.updates, self.examples, self.votes = state["counts"]
