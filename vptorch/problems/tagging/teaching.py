"""Adding raw text, with a teacher's tags, to a tagger's training data."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vptorch.data.annotations.reading import documents_of, read_documents
from vptorch.data.packing import boundaries, items_of
from vptorch.data.segmenting.segmenter import Segmenter
from vptorch.data.sentences import text_of
from vptorch.data.spans import SpanReader
from vptorch.data.tagset import Tagset
from vptorch.data.text import MAX_TOKEN_LENGTH, UNKNOWN, Column, Places, Text
from vptorch.data.unicode import nfc
from vptorch.errors import InputError
from vptorch.problems.splits import DataOptions
from vptorch.problems.tagging.teachers import Labelled, labelled_by, teacher_named

# Both were chosen on development data. A stricter limit leaves out the hard tokens, which teach the most.
CERTAIN_FROM = 0.5  # a less probable tag of the teacher's is left out
TAUGHT_WEIGHT = 0.25  # of a taught sentence beside a gold one


def with_taught(gold: Text, held_out: list[Text], options: DataOptions, scheme: str, device: torch.device) -> Text:
    """Return the `gold` text and then the raw one, less any sentences that are also `held_out`."""
    if len(gold.columns) != 1 or gold.vectors is not None:
        raise InputError(
            "raw text has nothing but words, so the training data must not have more: choose them with inputs=[0] "
            "(--data.inputs '[0]')"
        )
    gold.check_limits()
    tagset, raw, name = Tagset.recognise([gold], scheme), _raw_text(gold, options), str(options.teacher)
    teacher = teacher_named(name, device)
    _check_labels(teacher.labels, tagset, name)
    tags = _as_tags_of(tagset, teacher.labels, labelled_by(teacher, raw), raw.offsets)
    known = {spelling for text in held_out for spelling in _spellings(text)}
    kept = np.flatnonzero([spelling not in known for spelling in _spellings(raw)])
    tokens, offsets = items_of(raw.offsets, kept)
    weights = np.ones(len(gold), np.float32) if gold.weights is None else gold.weights
    assert gold.tags is not None
    return replace(
        gold,
        columns=[Column.join([gold.columns[0], Column.of(raw.columns[0].picked(tokens).cells())])],
        offsets=np.concatenate([gold.offsets, gold.tokens + offsets[1:]]),
        tags=Column.join([gold.tags, Column.of(tags.picked(tokens).cells())]),
        places=Places(),
        weights=np.pad(weights, (0, len(kept)), constant_values=TAUGHT_WEIGHT * weights.mean()),
    )


def _raw_text(gold: Text, options: DataOptions) -> Text:
    """Files and strings are cut into tokens as the gold text's words show it."""
    raw: Any = options.raw
    if isinstance(raw, str | PathLike) or not options.in_python:
        raw = read_documents(raw, encoding=options.encoding, labelled=False).texts
    raw = list(raw) if isinstance(raw, Iterable) else raw
    if isinstance(raw, list) and raw and not isinstance(raw[0], str):
        text = text_of(raw, list_columns=True)
    else:
        tokens = Segmenter.of_words(gold.columns[0].values)(documents_of(raw).texts)
        text = Text([tokens.words.renamed(word[:MAX_TOKEN_LENGTH] for word in tokens.words.values)], tokens.offsets)
    if not text.tokens or len(text.columns) != 1:
        raise InputError("raw must hold texts, or sentences of words alone" if text.tokens else "raw holds no words")
    text.check_limits()
    return text


def _spellings(text: Text) -> list[str]:
    """Return each sentence without the gaps between its tokens, which another tokeniser may have put elsewhere."""
    return [nfc("".join(words)) for words in text.by_sentence(text.columns[0].cells())] if text.columns else []


def _check_labels(labels: list[str], tagset: Tagset, name: str) -> None:
    """Span types must be the same. Of plain tags, either side may lack some rare ones."""
    if tagset.scheme == "plain":
        unit, theirs, ours = "tags", sorted(labels), tagset.labels
        agree = 2 * len(set(theirs).intersection(ours)) > min(len(theirs), len(ours))
    else:
        unit, theirs, ours = "types", SpanReader(labels).types, tagset.state_reader.types
        agree = theirs == ours
    if not agree:
        raise InputError(
            f"the teacher {name} has the {unit} {', '.join(theirs):.200}, but the training data has "
            f"{', '.join(ours):.200}. Rename the data's, or choose a teacher that was trained on such data"
        )


def _as_tags_of(tagset: Tagset, labels: list[str], taught: Labelled, offsets: NDArray) -> Column:
    """Return a teacher's tags in the data's own scheme. A span with a doubtful token is unknown as a whole."""
    doubtful = taught.certainty < CERTAIN_FROM
    if tagset.scheme == "plain":
        codes = Column(labels, taught.tags).numbered(tagset.labels)
    else:
        first = boundaries(offsets, len(doubtful))[:-1]
        spans = SpanReader(labels)(taught.tags, first)
        codes = tagset.decode(tagset.state_reader.numbers[spans.kinds, spans.letters(tagset.inner, first)], offsets)
        outside = spans.kinds < 0
        units = (spans.starts | outside).cumsum()  # a span, or a token outside
        doubtful = np.bincount(units, doubtful | (outside & (not tagset.outside)))[units] > 0
    return Column([*tagset.labels, UNKNOWN], np.where(doubtful | (codes < 0), len(tagset.labels), codes))
