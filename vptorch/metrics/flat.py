"""scikit-learn's token-level scores for lists of sentences, under the names that sklearn-crfsuite gives them."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

from sklearn import metrics

Tags = Sequence[Sequence[str]]


class _Flat:
    """A class, unlike a closure, can be pickled for a parallel search."""

    def __init__(self, score: Callable[..., Any]) -> None:
        self.score, self.__name__ = score, f"flat_{score.__name__}"
        self.__doc__ = f"`{score.__name__}` over all tokens."

    def __call__(self, y_true: Tags, y_pred: Tags, labels: Sequence[str] | None = None, **options: Any) -> Any:
        if labels is not None:
            options["labels"] = labels
        return self.score(list(chain(*y_true)), list(chain(*y_pred)), **options)


flat_accuracy_score = _Flat(metrics.accuracy_score)
flat_precision_score = _Flat(metrics.precision_score)
flat_recall_score = _Flat(metrics.recall_score)
flat_f1_score = _Flat(metrics.f1_score)
flat_classification_report = _Flat(metrics.classification_report)


def sequence_accuracy_score(y_true: Tags, y_pred: Tags) -> float:
    """Return the share of sentences without an error."""
    return sum(list(gold) == list(guess) for gold, guess in zip(y_true, y_pred, strict=True)) / max(1, len(y_true))
