"""In a worker: the data of each run, and what runs can share of it."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np
import torch

from vptorch.comparison.jobs import Partition
from vptorch.comparison.provenance import sha256
from vptorch.curation.sentences import picked
from vptorch.data.spool import Spool, pieces_of
from vptorch.data.text import UNKNOWN, Text
from vptorch.errors import InputError
from vptorch.problems.base import CPU, Corpus
from vptorch.problems.splits import SPLITS
from vptorch.problems.tagging.problem import Tagging
from vptorch.problems.tagging.settings import TaggingSettings
from vptorch.training import PerceptronDataModule
from vptorch.training.resuming import checksum

Value = TypeVar("Value")
SAMPLE_SENTENCES = 32
#: The settings that play no part in encoding a corpus. Any other is taken to change it.
LEARNING_ONLY = ("seed", "margin", "dropout", "damping", "vote", "loss", "order", "parts")


class Recent(Generic[Value]):
    """Keeps the few values that were used last."""

    def __init__(self, size: int) -> None:
        self.size, self.values = size, dict[Any, Value]()

    def get(self, key: Any, make: Callable[[], Value]) -> Value:
        if key not in self.values and len(self.values) >= self.size:
            del self.values[next(iter(self.values))]
        self.values[key] = self.values.pop(key) if key in self.values else make()
        return self.values[key]


class Source:
    """A data set, of which each split is read when it is first needed, and only once."""

    def __init__(self, data: PerceptronDataModule) -> None:
        if data.options.teacher is not None:
            raise InputError("compare trains on gold labels alone: leave out data.raw and data.teacher")
        self.data = data
        self._described: dict[str, Any] = {}

    def _read(self, split: str) -> Any:
        examples = self.data.required(split) if split == "train" else self.data.examples(split)
        if not isinstance(examples, Text | Spool | None):
            raise InputError("compare takes tagging data")
        return examples

    def split(self, name: str, partition: Partition) -> Any:
        """Return a run's training, validation or test text, or None if it has none."""
        train = self._read("train")
        sentences = None if isinstance(train, Spool) else partition.sentences(len(train)).get(name)
        if sentences is None or len(sentences) == len(train):
            return self._read(name)
        return picked(train, sentences)

    def sample(self) -> Text:
        """Return a few training sentences, among which every tag occurs."""
        text = next(iter(pieces_of(self._read("train"))))
        with_new_tag = text.offsets.searchsorted(np.unique(text.tags.codes, return_index=True)[1], "right") - 1
        return picked(text, np.union1d(with_new_tag, np.linspace(0, len(text) - 1, SAMPLE_SENTENCES, dtype=int)))

    def described(self) -> dict[str, Any]:
        """Return each split's size and checksums. This reads them all."""
        if not self._described:
            self._described = {name: self._description(name) for name in SPLITS if self._read(name) is not None}
        return self._described

    def _description(self, split: str) -> dict[str, Any]:
        sentences, tokens, unlabelled, inputs, tags = 0, 0, 0, [], []
        for text in pieces_of(self._read(split)):
            if not text.tokens:
                continue
            sentences, tokens = sentences + len(text), tokens + text.tokens
            unlabelled += text.tags.counts().get(UNKNOWN, 0)
            columns = text.columns if text.attributes is None else [text.attributes.names]
            inputs.append(checksum(part for column in columns for part in (column.values, column.codes)))
            tags.append(checksum([text.offsets, text.tags.values, text.tags.codes]))
        if not tokens:
            raise InputError(f"the {split} data holds no tokens")
        if unlabelled and split != "train":
            raise InputError(f"{unlabelled:,} token(s) of the {split} data have no tag; scoring needs them all")
        named = self.data.options.sources.get(split)
        paths = [path for path in (named if isinstance(named, list) else [named]) if path and Path(path).is_file()]
        return {
            "sentences": sentences,
            "tokens": tokens,
            "unlabelled_tokens": unlabelled,
            "inputs_checksum": checksum(inputs),
            "tags_checksum": checksum(tags),
            "files": {str(path): sha256(path) for path in paths},
        }


class SharedEncoding:
    """Stands in for `Tagging.fit`, and encodes a text once for all runs that have the same features.

    `text_key` tells this run's training text from others.
    """

    corpora = Recent[tuple[Tagging, Corpus]](3)

    def __init__(self, text_key: Any) -> None:
        self.text_key = text_key

    def __call__(self, text: Text, settings: TaggingSettings, device: torch.device = CPU) -> tuple[Tagging, Corpus]:
        shaping = [getattr(settings, field.name) for field in fields(settings) if field.name not in LEARNING_ONLY]
        first, corpus = self.corpora.get(repr((self.text_key, shaping)), lambda: Tagging.fit(text, settings, device))
        return Tagging(settings, first.schema, first.inputs), corpus
