"""The search over nested spans: the choice of kernel. `search_torch` has the definition."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.jit.threads import in_shares, share_count
from vptorch.ops.arrays import array
from vptorch.ops.nesting import search_numba, search_torch
from vptorch.ops.nesting.search_torch import SpanScores


def best_spans(scores: SpanScores, offsets: Tensor, backend: str = "auto") -> Tensor:
    """Return the best set of spans, as int16 labels (tokens, lengths) with −1 where there is no span."""
    if backend == "torch" or not offsets.is_cpu:
        return search_torch.search(scores, offsets)
    return _on_cpu(search_numba.search, scores, offsets, np.full(scores.spans.shape[:2], -1, np.int16))


def span_marginals(scores: SpanScores, offsets: Tensor, backend: str = "auto") -> Tensor:
    """Return the probability (tokens, lengths, labels) of each span."""
    if backend == "torch" or not offsets.is_cpu:
        return search_torch.marginals(scores, offsets)
    return _on_cpu(search_numba.marginals, scores, offsets, np.zeros(scores.spans.shape, np.float32))


def _on_cpu(kernel: Any, scores: SpanScores, offsets: Tensor, found: NDArray) -> Tensor:
    shares = share_count(len(offsets) - 1, scores.spans.numel() * scores.spans.shape[1])
    in_shares(kernel, shares, tuple(array(part.float()) for part in scores), array(offsets), found)
    return torch.from_numpy(found)
