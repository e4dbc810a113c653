"""The class that users extend to state a problem of their own."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from vptorch.data.files import name_of, read_lines
from vptorch.errors import InputError

if TYPE_CHECKING:
    from torch import Tensor


class Structure(ABC):
    """A structured problem: an output `y` for an example `x` is made of factors, and scores the sum of their scores.

    Write `features`, `factors`, and `argmax` or `argmax_batch`. A factor is an index into the example's `scores`.

    Attributes:
        labels: If factors take labels, their names. Each feature then has a weight for each label, and scores have a
            last dimension for them.
    """

    labels: Sequence[str] | None = None

    @abstractmethod
    def features(self, x: Any) -> Any:
        """Return the features of every factor that an output for `x` may have, in one of three forms.

        - A dict from each factor to its features: a list of names, or a dict of names and values.
        - A list of such features. The factors are then its indices.
        - An integer array (*factors, slots) of hashed keys, where 0 is no feature. This is the fast form.
        """

    @abstractmethod
    def factors(self, x: Any, y: Any) -> Iterable[Any]:
        """Return the factors of the output `y`. With `labels`, each is a pair of a factor and a label's number.

        For hashed keys, this may also be an integer array with a row of indices for each factor, its label's last.
        """

    def argmax(self, x: Any, scores: Any) -> Any:
        """Return the output whose factors have the largest sum of scores.

        `scores` is laid out as `features(x)` was: a dict of scores, or a NumPy array (*factors). With `labels`, each
        score is an array (labels,).
        """
        raise NotImplementedError(f"{type(self).__name__} must define argmax or argmax_batch")

    def argmax_batch(self, X: Sequence[Any], scores: Tensor) -> Sequence[Any]:
        """Return the `argmax` of each of several examples of similar size. Where it is defined, it replaces `argmax`.

        `scores` is (examples, *factors) or (examples, *factors, labels), on the model's device and padded with −inf.
        The factors of a dict lie along one dimension, in the dict's order.
        """
        raise NotImplementedError

    def find_labels(self, X: Sequence[Any], y: Sequence[Any]) -> Sequence[str] | None:
        """Return the `labels` for this training data. They are saved with the model."""
        return self.labels

    def counts(self, x: Any, gold: Any, predicted: Any) -> dict[str, tuple[float, float]]:
        """Return this example's share of each evaluation figure's numerator and denominator, the headline first.

        The default figures are the F1 of the factors, and the share of examples that are exactly right.
        """
        wanted, found = _counted(self.factors(x, gold)), _counted(self.factors(x, predicted))
        return {"f1": (2 * (wanted & found).total(), wanted.total() + found.total()), "exact": (wanted == found, 1)}

    def read(self, path: str) -> tuple[Sequence[Any], Sequence[Any]]:
        """Return the examples in a file and their outputs, with None for an output that it does not give.

        The default format is JSON Lines, with an object `{"x": ..., "y": ...}` a line.
        """
        X, y = [], []
        for number, line in enumerate(read_lines(path, "utf-8"), 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
                X.append(record["x"])
            except (ValueError, TypeError, KeyError):
                raise InputError(
                    f'{name_of(path)}, line {number}: expected a JSON object with "x" and "y". For another format, '
                    f"give {type(self).__name__} a read method"
                ) from None
            y.append(record.get("y"))
        return X, y

    def write(self, x: Any, predicted: Any) -> str:
        """Return the text that `vptorch predict` writes for an example. By default `read` can read it back."""
        return json.dumps({"x": x, "y": predicted}, ensure_ascii=False, default=lambda array: array.tolist()) + "\n"


def _counted(factors: Iterable[Any]) -> Counter[Any]:
    if isinstance(factors, np.ndarray) and factors.ndim == 2:
        return Counter(map(tuple, factors.tolist()))
    return Counter(factors)
