"""What training, prediction and saving need from a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Self

import torch
from torch import Tensor

from vptorch.data.spool import Spool
from vptorch.errors import InputError, check_choice
from vptorch.learner.batch import Batch
from vptorch.learner.rules import Rule
from vptorch.learner.structure import Structure
from vptorch.tasks.settings import Settings

if TYPE_CHECKING:
    from vptorch.metrics import Accuracy, RankingMetrics

TASKS = ("tagging", "classification", "ranking")
Tensors = dict[str, dict[str, Tensor]]  # by group and name
State = tuple[dict[str, Any], Tensors]  # JSON values, and tensors
Corpus = Batch | Spool[Batch]


class Codec(ABC):
    """Encodes the user's examples, and turns outputs back into the user's terms. It holds no weights."""

    name: ClassVar[str]
    unit: ClassVar[str]  # what an item is called

    @abstractmethod
    def encode(self, examples: Any) -> Batch:
        """Inputs alone, for prediction."""

    @abstractmethod
    def outputs(self, predicted: Tensor, examples: Any) -> Any:
        """The output for `encode(examples)`, as the user expects it."""

    @abstractmethod
    def evaluation(self, examples: Any) -> tuple[Batch, "Accuracy | RankingMetrics"]:
        """Labelled examples with targets in the metric's terms, and a new metric."""

    @abstractmethod
    def measure(self, metric: Any, predicted: Tensor, batch: Batch) -> None:
        """Add part of an evaluation to its metric."""


class Task(Codec):
    """A codec for one of the perceptron's structures."""

    remedy: ClassVar[str] = "use fewer features"  # for weight tables that do not fit in memory
    width: int  # input columns or features
    structure: Structure
    settings: Settings

    @classmethod
    @abstractmethod
    def fit(cls, examples: Any, settings: Settings) -> tuple[Self, Corpus]:
        """Learn the vocabulary, labels and scales from training examples, and encode them."""

    def refit(self, examples: Any, settings: Settings) -> tuple[Self, Corpus]:
        """`fit` as this task was fitted, to resume its training."""
        return self.fit(examples, settings)

    def extended(self, examples: Any, settings: Settings) -> tuple[Self, Corpus, Callable[[Tensor], Tensor]]:
        """`fit` from this task onwards. The function carries a table of this task's over to the new one's."""
        raise InputError(f"only a tagger can start warm, and this model is for {self.name}")

    @abstractmethod
    def adaptive_defaults(self) -> Rule:
        """The adaptive rule's settings for this task, chosen on development data."""

    @abstractmethod
    def default_batch_size(self, examples: int) -> int: ...

    @abstractmethod
    def state(self) -> State: ...

    @classmethod
    @abstractmethod
    def restore(cls, settings: Settings, facts: dict[str, Any], tensors: Tensors) -> Self: ...

    def to(self, device: torch.device) -> None:
        self.structure.to(device)

    def keeping(self, used: Tensor) -> tuple[Self, Tensor] | None:
        """The task without features whose rows are not `used`, and the rows that it keeps. None if it keeps all."""
        return None

    def lean(self) -> Self:
        """The task without whatever takes room beside its features, at some cost in accuracy."""
        return self

    def elect(self, tally: Tensor, batch: Batch, averaged: Tensor) -> Tensor:
        """The voted output. A task may break ties with the `averaged` weights."""
        return self.structure.elect(tally, batch)

    @property
    def online(self) -> bool:
        """Whether examples must be learnt one at a time; the batch size is then only a size of block."""
        return False

    def rule(self) -> Rule:
        settings = self.settings
        default = self.adaptive_defaults() if settings.rule == "adaptive" else Rule()
        return Rule(
            damping=default.damping and float(settings.damping or default.damping),
            margin=float(default.margin if settings.margin is None else settings.margin),
            dropout=float(default.dropout if settings.dropout is None else settings.dropout),
        )


def even_batches(examples: int, per_epoch: int) -> int:
    """The batch size that gives `per_epoch` updates an epoch, or more once batches would pass 1,024 examples."""
    batches = max(per_epoch, -(-examples // 1024))
    return max(-(-examples // batches), 2)


def task_named(name: str) -> type[Task]:
    check_choice("task", name, TASKS)
    return getattr(import_module(f"vptorch.tasks.{name}"), name.title())
