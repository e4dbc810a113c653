"""Span counts and the figures that follow from them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vptorch.data.packing import boundaries, owners
from vptorch.data.spans import SpanReader, Spans, spelling_of
from vptorch.data.text import Column
from vptorch.data.unicode import column_in_nfc


def _marks(predicted: Spans, gold: Spans) -> NDArray:
    """Return flags (3, tokens) for where a correct, a predicted and a gold span start."""
    same = (predicted.kinds == gold.kinds) & (predicted.last_tokens() == gold.last_tokens())
    return np.stack([predicted.starts & gold.starts & same, predicted.starts, gold.starts])


def count_spans(predicted: Spans, gold: Spans, types: int) -> NDArray:
    """Return the numbers (3, types) of correct, predicted and gold spans."""
    marked = zip(_marks(predicted, gold), (gold, predicted, gold), strict=True)
    return np.stack([np.bincount(spans.kinds[starts], minlength=types) for starts, spans in marked])


def span_figures(counts: Any) -> dict[str, Any]:
    """Return F1, precision and recall from an array or a tensor of counts (3, ...); 0 where they are undefined."""
    correct, predicted, gold = counts
    return {
        "f1": 2 * correct / (predicted + gold).clip(min=1),
        "precision": correct / predicted.clip(min=1),
        "recall": correct / gold.clip(min=1),
    }


def counts_by_sentence(gold: Column, predicted: Column, offsets: NDArray, scheme: str) -> NDArray:
    """Return the numbers (sentences, 3) of correct, predicted and gold spans or, for plain tags, tokens."""
    tags = column_in_nfc(Column.join([predicted, gold]))
    predicted_tags, gold_tags = tags.codes.reshape(2, -1)
    if scheme == "plain":
        marks = np.ones((3, len(gold_tags)), bool)
        marks[0] = predicted_tags == gold_tags
    else:
        reader = SpanReader(tags.values, spelling_of(tags.values, scheme))
        first = boundaries(offsets, len(gold_tags))[:-1]
        marks = _marks(reader(predicted_tags, first), reader(gold_tags, first))
    sentences = owners(offsets)
    return np.column_stack([np.bincount(sentences[row], minlength=len(offsets) - 1) for row in marks])
