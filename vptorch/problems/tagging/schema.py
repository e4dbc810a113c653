"""What every tagger knows of its data, however it is trained: the input columns and the tags."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from vptorch.data.matching import Expected
from vptorch.data.tagset import Tagset
from vptorch.data.text import UNKNOWN, Column, Layout, Text
from vptorch.errors import InputError
from vptorch.problems.tagging.chain import Lattice, only_allowed
from vptorch.problems.tagging.layout import ChainLayout
from vptorch.problems.tagging.settings import TextSettings


@dataclass(frozen=True)
class Schema:
    """Tokens have `input_columns` columns, or none if they are feature dicts.

    `tags_in_input` are the tags that were also values of the last column. With `partial`, some tags were unknown.
    """

    tagset: Tagset
    input_columns: int
    layout: Layout | None
    tags_in_input: list[str]
    partial: bool

    @classmethod
    def fit(cls, texts: Iterable[Text], settings: TextSettings, previous: Schema | None = None) -> Schema:
        """Return the schema of a corpus in pieces, which can be iterated again. A `previous` schema is extended."""
        first = next(iter(texts), None)
        if first is None or not first.tokens:
            raise InputError("the training corpus is empty: it holds no tokens")
        tagset = Tagset.recognise(texts, settings.scheme, settings.inner_scheme, previous.tagset if previous else None)
        if previous is None:
            previous = cls(tagset, len(first.columns), None, [], False)
        overlap, partial = set(previous.tags_in_input), False
        fields = dict(previous.layout.fields) if previous.layout else {}
        for text in texts:
            if text.layout:
                fields |= text.layout.fields
            if text.columns:
                overlap.update(set(tagset.labels).intersection(text.columns[-1].values))
            partial |= text.tags is not None and UNKNOWN in text.tags.values
        layout = first.layout or previous.layout
        if layout is not None:
            layout = replace(layout, fields=fields)
        return cls(tagset, previous.input_columns, layout, sorted(overlap), partial)

    def state(self) -> dict[str, Any]:
        values = asdict(self)
        values["width"] = values.pop("input_columns")
        return values

    @classmethod
    def restore(cls, values: dict[str, Any]) -> Schema:
        layout = Layout(**values["layout"]) if values["layout"] else None
        return cls(Tagset(**values["tagset"]), values["width"], layout, values["tags_in_input"], values["partial"])

    def checked(self, text: Text) -> Text:
        """Return the text, if its tokens are of the kind that the model reads."""
        if not text.tokens:
            return replace(text, columns=[Column.of([])] * self.input_columns)
        if len(text.columns) != self.input_columns:
            raise InputError(
                f"{text.locate(0)}: the model reads {_inputs(self.input_columns)} per token, but this token has "
                f"{_inputs(len(text.columns))}"
            )
        text.check_limits()
        return text

    @cached_property
    def penalties(self) -> tuple[Tensor, Tensor, Tensor]:
        """Transitions (states, states), start and end (states,) that are −inf where the scheme forbids, and else 0."""
        return ChainLayout(self.tagset.grammar(parts=False)).penalties()

    def allowed(self, text: Text) -> Tensor:
        """Return `Tagset.allowed`, with an error if a sentence's tags leave no legal path."""
        allowed = torch.from_numpy(self.tagset.allowed(text))
        emissions = only_allowed(torch.zeros(allowed.shape, dtype=torch.float32)[:, None], allowed)
        scores = Lattice(emissions, *self.penalties).search(torch.from_numpy(text.offsets), "auto")[1]
        if (scores == -math.inf).any():
            place = text.locate(int(text.offsets[int(scores.argmin())]))
            raise InputError(
                f"{place}: no legal {self.tagset.scheme} sequence agrees with the tags given for this sentence"
            )
        return allowed

    @cached_property
    def expected(self) -> Expected:
        """What later files are read by. A model that was trained on Python lists expects its inputs, then the tag."""
        count = self.input_columns
        layout = self.layout or Layout(list(range(count)), [count], count + 1)
        return Expected(layout, self.tagset.labels, self.tags_in_input)


def _inputs(columns: int) -> str:
    return f"{columns} input column(s)" if columns else "named features"
