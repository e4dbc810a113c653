"""The metrics as torchmetrics classes. Figures run from 0 to 1, and `figures()` gives all of them, headline first."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchmetrics import Metric

from vptorch.data.spans import SCHEMES, SpanReader, check_flat, read_labels
from vptorch.data.text import Column
from vptorch.errors import InputError, check_choice, check_count
from vptorch.metrics.ranking import ranking_figures
from vptorch.metrics.spans import count_spans, span_figures
from vptorch.ops.packing import boundaries, group, offsets_of
from vptorch.ops.precision import widest_float

Tags = Tensor | Sequence[Sequence[str]]
RANKING_UNITS = 1 << 36  # in a figure of 1. Whole numbers add up exactly on any device, here to 2^27 queries


class _Figures(Metric):
    higher_is_better = True
    is_differentiable = False
    full_state_update = False

    def figures(self) -> dict[str, Tensor]:
        with self.sync_context():
            return self._figures()

    def _figures(self) -> dict[str, Tensor]:
        raise NotImplementedError


class Accuracy(_Figures):
    """The share of predictions that equal their target."""

    right: Tensor
    total: Tensor

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.add_state("right", torch.tensor(0), "sum")
        self.add_state("total", torch.tensor(0), "sum")

    def update(self, preds: Tensor, target: Tensor) -> None:
        self.right += (preds == target).sum()
        self.total += target.numel()

    def compute(self) -> Tensor:
        return next(iter(self._figures().values())).float()

    def _figures(self) -> dict[str, Tensor]:
        return {"accuracy": self.right.to(widest_float(self.device)) / self.total.clamp(min=1)}


class SpanF1(Accuracy):
    """Span F1 as conlleval computes it. For plain tags, such as parts of speech, it is token accuracy.

    >>> metric = SpanF1(["O", "B-PER", "I-PER"])
    >>> metric([["B-PER", "I-PER", "O", "B-PER"]], [["B-PER", "I-PER", "O", "O"]])
    tensor(0.6667)

    Args:
        labels: The tag of each index.
        strict: Count only spans that are well formed in the scheme; conlleval also accepts `I-X` after `O`.
        scheme: "auto" goes by the labels, and takes B and I for IOB2, and I and E for IOE2. Or "plain", "IO", "IOB1",
            "IOB2", "IOE1", "IOE2", "BIOES", "BILOU" or "BMES". In "IO", labels may be types without a letter.
    """

    spans: Tensor

    def __init__(self, labels: Sequence[str], strict: bool = False, scheme: str = "auto", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_choice("scheme", scheme, ("auto", "plain", *SCHEMES))
        self.labels, self.strict = list(labels), strict
        self.scheme, self.spelling = read_labels(self.labels, scheme)
        self.reader = SpanReader([] if self.scheme == "plain" else self.labels, self.spelling)
        self.add_state("spans", torch.zeros(3, len(self.reader.types) + 1, dtype=torch.int64), "sum")

    def update(self, preds: Tags, target: Tags, mask: Tensor | None = None, offsets: Tensor | None = None) -> None:
        """Add sentences, as lists of tags or as label indices (batch, length).

        A position is left out where `mask` is false or `target` is negative. With `offsets`, the indices are packed,
        (tokens,), and taken as they are.
        """
        reader = self.reader
        if not isinstance(preds, Tensor) or not isinstance(target, Tensor):
            preds, target, offsets, reader = self._pack_lists(preds, target)
        elif offsets is None:
            preds, target, offsets = self._pack_tensors(preds, target, mask)
        super().update(preds, target)
        if self.scheme != "plain":
            first, strict = boundaries(offsets, len(target))[:-1], self.scheme if self.strict else None
            counts = count_spans(reader(preds, first, strict), reader(target, first, strict), len(reader.types))
            if reader is self.reader:
                self.spans[:, :-1] += counts
            else:  # types that the labels lack share the last column
                columns = [self.reader.types.index(kind) if kind in self.reader.types else -1 for kind in reader.types]
                self.spans.index_add_(1, offsets.new_tensor(columns) % self.spans.shape[1], counts)

    def _pack_lists(self, preds: Any, target: Any) -> tuple[Tensor, Tensor, Tensor, SpanReader]:
        lengths = list(map(len, target))
        if lengths != list(map(len, preds)) or any(isinstance(row, str | Tensor) for row in chain(preds, target)):
            raise InputError("preds and target must both be tensors, or both lists of equally long lists of tags")
        tags = Column.of(chain(*preds, *target))
        if not all(isinstance(tag, str) for tag in tags.values):
            raise InputError("lists must hold tags as strings; give label indices as tensors")
        reader = self.reader
        if self.scheme != "plain":
            check_flat(tags.values, lambda _: "preds and target")
            reader = SpanReader(tags.values, self.spelling)
        codes = tags.codes.to(self.device).view(2, sum(lengths))
        return codes[0], codes[1], offsets_of(codes.new_tensor(lengths)), reader

    def _pack_tensors(self, preds: Tensor, target: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor, Tensor]:
        shapes = [tuple(tensor.shape) for tensor in (preds, target, mask) if tensor is not None]
        if len(set(shapes)) > 1 or target.dim() not in (1, 2) or preds.is_floating_point():
            raise InputError(f"preds, target and mask must be integer tensors of one shape (batch, length): {shapes}")
        live = target >= 0 if mask is None else (target >= 0) & mask.bool()
        for name, tags in (("preds", preds), ("target", target)):
            for place in (live & ((tags < 0) | (tags >= len(self.labels)))).nonzero()[:1].tolist():
                raise InputError(f"{name}{place} is {tags[tuple(place)]}, but there are {len(self.labels)} labels")
        return preds[live].long(), target[live].long(), offsets_of(torch.atleast_2d(live).sum(1))

    def _figures(self) -> dict[str, Tensor]:
        return ({} if self.scheme == "plain" else span_figures(self.spans.sum(1))) | super()._figures()

    def per_type(self) -> dict[str, dict[str, float]]:
        """F1, precision, recall and the number of gold spans ("support") of each type."""
        with self.sync_context():
            figures = span_figures(self.spans) | {"support": self.spans[2]}
        types = enumerate(self.reader.types)
        return {kind: {name: values[column].item() for name, values in figures.items()} for column, kind in types}


class RankingMetrics(_Figures):
    """MAP, MRR and NDCG at `top_k` (None: whole lists), as means over queries. `compute` returns all three.

    >>> metric = RankingMetrics()
    >>> metric(torch.tensor([-1.0, -2.0]), torch.tensor([0, 1]), qid=[7, 7])["map"]
    tensor(0.5000, dtype=torch.float64)
    """

    sums: Tensor
    queries: Tensor

    def __init__(self, top_k: int | None = 10, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_count("top_k", 1 if top_k is None else top_k)
        self.top_k = top_k
        self.add_state("sums", torch.zeros(3, dtype=torch.int64), "sum")
        self.add_state("queries", torch.tensor(0), "sum")

    def update(self, preds: Any, target: Any, qid: Any = None, offsets: Tensor | None = None) -> None:
        """Add whole queries: a score, a grade and a query id per row, in any order, or rows divided by `offsets`."""
        device = self.device if widest_float(self.device) == torch.float64 else torch.device("cpu")
        preds, target = torch.as_tensor(preds, device=device), torch.as_tensor(target, device=device)
        if offsets is None:
            queries = np.asarray(qid.cpu() if isinstance(qid, Tensor) else qid)
            if not preds.shape == target.shape == queries.shape == (len(preds),):
                shapes = [tuple(part.shape) for part in (preds, target, queries)]
                raise InputError(f"preds, target and qid must each have one value per row, got shapes {shapes}")
            if preds.isnan().any():
                raise InputError(f"preds[{int(preds.isnan().nonzero()[0])}] is NaN")
            order, offsets = group(torch.from_numpy(np.unique(queries, return_inverse=True)[1]).to(device))
            preds, target = preds[order], target[order]
        sums = torch.stack(list(ranking_figures(preds, target, offsets.to(device), self.top_k).values())).sum(1)
        self.sums += (sums * RANKING_UNITS).round().long().to(self.device)
        self.queries += len(offsets) - 1

    def compute(self) -> dict[str, Tensor]:
        return self._figures()

    def _figures(self) -> dict[str, Tensor]:
        means = self.sums.to(widest_float(self.device)) / RANKING_UNITS / self.queries.clamp(min=1)
        return dict(zip(("map", "mrr", "ndcg"), means, strict=True))
