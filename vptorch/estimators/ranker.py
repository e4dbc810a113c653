"""The ranker."""

from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vptorch.data.vectors import Vectors
from vptorch.estimators.vectors import VectorEstimator, as_array
from vptorch.ops.state import isolated
from vptorch.problems.ranking.problem import Ranking


class Ranker(VectorEstimator[Ranking]):
    """A ranking perceptron. A row is a candidate, `y` its relevance and `qid` its query; rows come in any order.

    >>> ranker = Ranker().fit([[1, 0], [0, 1], [2, 0], [0, 3]], [1, 0, 1, 0], qid=["a", "a", "b", "b"])
    >>> ranker.predict([[0, 2], [2, 0]]).argmax().item()
    1

    `epochs`, `batch_size` (in queries), `shuffle` and `device` are as for `Tagger`; the other arguments are those of
    `vptorch.training.PerceptronModule`.
    """

    _problem = Ranking

    def __init__(
        self,
        update: str = "graded",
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
        backend: str = "auto",
    ) -> None:
        self.update = update
        self.rule, self.margin, self.dropout, self.damping, self.vote = rule, margin, dropout, damping, vote
        self.epochs, self.batch_size, self.shuffle, self.seed, self.device = epochs, batch_size, shuffle, seed, device
        self.backend = backend

    def _examples(self, X: Any, y: Any, qid: Any, fitting: bool = False) -> Vectors:
        grades, queries = (None if values is None else np.asarray(as_array(values)) for values in (y, qid))
        features = self._checked(X, y, fitting=True)[0] if fitting else self._checked(X, fitting=False)
        return Vectors(features, grades, queries)

    def _training_examples(self, X: Any, y: Any, qid: Any) -> Vectors:
        return self._examples(X, y, qid, fitting=True)

    def fit(self, X: Any, y: Any, qid: Any = None) -> Self:
        return self._fit_vectors(X, y, qid)

    def predict(self, X: Any, mode: str = "averaged", qid: Any = None, max_voters: int | None = None) -> NDArray:
        """Return a score per row, higher first. With "voted" and `qid`, it is its share of its query's votes."""
        return self._model.predict(self._examples(X, None, qid), mode, max_voters)

    @isolated
    def vote_shares(self, X: Any, qid: Any, max_voters: int | None = None) -> NDArray:
        """Return the share of the votes that puts each row first in its query."""
        model, examples = self._model, self._examples(X, None, qid)
        return model.problem.outputs([model.vote_shares(examples, max_voters)[:, 0]], examples)

    def score(self, X: Any, y: Any, qid: Any = None, mode: str = "averaged") -> float:
        """Return the mean average precision."""
        return self._model.evaluate(self._examples(X, y, qid), mode)["map"]
