"""Ranking the candidates of each query."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch import metrics
from vptorch.data.vectors import Columns, Vectors
from vptorch.errors import InputError, check_choice
from vptorch.learner.batch import Batch
from vptorch.learner.rules import Rule
from vptorch.ops.packing import group
from vptorch.problems.base import CPU, joined
from vptorch.problems.perceptron import one_column_each
from vptorch.problems.ranking.structure import Candidates
from vptorch.problems.scaling import Scaling
from vptorch.problems.settings import PerceptronSettings
from vptorch.problems.vectors import VectorProblem
from vptorch.storage.tensors import Tensors


@dataclass(frozen=True, kw_only=True)
class RankingSettings(PerceptronSettings):
    update: str = "graded"

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice("update", self.update, ("graded", "classic"))


@dataclass
class Ranking(VectorProblem):
    settings: RankingSettings
    scaling: Scaling
    columns: Columns | None = None

    name = task = "ranking"
    settings_class = RankingSettings
    opened_by = "Ranker.load"
    unit = "candidates"
    percentages = False
    batches_per_epoch = 16

    def __post_init__(self) -> None:
        self.structure = Candidates(len(self.scaling) + 1, self.settings.update == "graded")

    @classmethod
    def fit(cls, examples: Vectors, settings: RankingSettings, device: torch.device = CPU) -> tuple[Self, Batch]:
        adaptive = settings.rule == "adaptive"
        scaling = Scaling.fit(examples.features, centre=adaptive, stretch=adaptive, intercept=False)
        problem = cls(settings, scaling, examples.columns)
        corpus = problem._graded(examples, np.float32)
        top, low = (torch.segment_reduce(corpus.gold, bound, offsets=corpus.offsets) for bound in ("max", "min"))
        if not (top > low).any():
            raise InputError(
                f"{examples.source}: no query has candidates of different relevance; nothing can be learnt"
            )
        # Only the order of grades counts, so the margin does not depend on their scale.
        levels = corpus.gold.unique(return_inverse=True)[1].float()
        return problem, replace(corpus, targets=levels / levels.max())[(top > low).nonzero()[:, 0]]

    def encode(self, examples: Vectors, dtype: type = np.float64) -> Batch:
        order, offsets = _by_query(examples)
        return Batch(self.scaled(examples, dtype)[order], offsets)

    def outputs(self, decoded: list[Tensor], examples: Vectors) -> NDArray:
        scores = joined(decoded)
        return torch.empty_like(scores).index_copy_(0, _by_query(examples)[0], scores).double().numpy()

    def evaluation(self, examples: Vectors) -> tuple[Batch, metrics.RankingMetrics]:
        return self._graded(examples, np.float64), metrics.RankingMetrics()

    def _graded(self, examples: Vectors, dtype: type) -> Batch:
        grades = np.asarray(examples.targets)
        if examples.queries is None:
            raise InputError(f"{examples.source} has no query ids (qid), which ranking needs")
        if grades.dtype.kind not in "biuf" or not np.isfinite(grades).all():
            raise InputError(f"{examples.source}: relevance grades must be finite numbers")
        targets = torch.from_numpy(grades.astype(np.float64))[_by_query(examples)[0]]
        return replace(self.encode(examples, dtype), targets=targets)

    def measure(self, metric: metrics.RankingMetrics, decoded: Tensor, batch: Batch) -> None:
        metric.update(decoded, batch.gold, offsets=batch.offsets)

    def output_columns(self) -> dict[str, Tensor]:
        return one_column_each(["score"])

    def adaptive_defaults(self) -> Rule:
        return Rule(damping=100.0, margin=3.0)

    def state(self) -> tuple[dict[str, Any], Tensors]:
        return {"layout": list((self.columns or {}).items())}, {"scaling": vars(self.scaling)}

    @classmethod
    def restore(cls, settings: RankingSettings, values: dict[str, Any], tensors: Tensors) -> Self:
        return cls(settings, Scaling(**tensors["scaling"]), dict(values.get("layout", ())))


def _by_query(examples: Vectors) -> tuple[Tensor, Tensor]:
    """Return the order that brings each query's rows together, and its offsets. Without ids, a row stands alone."""
    if examples.queries is None:
        return torch.arange(len(examples)), torch.arange(len(examples) + 1)
    return group(torch.from_numpy(np.unique(examples.queries, return_inverse=True)[1]))
