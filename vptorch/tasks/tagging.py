"""Sequence tagging: features and a tag set around a chain."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from vptorch.data.spool import Spool, mapped, pieces_of
from vptorch.data.text import Text
from vptorch.errors import InputError, check_choice, check_count
from vptorch.learner.batch import Batch
from vptorch.learner.rules import Rule
from vptorch.ops.memory import zeros
from vptorch.ops.packing import owners
from vptorch.structures.chain import Chain
from vptorch.tasks.base import Corpus, State, Task, Tensors, even_batches
from vptorch.tasks.inputs import Inputs
from vptorch.tasks.schema import Schema, TextCodec
from vptorch.tasks.settings import Settings

MAX_PAIRED_TAGS = 200
MAX_CROSSED_PAIRS = 32  # with more legal tag pairs, crossing every feature with them costs too much memory


@dataclass
class Tagging(TextCodec, Task):
    """`crossed` says whether all features score tag pairs; None decides by the number of pairs."""

    settings: Settings
    schema: Schema
    inputs: Inputs
    crossed: bool | None = None

    name = "tagging"
    remedy = "set min_count to leave out rare features, or table_size to hash them into fewer rows"

    def __post_init__(self) -> None:
        check_count("width", self.schema.width, 0)
        check_choice("crossed", self.crossed, (None, False, True) if self.settings.order == 2 else (None, False))
        tagset, order, pairs = self.schema.tagset, self.settings.order, len(self.inputs.pairs or ())
        if (order == 2 or pairs) and len(tagset.states) > MAX_PAIRED_TAGS:
            cause = "order=2" if order == 2 else "a template with the previous tag"
            raise InputError(f"{cause} takes up to {MAX_PAIRED_TAGS} tags, and this data has {len(tagset.states)}")
        grammar = tagset.grammar(self.settings.parts)
        if self.crossed is None:
            few = int(grammar.pairs.sum()) <= MAX_CROSSED_PAIRS
            self.crossed = order == 2 and few and not pairs
        self.width = self.schema.width
        self.structure: Chain = Chain(len(self.inputs), grammar, order, self.crossed, pairs)

    @classmethod
    def fit(cls, examples: Text | Spool[Text], settings: Settings) -> tuple[Tagging, Corpus]:
        schema = Schema.fit(pieces_of(examples), settings.scheme, settings.inner_scheme)
        return cls._encoded(examples, settings, schema, Inputs.new(schema.width, settings))

    def _grown_schema(self, examples: Text | Spool[Text], settings: Settings) -> Schema:
        return Schema.fit(pieces_of(examples), settings.scheme, settings.inner_scheme, self.schema)

    @classmethod
    def _encoded(
        cls,
        examples: Text | Spool[Text],
        settings: Settings,
        schema: Schema,
        inputs: Inputs,
        crossed: bool | None = None,
    ) -> tuple[Tagging, Corpus]:
        """The task once `inputs` has grown by the examples, and those as a corpus."""
        inputs.count_usual_tags(pieces_of(examples), settings.min_count, schema.checked)
        encode, finish = inputs.fitting(examples, settings.min_count)

        def labelled(text: Text) -> Batch:
            matrix, extras = encode(schema.checked(text))
            if schema.partial:
                extras["allowed"] = schema.allowed(text)
            if text.weights is not None:  # the adaptive rule's defaults assume a mean of 1
                weights = torch.from_numpy(text.weights)
                weights = weights / weights.mean() if settings.rule == "adaptive" else weights
                extras["importance"] = weights[owners(torch.from_numpy(text.offsets))]
            return Batch(matrix, torch.from_numpy(text.offsets), torch.from_numpy(schema.tagset.encode(text)), extras)

        corpus = finish(mapped(examples, labelled))
        return cls(settings, schema, inputs, crossed), corpus

    def refit(self, examples: Any, settings: Settings) -> tuple[Tagging, Corpus]:
        schema = self._grown_schema(examples, settings)
        return self._encoded(examples, settings, schema, self.inputs.emptied(self.width, settings))

    def extended(self, examples: Any, settings: Settings) -> tuple[Tagging, Corpus, Callable[[Tensor], Tensor]]:
        self.inputs.check_transforms(settings.transforms)
        schema = self._grown_schema(examples, settings)
        task, corpus = self._encoded(examples, settings, schema, self.inputs.copy(), self.crossed)
        old, new = self.structure, task.structure

        def places(names: list[Any], among: list[Any]) -> Tensor:
            numbers = {name: number for number, name in enumerate(among)}
            return torch.tensor([numbers.get(name, -1) for name in names], dtype=torch.int64)

        columns, sparse = places(old.column_names, new.column_names), len(self.inputs.sparse)
        contexts = places(old.context_names, new.context_names)
        pairs = torch.arange(len(self.inputs.pairs or ()))[:, None] * new.columns + columns + new.context_rows
        shared = torch.cat([contexts, pairs.flatten()])
        dense = torch.arange(old.features - sparse) + len(task.inputs.sparse)
        rows = torch.cat([torch.arange(sparse), dense, torch.where(shared < 0, -1, shared + new.features)])

        def carried(table: Tensor) -> Tensor:
            larger = zeros(new.shape[0] + 1, new.columns + 1)  # a pair that is no longer legal lands in the spare
            larger[rows[:, None], columns] = table.float().cpu()
            return larger[:-1, :-1]

        return task, corpus, carried

    @property
    def reads_mentions(self) -> bool:
        return any(part.reads_mentions for part in self.inputs.featurizers.values())

    def encode(self, examples: Text) -> Batch:
        matrix, extras = self.inputs(self.schema.checked(examples))
        return Batch(
            matrix, torch.from_numpy(examples.offsets), torch.empty(len(matrix), 0), extras | self.given(examples)
        )

    def adaptive_defaults(self) -> Rule:
        active = self.inputs.active + len(self.inputs.dense or ()) / 16  # dense values count for less than binary ones
        return Rule(damping=10.0, margin=min(active / 4, 12), dropout=min(active / 100, 0.3))

    def default_batch_size(self, examples: int) -> int:
        return even_batches(examples, 32)

    def to(self, device: torch.device) -> None:
        self.structure.to(device)
        if self.inputs.encoder is not None:
            self.inputs.encoder.device = device

    def keeping(self, used: Tensor) -> tuple[Tagging, Tensor] | None:
        if self.settings.table_size:
            return None
        sparse = len(self.inputs.sparse)
        rows = used[:sparse].index_fill(0, torch.tensor(0), True).nonzero()[:, 0]
        inputs = replace(self.inputs, sparse=self.inputs.sparse.keeping(rows.numpy()))
        return replace(self, inputs=inputs), torch.cat([rows, torch.arange(sparse, len(used))])

    def lean(self) -> Tagging:
        return replace(self, inputs=self.inputs.lean())

    def state(self) -> State:
        facts, tensors = self.inputs.state()
        return {"schema": self.schema.facts(), "inputs": facts, "crossed": self.crossed}, tensors

    @classmethod
    def restore(cls, settings: Settings, facts: dict[str, Any], tensors: Tensors) -> Tagging:
        schema = Schema.restore(facts["schema"])
        inputs = Inputs.restore(schema.width, settings, facts["inputs"], tensors)
        return cls(replace(settings, transforms=inputs.own or None), schema, inputs, facts["crossed"])
