"""The user's tags, the states that stand for them inside the model, and which state may follow which."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from vptorch.data.spans import (
    POSITIONS,
    SCHEMES,
    Position,
    SpanReader,
    Spans,
    legal_moves,
    mark_spans,
    scheme_of,
    split_tag,
)
from vptorch.data.text import Text
from vptorch.errors import InputError
from vptorch.ops.packing import boundaries
from vptorch.structures.chain import Grammar

MAX_TAGS = 4096
FEW_TYPES = 15  # up to this many span types, `inner="auto"` is BIOES


@dataclass(frozen=True)
class Tagset:
    """`labels` are the tags as the user writes them, in `scheme`; `states` are the model's own, in `inner`.

    For plain tags, both schemes are "plain" and both lists are the same.
    """

    scheme: str
    labels: list[str]
    inner: str
    states: list[str]

    @classmethod
    def recognise(cls, text: Text, scheme: str = "auto", inner: str = "auto") -> Tagset:
        tags = text.tags
        assert tags is not None
        labels = sorted(tags.values)
        if len(labels) > MAX_TAGS:
            raise InputError(
                f"found {len(labels):,} different tags, such as {', '.join(map(repr, tags.values[:3]))} from "
                f"{text.locate(0)} on; the limit is {MAX_TAGS:,}. Is the label column the right one?"
            )
        if scheme == "plain" or (scheme == "auto" and not mark_spans(labels)):
            return cls("plain", labels, "plain", labels)
        for label in tags.values:
            if split_tag(label) is None:
                raise InputError(
                    f"{text.locate_value(tags, label)}: {label!r} is not a span tag such as B-X, I-X or O. "
                    "Correct it, or set scheme to 'plain' to treat all tags as plain classes"
                )
        reader, first = SpanReader(tags.values), boundaries(text.offsets, text.tokens)[:-1]
        spans = reader(tags.codes, first)
        if scheme == "auto":
            scheme = scheme_of(tags, first)
        if inner == "auto":
            inner = "BIOES" if len(reader.types) <= FEW_TYPES else "IOB2"
        states = _states(spans, first, reader.types, inner)
        return cls(scheme, _spellings(labels, reader.types, scheme), inner, states)

    @cached_property
    def _readers(self) -> tuple[SpanReader, SpanReader]:
        """For states and for labels. Both have the same types."""
        return SpanReader(self.states), SpanReader(self.labels)

    def encode(self, text: Text) -> Tensor:
        """The states (tokens,) of training tags."""
        assert text.tags is not None
        tags = text.tags.numbered(self.labels)
        if self.scheme == "plain":
            return tags
        return _rewrite(tags, text.offsets, self._readers[1], self._readers[0], self.inner)

    def decode(self, states: Tensor, offsets: Tensor) -> Tensor:
        """Indices into `labels` for a legal path of states."""
        return states if self.scheme == "plain" else _rewrite(states, offsets, *self._readers, self.scheme)

    def grammar(self, parts: bool) -> Grammar:
        table = self._parts() if parts else torch.eye(len(self.states), dtype=torch.bool)
        anywhere = torch.ones(len(self.states), dtype=torch.bool)
        if self.scheme == "plain":
            return Grammar(table, anywhere[:, None] & anywhere, anywhere, anywhere)
        follow, opens, closes = legal_moves(self.states, self.inner)
        if self.scheme == "IO":  # it cannot part two spans of one type
            kinds = self._readers[0].kinds
            follow &= self._readers[0].joined() | (kinds[:, None] != kinds) | (kinds < 0)
        return Grammar(table, follow, opens, closes)

    def _parts(self) -> Tensor:
        """(states, parts). A span tag has a position and a type; `NOUN+Case=Nom|Number=Sing` has three parts."""
        if self.scheme == "plain":
            names = [set(re.split(r"[|+]", state)) - {"", "_"} for state in self.states]
        else:
            names = [{state[0], state[1:]} - {""} for state in self.states]
        holders: dict[str, list[int]] = {}
        for number, parts in enumerate(names):
            for name in sorted(parts):
                holders.setdefault(name, []).append(number)
        twins = Counter(map(frozenset, names))  # tags that their parts do not tell apart get a column of their own
        own = [(number,) for number, parts in enumerate(names) if not parts or twins[frozenset(parts)] > 1]
        columns = dict.fromkeys([*own, *map(tuple, holders.values())])
        table = torch.zeros(len(names), len(columns), dtype=torch.bool)
        for column, states in enumerate(columns):
            table[list(states), column] = True
        return table


def _rewrite(tags: Tensor, offsets: Tensor, source: SpanReader, target: SpanReader, scheme: str) -> Tensor:
    """The same spans, as indices into the labels of `target`."""
    first = boundaries(offsets, len(tags))[:-1]
    spans = source(tags, first)
    return target.numbers.to(tags.device)[spans.kinds, spans.letters(scheme, first)]


def _tag(letter: str, kind: str) -> str:
    return f"{letter}-{kind}" if kind else letter


def _states(spans: Spans, first: Tensor, types: list[str], inner: str) -> list[str]:
    """The states that the data uses, O first. Without O it is all of them, so that every length has a legal path."""
    places = len(Position)
    seen = torch.bincount((spans.kinds + 1) * places + spans.letters(inner, first), minlength=places * (len(types) + 1))
    outside = bool(seen[0])
    return ["O"] * outside + [
        _tag(letter, kind)
        for number, kind in enumerate(types, 1)
        for letter in dict.fromkeys(SCHEMES[inner][1:])
        if not outside or seen[number * places + POSITIONS[letter]]
    ]


def _spellings(labels: list[str], types: list[str], scheme: str) -> list[str]:
    """The user's labels, then any more that `scheme` can write."""
    parts = [part for part in map(split_tag, labels) if part]
    spelled = {(POSITIONS[letter], kind) for letter, kind in parts}
    letters = dict.fromkeys(SCHEMES[scheme][1:] + "B" * (scheme == "IOB1"))
    return labels + [
        _tag(letter, kind) for kind in types for letter in letters if (POSITIONS[letter], kind) not in spelled
    ]
