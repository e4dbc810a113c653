"""The entity recognizer: a segmenter, and a flat or a nested finder that the perceptron trains."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
from torch import Tensor

from vptorch.data.annotations.documents import Documents
from vptorch.data.segmenting.segmenter import Segmenter
from vptorch.data.segmenting.tokens import aligned, edges_of
from vptorch.data.text import MAX_TAGS, Column, Text
from vptorch.errors import DataWarning, InputError, check_choice
from vptorch.features.presets import check_templates, templates_for
from vptorch.learner.rules import Rule
from vptorch.learner.structure import BatchStructure
from vptorch.metrics.entities import analyse_entities, entity_report, paired_labels
from vptorch.problems.base import CPU, Analysis, Corpus, PredictOptions
from vptorch.problems.entities.annotate import annotate
from vptorch.problems.entities.finder import Finder
from vptorch.problems.entities.flat import Flat
from vptorch.problems.entities.gold import Shortfalls, TokenSpans, depths, types_of
from vptorch.problems.entities.nested import Nested, lengths_for
from vptorch.problems.entities.recognition import Recognition
from vptorch.problems.entities.settings import CHAIN_ONLY, EntitySettings
from vptorch.problems.entities.tokens import TokenReader
from vptorch.problems.perceptron import PerceptronProblem
from vptorch.problems.perceptron_model import PerceptronModel
from vptorch.problems.tagging.inputs import Inputs
from vptorch.problems.tagging.problem import Tagging
from vptorch.storage.tensors import Tensors, json_of_tensor, tensor_of_json

if TYPE_CHECKING:
    from vptorch.data.files import Source
    from vptorch.data.reading import Reader
    from vptorch.metrics.view import Recognized

MAX_TYPES = MAX_TAGS // 4 - 1
NESTED_FROM = 0.01  # the share of inner entities from which they are taken for more than slips
DOCUMENT_TOKENS = 100  # from this usual length on, texts gain from the words around other mentions
PHRASE_TEMPLATES = ["col1[-1]", "col1[0]", "col1[1]", "col1[0] word.shape[0]"]


@dataclass
class Entities(Recognition, PerceptronProblem):
    """`read` holds what `summary` returns, until the problem is saved."""

    settings: EntitySettings
    reader: TokenReader
    finder: Finder
    read: dict[str, str] = field(default_factory=dict)

    name = "entities"
    settings_class = EntitySettings
    opened_by = "EntityRecognizer.load"
    reports = True
    remedy = Tagging.remedy

    @classmethod
    def fit(cls, examples: Documents, settings: EntitySettings, device: torch.device = CPU) -> tuple[Self, Corpus]:
        return cls._fitted(examples, settings, device, None)

    def refit(self, examples: Documents, settings: EntitySettings, device: torch.device = CPU) -> tuple[Self, Corpus]:
        return self._fitted(examples, settings, device, self)

    @classmethod
    def _fitted(
        cls, documents: Documents, settings: EntitySettings, device: torch.device, earlier: Entities | None
    ) -> tuple[Self, Corpus]:
        """An `earlier` problem gives what a later release might choose otherwise, and what settings do not save."""
        texts, entities, kinds = documents.texts, documents.entities, Column.of(types_of(documents))
        _check_types(kinds.values)
        if earlier is None:
            reader, unaided = TokenReader.fit(documents, settings.phrases)
        else:
            reader, unaided = earlier.reader, earlier.reader.segmenter(texts)
        tokens, types, shortfalls = reader.segmenter(texts, entities), sorted(kinds.values), Shortfalls()
        text, spans = reader.text(tokens), TokenSpans(*aligned(tokens, entities), kinds.numbered(types))
        unaligned = aligned(unaided, entities)[0] < 0
        shortfalls.add("unaligned", documents, unaligned, "could not be aligned with the tokens that new text gets")
        if reader.segmenter.spells_words:  # offsets that have slipped would be learnt as faithfully
            cause = "begin or end inside a word, so words are cut into letters. Check the offsets of"
            shortfalls.add("letters", documents, aligned(Segmenter()(texts), entities)[0] < 0, cause)
        depth = depths(spans)
        shortfalls.add("crossing", documents, depth < 0, "begin inside another and end beyond it, and are left out")
        nested = (depth > 0).mean() >= NESTED_FROM if settings.nested is None else settings.nested
        if earlier is None:
            inputs = Inputs.new(len(text.columns), replace(settings, features=_templates(settings, text, nested)))
        else:
            inputs = earlier.finder.inputs.emptied(len(text.columns), settings)
        finder: Finder
        if nested:
            settings.check_unset(CHAIN_ONLY, "on nested entities; set nested to false to learn the outermost alone")
            lengths = lengths_for(spans)
            too_long = spans.stops - spans.starts > lengths
            shortfalls.add("too long", documents, too_long, f"have over {lengths} tokens, and are left out")
            learnt = spans.picked((depth >= 0) & ~too_long)
            finder, corpus = Nested.fit(text, learnt, types, inputs.to(device), settings, lengths)
        else:
            shortfalls.add("inner", documents, depth > 0, "lie within another, and are left out unless nested is true")
            finder, corpus = Flat.fit(text, spans.picked(depth == 0), types, inputs.to(device), settings)
        for line in shortfalls.lines.values():
            warnings.warn(line, DataWarning, stacklevel=1)
        read = _described(documents, text, len(types), int((depth > 0).sum()), nested, inputs)
        read["unaligned"] = f"0 of {len(depth):,} entities"
        return cls(settings, reader, finder, read | shortfalls.lines), corpus

    @classmethod
    def around(cls, tagger: Any) -> Self:
        """Return the problem that finds entities in text with a tagger's own problem, and with its model's weights."""
        schema = tagger.schema
        if schema.input_columns != 1 or schema.tagset.scheme == "plain":
            reads = f"reads {schema.input_columns} input columns" if schema.input_columns else "reads named features"
            cause = "has plain tags, which mark no entities" if schema.input_columns == 1 else reads
            raise InputError(
                f"running text takes a tagger of spans that reads words alone, and this one {cause}. Give it a token a "
                "line, or train one on the words alone (--data.inputs '[0]')"
            )
        settings = EntitySettings.of(vars(tagger.settings)) if tagger.learner == cls.learner else EntitySettings()
        reader = TokenReader(Segmenter.of_words(tagger.known_words()), {})
        return cls(replace(settings, nested=False), reader, Flat(tagger))

    @property
    def structure(self) -> BatchStructure:  # type: ignore[override]
        return self.finder.structure

    @property
    def batches_per_epoch(self) -> int:  # type: ignore[override]
        return self.finder.batches_per_epoch

    def adaptive_defaults(self) -> Rule:
        return self.finder.adaptive_defaults()

    def to(self, device: torch.device) -> None:
        self.structure.to(device)
        self.finder.inputs.to(device)

    def keeping(self, used: Tensor) -> tuple[Self, Tensor] | None:
        kept = self.finder.keeping(used)
        return None if kept is None else (replace(self, finder=kept[0]), kept[1])

    def lean(self) -> Self:
        return replace(self, finder=self.finder.lean())

    def contents(self, examples: Documents, corpus: Any) -> list[Any]:
        return [examples.texts, *edges_of(examples.entities), types_of(examples)]

    def state(self) -> tuple[dict[str, Any], Tensors]:
        values, tensors = self.finder.state()
        tensors["text"] = {"reader": tensor_of_json(self.reader.state())}
        return values | {"nested": isinstance(self.finder, Nested)}, tensors

    @classmethod
    def restore(cls, settings: EntitySettings, values: dict[str, Any], tensors: Tensors) -> Self:
        reader = TokenReader.restore(json_of_tensor(tensors["text"]["reader"]))
        check_choice("nested", values["nested"], (False, True))
        if values["nested"]:
            finder: Finder = Nested.restore(settings, values, tensors, reader.input_columns)
        else:
            finder = Flat.restore(settings, values, tensors)
        settings = replace(settings, transforms=finder.inputs.own or None, phrases=reader.phrase_lists or None)
        return cls(settings, reader, finder)

    def feature_names(self, rows: list[int]) -> list[str]:
        return self.finder.feature_names(rows)

    def output_columns(self) -> dict[str, Tensor]:
        return self.finder.output_columns()

    def annotate(self, model: Any, source: Source, reader: Reader, options: PredictOptions) -> Iterator[str]:
        return self.annotate_all(model, [source], reader, options)

    def annotate_all(self, model: Any, sources: list[Source], reader: Reader, options: PredictOptions) -> Iterator[str]:
        return annotate(self, model, sources, reader, options)

    def summary(self, examples: Any) -> dict[str, str]:
        return self.read

    def analysis(self, examples: Documents, predicted: Recognized) -> Analysis:
        figures = analyse_entities(examples.entities, predicted)
        words, gold, labels = paired_labels(examples.texts, examples.entities, predicted)
        page = partial(predicted.to_html, examples.entities, examples.places or None)
        return Analysis(words, gold, labels, figures, entity_report(figures), page)


def recognizer_of(tagger: Any) -> PerceptronModel[Entities]:
    """Return a perceptron tagger's model as one that finds entities in text. The two share their weights."""
    if tagger.problem.learner != Entities.learner:
        raise InputError("a tagger that was trained by gradient takes text in `vptorch predict MODEL FILE` alone")
    return replace(tagger, problem=Entities.around(tagger.problem))


