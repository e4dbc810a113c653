"""The estimator for a user's own structure."""

from typing import Any, Self

from vptorch.data.files import Source
from vptorch.estimators.base import PATIENCE, Estimator, check_patience, check_validation
from vptorch.ops.state import isolated
from vptorch.problems.custom.examples import Examples
from vptorch.problems.custom.factors import each_scores
from vptorch.problems.custom.problem import Custom
from vptorch.problems.custom.search import examples_of
from vptorch.problems.custom.structure import Structure


class StructuredPerceptron(Estimator[Custom]):
    """A perceptron for the problem that a `vptorch.Structure` states. `X` and `y` are lists of whatever that takes.

    `epochs`, `batch_size` (in examples), `shuffle` and `device` are as for `Tagger`; the other arguments are those of
    `vptorch.training.PerceptronModule`.
    """

    _problem = Custom

    def __init__(
        self,
        structure: Structure,
        rule: str = "adaptive",
        epochs: int = 10,
        batch_size: int | None = None,
        vote: bool = False,
        seed: int = 0,
        device: str = "cpu",
        *,
        margin: float | None = None,
        dropout: float | None = None,
        damping: float | None = None,
        shuffle: bool = True,
        table_size: int | None = None,
        backend: str = "auto",
    ) -> None:
        self.structure, self.table_size, self.backend = structure, table_size, backend
        self.rule, self.margin, self.dropout, self.damping, self.vote = rule, margin, dropout, damping, vote
        self.epochs, self.batch_size, self.shuffle, self.seed, self.device = epochs, batch_size, shuffle, seed, device

    @property
    def structure_(self) -> Structure:
        """The model's own copy of the structure, which has its `labels`."""
        return self._model.problem.user

    def fit(self, X: Any, y: Any, *, validation: tuple[Any, Any] | None = None, patience: int = PATIENCE) -> Self:
        """Train a new model. `validation` is `(X, y)`; it and `patience` are as for `Tagger.fit`."""
        check_patience(validation, patience)
        check_validation(validation)
        held_out = None if validation is None else Examples.labelled(*validation, source="validation")
        return self._fit(Examples.labelled(X, y), held_out, patience)

    def predict(self, X: Any, mode: str = "averaged", max_voters: int | None = None) -> list[Any]:
        """Return the best output for each example. `mode` and `max_voters` are as for `Tagger.predict`."""
        return self._model.predict(Examples.of(X), mode, max_voters)

    @isolated
    def predict_scores(self, X: Any, mode: str = "averaged") -> list[Any]:
        """Return the scores of each example's factors, as `Structure.argmax` gets them."""
        model, found = self._model, list[Any]()
        structure, weights = model.problem.structure, model.weights(mode)
        for batch in model.batches(Examples.of(X)):
            scores = structure.as_given(structure.score(weights, batch)[0])
            found += each_scores(examples_of(batch), scores, batch.offsets)
        return found

    def evaluate(self, X: Any, y: Any, mode: str = "averaged") -> dict[str, float]:
        """Return the figures of `Structure.counts`, by name."""
        return self._model.evaluate(Examples.labelled(X, y), mode)

    def score(self, X: Any, y: Any, mode: str = "averaged") -> float:
        """Return the first figure of `evaluate`: by default, the F1 of the factors."""
        return next(iter(self.evaluate(X, y, mode).values()))

    @classmethod
    def load(cls, folder: Source, structure: Any = None, device: str = "cpu") -> Self:  # type: ignore[override]
        """Open a saved model. `structure` is its class or, if that takes more than plain values, an instance."""
        return cls._load(folder, device, structure=structure)
