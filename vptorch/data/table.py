"""Sentences as a file or data set holds them, before columns are chosen as inputs and label."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import torch
from torch import Tensor

from vptorch.data.text import UNKNOWN, Attributes, Column, Layout, Places, Text
from vptorch.errors import InputError
from vptorch.ops.packing import offsets_of

Key = int | str
#: The Hub's names for the CoNLL columns also serve files without names, so that one config reads both.
CONLL_NAMES = {"tokens": 0, "pos_tags": 1, "chunk_tags": 2, "ner_tags": -1}
WORD_NAME = re.compile(r"words?|tokens?|form|text", re.IGNORECASE)
TAG_NAME = re.compile(r"(\w+[-_ ])?(tags?|labels?)|[ux]?pos|ner|chunk|entity|iob|bio", re.IGNORECASE)
TAG_LISTS = ("ner_tags", "tags", "labels", "chunk_tags", "upos", "pos_tags")  # in order of preference


@dataclass(frozen=True)
class Table:
    """`names` is empty where columns have none. `faults` says why a column cannot be chosen.

    With `by_name`, the columns' order means nothing, so the words alone are the default input.
    """

    columns: list[Column]
    offsets: Tensor
    places: Places
    names: Sequence[str] = ()
    by_name: bool = False
    faults: Mapping[str, str] = field(default_factory=dict)
    attributes: Attributes | None = None

    @property
    def source(self) -> str:
        return ", ".join(self.places.sources.values())

    def locate(self, token: int = 0) -> str:
        return self.places.name(self.offsets, token) if self.offsets[-1] else self.source

    @classmethod
    def join(cls, tables: Sequence[Table]) -> Table:
        first, *others = tables = [table for table in tables if table.offsets[-1]] or tables[:1]
        for table in others:
            if (len(table.columns), table.names) != (len(first.columns), first.names):
                shapes = (f"{odd.locate()} has {list(odd.names) or len(odd.columns)} columns" for odd in (table, first))
                raise InputError(", but ".join(shapes))
        if not others:
            return first
        starts = accumulate((int(table.offsets[-1]) for table in tables), initial=0)
        sources = {table.source: start for table, start in reversed(list(zip(tables, starts, strict=False)))}
        numbers = torch.cat([table.places.numbers for table in tables if table.places.numbers is not None])
        return cls(
            [Column.join(parts) for parts in zip(*(table.columns for table in tables), strict=True)],
            offsets_of(torch.cat([table.offsets.diff() for table in tables])),
            Places({start: source for source, start in sources.items()}, numbers, first.places.unit),
            first.names,
            first.by_name,
            {name: fault for table in tables[::-1] for name, fault in table.faults.items()},
            first.attributes and Attributes.join([table.attributes for table in tables if table.attributes]),
        )

    def index(self, key: Key) -> int:
        width, name = len(self.columns), str(key).lower()
        names = {name.lower(): number for number, name in enumerate(self.names)} or CONLL_NAMES
        number = names.get(name, int(name) if re.fullmatch(r"-?\d+", name) else width)
        if not -width <= number < width:
            known = ", ".join(self.names) or f"0 to {width - 1}"
            raise InputError(f"{self.locate()}: there is no column {key}; the columns are {known}")
        if self.names and self.names[number] in self.faults:
            raise InputError(self.faults[self.names[number]])
        return number % width

    @property
    def words(self) -> int:
        """The column of words: the one named so, or the first."""
        return next((number for number, name in enumerate(self.names) if WORD_NAME.fullmatch(name)), 0)

    def default_label(self, inputs: Sequence[Key] = ()) -> Key:
        taken = {self.words, *map(self.index, inputs)}
        others = [name for number, name in enumerate(self.names) if number not in taken]
        if not self.by_name:
            # A column of notes may follow the tags. Parts of speech are more often an input than the label.
            named = [name for name in others if TAG_NAME.fullmatch(name) and "pos" not in name.lower()]
            return (named or others or ["-1"])[-1]
        for name in others if len(others) == 1 else TAG_LISTS:
            if name in others:
                return name
        raise InputError(f"{self.source}: name the label column; the columns are {', '.join(self.names)}")

    def labelled(
        self, label: Key | None = None, inputs: Sequence[Key] | None = None, unknown: str | None = None
    ) -> Text:
        """Choose the columns. `label` may join several with "+"; by default the inputs are those left of it."""
        if not self.offsets[-1]:
            raise InputError(f"{self.source} holds no tokens")
        if len(self.columns) == 1 and self.attributes is None:
            raise InputError(
                f"{self.locate()}: found one column, but a token and its tag are needed. Separate them with spaces or "
                "tabs; a file with commas or semicolons needs a name that ends in .csv, or format set to csv"
            )
        inputs = [inputs] if isinstance(inputs, str | int) else inputs or ()
        if label is None or (label == -1 and self.by_name and self.names[-1] == "misc"):  # CoNLL-U ends in no label
            label = self.default_label(inputs)
        labels = [self.index(key) for key in ([label] if label in self.names else str(label).split("+"))]
        left = [] if self.by_name else list(range(self.words, min(labels)))
        chosen = [self.index(key) for key in inputs or left or ([self.words] if self.names else [])]
        if self.attributes is None and (not chosen or set(chosen) & set(labels)):
            cause = "is also an input" if chosen else "has no column to its left; name the inputs"
            raise InputError(f"{self.source}: the label column, {label!r}, {cause}")
        tags = self.columns[labels[0]]
        if len(labels) > 1:
            tags = Column.of(map("+".join, zip(*(self.columns[number].cells() for number in labels), strict=True)))
        tags = tags.renamed(UNKNOWN if value == unknown else value for value in tags.values)
        if "" in tags.values:
            raise InputError(
                f"{self.locate(tags.first(''))}: the tag is empty. If that means unlabelled, set unknown to ''"
            )
        layout = Layout(chosen, labels, len(self.columns))
        if self.names:
            layout = Layout([self.names[at] for at in chosen], [self.names[at] for at in labels], layout.width)
        return replace(self.unlabelled(chosen), tags=tags, layout=layout)

    def unlabelled(self, inputs: Sequence[int]) -> Text:
        return Text([self.columns[at] for at in inputs], self.offsets, None, self.places, attributes=self.attributes)


@dataclass(frozen=True)
class Page:
    """A run of whole sentences, and a function that writes it back with more columns.

    It takes the new columns, by name, and the columns that held the label in training.
    """

    table: Table
    annotated: Callable[[Mapping[str, list[str]], Sequence[Key]], str]
