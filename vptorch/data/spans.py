"""Tags as spans: reading them as conlleval does, and writing them in a scheme."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum

import torch
from torch import Tensor

from vptorch.data.text import UNKNOWN, Column
from vptorch.ops.packing import boundaries


class Position(IntEnum):
    OUTSIDE = 0
    BEGIN = 1
    INSIDE = 2
    END = 3
    SINGLE = 4


#: The letter that a scheme writes at each position. IOB1 writes B only right after a span of the same type.
SCHEMES = {"IO": "OIIII", "IOB1": "OIIII", "IOB2": "OBIIB", "BIOES": "OBIES", "BILOU": "OBILU", "BMES": "OBMES"}
POSITIONS = {
    letter: Position(place) for name in ("BIOES", "BILOU", "BMES") for place, letter in enumerate(SCHEMES[name])
}
_SPAN_TAG = re.compile(r"(O)|([BIESLUM])(?:[-_](.+))?", re.IGNORECASE | re.DOTALL)


def split_tag(tag: str) -> tuple[str, str] | None:
    """A span tag's letter and type, such as ("B", "creative-work"); None for any other tag."""
    match = _SPAN_TAG.fullmatch(tag)
    return ((match[1] or match[2]).upper(), match[3] or "") if match else None


def mark_spans(labels: Sequence[str]) -> bool:
    """Whether a tag set marks spans. `IN`, `EX` and a lone `I` or `S` among other plain tags do not."""
    parts = {split_tag(label) for label in labels}
    tags = {part for part in parts if part is not None}
    letters, typed = {letter for letter, _ in tags}, {letter for letter, kind in tags if kind}
    if None not in parts:
        return bool(letters & {"B", "I"} or ("O" in letters and typed)) or letters == {"O"}
    # Span tags with a stray among them: most tags have the form, or one type has both its B and its I.
    paired = any(kind and letter == "B" and ("I", kind) in tags for letter, kind in tags)
    return paired or (bool(letters & {"B", "I"}) and "O" in letters and 2 * len(tags) > len(labels))


def scheme_of_letters(labels: Sequence[str]) -> str:
    """The scheme that the letters alone suggest; telling IOB1 from IOB2 takes data."""
    letters = {part[0] for part in map(split_tag, labels) if part}
    for name, telling in {"BILOU": "LU", "BMES": "M", "BIOES": "ES", "IOB2": "B"}.items():
        if letters & set(telling):
            return name
    return "IO"


@dataclass(frozen=True)
class Spans:
    """Per token: whether a span `starts` or `ends` there, and its type in `kinds`, which is −1 outside."""

    starts: Tensor
    ends: Tensor
    kinds: Tensor

    @classmethod
    def read(cls, letters: Tensor, kinds: Tensor, first: Tensor) -> Spans:
        """`letters` are the tags' `Position`s as written, and `first` marks the first token of each sentence."""
        inside = kinds >= 0
        opens = (letters == Position.BEGIN) | (letters == Position.SINGLE)
        breaks = first | opens | (letters >= Position.END).roll(1) | (kinds != kinds.roll(1))
        return cls(inside & breaks, inside & breaks.roll(-1), kinds)

    def positions(self) -> Tensor:
        return torch.where(self.starts, 1 + 3 * self.ends, 2 + self.ends) * (self.kinds >= 0)

    def letters(self, scheme: str, first: Tensor) -> Tensor:
        """The `Position`s of the letters that `scheme` writes."""
        written = torch.tensor([POSITIONS[letter] for letter in SCHEMES[scheme]], device=first.device)
        letters = written[self.positions()]
        if scheme == "IOB1":
            letters.masked_fill_(self.starts & ~first & (self.kinds == self.kinds.roll(1)), Position.BEGIN)
        return letters

    def last_tokens(self) -> Tensor:
        """For each token, the index of the next one at which a span ends; the last index if there is none."""
        index = torch.arange(len(self.ends), device=self.ends.device)
        return torch.where(self.ends, index, len(index) - 1).flip(0).cummin(0).values.flip(0)


class SpanReader:
    """Reads spans from indices into `labels`. A label that is no span tag is a one-token span of its own type."""

    def __init__(self, labels: Sequence[str]) -> None:
        parts = [("O", "") if label == UNKNOWN else split_tag(label) or ("S", label) for label in labels]
        self.types = sorted({kind for letter, kind in parts if letter != "O"})
        numbers = {kind: number for number, kind in enumerate(self.types)}
        self.letters = torch.tensor([POSITIONS[letter] for letter, _ in parts], dtype=torch.int64)
        self.kinds = torch.tensor([-1 if letter == "O" else numbers[kind] for letter, kind in parts], dtype=torch.int64)
        # The way back: `numbers[kind, letter]` is a label's index. Kind −1, the last row, is outside.
        self.numbers = torch.zeros(len(self.types) + 1, len(Position), dtype=torch.int64)
        for number, (letter, kind) in reversed(list(enumerate(parts))):
            self.numbers[-1 if letter == "O" else numbers[kind], POSITIONS[letter]] = number

    def joined(self) -> Tensor:
        """(previous, next): whether two labels in a row belong to one span."""
        unfinished = (self.letters == Position.BEGIN) | (self.letters == Position.INSIDE)
        return unfinished[:, None] & self.continuing() & (self.kinds[:, None] == self.kinds)

    def continuing(self) -> Tensor:
        return (self.letters == Position.INSIDE) | (self.letters == Position.END)

    def __call__(self, tags: Tensor, first: Tensor, strict: str | None = None) -> Spans:
        """With a scheme as `strict`, spans whose first or last tag that scheme would write otherwise do not count."""
        letters = self.letters.to(tags.device)[tags]
        spans = Spans.read(letters, self.kinds.to(tags.device)[tags], first)
        if strict is None:
            return spans
        proper = spans.letters(strict, first) == letters
        return Spans(spans.starts & proper & proper[spans.last_tokens()], spans.ends, spans.kinds)


def scheme_of(corpus: Iterable[tuple[Column, Tensor]]) -> str:
    """The scheme of span tags, given in pieces with their sentence offsets.

    Between IOB2 and IOB1, it is the one that more tags agree with. A tag after an unknown one is no evidence.
    """
    labels: set[str] = set()
    agreeing = {"IOB2": 0, "IOB1": 0}
    for tags, offsets in corpus:
        labels.update(tags.values)
        reader, first = SpanReader(tags.values), boundaries(offsets, len(tags.codes))[:-1]
        spans, written = reader(tags.codes, first), reader.letters[tags.codes]
        telling = first | (tags.numbered([UNKNOWN]) < 0).roll(1)
        for name in agreeing:
            agreeing[name] += int(((spans.letters(name, first) == written) & telling).sum())
    scheme = scheme_of_letters(list(labels))
    return max(agreeing, key=agreeing.__getitem__) if scheme == "IOB2" else scheme


def legal_moves(labels: Sequence[str], scheme: str) -> tuple[Tensor, Tensor, Tensor]:
    """Which label may follow which (previous, next), and which may open and close a sentence (labels,)."""
    reader = SpanReader(labels)
    anywhere, begins = torch.ones(len(labels), dtype=torch.bool), reader.letters == Position.BEGIN
    if scheme in ("IO", "IOB1"):
        return ~begins | (reader.kinds[:, None] == reader.kinds), ~begins, anywhere
    closes = anywhere if scheme == "IOB2" else ~begins & (reader.letters != Position.INSIDE)
    return torch.where(reader.continuing(), reader.joined(), closes[:, None]), ~reader.continuing(), closes
