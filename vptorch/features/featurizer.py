"""From text to rows of the weight table, and from rows back to names."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vptorch.data.text import Column, Text
from vptorch.errors import InputError
from vptorch.features.keys import BLANK, Keys
from vptorch.features.mentions import Mentions
from vptorch.features.sketch import Sketch
from vptorch.features.templates import USUAL, Source, Template, View
from vptorch.features.transforms import Transform
from vptorch.features.usual import UsualTags
from vptorch.features.vocabulary import Vocabulary
from vptorch.storage.arrays import array_of_json, json_of_array, narrowed


class FeatureRows(NamedTuple):
    """The rows of the weight table that each token reads. Row 0 is no feature.

    Templates give int32 `ids` (tokens, templates) alone. Named features give `ids` and float32 `values` (entries,),
    which `offsets` (tokens + 1,) divide among the tokens.
    """

    ids: NDArray
    values: NDArray | None = None
    offsets: NDArray | None = None


class Featurizer:
    """Gives each feature of `templates` a row or, with `buckets`, hashes them into that many rows.

    A row remembers its origin: its template, and the words that the atoms read when it was first seen. Names and keys
    both follow from that, so it is all that is saved.
    """

    def __init__(self, templates: Sequence[Template], own: Mapping[str, Transform], buckets: int | None = None) -> None:
        self.keys, self.templates, self.buckets = Keys(templates, own), list(templates), buckets
        self.vocabulary = Vocabulary()
        self.usual = UsualTags() if any(source.column == USUAL for source in self.keys.sources) else None
        self._slots, self._origins = np.zeros(0, np.int16), np.zeros((0, self.keys.arity), np.int32)
        self._words = {BLANK: 0}

    def __len__(self) -> int:
        """The number of rows, with the unused row 0."""
        return self.buckets + 1 if self.buckets else len(self.vocabulary)

    @property
    def reads_mentions(self) -> bool:
        return any(source.mention for source in self.keys.sources)

    def count_usual_tags(self, texts: Iterable[Text], min_count: int = 1) -> None:
        """Learn the words' usual tags, before the features grow."""
        if self.usual is not None:
            self.usual.add_corpus(texts, min_count)

    def _columns(self, text: Text, held_out: bool) -> dict[Source, Column]:
        columns = [*text.columns, *([] if self.usual is None else [self.usual(text, held_out)])]
        found = {source: columns[source.column] for source in self.keys.sources}
        if self.reads_mentions:
            read = Mentions(text).read
            found |= {source: read(column, *source[1:]) for source, column in found.items() if source.mention}
        return found

    def __call__(
        self, text: Text, grow: bool = False, admit: tuple[Sketch, int] | None = None, held_out: bool = False
    ) -> FeatureRows:
        """With `grow`, unseen features get rows, unless a sketch shows that they cannot reach a count.

        With that or `held_out`, the text is training data, and its sentences read usual tags that leave them out.
        """
        ids = np.zeros((text.tokens, len(self.templates)), np.int32)
        births, columns = [], self._columns(text, grow or held_out)
        for first, keys in self.keys(columns, text.offsets):
            chunk = ids[first : first + keys.shape[1]]
            if self.buckets:
                chunk.T[:] = ((keys.view(np.uint64) >> np.uint64(32)) * np.uint64(self.buckets) >> np.uint64(32)) + 1
            elif grow:
                keys = keys if admit is None else keys * admit[0].may_reach(keys, admit[1])
                births.append(self.vocabulary.add(keys, chunk) + first * len(self.templates))
            else:
                self.vocabulary.look_up(keys, chunk)
        if births:
            self._note_origins(columns, text.offsets, *np.divmod(np.concatenate(births), len(self.templates)))
        return FeatureRows(ids)

    def of_token(self, cells: tuple[str, ...]) -> bytes:
        """What `of_sentence` needs to know of a token, where no template reads mentions."""
        return self.keys.of_token(cells if self.usual is None else (*cells, self.usual.of_word(cells[0])))

    def of_sentence(self, packed: bytes, offsets: NDArray) -> NDArray:
        """Ids (tokens, templates) from `of_token` for each token of one sentence."""
        keys = self.keys.of_sentence(packed, offsets)
        ids = np.empty(keys.shape[::-1], np.int32)
        self.vocabulary.look_up(keys, ids)
        return ids

    def sketch(self, texts: Iterable[Text]) -> Sketch:
        sketch = Sketch()
        for text in texts:
            for _, keys in self.keys(self._columns(text, True), text.offsets):
                sketch.add(keys)
        return sketch

    def _note_origins(self, columns: dict[Source, Column], bounds: NDArray, tokens: NDArray, slots: NDArray) -> None:
        keys, order = self.keys, np.argsort(slots.astype(np.int16), kind="stable")
        members = np.split(order, np.cumsum(np.bincount(slots, minlength=len(self.templates))))
        sentence = np.pad(np.arange(len(bounds) - 1).repeat(np.diff(bounds)), keys.reach, constant_values=-1)
        words, starts = [BLANK], {}
        for source, column in columns.items():
            starts[source] = len(words)
            words += column.values
        origins = np.zeros((len(tokens), keys.arity), np.int32)
        for slot, rank, (source, _), offset in keys.atoms:
            here = tokens[members[slot]]
            inside = sentence[here + (keys.reach + offset)] == sentence[here + keys.reach]
            codes = columns[source].codes.take(here + offset, mode="clip")
            origins[members[slot], rank] = (codes + starts[source]) * inside
        self._slots = np.concatenate([self._slots, slots.astype(np.int16)])
        self._origins = np.concatenate([self._origins, self._renumbered(origins, words)])

    def _renumbered(self, origins: NDArray, words: list[str]) -> NDArray:
        """Origins that index `words`, as indices of this featurizer's words, which gain those that they lack."""
        numbers, known = np.zeros(len(words), np.int32), self._words
        used = np.flatnonzero(np.bincount(origins.ravel()))
        numbers[used] = [known.setdefault(words[word], len(known)) for word in used.tolist()]
        return numbers[origins]

    def keeping(self, rows: NDArray) -> Featurizer:
        """A copy that knows only `rows`, which are sorted and start with 0, and numbers them anew."""
        kept, index = copy.copy(self), rows[1:] - 1
        kept.usual = self.usual and self.usual.copy()
        if not self.buckets:
            kept.vocabulary, kept._slots = Vocabulary(self.vocabulary.keys[index]), self._slots[index]
            kept._words = {BLANK: 0}
            kept._origins = kept._renumbered(self._origins[index], list(self._words))
        return kept

    def lean(self) -> Featurizer:
        """A copy that knows the usual tags of only those words that its features hold."""
        lean = copy.copy(self)
        lean.usual = self.usual and self.usual.copy(self._words)
        return lean

    def names(self, rows: Iterable[int]) -> list[str]:
        words = list(self._words)

        def name(row: int) -> str:
            if self.buckets or not row:
                return f"bucket {row}" if row else "(unknown)"
            template = self.templates[self._slots[row - 1]]
            atoms = zip(template.atoms, self._origins[row - 1], strict=False)
            return self._name(
                template,
                [self.keys.values([view], [words[word]])[0][0] if word else "<none>" for (view, _), word in atoms],
            )

        return list(map(name, rows))

    def _name(self, template: Template, values: list[str]) -> str:
        return template.name(values)

    def _read(self) -> NDArray:
        """(rows, arity): which origins are in use, since templates differ in length."""
        lengths = np.array([len(template.atoms) for template in self.templates], np.int64)
        return np.arange(self.keys.arity) < lengths[self._slots, None]

    def state(self) -> dict[str, NDArray]:
        numbers = {"slots": self._slots, "origins": self._origins[self._read()]}
        arrays = {name: narrowed(part) for name, part in numbers.items()}
        return (
            arrays
            | {"words": array_of_json(list(self._words), compact=True)}
            | (self.usual.state() if self.usual else {})
        )

    def restore(self, arrays: Mapping[str, NDArray]) -> None:
        words, self.usual = json_of_array(arrays["words"]), self.usual and UsualTags.restore(arrays)
        self._words = {word: number for number, word in enumerate(words)}
        self._slots = arrays["slots"].astype(np.int16)
        self._origins = np.zeros((len(self._slots), self.keys.arity), np.int32)
        self._origins[self._read()] = arrays["origins"]
        self.vocabulary = Vocabulary(self.keys.of_origins(self._slots, self._origins, words))


