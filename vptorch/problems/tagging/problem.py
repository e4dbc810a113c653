"""The perceptron's tagger: inputs and a tag set around a chain."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from vptorch.data.spool import Spool, pieces_of
from vptorch.data.text import Text
from vptorch.errors import InputError, check_choice, check_count
from vptorch.learner.batch import Batch
from vptorch.learner.rules import Rule
from vptorch.ops.matrices import Update
from vptorch.ops.packing import owners
from vptorch.problems.base import CPU, Corpus, Report
from vptorch.problems.perceptron import PerceptronProblem, rule_for_sparse_features
from vptorch.problems.perceptron_model import PerceptronModel
from vptorch.problems.tagging import inspection
from vptorch.problems.tagging.base import TextProblem
from vptorch.problems.tagging.chain import Chain, Lattice
from vptorch.problems.tagging.crf import CrfChain, training_temperature
from vptorch.problems.tagging.inputs import Inputs
from vptorch.problems.tagging.layout import ChainLayout
from vptorch.problems.tagging.schema import Schema
from vptorch.problems.tagging.settings import TaggingSettings
from vptorch.storage.tensors import Tensors

MAX_PAIRED_TAGS = 200
MAX_CROSSED_PAIRS = 32  # with more legal tag pairs, crossing every feature with them costs too much memory
VECTORS_MARGIN = 1.5  # times the usual margin, with word vectors; chosen on development data
Texts = Text | Spool[Text]


@dataclass
class Tagging(TextProblem, PerceptronProblem):
    """`crossed` says whether all features score tag pairs; None decides by the number of pairs."""

    settings: TaggingSettings
    schema: Schema
    inputs: Inputs
    crossed: bool | None = None

    name = "tagging"
    settings_class = TaggingSettings
    opened_by = "Tagger.load"
    remedy = "set min_count to leave out rare features, or table_size to hash them into fewer rows"
    batches_per_epoch = 32

    def __post_init__(self) -> None:
        tagset, order, pairs = self.schema.tagset, self.settings.order, len(self.inputs.pairs or ())
        check_count("width", self.schema.input_columns, 0)
        check_choice("crossed", self.crossed, (None, False, True) if order == 2 else (None, False))
        if (order == 2 or pairs) and len(tagset.states) > MAX_PAIRED_TAGS:
            cause = "order=2" if order == 2 else "a template with the previous tag"
            raise InputError(f"{cause} takes up to {MAX_PAIRED_TAGS} tags, and this data has {len(tagset.states)}")
        grammar = tagset.grammar(self.settings.parts)
        if self.crossed is None:
            self.crossed = order == 2 and not pairs and int(grammar.pairs.sum()) <= MAX_CROSSED_PAIRS
        layout = ChainLayout(grammar, order, self.crossed, pairs)
        if self.settings.loss == "crf":
            self.structure: Chain = CrfChain(len(self.inputs), layout, training_temperature(self.inputs.worth))
        else:
            self.structure = Chain(len(self.inputs), layout)

    @classmethod
    def fit(cls, examples: Texts, settings: TaggingSettings, device: torch.device = CPU) -> tuple[Self, Corpus]:
        schema = Schema.fit(pieces_of(examples), settings)
        return cls.grown(examples, settings, schema, Inputs.new(schema.input_columns, settings).to(device))

    def refit(self, examples: Texts, settings: TaggingSettings, device: torch.device = CPU) -> tuple[Self, Corpus]:
        schema = Schema.fit(pieces_of(examples), settings, self.schema)
        return self.grown(examples, settings, schema, self.inputs.emptied(schema.input_columns, settings).to(device))

    @classmethod
    def grown(
        cls, examples: Texts, settings: TaggingSettings, schema: Schema, inputs: Inputs, crossed: bool | None = None
    ) -> tuple[Self, Corpus]:
        """Return the problem once `inputs` has grown by the examples, and those as a corpus."""

        def labelled(batch: Batch, text: Text) -> Batch:
            if schema.partial:
                batch = replace(batch, allowed=schema.allowed(text))
            if text.weights is not None:
                weights = torch.from_numpy(text.weights)
                if settings.rule == "adaptive":  # its defaults assume a mean of 1
                    weights = weights / weights.mean()
                batch = replace(batch, importance=weights[owners(batch.offsets)])
            return replace(batch, targets=torch.from_numpy(schema.tagset.encode(text)))

        corpus = inputs.grow(examples, settings.min_count, schema.checked, labelled)
        return cls(settings, schema, inputs, crossed), corpus

    def extended(self, examples: Texts, settings: TaggingSettings) -> tuple[Self, Corpus, Callable[[Update], Update]]:
        self.inputs.check_transforms(settings.transforms)
        schema = Schema.fit(pieces_of(examples), settings, self.schema)
        problem, corpus = self.grown(examples, settings, schema, self.inputs.copy(), self.crossed)
        old, new = self.structure, problem.structure
        columns = _places(old.layout.column_names, new.layout.column_names)
        contexts = _places(old.layout.context_names, new.layout.context_names)
        pairs = torch.arange(old.layout.pair_features)[:, None] * new.columns + columns + len(new.layout.context_names)
        shared, sparse = torch.cat([contexts, pairs.flatten()]), len(self.inputs.sparse)
        dense = torch.arange(old.features - sparse) + len(problem.inputs.sparse)
        rows = torch.cat([torch.arange(sparse), dense, torch.where(shared < 0, -1, shared + new.features)])

        def carried(entries: Update) -> Update:
            cells, values = entries
            row, column = rows.to(cells.device)[cells // old.columns], columns.to(cells.device)[cells % old.columns]
            kept = (row >= 0) & (column >= 0)  # a pair of tags may no longer be legal
            return Update((row * new.columns + column)[kept], values[kept])

        return problem, corpus, carried

    @property
    def thread_safe(self) -> bool:
        return self.inputs.encoder is None

    @property
    def reads_mentions(self) -> bool:
        return self.inputs.reads_mentions

    @property
    def default_temperature(self) -> float | None:
        return self.structure.default_temperature(self.rule()) if isinstance(self.structure, CrfChain) else None

    def known_words(self) -> list[str]:
        return self.inputs.sparse.words

    def inputs_of(self, text: Text) -> Batch:
        return self.inputs(text)

    def scorer(self, model: PerceptronModel[Self], mode: str) -> Callable[[Batch], Lattice]:
        if mode == "voted":
            raise InputError("confidence and k-best lists need one set of weights, so a mode other than voted")
        chain, weights = self.structure, model.weights(mode)  # one draw serves all batches
        return lambda batch: chain.lattice(*chain.score(weights, batch), batch)

    @property
    def backend(self) -> str:  # type: ignore[override]
        return self.structure.backend

    def adaptive_defaults(self) -> Rule:
        rule = rule_for_sparse_features(self.inputs.worth)
        if self.inputs.word_vectors is not None:
            rule = replace(rule, margin=VECTORS_MARGIN * rule.margin)
        return self.structure.adapted(rule) if isinstance(self.structure, CrfChain) else rule

    def to(self, device: torch.device) -> None:
        self.structure.to(device)
        self.inputs.to(device)

    def keeping(self, used: Tensor) -> tuple[Self, Tensor] | None:
        kept = self.inputs.keeping(used)
        return None if kept is None else (replace(self, inputs=kept[0]), kept[1])

    def lean(self) -> Self:
        return replace(self, inputs=self.inputs.lean())

    def state(self) -> tuple[dict[str, Any], Tensors]:
        values, tensors = self.inputs.state()
        return {"schema": self.schema.state(), "inputs": values, "crossed": self.crossed}, tensors

    @classmethod
    def restore(cls, settings: TaggingSettings, values: dict[str, Any], tensors: Tensors) -> Self:
        schema = Schema.restore(values["schema"])
        inputs = Inputs.restore(schema.input_columns, settings, values["inputs"], tensors)
        return cls(replace(settings, transforms=inputs.own or None), schema, inputs, values["crossed"])

    def feature_names(self, rows: list[int]) -> list[str]:
        return self.inputs.names(rows)

    def output_columns(self) -> dict[str, Tensor]:
        """The columns of tag pairs count for no tag."""
        parts = torch.from_numpy(self.structure.layout.grammar.parts).float()
        columns = torch.nn.functional.pad(parts, (0, self.structure.columns - parts.shape[1]))
        return dict(zip(self.schema.tagset.states, columns, strict=True))

    def overview(self, model: PerceptronModel[Any], count: int, wanted: str) -> Report:
        return inspection.with_transitions(super().overview(model, count, wanted), model, count, wanted)

    def explanations(self, model: PerceptronModel[Any], sentence: str, token: int | None, count: int) -> Report:
        return inspection.explanations(model, sentence, token, count)


def _places(names: list[Any], among: list[Any]) -> Tensor:
    """Return each name's index `among` others, or −1."""
    numbers = {name: number for number, name in enumerate(among)}
    return torch.tensor([numbers.get(name, -1) for name in names], dtype=torch.int64)
