"""Span counts and the figures that follow from them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from vptorch.data.packing import boundaries, owners
from vptorch.data.spans import SpanReader, Spans, spelling_of
from vptorch.data.text import Column


def _marks(predicted: Spans, gold: Spans) -> NDArray:
    """(3, tokens): where a correct, a predicted and a gold span start."""
    same = (predicted.kinds == gold.kinds) & (predicted.last_tokens() == gold.last_tokens())
    return np.stack([predicted.starts & gold.starts & same, predicted.starts, gold.starts])


def count_spans(predicted: Spans, gold: Spans, types: int) -> NDArray:
    """(3, types): the numbers of correct, predicted and gold spans."""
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
    """(sentences, 3): correct, predicted and gold spans or, for plain tags, tokens."""
    tags = Column.join([predicted, gold])
    guess, right = tags.codes.reshape(2, -1)
    marks = np.stack([guess == right, guess >= 0, right >= 0])
    if scheme != "plain":
        reader, first = SpanReader(tags.values, spelling_of(tags.values, scheme)), boundaries(offsets, len(right))[:-1]
        marks = _marks(reader(guess, first), reader(right, first))
    sentences = owners(offsets)
    return np.column_stack([np.bincount(sentences[row], minlength=len(offsets) - 1) for row in marks])
