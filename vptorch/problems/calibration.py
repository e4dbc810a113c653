"""From scores to probabilities that mean what they say, and from those to a threshold for a wanted precision."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vptorch.errors import InputError, check_number

ROUNDING = 1e-4  # of a mean log loss, where it is all but flat
TEMPERATURES = 4.0 ** np.arange(-3, 7)  # the search begins at the best of these
LEAST_PROBABILITY = 1e-6  # nearer to 0 or 1, float32 cannot tell; the limit also caps the pull of a wrong label
CONFIDENCE = 0.95  # of the intervals
BINS = 10
BLOCK, LEAST_BLOCKS = 20, 30  # so many examples in a row stand for a document, as long as there are enough such blocks


class NotCalibratedError(InputError, AttributeError):
    """Probabilities were asked of a model that has none. To `hasattr`, the model lacks the method."""


@dataclass(frozen=True)
class Calibration:
    """Scores are divided by `temperature` before they become probabilities.

    With a precision target, spans whose probability is below `threshold` are dropped. The other figures were measured
    on the held-out data, and each interval has 95% confidence for text like it.
    """

    temperature: float
    target: float | None = None
    threshold: float = 0.0
    precision: float | None = None
    precision_interval: tuple[float, float] | None = None
    recall: float | None = None
    recall_interval: tuple[float, float] | None = None
    recall_without_threshold: float | None = None

    def __post_init__(self) -> None:
        check_number("temperature", self.temperature)
        check_number("threshold", self.threshold, below=1)
        for name in ("precision_interval", "recall_interval"):
            if getattr(self, name) is not None:  # JSON makes lists of them
                object.__setattr__(self, name, tuple(getattr(self, name)))

    def __str__(self) -> str:
        text = f"temperature {self.temperature:.3g}"
        if self.precision_interval is None or self.recall_interval is None:
            return text
        shares = "{:.1%} ({:.1%} to {:.1%})"
        precision = shares.format(self.precision, *self.precision_interval)
        recall = shares.format(self.recall, *self.recall_interval)
        return (
            f"{text}; threshold {self.threshold:.3f} gives precision {precision} and recall {recall}, from "
            f"{self.recall_without_threshold:.1%} without it"
        )


class Predictions(NamedTuple):
    """A model's predictions on labelled data, of spans or else of labels.

    Attributes:
        probabilities: (predictions,), as the model states them.
        right: (predictions,) bool.
        examples: (predictions,), the number of the example that each belongs to.
        gold: (examples,), how many things there were to find in each.
    """

    probabilities: NDArray
    right: NDArray
    examples: NDArray
    gold: NDArray

    @classmethod
    def join(cls, parts: list[Predictions]) -> Predictions:
        firsts = np.cumsum([0, *(len(part.gold) for part in parts[:-1])])
        shifted = (part._replace(examples=part.examples + first) for part, first in zip(parts, firsts, strict=True))
        return cls(*map(np.concatenate, zip(*shifted, strict=True)))

    def of_what_happened(self) -> NDArray:
        """Return the probability (predictions,) that the model gave to each being right or, if it is not, wrong."""
        return np.where(self.right, self.probabilities, 1 - self.probabilities)


def best_temperature(probabilities: Callable[[float], NDArray]) -> float:
    """Return the temperature with the least log loss. The function gives, for one, the probabilities of true events.

    As in Platt's method, each event counts as slightly unsure, so that a few right answers do not make for certainty.
    """
    from scipy.optimize import minimize_scalar

    def loss(logarithm: float) -> float:
        found = probabilities(math.exp(logarithm)).astype(float).clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
        doubt = 1 / (len(found) + 2)
        return -float(((1 - doubt) * np.log(found) + doubt * np.log1p(-found)).mean())

    # Where probabilities reach their limits the loss is flat, and a local search would stay there. So a grid comes
    # first. It is taken from the top until the loss rises, since a chain's sums are slow at low temperatures.
    best, least = 0.0, math.inf
    for logarithm in np.log(TEMPERATURES)[::-1]:
        if (value := loss(logarithm)) > least + ROUNDING:
            break
        best, least = logarithm, value
    return math.exp(minimize_scalar(loss, bounds=(best - math.log(4), best + math.log(4)), options={"xatol": 0.02}).x)


def check_target(precision: Any) -> None:
    if precision is not None and not (isinstance(precision, Real) and 0 < float(precision) < 1):
        raise InputError(f"precision must be a share above 0 and below 1, such as 0.95, got {precision!r}")


def with_threshold(calibration: Calibration, found: Predictions, target: float) -> Calibration:
    """Return the calibration with the lowest threshold at which the precision's whole interval reaches `target`.

    A threshold that only just met the target on held-out data would miss it on new data half of the time.
    """
    order = np.argsort(-found.probabilities, kind="stable")
    probabilities, right = found.probabilities[order].astype(float), found.right[order].cumsum()
    following = np.append(probabilities[1:], -math.inf)
    kept, examples = np.arange(1, len(order) + 1), len(found.gold)
    effect = _design_effect(
        np.bincount(found.examples, found.right, examples), np.bincount(found.examples, None, examples)
    )
    lows, highs = _interval(right, kept, effect)
    usable = probabilities > following  # a threshold cannot part equals
    if not (usable & (lows >= target)).any():
        needed = math.ceil(math.log((1 - CONFIDENCE) / 2) / math.log(target) * effect)
        raise InputError(
            f"the {len(order):,} spans found in this data cannot show a precision of {target:.1%}, at most one of "
            f"{lows[usable].max(initial=0):.1%}: ask for less, or give more held-out data. It takes at least "
            f"{needed:,} spans without an error"
        )
    last = np.flatnonzero(usable & (lows >= target))[-1]
    gold, hits = found.gold.sum(), found.right & (found.probabilities >= probabilities[last])
    recall = _interval(right[last], gold, _design_effect(np.bincount(found.examples, hits, examples), found.gold))
    return replace(
        calibration,
        target=float(target),
        threshold=max(0.0, float(probabilities[last] + following[last]) / 2),
        precision=float(right[last] / kept[last]),
        precision_interval=(float(lows[last]), float(highs[last])),
        recall=float(right[last] / gold),
        recall_interval=(float(recall[0]), float(recall[1])),
        recall_without_threshold=float(right[-1] / gold),
    )


def _design_effect(successes: NDArray, trials: NDArray) -> float:
    """Return by what factor errors that cluster in neighbouring examples raise the variance of a share."""
    starts = np.arange(0, len(trials), min(BLOCK, max(1, len(trials) // LEAST_BLOCKS)))
    share = successes.sum() / max(trials.sum(), 1)
    if share in (0, 1):
        return 1.0
    clustered = np.square(np.add.reduceat(successes - share * trials, starts)).sum()
    return max(1.0, float(clustered / (trials.sum() * share * (1 - share))))


def _interval(successes: Any, trials: Any, design_effect: float) -> tuple[Any, Any]:
    """Return Clopper and Pearson's interval for a share, on the number of trials that count as independent."""
    from scipy.special import betaincinv

    right, wrong, tail = successes / design_effect, (trials - successes) / design_effect, (1 - CONFIDENCE) / 2
    low = np.where(right > 0, betaincinv(right, wrong + 1, tail), 0.0)
    return low, np.where(wrong > 0, betaincinv(right + 1, wrong, 1 - tail), 1.0)


def reliability(found: Predictions) -> dict[str, Any]:
    """Return the "bins" of probability, and the "error": the mean gap between stated and true shares over them.

    Each bin has its "low" and "high" ends, its "count" of predictions, their mean "probability" and the share "right".
    """
    places, bins, gaps = np.minimum((found.probabilities * BINS).astype(int), BINS - 1), [], 0.0
    for place in np.unique(places).tolist():
        inside = places == place
        stated, right = float(found.probabilities[inside].mean(dtype=float)), float(found.right[inside].mean())
        ends = {"low": place / BINS, "high": (place + 1) / BINS}
        bins.append(ends | {"count": int(inside.sum()), "probability": stated, "right": right})
        gaps += inside.sum() * abs(stated - right)
    return {"bins": bins, "error": float(gaps / max(len(places), 1))}