def _check_types(types: list[str]) -> None:
    if not types:
        raise InputError("the training texts hold no entities, so there is nothing to learn")
    if len(types) > MAX_TYPES:
        raise InputError(
            f"found {len(types):,} types of entity, such as {', '.join(map(repr, types[:3]))}, and the limit is "
            f"{MAX_TYPES:,}. Is each entity a start, an end and a type?"
        )


def _templates(settings: EntitySettings, text: Text, nested: bool) -> list[str]:
    """Return the templates for a training text, with those of any phrase lists.

    For long texts, "auto" includes mentions. Flat entities gain as much from the nearest as from more.
    """
    assert text.documents is not None
    features, sizes = settings.features, np.diff(text.offsets[text.documents])
    if features == "auto" and 2 * sizes[sizes >= DOCUMENT_TOKENS].sum() > text.tokens:
        features = ["auto", "mentions" if nested else "near-mentions"]
    check_templates(features)
    templates = templates_for(features, len(text.columns), settings.transform_names, bool(settings.table_size))
    return [*map(str, templates), *(PHRASE_TEMPLATES if len(text.columns) > 1 else ())]


def _described(
    documents: Documents, text: Text, types: int, inner: int, nested: bool, inputs: Inputs
) -> dict[str, str]:
    """Return the lines, by title, that say how the training data was read and what is learnt from it."""
    notes = [f"{count:,} {note}" for note, count in documents.notes.items()]
    entities = sum(len(own or ()) for own in documents.entities)
    learnt = ("nested" if nested else "flat") + (", with mentions" if inputs.reads_mentions else "")
    return {
        "layout": "; ".join([documents.format or "lists", *notes]),
        "corpus": f"{len(documents):,} texts, {len(text):,} sentences, {text.tokens:,} tokens",
        "entities": f"{entities:,} of {types:,} types, {inner:,} inner; learnt {learnt}",
    }
