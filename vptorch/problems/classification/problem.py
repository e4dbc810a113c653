"""Classification, linear or with a kernel."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch import metrics
from vptorch.data.text import Column
from vptorch.data.vectors import Columns, Vectors
from vptorch.errors import InputError
from vptorch.learner.batch import Batch
from vptorch.learner.rules import Rule
from vptorch.ops.dual import Dual, Kernel, Points
from vptorch.ops.matrices import Dense, Matrix, Sparse
from vptorch.problems.base import CPU, Analysis, PredictOptions, joined
from vptorch.problems.calibration import Predictions
from vptorch.problems.classification.settings import ClassificationSettings
from vptorch.problems.classification.structure import Classes
from vptorch.problems.perceptron import one_column_each
from vptorch.problems.scaling import Scaling, sample_of
from vptorch.problems.settings import check_positive
from vptorch.problems.vectors import VectorProblem
from vptorch.storage.tensors import Tensors

KERNEL_BLOCK = 512
MAX_CLASSES = 100_000


@dataclass
class Classification(VectorProblem):
    """A kernel model also has a `store` of training examples, which are its table's rows, and the kernel's `gamma`."""

    settings: ClassificationSettings
    classes: NDArray
    scaling: Scaling
    store: Points | None = None
    gamma: float = 1.0
    columns: Columns | None = None

    name = task = "classification"
    settings_class = ClassificationSettings
    opened_by = "Classifier.load"
    unit = "examples"
    calibrates = True
    batches_per_epoch = 64

    def __post_init__(self) -> None:
        check_positive("gamma", float(self.gamma))
        self.structure = Classes(len(self.scaling) + 1 if self.store is None else len(self.store), len(self.classes))

    @classmethod
    def fit(cls, examples: Vectors, settings: ClassificationSettings, device: torch.device = CPU) -> tuple[Self, Batch]:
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
        problem = cls(settings, classes, scaling, None if kernel == "linear" else points, gamma, examples.columns)
        return problem, replace(problem._batch(points), targets=torch.from_numpy(targets))

    def encode(self, examples: Vectors) -> Batch:
        return self._batch(self.scaled(examples))

    def _batch(self, points: Any) -> Batch:
        inputs: Matrix = points
        if self.store is not None:
            kernel = Kernel(self.settings.kernel, self.settings.degree, self.gamma, self.settings.coef0)
            inputs = Dual(points, torch.arange(len(points)), self.store, kernel)
        return Batch(inputs, torch.arange(len(points) + 1))

    def outputs(self, decoded: list[Tensor], examples: Vectors) -> NDArray:
        return self.classes[joined(decoded).numpy()]

    def evaluation(self, examples: Vectors) -> tuple[Batch, metrics.Accuracy]:
        return replace(self.encode(examples), targets=self._numbered(examples)), metrics.Accuracy()

    def _numbered(self, examples: Vectors) -> Tensor:
        """Return each example's class number, or −1 for a class that training did not have."""
        numbers = {label: number for number, label in enumerate(self.classes.tolist())}
        return torch.tensor([numbers.get(label, -1) for label in np.asarray(examples.targets).tolist()])

    def measure(self, metric: metrics.Accuracy, decoded: Tensor, batch: Batch) -> None:
        metric.update(decoded, batch.gold)

    def probabilities(self, model: Any, examples: Vectors) -> NDArray:
        """Return each class's probability (examples, classes)."""
        return (model.scores(examples).double() / model.temperature()).softmax(1).numpy()

    def likelihoods(self, model: Any, examples: Vectors) -> Callable[[float], NDArray]:
        gold = self._numbered(examples)
        if (gold < 0).all():
            raise InputError(f"calibration needs examples of the model's classes, such as {self.classes[0]!r}")
        scores = model.scores(examples).double()[gold >= 0]
        return lambda temperature: (scores / temperature).softmax(1).gather(1, gold[gold >= 0, None])[:, 0].numpy()

    def predictions(self, model: Any, examples: Vectors, temperature: float) -> Predictions:
        probabilities, best = (model.scores(examples).double() / temperature).softmax(1).max(1)
        right = (best == self._numbered(examples)).numpy()
        return Predictions(probabilities.numpy(), right, np.arange(len(right)), np.ones(len(right), int))

    def cells(self, model: Any, examples: Vectors, options: PredictOptions) -> list[str]:
        """The probability stands in a comment, so that the prediction stays last."""
        if not options.probabilities:
            return super().cells(model, examples, options)
        found = self.probabilities(model, examples)
        return [
            f"# probability={row.max():.3f} {label}"
            for row, label in zip(found, self.classes[found.argmax(1)].tolist(), strict=True)
        ]

    def analysis(self, examples: Vectors, predicted: NDArray) -> Analysis:
        gold = np.asarray(examples.targets)
        return Analysis(None, Column.of(map(str, gold.tolist())), Column.of(map(str, predicted.tolist())), {})

    def output_columns(self) -> dict[str, Tensor]:
        return one_column_each(list(map(str, self.classes)))

    @property
    def dual(self) -> bool:
        return self.store is not None

    def adaptive_defaults(self) -> Rule:
        return Rule() if self.dual else Rule(damping=30.0, margin=0.04 * float(self.scaling.size))

    def default_batch_size(self, examples: int) -> int:
        return KERNEL_BLOCK if self.dual else super().default_batch_size(examples)

    def keeping(self, used: Tensor) -> tuple[Self, Tensor] | None:
        rows = used.nonzero()[:, 0]
        return None if self.store is None else (replace(self, store=self.store[rows]), rows)

    def state(self) -> tuple[dict[str, Any], Tensors]:
        values = {"classes": self.classes.tolist(), "dtype": self.classes.dtype.str, "gamma": self.gamma}
        tensors = {"scaling": vars(self.scaling)}
        if self.store is not None:
            tensors["store"] = vars(self.store)
        return values | {"layout": list((self.columns or {}).items())}, tensors

    @classmethod
    def restore(cls, settings: ClassificationSettings, values: dict[str, Any], tensors: Tensors) -> Self:
        classes, scaling = np.array(values["classes"], values["dtype"]), Scaling(**tensors["scaling"])
        store = None if settings.kernel == "linear" else (Dense if scaling.dense else Sparse)(**tensors["store"])
        return cls(settings, classes, scaling, store, values["gamma"], dict(values.get("layout", ())))


def _inverse_spread(features: Any) -> float:
    """Return 1 / the mean squared distance from the centre: an RBF width that follows the data's scale."""
    sample = sample_of(features)
    spread = sample.power(2).mean(0).sum() - np.square(sample.mean(0)).sum()
    return 1 / float(spread) if spread > 0 else 1.0
