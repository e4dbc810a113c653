"""Span counts, the figures that follow from them, and conlleval's report."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vptorch.data.spans import Spans


def count_spans(predicted: Spans, gold: Spans, types: int) -> Tensor:
    """(3, types): the numbers of correct, predicted and gold spans."""
    same = (predicted.kinds == gold.kinds) & (predicted.last_tokens() == gold.last_tokens())
    starts = torch.stack([predicted.starts & gold.starts & same, predicted.starts, gold.starts])
    kinds = torch.stack([gold.kinds, predicted.kinds, gold.kinds])
    return kinds.new_zeros(3, types + 1).scatter_add_(1, kinds + 1, starts.long())[:, 1:]


def span_figures(counts: Tensor) -> dict[str, Tensor]:
    """F1, precision and recall from (3, ...) counts; 0 where they are undefined."""
    correct, predicted, gold = counts.double()
    return {
        "f1": 2 * correct / (predicted + gold).clamp(min=1),
        "precision": correct / predicted.clamp(min=1),
        "recall": correct / gold.clamp(min=1),
    }


def conlleval_report(counts: Tensor, types: Sequence[str], right_tokens: int, tokens: int) -> str:
    def figures(counts: Tensor) -> str:
        f1, precision, recall = (100 * float(value) for value in span_figures(counts).values())
        return f"precision: {precision:6.2f}%; recall: {recall:6.2f}%; FB1: {f1:6.2f}"

    correct, predicted, gold = counts.sum(1).tolist()
    lines = [
        f"processed {tokens} tokens with {gold} phrases; found: {predicted} phrases; correct: {correct}.",
        f"accuracy: {100 * right_tokens / tokens:6.2f}%; {figures(counts.sum(1))}",
    ]
    rows = zip(types, counts.T, strict=True)
    return "\n".join(lines + [f"{name:>17}: {figures(row)}  {row[1]}" for name, row in rows if row.any()])
