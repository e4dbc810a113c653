"""Ranking the candidates of each query."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.data.vectors import Columns, Vectors
from vptorch.errors import InputError
from vptorch.learner.batch import Batch
from vptorch.learner.rules import Rule
from vptorch.ops.packing import group, owners, rank_within
from vptorch.structures.ranking import Candidates
from vptorch.tasks.base import State, Task, Tensors, even_batches
from vptorch.tasks.scaling import Scaling
from vptorch.tasks.settings import Settings

if TYPE_CHECKING:
    from vptorch.metrics import RankingMetrics


def by_query(examples: Vectors) -> tuple[Tensor, Tensor]:
    """The order that brings each query's rows together, and its offsets. Without query ids, a row stands alone."""
    if examples.queries is None:
        return torch.arange(len(examples)), torch.arange(len(examples) + 1)
    return group(torch.from_numpy(np.unique(examples.queries, return_inverse=True)[1]))


@dataclass
class Ranking(Task):
    settings: Settings
    scaling: Scaling
    columns: Columns | None = None

    name, unit = "ranking", "candidates"

    def __post_init__(self) -> None:
        self.width = len(self.scaling)
        self.structure = Candidates(self.width + 1, self.settings.update == "graded")

    @classmethod
    def fit(cls, examples: Vectors, settings: Settings) -> tuple[Ranking, Batch]:
        adaptive = settings.rule == "adaptive"
        task = cls(
            settings,
            Scaling.fit(examples.features, centre=adaptive, stretch=adaptive, intercept=False),
            examples.columns,
        )
        corpus = task._graded(examples, np.float32)
        top, low = (torch.segment_reduce(corpus.targets, bound, offsets=corpus.offsets) for bound in ("max", "min"))
        if not (top > low).any():
            raise InputError(
                f"{examples.source}: no query has candidates of different relevance; nothing can be learnt"
            )
        # Only the order of grades counts, so the margin does not depend on their scale.
        levels = corpus.targets.unique(return_inverse=True)[1].float()
        return task, replace(corpus, targets=levels / levels.max())[(top > low).nonzero()[:, 0]]

    def encode(self, examples: Vectors, dtype: type = np.float64) -> Batch:
        order, offsets = by_query(examples)
        inputs = self.scaling(examples.features_for_model(self.width, self.columns), dtype)
        return Batch(inputs[order], offsets, torch.zeros(len(order)))

    def outputs(self, predicted: Tensor, examples: Vectors) -> NDArray:
        return torch.empty_like(predicted).index_copy_(0, by_query(examples)[0], predicted).double().numpy()

    def elect(self, tally: Tensor, batch: Batch, averaged: Tensor) -> Tensor:
        """Vote shares, plus under 1e-12 to order equals, such as those that get none, as the average does."""
        if len(batch) == len(tally) > 1:
            raise InputError("candidates are voted on within their queries, but each stands alone here: give qid")
        votes, scores = self.structure.elect(tally, batch), (batch.inputs @ averaged)[:, 0]
        totals = torch.segment_reduce(votes, "sum", offsets=batch.offsets)[owners(batch.offsets)]
        return votes / totals + 1e-12 / (rank_within(batch.offsets, scores) + 2).double()

    def evaluation(self, examples: Vectors) -> tuple[Batch, RankingMetrics]:
        from vptorch.metrics import RankingMetrics

        return self._graded(examples, np.float64), RankingMetrics()

    def _graded(self, examples: Vectors, dtype: type) -> Batch:
        grades = np.asarray(examples.targets)
        if examples.queries is None:
            raise InputError(f"{examples.source} has no query ids (qid), which ranking needs")
        if grades.dtype.kind not in "biuf" or not np.isfinite(grades).all():
            raise InputError(f"{examples.source}: relevance grades must be finite numbers")
        targets = torch.from_numpy(grades.astype(np.float64))[by_query(examples)[0]]
        return replace(self.encode(examples, dtype), targets=targets)

    def measure(self, metric: RankingMetrics, predicted: Tensor, batch: Batch) -> None:
        metric.update(predicted, batch.targets, offsets=batch.offsets)

    def adaptive_defaults(self) -> Rule:
        return Rule(damping=100.0, margin=3.0)

    def default_batch_size(self, examples: int) -> int:
        return even_batches(examples, 16)

    def state(self) -> State:
        return {"layout": list((self.columns or {}).items())}, {"scaling": vars(self.scaling)}

    @classmethod
    def restore(cls, settings: Settings, facts: dict[str, Any], tensors: Tensors) -> Ranking:
        return cls(settings, Scaling(**tensors["scaling"]), dict(facts.get("layout", ())))
