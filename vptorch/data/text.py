"""Tokenised text in memory, a dictionary-encoded column at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain, count, pairwise
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vptorch.errors import InputError
from vptorch.ops.packing import offsets_of

Token = str | Sequence[str]
Sentences = Iterable[Sequence[Token]]


@dataclass(frozen=True)
class Column:
    """A value per token: `values[codes[token]]`."""

    values: list[str]
    codes: Tensor

    @classmethod
    def of(cls, cells: Iterable[str]) -> Column:
        numbers: dict[str, int] = defaultdict(count().__next__)
        codes = np.fromiter(map(numbers.__getitem__, cells), np.int64)
        return cls(list(numbers), torch.from_numpy(codes))

    @classmethod
    def join(cls, columns: Sequence[Column]) -> Column:
        merged = cls.of(chain(*(column.values for column in columns)))
        numbers = merged.codes.split([len(column.values) for column in columns])
        return cls(merged.values, torch.cat([new[old.codes] for new, old in zip(numbers, columns, strict=True)]))

    def numbered(self, labels: Sequence[str]) -> Tensor:
        """Each token's index in `labels`."""
        numbers = {label: number for number, label in enumerate(labels)}
        return torch.tensor([numbers[value] for value in self.values], dtype=torch.int64)[self.codes]

    def cells(self) -> list[str]:
        return np.array(self.values, dtype=object)[self.codes.numpy()].tolist()


def _in_memory(sentence: int, token: int) -> str:
    return f"sentence {sentence}, token {token}"


@dataclass(frozen=True)
class Layout:
    """Where a file of `width` columns held the inputs and the label; CoNLL-U's columns go by name."""

    inputs: list[int] | list[str]
    label: list[int] | list[str]
    width: int


@dataclass(frozen=True)
class Text:
    """Sentences of tokens with input `columns` and perhaps `tags`. `place` names a token for error messages."""

    columns: list[Column]
    offsets: Tensor
    tags: Column | None = None
    place: Callable[[int, int], str] = _in_memory
    layout: Layout | None = None

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    @property
    def tokens(self) -> int:
        return int(self.offsets[-1])

    def locate(self, token: int) -> str:
        sentence = int(torch.searchsorted(self.offsets, token, right=True)) - 1
        return self.place(sentence, token - int(self.offsets[sentence]))

    def locate_value(self, column: Column, value: Any) -> str:
        """Where `value` first occurs in `column`."""
        return self.locate(int((column.codes == column.values.index(value)).nonzero()[0]))

    def by_sentence(self, cells: list[Any]) -> list[list[Any]]:
        return [cells[first:stop] for first, stop in pairwise(self.offsets.tolist())]

    @classmethod
    def of(cls, X: Sentences, y: Iterable[Sequence[str]] | None = None) -> Text:
        """Check and encode sentences whose tokens are strings, or equally long tuples of strings."""
        sentences = _sequences(X, "X", "tokens")
        lengths = list(map(len, sentences))
        text = cls([], offsets_of(torch.tensor(lengths, dtype=torch.int64)))
        columns = [_strings(cells, text, "token") for cells in _split_columns(list(chain(*sentences)), text)]
        if y is None:
            return cls(columns, text.offsets)
        tags = _sequences(y, "y", "tags")
        if len(tags) != len(sentences):
            raise InputError(f"X has {len(sentences)} sentences but y has {len(tags)}")
        for number, (length, row) in enumerate(zip(lengths, tags, strict=True)):
            if length != len(row):
                raise InputError(f"sentence {number} has {length} tokens but {len(row)} tags")
        return cls(columns, text.offsets, _strings(list(chain(*tags)), text, "tag"))


def _sequences(rows: Any, name: str, items: str) -> list[Any]:
    if isinstance(rows, str) or not isinstance(rows, Iterable):
        raise InputError(f"{name} must be a list of sentences, each a list of {items}; got {rows!r:.60}")
    rows = list(rows)
    if not set(map(type, rows)) <= {list, tuple}:
        for number, row in enumerate(rows):
            if isinstance(row, str | bytes | dict) or not hasattr(row, "__len__"):
                raise InputError(f"{name}: sentence {number} must be a list of {items}, got {row!r:.60}")
    return rows


def _split_columns(tokens: list[Any], text: Text) -> list[list[Any]]:
    kinds = set(map(type, tokens))
    if all(issubclass(kind, str) for kind in kinds):
        return [tokens] if tokens else []
    rows = (tuple, list, np.ndarray)
    if not all(issubclass(kind, rows) for kind in kinds) or set(map(len, tokens)) != {len(tokens[0]) or 1}:
        widths = [len(token) if isinstance(token, rows) else -isinstance(token, str) for token in tokens]
        odd = next(index for index, width in enumerate(widths) if not width or width != widths[0])
        raise InputError(
            f"{text.locate(odd)} is {tokens[odd]!r:.60}; tokens must all be strings, or all tuples of equal length"
        )
    return [list(map(itemgetter(number), tokens)) for number in range(len(tokens[0]))]


def _strings(cells: list[Any], text: Text, kind: str) -> Column:
    try:
        column = Column.of(cells)
        "".join(column.values).encode()
    except (TypeError, UnicodeEncodeError):
        odd = next(index for index, cell in enumerate(cells) if not _is_text(cell))
        raise InputError(f"{text.locate(odd)}: a {kind} must be a valid string, got {cells[odd]!r:.60}") from None
    return Column(list(map(str, column.values)), column.codes)


def _is_text(cell: object) -> bool:
    return isinstance(cell, str) and cell.encode(errors="ignore").decode() == cell
