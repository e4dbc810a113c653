"""A problem with trained weights."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Generic, Self, TypeVar

import torch

from vptorch.errors import InputError
from vptorch.learner.batch import Batch
from vptorch.ops.state import isolated
from vptorch.problems.base import Problem
from vptorch.storage.tensors import Tensors

AnyProblem = TypeVar("AnyProblem", bound=Problem)
Decoder = Callable[[Batch], Any]


class Model(ABC, Generic[AnyProblem]):
    """Prediction and evaluation, whichever learner found the weights."""

    problem: AnyProblem

    @property
    @abstractmethod
    def device(self) -> torch.device: ...

    @abstractmethod
    def to(self, device: torch.device) -> Self: ...

    @abstractmethod
    def using(self, backend: str) -> Self:
        """From now on, predict with the device's kernels ("auto") or with their definitions ("torch")."""

    @abstractmethod
    def decoder(self, mode: str = "averaged", max_voters: int | None = None) -> Decoder:
        """Return a function from a batch on the model's device to its output."""

    @abstractmethod
    def weights_state(self) -> tuple[dict[str, Any], Tensors]:
        """Return what a model folder holds beside the problem: as JSON values, and as tensors."""

    def reseed(self, seed: int) -> None:
        """Seed whatever prediction draws at random."""

    def compact(self) -> Self:
        """Return the same model without what no prediction reads."""
        return self

    def pruned(self, threshold: float, max_bytes: int | None, size: Callable[[Self], int]) -> Self:
        """Return a model without the weights below `threshold`, nor any more that make its `size` pass `max_bytes`."""
        raise InputError("only linear perceptron models can be pruned")

    def batches(self, examples: Any) -> Iterator[Batch]:
        """Yield the encoded examples in chunks, on the model's device."""
        return (batch.to(self.device) for batch in self.problem.batches(examples))

    @isolated
    def predict(self, examples: Any, mode: str = "averaged", max_voters: int | None = None) -> Any:
        decode = self.decoder(mode, max_voters)
        return self.problem.outputs(list(map(decode, self.batches(examples))), examples)

    @isolated
    def evaluate(self, examples: Any, mode: str = "averaged", max_voters: int | None = None) -> dict[str, float]:
        """Return the problem's figures on labelled examples, headline first."""
        corpus, metric = self.problem.evaluation(examples)
        metric, decode = metric.to(self.device), self.decoder(mode, max_voters)
        metric.distributed_available_fn = lambda: False  # this process has all the examples
        for chunk in self.problem.chunks(corpus):
            batch = chunk.to(self.device)
            self.problem.measure(metric, decode(batch), batch)
        return {name: float(value) for name, value in metric.figures().items()}
