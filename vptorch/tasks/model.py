"""Trained models, and the perceptron's four modes of prediction."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor

from vptorch.errors import InputError, check_choice, check_count
from vptorch.learner.batch import Batch
from vptorch.learner.history import History
from vptorch.learner.learner import Learner
from vptorch.learner.voting import tally
from vptorch.ops.packing import chunks
from vptorch.ops.state import isolated
from vptorch.tasks.base import Codec, Task
from vptorch.tasks.settings import MODES

CHUNK_NUMBERS = 1 << 22  # examples are decoded in chunks of about this many scores
Decoder = Callable[[Batch], Tensor]


class BaseModel(ABC):
    """Prediction and evaluation, for perceptrons and for gradient-trained taggers."""

    task: Codec

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @property
    @abstractmethod
    def chunk_items(self) -> int: ...

    @abstractmethod
    def to(self, device: torch.device) -> Self: ...

    @abstractmethod
    def using(self, backend: str) -> Self:
        """From now on, predict with the device's kernels ("auto") or with their definitions ("torch")."""

    @abstractmethod
    def decoder(self, mode: str = "averaged", max_voters: int | None = None) -> Decoder:
        """A function from a batch on the model's device to its output."""

    def chunks(self, corpus: Batch) -> Iterator[Batch]:
        """A corpus in pieces of bounded size, on the model's device."""
        if len(corpus.inputs) <= self.chunk_items:
            yield corpus.to(self.device)
            return
        for first, stop in chunks(corpus.offsets, self.chunk_items):
            yield corpus[first:stop].to(self.device)

    @isolated
    def apply(self, function: Decoder, examples: Any) -> Tensor:
        """A function's values for all items of `examples`, on the CPU."""
        values = [function(batch) for batch in self.chunks(self.task.encode(examples))]
        return (values[0] if len(values) == 1 else torch.cat(values)).cpu()

    @isolated
    def predict(self, examples: Any, mode: str = "averaged", max_voters: int | None = None) -> Any:
        return self.task.outputs(self.apply(self.decoder(mode, max_voters), examples), examples)

    @isolated
    def evaluate(self, examples: Any, mode: str = "averaged", max_voters: int | None = None) -> dict[str, float]:
        """The task's figures on labelled examples, headline first."""
        corpus, metric = self.task.evaluation(examples)
        metric, decode = metric.to(self.device), self.decoder(mode, max_voters)
        metric.distributed_available_fn = bool  # always false: this process has all the examples
        for batch in self.chunks(corpus):
            self.task.measure(metric, decode(batch), batch)
        return {name: float(value) for name, value in metric.figures().items()}


@dataclass
class Model(BaseModel):
    """The tables have the structure's shape. Training with `vote` keeps a `history`; pruning drops it and `last`."""

    task: Task
    averaged: Tensor
    last: Tensor | None = None
    history: History | None = None
    experience: Tensor | None = None  # see `Learner.experience`
    schedule: dict[str, Any] | None = None  # the "epochs", "batch_size" and "shuffle" of its training, where known

    def __post_init__(self) -> None:
        self.generator = torch.Generator().manual_seed(int(self.task.settings.seed))

    @classmethod
    def of(cls, task: Task, learner: Learner, schedule: dict[str, Any] | None = None) -> Model:
        """The learner's present state. It shares `last` with the learner."""
        return cls(task, learner.averaged(), learner.weights, learner.history(), learner.experience().cpu(), schedule)

    @property
    def device(self) -> torch.device:
        return self.averaged.device

    @property
    def chunk_items(self) -> int:
        return max(1, CHUNK_NUMBERS // self.task.structure.width)

    def to(self, device: torch.device) -> Self:
        if self.device != device:
            self.task.to(device)
            self.averaged, self.last = self.averaged.to(device), None if self.last is None else self.last.to(device)
            self.history = self.history and self.history.to(device)
        return self

    def using(self, backend: str) -> Self:
        self.task.structure.backend = backend
        return self

    def weights(self, mode: str) -> Tensor:
        """The one table that a mode predicts with. "sampled" draws anew at every call."""
        if mode == "averaged":
            return self.averaged
        check_choice("mode", mode, ("averaged", "sampled", "last"))
        if mode == "sampled":
            history = self.voters()
            return history.hypothesis(history.draw(self.generator), self.task.structure.shape)
        if self.last is None:
            raise InputError("mode 'last' needs the last weights, which a pruned model lacks")
        return self.last

    def voters(self, max_voters: int | None = None) -> History:
        """The hypotheses that vote: all of them, or at most `max_voters` that stand for all."""
        if self.history is None:
            raise InputError(
                "voting and sampling need the training history, which this model lacks: train with vote=True"
            )
        if max_voters is None:
            return self.history
        check_count("max_voters", max_voters)
        return self.history.thinned(max_voters)

    def decoder(self, mode: str = "averaged", max_voters: int | None = None) -> Decoder:
        check_choice("mode", mode, MODES)
        structure = self.task.structure
        if mode == "voted":
            history = self.voters(max_voters)
            return lambda batch: self.task.elect(tally(structure, history, batch), batch, self.averaged)
        if max_voters is not None:
            raise InputError(f"max_voters is for the mode 'voted', and the mode is {mode!r}")
        weights = self.weights(mode)
        return partial(structure.predict, weights)

    def scores(self, examples: Any, mode: str = "averaged") -> Tensor:
        """(items, columns) under one table."""
        weights = self.weights(mode)
        return self.apply(lambda batch: self.task.structure.score(weights, batch)[0], examples)

    def vote_shares(self, examples: Any, max_voters: int | None = None) -> Tensor:
        """(items, choices): the share of all votes that each choice gets."""
        history = self.voters(max_voters)
        return self.apply(lambda batch: tally(self.task.structure, history, batch) / history.votes.sum(), examples)

    def pruned(self, threshold: float) -> Model:
        """With the averaged weights alone, and without features' weights that are smaller than `threshold`."""
        averaged, features = self.averaged.clone(), self.task.structure.features
        averaged[:features] *= averaged[:features].abs() >= threshold
        return replace(self, averaged=averaged, last=None, history=None)

    def compact(self) -> Model:
        """The same model without the features that no hypothesis gives a weight."""
        structure, history, last = self.task.structure, self.history, self.last
        used = self.averaged.any(1) if last is None else self.averaged.any(1) | last.any(1)
        if history is not None:
            used[history.cells // structure.columns] = True
        if (kept := self.task.keeping(used[: structure.features].cpu())) is None:
            return self
        rows = torch.cat([kept[1], torch.arange(structure.features, len(used))]).to(used.device)
        kept[0].to(used.device)
        history = history and history.restricted(rows, structure.shape)
        experience = None if self.experience is None else self.experience[rows.cpu()]
        return Model(
            kept[0], self.averaged[rows], None if last is None else last[rows], history, experience, self.schedule
        )
