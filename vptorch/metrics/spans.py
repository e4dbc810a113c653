"""Span counts and the figures that follow from them."""

import torch
from torch import Tensor

from vptorch.data.spans import SpanReader, Spans, spelling_of
from vptorch.data.text import Column
from vptorch.ops.packing import boundaries, owners
from vptorch.ops.precision import widest_float


def _marks(predicted: Spans, gold: Spans) -> Tensor:
    """(3, tokens): where a correct, a predicted and a gold span start."""
    same = (predicted.kinds == gold.kinds) & (predicted.last_tokens() == gold.last_tokens())
    return torch.stack([predicted.starts & gold.starts & same, predicted.starts, gold.starts])


def count_spans(predicted: Spans, gold: Spans, types: int) -> Tensor:
    """(3, types): the numbers of correct, predicted and gold spans."""
    kinds = torch.stack([gold.kinds, predicted.kinds, gold.kinds])
    return kinds.new_zeros(3, types + 1).scatter_add_(1, kinds + 1, _marks(predicted, gold).long())[:, 1:]


def span_figures(counts: Tensor) -> dict[str, Tensor]:
    """F1, precision and recall from (3, ...) counts; 0 where they are undefined."""
    correct, predicted, gold = counts.to(widest_float(counts.device))
    return {
        "f1": 2 * correct / (predicted + gold).clamp(min=1),
        "precision": correct / predicted.clamp(min=1),
        "recall": correct / gold.clamp(min=1),
    }


def counts_by_sentence(gold: Column, predicted: Column, offsets: Tensor, scheme: str) -> Tensor:
    """(sentences, 3): correct, predicted and gold spans or, for plain tags, tokens."""
    tags = Column.join([predicted, gold])
    guess, right = tags.codes.view(2, -1)
    marks = torch.stack([guess == right, guess >= 0, right >= 0])
    if scheme != "plain":
        reader, first = SpanReader(tags.values, spelling_of(tags.values, scheme)), boundaries(offsets, len(right))[:-1]
        marks = _marks(reader(guess, first), reader(right, first))
    return offsets.new_zeros(len(offsets) - 1, 3).index_add_(0, owners(offsets), marks.T.long())
