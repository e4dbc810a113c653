"""What every tagger knows of its data, however it is trained: the input columns and the tags."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from vptorch.data.matching import Expected
from vptorch.data.spans import check_flat
from vptorch.data.tagset import Tagset
from vptorch.data.text import UNKNOWN, Column, Layout, Text
from vptorch.errors import InputError
from vptorch.learner.batch import Batch
from vptorch.ops.matrices import Bags
from vptorch.structures.chain import Chain
from vptorch.tasks.base import Codec

if TYPE_CHECKING:
    from vptorch.metrics import SpanF1


@dataclass(frozen=True)
class Schema:
    """Tokens have `width` input columns, or none if they are feature dicts.

    `tags_in_input` are the tags that were also values of the last column. With `partial`, some tags were unknown.
    """

    tagset: Tagset
    width: int
    layout: Layout | None
    tags_in_input: list[str]
    partial: bool

    @classmethod
    def fit(cls, texts: Iterable[Text], scheme: str, inner: str, previous: Schema | None = None) -> Schema:
        first = next(iter(texts), None)
        if first is None or not first.tokens:
            raise InputError("the training corpus is empty: it holds no tokens")
        tagset = Tagset.recognise(texts, scheme, inner, previous.tagset if previous else None)
        overlap, partial = set(previous.tags_in_input if previous else ()), False
        fields = dict(previous.layout.fields if previous and previous.layout else {})
        for text in texts:
            fields |= text.layout.fields if text.layout else {}
            overlap.update(set(tagset.labels).intersection(text.columns[-1].values if text.columns else ()))
            partial |= text.tags is not None and UNKNOWN in text.tags.values
        layout = first.layout or (previous.layout if previous else None)
        width = previous.width if previous else len(first.columns)
        return cls(tagset, width, layout and replace(layout, fields=fields), sorted(overlap), partial)

    @classmethod
    def restore(cls, facts: dict[str, Any]) -> Schema:
        parts: dict[str, Any] = {
            "tagset": Tagset(**facts["tagset"]),
            "layout": facts["layout"] and Layout(**facts["layout"]),
        }
        return cls(**facts | parts)

    def facts(self) -> dict[str, Any]:
        return asdict(self)

    def checked(self, text: Text) -> Text:
        if not text.tokens:
            return replace(text, columns=[Column.of([])] * self.width)
        if len(text.columns) != self.width:
            kinds = (
                f"{count} input column(s)" if count else "named features" for count in (self.width, len(text.columns))
            )
            raise InputError("{}: the model reads {} per token, but this token has {}".format(text.locate(0), *kinds))
        text.check_limits()
        return text

    @cached_property
    def _bare_chain(self) -> Chain:
        return Chain(0, self.tagset.grammar(parts=False))

    def allowed(self, text: Text) -> Tensor:
        """`Tagset.allowed`, with an error if a sentence's tags leave no legal path."""
        allowed = torch.from_numpy(self.tagset.allowed(text))
        batch = Batch(Bags(allowed), torch.from_numpy(text.offsets), allowed, {"allowed": allowed})
        scores = self._bare_chain.best_legal(torch.zeros(allowed.shape, dtype=torch.float32), batch)[1]
        for sentence in (scores == -math.inf).nonzero()[:1, 0].tolist():
            place = text.locate(int(text.offsets[sentence]))
            raise InputError(
                f"{place}: no legal {self.tagset.scheme} sequence agrees with the tags given for this sentence"
            )
        return allowed

    @cached_property
    def expected(self) -> Expected:
        """What later files are read by. A model that was trained on Python lists expects its inputs, then the tag."""
        layout = self.layout or Layout(list(range(self.width)), [self.width], self.width + 1)
        return Expected(layout, self.tagset.labels, self.tags_in_input)


class TextCodec(Codec):
    unit = "tokens"
    schema: Schema

    @property
    @abstractmethod
    def reads_mentions(self) -> bool:
        """Whether a sentence's tags depend on the sentences around it."""

    def outputs(self, predicted: Tensor, examples: Text) -> list[list[str]]:
        tagset = self.schema.tagset
        return examples.by_sentence(
            Column(tagset.labels, tagset.decode(predicted.numpy(force=True), examples.offsets)).cells()
        )

    def evaluation(self, examples: Text) -> tuple[Batch, SpanF1]:
        from vptorch.metrics import SpanF1

        tags, tagset = examples.tags, self.schema.tagset
        assert tags is not None
        if UNKNOWN in tags.values:
            raise InputError(f"{examples.locate(tags.first(UNKNOWN))}: this token has no tag; scoring needs them all")
        gold = tags.renamed(tagset.respelled(tags.values))
        if tagset.scheme != "plain":
            check_flat(gold.values, lambda tag: examples.locate(gold.first(tag)))
        labels = list(dict.fromkeys(tagset.labels + gold.values))
        return replace(self.encode(examples), targets=torch.from_numpy(gold.numbered(labels))), SpanF1(
            labels, scheme=tagset.scheme
        )

    def measure(self, metric: SpanF1, predicted: Tensor, batch: Batch) -> None:
        offsets = batch.offsets.numpy(force=True)
        metric.update(self.schema.tagset.decode(predicted.numpy(force=True), offsets), batch.targets, offsets=offsets)

    def given(self, text: Text) -> dict[str, Tensor]:
        """The extras of a batch to predict: forced tags."""
        return {} if text.forced is None else {"allowed": self.schema.allowed(replace(text, tags=text.forced))}
