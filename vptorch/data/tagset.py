"""The user's tags, the states that stand for them inside the model, and which state may follow which."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from vptorch.data.spans import POSITIONS, SCHEMES, Position, SpanReader, legal_moves, mark_spans, scheme_of, split_tag
from vptorch.data.text import UNKNOWN, Column, Text
from vptorch.errors import InputError
from vptorch.ops.packing import boundaries
from vptorch.structures.chain import Grammar

MAX_TAGS = 4096
MANY_TAGS = 200  # from here on, more tags than words means that the columns are mixed up
FEW_TYPES = 15  # up to this many span types, `inner="auto"` is BIOES


@dataclass(frozen=True)
class Tagset:
    """`seen` are the training data's tags, in `scheme`. The model's own states are in the `inner` scheme.

    For plain tags both schemes are "plain", and the states are the tags.
    """

    scheme: str
    inner: str
    seen: list[str]
    outside: bool = False  # whether a token can be outside every span

    @classmethod
    def recognise(
        cls, texts: Iterable[Text], scheme: str = "auto", inner: str = "auto", previous: Tagset | None = None
    ) -> Tagset:
        """From a corpus in pieces, which can be iterated again. A `previous` tag set is extended."""
        found: set[str] = set()
        for text in texts:
            found.update(_tags(text).values)
            _check_count(text, len(found))
        if not found - {UNKNOWN}:
            raise InputError("no token has a tag")
        seen = sorted(found.union(previous.seen if previous else ()) - {UNKNOWN})
        if previous:
            scheme, inner = previous.scheme, previous.inner
        if scheme == "plain" or (scheme == "auto" and not mark_spans(seen)):
            return cls("plain", "plain", seen)
        if strays := {tag for tag in seen if split_tag(tag) is None}:
            text, tag = next((text, tag) for text in texts for tag in _tags(text).values if tag in strays)
            raise InputError(
                f"{text.locate(_tags(text).first(tag))}: {tag!r} is not a span tag such as B-X, I-X or O. Correct it, "
                "or set scheme to 'plain' to treat all tags as plain classes"
            )
        reader = SpanReader(seen)
        if scheme == "auto" or (previous and scheme == "IO"):
            scheme = scheme_of((_tags(text), text.offsets) for text in texts)
        if inner == "auto":
            inner = "BIOES" if len(reader.types) <= FEW_TYPES else "IOB2"
        outside = UNKNOWN in found or bool((reader.kinds < 0).any()) or bool(previous and previous.outside)
        return cls(scheme, inner, seen, outside)

    def _spelled(self, letters: str) -> list[str]:
        types = SpanReader(self.seen).types
        return ["O"] * self.outside + [f"{x}-{kind}" if kind else x for kind in types for x in dict.fromkeys(letters)]

    @cached_property
    def states(self) -> list[str]:
        """Every position of every type, so that any gold path and any length can be reached."""
        return self.seen if self.scheme == "plain" else self._spelled(SCHEMES[self.inner][1:])

    @cached_property
    def labels(self) -> list[str]:
        """The tags seen, then any more that the scheme can write."""
        if self.scheme == "plain":
            return self.seen
        spelled = {(POSITIONS[part[0]], part[1]) for part in map(split_tag, self.seen) if part}
        needed = self._spelled(SCHEMES[self.scheme][1:] + "B" * (self.scheme == "IOB1"))
        return self.seen + [tag for tag in needed if (POSITIONS[tag[0]], tag[2:]) not in spelled]

    @cached_property
    def state_reader(self) -> SpanReader:
        return SpanReader(self.states)

    @cached_property
    def _label_reader(self) -> SpanReader:
        """It has the same types as the states'. Index −1 is the unknown tag, which it takes for outside."""
        return SpanReader([*self.labels, UNKNOWN])

    def _numbered(self, text: Text) -> Tensor:
        tags = _tags(text)
        for tag in set(tags.values) - {*self.labels, UNKNOWN}:
            raise InputError(f"{text.locate(tags.first(tag))}: the model has no tag {tag!r}")
        return tags.numbered(self.labels)

    def encode(self, text: Text) -> Tensor:
        """The states (tokens,) of a text's tags. Near unknown tags they mean nothing: see `allowed`."""
        tags = self._numbered(text)
        if self.scheme == "plain":
            return tags.clamp(min=0)
        return _rewrite(tags, text.offsets, self._label_reader, self.state_reader, self.inner)

    def allowed(self, text: Text) -> Tensor:
        """(tokens, states): the states that agree with a text's tags, some of which may be unknown."""
        tags = self._numbered(text)
        unknown = tags < 0
        if self.scheme == "plain":
            return (tags[:, None] == torch.arange(len(self.states))) | unknown[:, None]
        borders, states = boundaries(text.offsets, len(tags)), self.state_reader
        spans, letters = self._label_reader(tags, borders[:-1]), self._label_reader.letters[tags]
        # Beside an unknown tag, a span may go on; where the scheme would have marked its edge, it must.
        open_before = unknown.roll(1) & ~borders[:-1] & self._label_reader.continuing()[tags]
        open_after = unknown.roll(-1) & ~borders[1:] & (letters < Position.END)
        starts = (spans.starts & ~open_before)[:, None] != states.continuing()
        ends = (spans.ends & ~open_after)[:, None] == (states.letters >= Position.END)
        starts |= (open_before & (self.scheme in ("IO", "IOB1")))[:, None]
        ends |= (open_after & (self.scheme in ("IO", "IOB1", "IOB2")))[:, None] | (self.inner == "IOB2")
        return (spans.kinds[:, None] == states.kinds) & ((starts & ends) | (states.kinds < 0)) | unknown[:, None]

    @property
    def looks_ahead(self) -> bool:
        """Whether a state's label depends on the next state."""
        return self.inner == "IOB2" and self.scheme not in ("IO", "IOB1", "IOB2")

    def decode(self, states: Tensor, offsets: Tensor) -> Tensor:
        """Indices into `labels` for a legal path of states."""
        if self.scheme == "IOB1" or self.looks_ahead:
            return _rewrite(states, offsets, self.state_reader, self._label_reader, self.scheme)
        return self.label_of_state.to(states.device).index_select(0, states)

    @cached_property
    def label_of_state(self) -> Tensor:
        """The label that each state is written as, where its neighbours do not matter."""
        if self.scheme == "plain":
            return torch.arange(len(self.states))
        letters = torch.tensor([POSITIONS[letter] for letter in SCHEMES[self.scheme]])
        return self._label_reader.numbers[self.state_reader.kinds, letters[self.state_reader.letters]]

    def grammar(self, parts: bool) -> Grammar:
        holders = self._parts() if parts else {state: [number] for number, state in enumerate(self.states)}
        table = torch.zeros(len(self.states), len(holders), dtype=torch.bool)
        for column, states in enumerate(holders.values()):
            table[states, column] = True
        anywhere = torch.ones(len(self.states), dtype=torch.bool)
        moves = anywhere[:, None] & anywhere, anywhere, anywhere
        if self.scheme != "plain":
            moves = legal_moves(self.states, self.inner)
        if self.scheme == "IO":  # it cannot part two spans of one type
            kinds = self.state_reader.kinds
            moves[0].logical_and_(self.state_reader.joined() | (kinds[:, None] != kinds) | (kinds < 0))
        return Grammar(self.states, list(holders), table, *moves)

    def _parts(self) -> dict[str, list[int]]:
        """The states that have each part. A span tag has a position and a type; `NOUN+Case=Nom|Number=Sing` has three.

        Parts that always come together are one, under the first of their names.
        """
        if self.scheme == "plain":
            names = [frozenset(re.split(r"[|+]", state)) - {"", "_"} for state in self.states]
        else:
            names = [frozenset({state[0], state[1:]}) - {""} for state in self.states]
        twins = Counter(names)
        holders: dict[str, list[int]] = {}
        for number, (state, parts) in enumerate(zip(self.states, names, strict=True)):
            for name in parts if parts and twins[parts] == 1 else {*parts, f"{state}|"}:  # else a part of its own
                holders.setdefault(name, []).append(number)
        first_names = {tuple(states): name for name, states in sorted(holders.items(), reverse=True)}
        return {name: list(states) for states, name in sorted(first_names.items())}


def _tags(text: Text) -> Column:
    assert text.tags is not None
    return text.tags


def _check_count(text: Text, count: int) -> None:
    words = len(text.columns[0].values) if text.columns else MAX_TAGS
    if count > MAX_TAGS or len(_tags(text).values) > max(words, MANY_TAGS):
        cause = f"the limit is {MAX_TAGS:,}" if count > MAX_TAGS else f"there are only {words:,} different words"
        raise InputError(
            f"found {count:,} different tags, such as {', '.join(map(repr, _tags(text).values[:3]))} from "
            f"{text.locate(0)} on, and {cause}. Is the label column the right one?"
        )


def _rewrite(tags: Tensor, offsets: Tensor, source: SpanReader, target: SpanReader, scheme: str) -> Tensor:
    """The same spans, as indices into the labels of `target`."""
    first = boundaries(offsets, len(tags))[:-1]
    spans = source(tags, first)
    return target.numbers.to(tags.device)[spans.kinds, spans.letters(scheme, first)]
