"""Sentences as a file or data set holds them, before columns are chosen as inputs and label."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vptorch.data.contents import ID_NAME, SENTENCE_NAME, TAG_NAME, WORD_NAME
from vptorch.data.dialect import RECORD_FORMATS, Dialect
from vptorch.data.packing import offsets_of
from vptorch.data.text import Attributes, Column, Layout, Places, Text
from vptorch.errors import InputError

Key = int | str
#: The Hub's names for the CoNLL columns also serve files without names, so that one config reads both.
CONLL_NAMES = {"tokens": 0, "pos_tags": 1, "chunk_tags": 2, "ner_tags": -1}
TAG_LISTS = ("ner_tags", "tags", "labels", "chunk_tags", "upos", "pos_tags")  # in order of preference


def word_column(names: Sequence[str], possible: Callable[[int], bool] = lambda _: True) -> int:
    """The column that is named as the words, or else the first that is not named as ids or tags."""

    def rank(at: int) -> int:
        name = names[at]
        if WORD_NAME.fullmatch(name):
            return 0 if name.lower() != "text" else 1  # beside a column of words, that holds the whole sentence
        if not possible(at) or ID_NAME.fullmatch(name) or TAG_NAME.fullmatch(name):
            return 4
        return 3 if SENTENCE_NAME.fullmatch(name) and possible(-1) else 2

    return min(range(len(names)), key=rank, default=0)


@dataclass(frozen=True)
class Table:
    """All columns of a source.

    Attributes:
        names: The columns' names, if they have any.
        faults: By name, why a column cannot be chosen.
        integers: For each column that records hold as integers, the name of each, if the source gives them.
        attributes: The tokens' named features, in place of input columns.
        weights: A weight for each sentence.
    """

    columns: list[Column]
    offsets: NDArray
    places: Places
    dialect: Dialect
    names: Sequence[str] = ()
    faults: Mapping[str, str] = field(default_factory=dict)
    integers: Mapping[str, dict[str, str]] = field(default_factory=dict)
    attributes: Attributes | None = None
    weights: NDArray | None = None

    @property
    def by_name(self) -> bool:
        """Whether the columns' order means nothing, so that the words alone are the default input."""
        return self.dialect.format in (*RECORD_FORMATS, "conllu") or bool(self.dialect.lists)

    @property
    def tokens(self) -> int:
        return int(self.offsets[-1])

    @property
    def source(self) -> str:
        return ", ".join(self.places.sources.values())

    def locate(self, token: int = 0) -> str:
        return self.places.name(self.offsets, token) if self.tokens else self.source

    @classmethod
    def join(cls, tables: Sequence[Table]) -> Table:
        """One table. Columns with the same names may be in another order."""
        first, *others = [table for table in tables if table.tokens] or tables[:1]
        if not others:
            return first
        tables = [first, *(table.ordered_as(first) for table in others)]
        starts = accumulate((table.tokens for table in tables), initial=0)
        sources = {table.source: start for table, start in reversed(list(zip(tables, starts, strict=False)))}
        numbers = np.concatenate([table.places.numbers for table in tables if table.places.numbers is not None])
        weights = [
            np.ones(len(table.offsets) - 1, np.float32) if table.weights is None else table.weights for table in tables
        ]
        return replace(
            first,
            columns=[Column.join(parts) for parts in zip(*(table.columns for table in tables), strict=True)],
            offsets=offsets_of(np.concatenate([np.diff(table.offsets) for table in tables])),
            places=Places({start: source for source, start in sources.items()}, numbers, first.places.unit),
            faults={name: fault for table in tables[::-1] for name, fault in table.faults.items()},
            attributes=first.attributes and Attributes.join([table.attributes for table in tables if table.attributes]),
            weights=np.concatenate(weights) if any(table.weights is not None for table in tables) else None,
        )

    def ordered_as(self, other: Table) -> Table:
        """With the columns in the order of another table, which must have the same ones."""
        own, wanted = ([name.lower() for name in table.names] for table in (self, other))
        if len(self.columns) != len(other.columns) or sorted(own) != sorted(wanted):
            shapes = (f"{odd.locate()} has {list(odd.names) or len(odd.columns)} columns" for odd in (self, other))
            raise InputError(", but ".join(shapes))
        return self if own == wanted else self._picked([own.index(name) for name in wanted])

    def _picked(self, columns: list[int]) -> Table:
        return replace(self, columns=[self.columns[at] for at in columns], names=[self.names[at] for at in columns])

    def find(self, key: Key) -> int | None:
        """The column with that name or index, if there is one."""
        width, name = len(self.columns), str(key).lower()
        if key in self.names and self.names.count(key) == 1:
            return self.names.index(key)
        names = {name.lower(): number for number, name in enumerate(self.names)} or CONLL_NAMES
        number = key if isinstance(key, int) else names.get(name, int(name) if re.fullmatch(r"-?\d+", name) else width)
        return number % width if -width <= number < width else None

    def index(self, key: Key) -> int:
        """The column with that name or index, which must be there and sound."""
        if (number := self.find(key)) is None:
            known = ", ".join(self.names) or f"0 to {len(self.columns) - 1}"
            raise InputError(f"{self.locate()}: there is no column {key}; the columns are {known}")
        if self.names and self.names[number] in self.faults:
            raise InputError(self.faults[self.names[number]])
        return number

    def key(self, column: int) -> Key:
        """A column's name if that tells it from the others, else its index."""
        return self.names[column] if self.names and self.find(self.names[column]) == column else column

    @cached_property
    def sound(self) -> list[int]:
        """The columns without a fault."""
        return [at for at in range(len(self.columns)) if not (self.names and self.names[at] in self.faults)]

    @cached_property
    def words(self) -> int:
        return word_column(self.names)

    def default_label(self, inputs: Sequence[int] = ()) -> int | None:
        """The label column by its name or place. Records may have several lists of which none is the usual one."""
        if self.attributes is not None:
            return 0
        others = {name.lower(): at for at, name in enumerate(self.names) if at != self.words and at not in inputs}
        if self.by_name:
            return next((others[name] for name in (others if len(others) == 1 else TAG_LISTS) if name in others), None)
        # A column of notes may follow the tags. Parts of speech are more often an input than the label.
        named = [at for name, at in others.items() if TAG_NAME.fullmatch(name) and "pos" not in name]
        return max(named or others.values(), default=len(self.columns) - 1)

    def unlabelled(self, inputs: Sequence[int]) -> Text:
        return Text([self.columns[at] for at in inputs], self.offsets, None, self.places, attributes=self.attributes)


@dataclass(frozen=True)
class Additions:
    """What to write into a page: `columns` by name, with a cell per token, for a model with that `layout`."""

    columns: Mapping[str, list[Any]]
    layout: Layout
    has_gold: bool


@dataclass(frozen=True)
class Page:
    """A run of whole sentences, and a function that writes it back with additions."""

    table: Table
    annotated: Callable[[Additions], str]
