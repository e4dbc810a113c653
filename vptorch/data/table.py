"""Sentences as a file holds them, before columns are chosen as inputs and label."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from vptorch.data.text import Column, Layout, Text
from vptorch.errors import InputError
from vptorch.ops.packing import offsets_of

Key = int | str
#: The Hub's names for the CoNLL columns also serve files without names, so that one config reads both.
CONLL_NAMES = {"tokens": 0, "pos_tags": 1, "chunk_tags": 2, "ner_tags": -1}
CONLLU_NAMES = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]


@dataclass(frozen=True)
class Table:
    """`lines` (tokens,) holds each token's line number in `source`. `names` is empty where columns have none."""

    source: str
    columns: list[Column]
    offsets: Tensor
    lines: Tensor
    names: Sequence[str] = ()

    @classmethod
    def join(cls, tables: Sequence[Table]) -> Table:
        tables = [table for table in tables if table.columns] or tables[:1]
        for table in tables:
            if len(table.columns) != len(tables[0].columns):
                widths = (f"{odd.source} has {len(odd.columns)} columns" for odd in (table, tables[0]))
                raise InputError(", but ".join(widths))
        source = " or ".join(dict.fromkeys(table.source for table in tables))
        columns = [Column.join(parts) for parts in zip(*(table.columns for table in tables), strict=True)]
        offsets = offsets_of(torch.cat([table.offsets.diff() for table in tables]))
        return cls(source, columns, offsets, torch.cat([table.lines for table in tables]), tables[0].names)

    @property
    def is_conllu(self) -> bool:
        return self.names == CONLLU_NAMES

    def place(self) -> Callable[[int, int], str]:
        source, lines, offsets = self.source, self.lines, self.offsets
        return lambda sentence, token: f"{source}, line {lines[offsets[sentence] + token]}"

    def index(self, key: Key) -> int:
        width = len(self.columns)
        names = {name.lower(): number for number, name in enumerate(self.names)} or CONLL_NAMES
        name = str(key).lower()
        number = names.get(name, int(name) if name.removeprefix("-").isdecimal() else width)
        if not -width <= number < width:
            known = ", ".join(self.names) or f"0 to {width - 1}"
            raise InputError(f"{self.place()(0, 0)}: there is no column {key}; the columns are {known}")
        return number % width

    def labelled(self, label: Key, inputs: Sequence[Key] | None = None) -> Text:
        """Choose the columns. `label` may join several with "+"; by default the inputs are those left of it."""
        if not self.columns:
            raise InputError(f"{self.source} holds no tokens")
        if len(self.columns) == 1:
            raise InputError(
                f"{self.place()(0, 0)}: found one column, but a token and its tag are needed; "
                "separate them with spaces or tabs"
            )
        conllu = self.is_conllu
        labels = [self.index(key) for key in ("upos" if conllu and label == -1 else str(label)).split("+")]
        chosen = [self.index(key) for key in inputs or (["form"] if conllu else range(min(labels)))]
        if not chosen or set(chosen) & set(labels):
            cause = "is also an input" if chosen else "has no column to its left; name the inputs"
            raise InputError(f"{self.source}: the label column, {label!r}, {cause}")
        tags = self.columns[labels[0]]
        if len(labels) > 1:
            tags = Column.of(map("+".join, zip(*(self.columns[number].cells() for number in labels), strict=True)))
        layout = Layout(chosen, labels, len(self.columns))
        if self.names:
            layout = Layout([self.names[at] for at in chosen], [self.names[at] for at in labels], layout.width)
        return Text([self.columns[number] for number in chosen], self.offsets, tags, self.place(), layout)

    def unlabelled(self, inputs: Sequence[Key]) -> Text:
        return Text([self.columns[self.index(key)] for key in inputs], self.offsets, None, self.place())