class AttributeFeaturizer(Featurizer):
    """For features that the user names: each name is the word of a one-token sentence.

    With `stretch`, a feature's values are divided by the largest that it had in the data that introduced it.
    """

    def __init__(self, buckets: int | None, stretch: bool) -> None:
        super().__init__([Template(((View(Source(0)), 0),))], {}, buckets)
        self.stretch = stretch
        self.scales = np.zeros(0, np.float32)

    def __call__(
        self, text: Text, grow: bool = False, admit: tuple[Sketch, int] | None = None, held_out: bool = False
    ) -> FeatureRows:
        if (attributes := text.attributes) is None:  # no tokens
            return FeatureRows(np.zeros(0, np.int32), np.zeros(0, np.float32), np.zeros(1, np.int64))
        if len(attributes.offsets) - 1 != text.tokens:  # kernels trust the sentences' bounds
            raise InputError(f"the sentences' bounds do not fit their {len(attributes.offsets) - 1} tokens")
        distinct = Column(attributes.names.values, np.arange(len(attributes.names.values)))
        rows = super().__call__(_as_words(distinct), grow, admit).ids[:, 0]
        codes, values = attributes.names.codes, attributes.values
        ids = rows.take(codes)
        if grow:
            self._add_scales(ids, values)
        scales = np.where(rows > 0, self.scales[rows], 0).take(codes)
        return FeatureRows(ids, np.divide(values, scales, np.zeros_like(values), where=scales > 0), attributes.offsets)

    def _add_scales(self, ids: NDArray, values: NDArray) -> None:
        """Give a scale to each row that has none yet."""
        scales = np.pad(self.scales, (0, len(self) - len(self.scales)))
        new = np.ones_like(scales)
        if self.stretch:
            new = np.zeros_like(scales)
            np.maximum.at(new, ids, np.abs(values))
        self.scales = np.where(scales > 0, scales, new)

    def sketch(self, texts: Iterable[Text]) -> Sketch:
        return super().sketch(_as_words(text.attributes.names) for text in texts if text.attributes)

    def keeping(self, rows: NDArray) -> Featurizer:
        kept = super().keeping(rows)
        assert isinstance(kept, AttributeFeaturizer)
        kept.scales = self.scales[rows]
        return kept

    def _name(self, template: Template, values: list[str]) -> str:
        return values[0]

    def state(self) -> dict[str, NDArray]:
        return super().state() | {"scales": self.scales}

    def restore(self, arrays: Mapping[str, NDArray]) -> None:
        super().restore(arrays)
        self.scales = arrays["scales"]


def _as_words(names: Column) -> Text:
    return Text([names], np.array([0, len(names.codes)]))
