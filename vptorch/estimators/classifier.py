"""The classifier."""

from typing import Any, Self

from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets

from vptorch.data.vectors import Vectors
from vptorch.estimators.vectors import VectorEstimator
from vptorch.ops.state import isolated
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

    def fit(self, X: Any, y: Any) -> Self:
        return self._fit_vectors(X, y)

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
