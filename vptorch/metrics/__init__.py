"""Span F1 and ranking metrics: torchmetrics classes over pure functions. The classes load on first use."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from vptorch.metrics.classes import Accuracy, RankingMetrics, SpanF1

__all__ = ["Accuracy", "RankingMetrics", "SpanF1"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from vptorch.metrics import classes

    return getattr(classes, name)
