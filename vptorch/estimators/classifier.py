"""The classifier."""

from collections.abc import Callable
from typing import Any, Self

from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from vptorch.data.vectors import Vectors
from vptorch.errors import InputError
from vptorch.estimators.base import check_validation
from vptorch.estimators.vectors import VectorEstimator
from vptorch.ops.state import isolated
from vptorch.problems.calibration import Calibration
from vptorch.problems.classification.problem import Classification


class Classifier(ClassifierMixin, VectorEstimator[Classification]):
    """A binary or multiclass perceptron, linear or with a kernel, on arrays, tensors or SciPy sparse matrices.

    >>> X, y = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "other", "other", "same"]
    >>> Classifier(kernel="poly", degree=2, epochs=30, vote=True).fit(X, y).predict(X, mode="voted").tolist()
    ['same', 'other', 'other', 'same']

    `epochs`, `batch_size`, `shuffle` and `device` are as for `Tagger`; the other arguments are those of
    `vptorch.training.PerceptronModule`.
    """

    _problem = Classification

    def __init__(
        self,
        kernel: str = "linear",
        degree: int = 3,
        rule: str = "adaptive",
        epochs: int = 10,
        batch_size: int | None = None,
        vote: bool = False,
        seed: int = 0,
        device: str = "cpu",
        *,
        gamma: float | None = None,
        coef0: float = 1.0,
        fit_intercept: bool = True,
        margin: float | None = None,
        dropout: float | None = None,
        damping: float | None = None,
        shuffle: bool = True,
        backend: str = "auto",
    ) -> None:
        self.kernel, self.degree, self.gamma, self.coef0 = kernel, degree, gamma, coef0
        self.fit_intercept = fit_intercept
        self.rule, self.margin, self.dropout, self.damping, self.vote = rule, margin, dropout, damping, vote
        self.epochs, self.batch_size, self.shuffle, self.seed, self.device = epochs, batch_size, shuffle, seed, device
        self.backend = backend

    @property
    def classes_(self) -> NDArray:
        return self._model.problem.classes

    def _training_examples(self, X: Any, y: Any, qid: None) -> Vectors:
        features, labels = self._checked(X, y, fitting=True)
        check_classification_targets(labels)
        return Vectors(features, labels)

    def fit(self, X: Any, y: Any, *, validation: tuple[Any, Any] | None = None) -> Self:
        """Train a new model. With `validation`, which is `(X, y)`, it is then calibrated on that."""
        check_validation(validation)
        self._fit_vectors(X, y)
        return self if validation is None else self.calibrate(*validation)

    def calibrate(self, X: Any, y: Any) -> Self:
        """Fit probabilities to examples that the model was not trained on. The result is in `calibration_`."""
        self._model.calibrate(self._labelled(X, y))
        return self

    def _labelled(self, X: Any, y: Any) -> Vectors:
        if y is None or not len(y):
            raise InputError("calibration needs labelled examples, but y holds none")
        return Vectors(*self._checked(X, y, fitting=False))

    @property
    def calibration_(self) -> Calibration | None:
        return self._model.calibration

    @property
    def predict_proba(self) -> Callable[[Any], NDArray]:
        """`predict_proba(X)` returns each class's probability (rows, classes). It needs `calibrate` first.

        Until then there is no such method, so scikit-learn's ensembles and scorers use `decision_function`.
        """
        self._model.temperature()

        @isolated
        def predict_proba(X: Any) -> NDArray:  # scikit-learn goes by this name
            return self._model.problem.probabilities(self._model, Vectors(self._checked(X, fitting=False)))

        return predict_proba

    def reliability(self, X: Any, y: Any) -> dict[str, Any]:
        """Return "bins" of probability with the share of predictions right in each, and the mean "error"."""
        return self._model.reliability(self._labelled(X, y))

    def predict(self, X: Any, mode: str = "averaged", max_voters: int | None = None) -> NDArray:
        """Return a label per row. `mode` and `max_voters` are as for `Tagger.predict`."""
        return self._model.predict(Vectors(self._checked(X, fitting=False)), mode, max_voters)

    @isolated
    def decision_function(self, X: Any, mode: str = "averaged") -> NDArray:
        """Return scores (rows, classes), or the second of two classes' lead (rows,). "voted" gives vote shares."""
        examples = Vectors(self._checked(X, fitting=False))
        scores = (self._model.vote_shares(examples) if mode == "voted" else self._model.scores(examples, mode)).double()
        return (scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores).numpy()

    @isolated
    def vote_shares(self, X: Any, max_voters: int | None = None) -> NDArray:
        """Return the share (rows, classes) of the votes that each class gets."""
        return self._model.vote_shares(Vectors(self._checked(X, fitting=False)), max_voters).numpy()
