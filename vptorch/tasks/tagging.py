"""Sequence tagging: templates and a tag set around a chain."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from vptorch.data.tagset import Tagset
from vptorch.data.text import Column, Layout, Text
from vptorch.errors import InputError
from vptorch.features.featurizer import Featurizer
from vptorch.features.presets import templates_for
from vptorch.features.vocabulary import Vocabulary
from vptorch.learner.rules import Rule
from vptorch.ops.matrices import Bags
from vptorch.structures.base import Batch
from vptorch.structures.chain import Chain
from vptorch.tasks.base import State, Task, Tensors, even_batches
from vptorch.tasks.settings import Settings

if TYPE_CHECKING:
    from vptorch.metrics import SpanF1

MAX_SECOND_ORDER_TAGS = 200
MAX_CROSSED_PAIRS = 32  # with more legal tag pairs, crossing every feature with them costs too much memory


@dataclass
class Tagging(Task):
    """Tokens have `width` input columns. `tags_in_input` are the tags that were also values of the last one."""

    settings: Settings
    featurizer: Featurizer
    tagset: Tagset
    width: int
    layout: Layout | None
    tags_in_input: list[str]

    name, unit = "tagging", "tokens"

    def __post_init__(self) -> None:
        order, tags = self.settings.order, len(self.tagset.states)
        if order == 2 and tags > MAX_SECOND_ORDER_TAGS:
            raise InputError(f"order=2 takes up to {MAX_SECOND_ORDER_TAGS} tags, and this data has {tags}; use order=1")
        grammar = self.tagset.grammar(self.settings.parts)
        crossed = int(grammar.pairs.sum()) <= MAX_CROSSED_PAIRS
        self.structure: Chain = Chain(len(self.featurizer.vocabulary), grammar, order, crossed)

    @classmethod
    def fit(cls, examples: Text, settings: Settings) -> tuple[Tagging, Batch]:
        if not examples.tokens:
            raise InputError("the training corpus is empty: it holds no tokens")
        tagset = Tagset.recognise(examples, settings.scheme, settings.inner_scheme)
        featurizer = Featurizer(templates_for(settings.features, len(examples.columns)))
        inputs = featurizer(examples, grow=True)
        if settings.min_count > 1:
            kept = torch.bincount(inputs.ids.flatten(), minlength=len(featurizer.vocabulary)) >= settings.min_count
            kept[0] = True
            featurizer = featurizer.keeping(kept.nonzero()[:, 0])
            inputs = Bags(((kept.cumsum(0) - 1) * kept).int()[inputs.ids])
        tags_in_input = sorted(set(tagset.labels).intersection(examples.columns[-1].values))
        task = cls(settings, featurizer, tagset, len(examples.columns), examples.layout, tags_in_input)
        return task, Batch(inputs, examples.offsets, tagset.encode(examples))

    def encode(self, examples: Text) -> Batch:
        if not examples.tokens:
            examples = replace(examples, columns=[Column.of([])] * self.width)
        if len(examples.columns) != self.width:
            raise InputError(
                f"{examples.locate(0)}: the model reads {self.width} input column(s) per token, "
                f"but this token has {len(examples.columns)}"
            )
        return Batch(self.featurizer(examples), examples.offsets, torch.zeros(examples.tokens, dtype=torch.int64))

    def outputs(self, predicted: Tensor, examples: Text) -> list[list[str]]:
        return examples.by_sentence(Column(self.tagset.labels, self.tagset.decode(predicted, examples.offsets)).cells())

    def evaluation(self, examples: Text) -> tuple[Batch, SpanF1]:
        from vptorch.metrics import SpanF1

        assert examples.tags is not None
        labels = list(dict.fromkeys(self.tagset.labels + examples.tags.values))
        batch = replace(self.encode(examples), targets=examples.tags.numbered(labels))
        return batch, SpanF1(labels, scheme=self.tagset.scheme)

    def measure(self, metric: SpanF1, predicted: Tensor, batch: Batch) -> None:
        metric.update(self.tagset.decode(predicted, batch.offsets), batch.targets, offsets=batch.offsets)

    def adaptive_defaults(self) -> Rule:
        active = len(self.featurizer.templates)
        return Rule(damping=10.0, margin=min(active / 4, 12), dropout=min(active / 100, 0.25))

    def default_batch_size(self, corpus: Batch) -> int:
        return even_batches(corpus, 32)

    def keeping(self, used: Tensor) -> tuple[Tagging, Tensor]:
        rows = used.index_fill(0, torch.tensor(0), True).nonzero()[:, 0]
        return replace(self, featurizer=self.featurizer.keeping(rows)), rows

    def state(self) -> State:
        facts = {
            "templates": list(map(str, self.featurizer.templates)),
            "tagset": asdict(self.tagset),
            "width": self.width,
            "layout": self.layout and asdict(self.layout),
            "tags_in_input": self.tags_in_input,
        }
        return facts, {"features": {"keys": self.featurizer.vocabulary.keys.clone()}}

    @classmethod
    def restore(cls, settings: Settings, facts: dict[str, Any], tensors: Tensors) -> Tagging:
        featurizer = Featurizer(
            templates_for(facts["templates"], facts["width"]), Vocabulary(tensors["features"]["keys"])
        )
        layout = facts["layout"] and Layout(**facts["layout"])
        return cls(settings, featurizer, Tagset(**facts["tagset"]), facts["width"], layout, facts["tags_in_input"])
