"""What the perceptron needs from a problem."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from vptorch.errors import InputError
from vptorch.learner.rules import Rule
from vptorch.learner.structure import BatchStructure
from vptorch.ops.matrices import Update
from vptorch.problems.base import CPU, Corpus, Problem, Report, Weighted
from vptorch.problems.perceptron_model import PerceptronModel
from vptorch.problems.settings import PerceptronSettings
from vptorch.storage.tensors import Tensors

CHUNK_NUMBERS = 1 << 22  # examples are decoded in chunks of about this many scores
LARGEST_BATCH = 1024  # examples, by default


class PerceptronProblem(Problem):
    """A problem whose `structure` the perceptron learns. It holds no weights."""

    learner = "perceptron"
    remedy: ClassVar[str] = "use fewer features"  # for weight tables that do not fit in memory
    batches_per_epoch: ClassVar[int]  # by default; chosen on development data
    structure: BatchStructure
    settings: PerceptronSettings

    @classmethod
    @abstractmethod
    def fit(cls, examples: Any, settings: Any, device: torch.device = CPU) -> tuple[Self, Corpus]:
        """Learn the vocabulary, labels and scales from training examples. Returns the problem and their encoding.

        A `device` may help with the encoding, which stays on the CPU.
        """

    def refit(self, examples: Any, settings: Any, device: torch.device = CPU) -> tuple[Self, Corpus]:
        """Do `fit` as it was done for this problem, to resume its training."""
        return self.fit(examples, settings, device)

    def extended(self, examples: Any, settings: Any) -> tuple[Self, Corpus, Callable[[Update], Update]]:
        """Do `fit` from this problem onwards. Also returns a function that carries entries over to the new problem."""
        raise InputError(f"only a tagger can start warm, and this model is for {self.name}")

    @abstractmethod
    def adaptive_defaults(self) -> Rule:
        """Return the adaptive rule's settings for this problem, chosen on development data."""

    def rule(self) -> Rule:
        settings = self.settings
        default = self.adaptive_defaults() if settings.rule == "adaptive" else Rule()
        return Rule(
            damping=float(settings.damping or default.damping) if default.damping else 0.0,
            margin=float(default.margin if settings.margin is None else settings.margin),
            dropout=float(default.dropout if settings.dropout is None else settings.dropout),
        )

    @property
    def dual(self) -> bool:
        """Whether the table's rows are training examples. Those are learnt one at a time, and a batch is a block."""
        return False

    def default_batch_size(self, examples: int) -> int:
        batches = max(self.batches_per_epoch, -(-examples // LARGEST_BATCH))
        return max(-(-examples // batches), 2)

    @property
    def chunk_factors(self) -> int:
        return max(1, CHUNK_NUMBERS // self.structure.numbers_per_factor)

    @property
    def weights_shape(self) -> list[int]:
        return list(self.structure.shape)

    def to(self, device: torch.device) -> None:
        self.structure.to(device)

    def keeping(self, used: Tensor) -> tuple[Self, Tensor] | None:
        """Return the problem without features that are not `used` (features,), and the rows that it keeps; or None."""
        return None

    def lean(self) -> Self:
        """Return the problem without whatever takes room beside its features, at some cost in accuracy."""
        return self

    def restore_model(self, manifest: dict[str, Any], tensors: Tensors) -> PerceptronModel[Self]:
        return PerceptronModel.restore(self, manifest, tensors)

    @abstractmethod
    def feature_names(self, rows: list[int]) -> list[str]: ...

    @abstractmethod
    def output_columns(self) -> dict[str, Tensor]:
        """Return, for each tag or class by name, how much (columns,) each column of the table counts for it."""

    def top_features(self, model: PerceptronModel[Self], count: int) -> dict[str, Weighted]:
        """Return the features that speak most for each tag or class, with their weights."""
        if self.dual:
            raise InputError("a kernel model has no weights per feature")
        found = {}
        for name, rows, weights in model.weights_by_output():
            least = weights.topk(count).values[-1] if 0 < count < len(weights) else 0
            high = ((weights > 0) & (weights >= least)).nonzero()[:, 0]  # of equals, the first rows are shown
            top = high[weights[high].argsort(descending=True, stable=True)[:count]]
            found[name] = list(zip(self.feature_names(rows[top].tolist()), weights[top].tolist(), strict=True))
        return found

    def overview(self, model: PerceptronModel[Self], count: int, wanted: str) -> Report:
        features = {name: rows for name, rows in self.top_features(model, count).items() if wanted in name}
        if not features:
            raise InputError(f"no tag of this model contains {wanted!r}")
        values = {"task": self.name, "settings": self.settings.saved(), "features": features}
        return Report(values, [(f"{self.name} model with {self.structure.features:,} features", []), *features.items()])


def one_column_each(names: list[str]) -> dict[str, Tensor]:
    """Return `output_columns` for outputs that each have a column to themselves."""
    return dict(zip(names, torch.eye(len(names), dtype=torch.float32), strict=True))


def rule_for_sparse_features(active: float) -> Rule:
    """Return the adaptive rule's defaults for factors that have `active` binary features each."""
    return Rule(damping=10.0, margin=min(active / 4, 12), dropout=min(active / 100, 0.3))
