"""A trained model, and prediction in its four modes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from vptorch.errors import InputError, check_choice, check_count
from vptorch.learner.history import History
from vptorch.learner.learner import Learner
from vptorch.learner.voting import tally
from vptorch.ops.packing import chunks
from vptorch.structures.base import Batch
from vptorch.tasks.base import Task
from vptorch.tasks.settings import MODES

CHUNK_NUMBERS = 1 << 22  # examples are decoded in chunks of about this many scores


@dataclass
class Model:
    """The `averaged` and `last` tables have the structure's shape. Only training with `vote` keeps a `history`."""

    task: Task
    averaged: Tensor
    last: Tensor
    history: History | None

    def __post_init__(self) -> None:
        self.generator = torch.Generator().manual_seed(self.task.settings.seed)

    @classmethod
    def of(cls, task: Task, learner: Learner) -> Model:
        """The learner's present state. It shares `last` with the learner."""
        return cls(task, learner.averaged(), learner.weights, learner.history())

    def to(self, device: torch.device) -> Model:
        if self.last.device == device:
            return self
        self.task.structure.to(device)
        self.averaged, self.last = self.averaged.to(device), self.last.to(device)
        self.history = self.history and self.history.to(device)
        return self

    def weights(self, mode: str) -> Tensor:
        """The one table that a mode predicts with. "sampled" draws anew at every call."""
        check_choice("mode", mode, [mode for mode in MODES if mode != "voted"])
        if mode != "sampled":
            return self.averaged if mode == "averaged" else self.last
        history = self._history(mode)
        return history.hypothesis(history.draw(self.generator), self.task.structure.shape)

    def _history(self, mode: str, max_voters: int | None = None) -> History:
        if self.history is None:
            raise InputError(f"mode {mode!r} needs the training history, which this model lacks: train with vote=True")
        if max_voters is None:
            return self.history
        check_count("max_voters", max_voters)
        return self.history.thinned(max_voters)

    def decoder(self, mode: str, max_voters: int | None = None) -> Callable[[Batch], Tensor]:
        """A function from a batch on the model's device to the structure's output."""
        check_choice("mode", mode, MODES)
        structure = self.task.structure
        if mode == "voted":
            history = self._history(mode, max_voters)
            return lambda batch: self.task.elect(tally(structure, history, batch), batch, self.averaged)
        weights = self.weights(mode)
        return lambda batch: structure.decode(*structure.score(weights, batch), batch)

    def chunks(self, corpus: Batch) -> Iterator[Batch]:
        """A corpus in pieces of bounded size, on the model's device."""
        items = max(1, CHUNK_NUMBERS // self.task.structure.width)
        if len(corpus.inputs) <= items:
            yield corpus.to(self.last.device)
            return
        for first, stop in chunks(corpus.offsets, items):
            yield corpus[first:stop].to(self.last.device)

    def apply(self, function: Callable[[Batch], Tensor], examples: Any) -> Tensor:
        """A function's values for all items of `examples`, on the CPU."""
        with torch.autocast(self.last.device.type, enabled=False):
            return torch.cat([function(batch).cpu() for batch in self.chunks(self.task.encode(examples))])

    def predict(self, examples: Any, mode: str = "averaged", max_voters: int | None = None) -> Any:
        return self.task.outputs(self.apply(self.decoder(mode, max_voters), examples), examples)

    def scores(self, examples: Any, mode: str = "averaged") -> Tensor:
        """(items, columns) under one table."""
        weights = self.weights(mode)
        return self.apply(lambda batch: self.task.structure.score(weights, batch)[0], examples)

    def vote_shares(self, examples: Any, max_voters: int | None = None) -> Tensor:
        """(items, choices): the share of all votes that each choice gets."""
        history = self._history("voted", max_voters)
        return self.apply(lambda batch: tally(self.task.structure, history, batch) / history.votes.sum(), examples)

    def evaluate(self, examples: Any, mode: str = "averaged") -> dict[str, float]:
        """The task's figures on labelled examples, headline first."""
        corpus, metric = self.task.evaluation(examples)
        metric, decode = metric.to(self.last.device), self.decoder(mode)
        for batch in self.chunks(corpus):
            self.task.measure(metric, decode(batch), batch)
        return {name: float(value) for name, value in metric.figures().items()}

    def compact(self) -> Model:
        """The same model without the features that no hypothesis gives a weight."""
        structure, history = self.task.structure, self.history
        used = self.averaged.any(1) | self.last.any(1)
        if history is not None:
            used[history.cells // structure.columns] = True
        if (kept := self.task.keeping(used[: structure.features].cpu())) is None:
            return self
        rows = torch.cat([kept[1], torch.arange(structure.features, len(used))]).to(used.device)
        history = history and history.restricted(rows, structure.shape)
        return Model(kept[0], self.averaged[rows], self.last[rows], history).to(used.device)
