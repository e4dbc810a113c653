"""Tokenised text in memory, a dictionary-encoded column at a time."""

from __future__ import annotations

import struct
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import chain, count, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vptorch.errors import InputError
from vptorch.ops.packing import offsets_of

UNKNOWN = "\0unknown"  # the tag of a token that has none
MAX_TOKEN_LENGTH = 10_000
MAX_SENTENCE_LENGTH = 1_000_000


@dataclass(frozen=True)
class Column:
    """A value per token: `values[codes[token]]`."""

    values: list[Any]
    codes: Tensor

    @classmethod
    def of(cls, cells: Iterable[Any]) -> Column:
        numbers: dict[Any, int] = defaultdict(count().__next__)
        if type(cells) is list and len(cells) > 1:  # `itemgetter` and `pack` each take all the cells in one call
            codes = np.empty(len(cells), np.int64)
            struct.pack_into(f"{len(cells)}q", codes.data, 0, *itemgetter(*cells)(numbers))
        else:
            codes = np.fromiter(map(numbers.__getitem__, cells), np.int64)
        return cls(list(numbers), torch.from_numpy(codes))

    @classmethod
    def join(cls, columns: Sequence[Column]) -> Column:
        merged = cls.of(chain(*(column.values for column in columns)))
        numbers = merged.codes.split([len(column.values) for column in columns])
        return cls(merged.values, torch.cat([new[old.codes] for new, old in zip(numbers, columns, strict=True)]))

    def renamed(self, values: Iterable[Any]) -> Column:
        """With a new value for each old one. Values that become equal are merged."""
        merged = Column.of(values)
        return Column(merged.values, merged.codes[self.codes])

    def picked(self, places: Tensor) -> Column:
        return Column(self.values, self.codes.index_select(0, places))

    def numbered(self, labels: Sequence[str]) -> Tensor:
        """Each token's index in `labels`, or −1."""
        numbers = {label: number for number, label in enumerate(labels)}
        return torch.tensor([numbers.get(value, -1) for value in self.values], dtype=torch.int64)[self.codes]

    def first(self, value: Any) -> int:
        return int((self.codes == self.values.index(value)).nonzero()[0])

    def cells(self) -> list[Any]:
        if len(self.codes) < 256:
            return [self.values[code] for code in self.codes.tolist()]
        return np.array(self.values, dtype=object)[self.codes.numpy()].tolist()


@dataclass(frozen=True)
class Attributes:
    """Features that the user names: `names` and `values` (entries,), divided among tokens by `offsets`."""

    names: Column
    values: Tensor
    offsets: Tensor

    @classmethod
    def join(cls, parts: Sequence[Attributes]) -> Attributes:
        offsets = offsets_of(torch.cat([part.offsets.diff() for part in parts]))
        return cls(Column.join([part.names for part in parts]), torch.cat([part.values for part in parts]), offsets)


@dataclass(frozen=True)
class Layout:
    """Where a file of `width` columns held the inputs and the label: by name if it has names, else by index."""

    inputs: list[int] | list[str]
    label: list[int] | list[str]
    width: int


@dataclass(frozen=True)
class Places:
    """Where tokens came from, for error messages: a line or row number per token, in `sources` that begin at tokens."""

    sources: dict[int, str] = field(default_factory=dict)
    numbers: Tensor | None = None
    unit: str = "line"

    def name(self, offsets: Tensor, token: int) -> str:
        if self.numbers is not None:
            source = self.sources[max(first for first in self.sources if first <= token)]
            return f"{source}, {self.unit} {self.numbers[token]}"
        sentence = int(torch.searchsorted(offsets, token, right=True)) - 1
        return f"sentence {sentence}, token {token - int(offsets[sentence])}"


@dataclass(frozen=True)
class Text:
    """Sentences of tokens, which have input `columns` or `attributes`.

    There may also be `tags`, dense `vectors` (tokens, size), `weights` (sentences,), and tags `forced` on a
    prediction. Prediction never reads `tags`.
    """

    columns: list[Column]
    offsets: Tensor
    tags: Column | None = None
    places: Places = field(default_factory=Places)
    layout: Layout | None = None
    attributes: Attributes | None = None
    vectors: Tensor | None = None
    weights: Tensor | None = None
    forced: Column | None = None

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    @property
    def tokens(self) -> int:
        return int(self.offsets.numpy()[-1])

    def locate(self, token: int) -> str:
        return self.places.name(self.offsets, token)

    def by_sentence(self, cells: list[Any]) -> list[list[Any]]:
        return [cells[first:stop] for first, stop in pairwise(self.offsets.tolist())]

    def check_limits(self) -> None:
        if self.tokens > MAX_SENTENCE_LENGTH and (lengths := self.offsets.diff()).max() > MAX_SENTENCE_LENGTH:
            raise long_sentence(self.locate(int(self.offsets[lengths.argmax()])))
        for column in self.columns:
            if len(longest := max(column.values, key=len, default="")) > MAX_TOKEN_LENGTH:
                raise InputError(
                    f"{self.locate(column.first(longest))}: a token of {len(longest):,} characters is past the limit "
                    f"of {MAX_TOKEN_LENGTH:,}. Is the text tokenised?"
                )


def long_sentence(place: str) -> InputError:
    return InputError(
        f"{place}: this sentence is past the limit of {MAX_SENTENCE_LENGTH:,} tokens. Are sentence breaks missing?"
    )


def is_text(cell: object) -> bool:
    """Whether this is a string that can be encoded, which one with half a surrogate pair cannot."""
    return isinstance(cell, str) and cell.encode(errors="ignore").decode() == cell
