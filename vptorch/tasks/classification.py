"""Classification, linear or with a kernel."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.data.vectors import Columns, Vectors
from vptorch.errors import InputError, check_number
from vptorch.learner.batch import Batch
from vptorch.learner.rules import Rule
from vptorch.ops.dual import Dual, Kernel, Points
from vptorch.ops.matrices import Dense, Matrix, Sparse
from vptorch.structures.classification import Classes
from vptorch.tasks.base import State, Task, Tensors, even_batches
from vptorch.tasks.scaling import Scaling, sample_of
from vptorch.tasks.settings import Settings

if TYPE_CHECKING:
    from vptorch.metrics import Accuracy

KERNEL_BLOCK = 512
MAX_CLASSES = 100_000


@dataclass
class Classification(Task):
    """A kernel model also has a `store` of training examples, and the kernel's `gamma`."""

    settings: Settings
    classes: NDArray
    scaling: Scaling
    store: Points | None = None
    gamma: float = 1.0
    columns: Columns | None = None

    name, unit = "classification", "examples"

    def __post_init__(self) -> None:
        self.width = len(self.scaling)
        self.structure = Classes(self.width + 1 if self.store is None else len(self.store), len(self.classes))

    @classmethod
    def fit(cls, examples: Vectors, settings: Settings) -> tuple[Classification, Batch]:
        features, kernel = examples.features, settings.kernel
        classes, targets = np.unique(np.asarray(examples.targets), return_inverse=True)
        if len(classes) < 2:
            raise InputError(f"training needs two or more classes, but the labels have one class: {classes.tolist()}")
        if len(classes) > MAX_CLASSES:
            raise InputError(f"found {len(classes):,} classes; the limit is {MAX_CLASSES:,}. Are these the labels?")
        stretch = kernel == "linear" and settings.rule == "adaptive"
        intercept = kernel == "linear" and settings.fit_intercept
        # Centring leaves distances as they are, and keeps them accurate in float32.
        scaling = Scaling.fit(features, centre=stretch or kernel == "rbf", stretch=stretch, intercept=intercept)
        points = scaling(features, np.float32)
        gamma = settings.gamma or (_inverse_spread(features) if kernel == "rbf" else 1.0)
        task = cls(settings, classes, scaling, None if kernel == "linear" else points, gamma, examples.columns)
        return task, replace(task._batch(points), targets=torch.from_numpy(targets))

    def encode(self, examples: Vectors) -> Batch:
        return self._batch(self.scaling(examples.features_for_model(self.width, self.columns)))

    def _batch(self, points: Any) -> Batch:
        rows = torch.arange(len(points))
        inputs: Matrix = points
        if self.store is not None:
            kernel = Kernel(self.settings.kernel, self.settings.degree, self.gamma, self.settings.coef0)
            inputs = Dual(points, rows, self.store, kernel)
        return Batch(inputs, torch.arange(len(rows) + 1), torch.zeros_like(rows))

    def outputs(self, predicted: Tensor, examples: Vectors) -> NDArray:
        return self.classes[predicted.numpy()]

    def evaluation(self, examples: Vectors) -> tuple[Batch, Accuracy]:
        from vptorch.metrics import Accuracy

        numbers = {label: number for number, label in enumerate(self.classes.tolist())}
        targets = torch.tensor([numbers.get(label, -1) for label in np.asarray(examples.targets).tolist()])
        return replace(self.encode(examples), targets=targets), Accuracy()

    def measure(self, metric: Accuracy, predicted: Tensor, batch: Batch) -> None:
        metric.update(predicted, batch.targets)

    @property
    def online(self) -> bool:
        return self.store is not None

    def adaptive_defaults(self) -> Rule:
        return Rule() if self.online else Rule(damping=30.0, margin=0.04 * float(self.scaling.size))

    def default_batch_size(self, examples: int) -> int:
        return KERNEL_BLOCK if self.online else even_batches(examples, 64)

    def keeping(self, used: Tensor) -> tuple[Classification, Tensor] | None:
        rows = used.nonzero()[:, 0]
        return None if self.store is None else (replace(self, store=self.store[rows]), rows)

    def state(self) -> State:
        facts = {"classes": self.classes.tolist(), "dtype": self.classes.dtype.str, "gamma": self.gamma}
        facts["layout"] = list((self.columns or {}).items())
        return facts, {"scaling": vars(self.scaling)} | ({} if self.store is None else {"store": vars(self.store)})

    @classmethod
    def restore(cls, settings: Settings, facts: dict[str, Any], tensors: Tensors) -> Classification:
        check_number("gamma", facts["gamma"])
        if facts["gamma"] == 0:
            raise InputError("gamma must be above 0")
        scaling = Scaling(**tensors["scaling"])
        store = None if settings.kernel == "linear" else (Dense if scaling.dense else Sparse)(**tensors["store"])
        return cls(
            settings,
            np.array(facts["classes"], facts["dtype"]),
            scaling,
            store,
            facts["gamma"],
            dict(facts.get("layout", ())),
        )


def _inverse_spread(features: Any) -> float:
    """1 / the mean squared distance from the centre: an RBF width that follows the data's scale."""
    sample = sample_of(features)
    spread = sample.power(2).mean(0).sum() - np.square(sample.mean(0)).sum()
    return 1 / float(spread) if spread > 0 else 1.0
