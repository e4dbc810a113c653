"""From text to rows of the weight table, and from rows back to names."""

from __future__ import annotations

import copy
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vptorch.data.packing import owners
from vptorch.data.text import Column, Text
from vptorch.errors import InputError
from vptorch.features.keys import BLANK, Keys
from vptorch.features.look_up import LookUp
from vptorch.features.mentions import Mentions
from vptorch.features.sketch import Sketch
from vptorch.features.templates import USUAL, ColumnRef, Template, View
from vptorch.features.transforms import Transform
from vptorch.features.usual import UsualTags
from vptorch.features.views import Viewed, Views
from vptorch.features.vocabulary import Vocabulary
from vptorch.storage.arrays import array_of_json, json_of_array, narrowed

MANY_TOKENS = 2000  # among fewer, too few words recur for `LookUp` to pay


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
        self.usual = UsualTags() if any(ref.column == USUAL for ref in self.keys.views_of) else None
        # For each row from 1 on: its template, and the word that each atom read, as a number from `_words`.
        self._template_of, self._origins = np.zeros(0, np.int16), np.zeros((0, self.keys.arity), np.int32)
        self._words = {BLANK: 0}

    @cached_property
    def _look_up(self) -> LookUp:
        return LookUp(self.keys)

    def __len__(self) -> int:
        """Return the number of rows, with the unused row 0."""
        return self.buckets + 1 if self.buckets else len(self.vocabulary)

    @property
    def reads_mentions(self) -> bool:
        return any(ref.mention for ref in self.keys.views_of)

    @property
    def words(self) -> list[str]:
        """The training data's words, as far as the usual tags or else the features hold them."""
        return list(self._words)[1:] if self.usual is None else list(self.usual.rows)

    def count_usual_tags(self, texts: Iterable[Text], min_count: int = 1) -> None:
        """Learn the words' usual tags, before the features grow."""
        if self.usual is not None:
            self.usual.add_corpus(texts, min_count)

    def _columns(self, text: Text, held_out: bool) -> dict[ColumnRef, Viewed]:
        """Return every column that a template reads."""
        columns = {
            at: Viewed(Views(column.values, self.keys.own), column.codes) for at, column in enumerate(text.columns)
        }
        if self.usual is not None:
            codes = self.usual.codes(columns[0], text, held_out)
            columns[USUAL] = Viewed(Views(self.usual.values, self.keys.own), codes)
        mentions = Mentions(text, columns) if self.reads_mentions else None
        return {
            ref: mentions.read(ref) if mentions and ref.mention else columns[ref.column] for ref in self.keys.views_of
        }

    def __call__(
        self, text: Text, grow: bool = False, admit: tuple[Sketch, int] | None = None, held_out: bool = False
    ) -> FeatureRows:
        """Return the rows that the text's tokens read.

        With `grow`, unseen features get rows, unless `admit` has a sketch and a count that they cannot reach. With that
        or `held_out`, the text is training data, and its sentences read usual tags that leave them out.
        """
        ids = np.zeros((text.tokens, len(self.templates)), np.int32)
        columns = self._columns(text, grow or held_out)
        if not (grow or self.buckets) and text.tokens >= MANY_TOKENS:
            self._look_up(columns, text.offsets, self.vocabulary, ids)
            return FeatureRows(ids)
        first_uses = []  # of the new rows, in the flattened `ids`
        for first, keys in self.keys(columns, text.offsets):
            chunk = ids[first : first + keys.shape[1]]
            if self.buckets:
                chunk.T[:] = hashed_rows(keys, self.buckets)
            elif grow:
                if admit is not None:
                    sketch, min_count = admit
                    keys[~sketch.may_reach(keys, min_count)] = 0
                first_uses.append(self.vocabulary.add(keys, chunk) + first * len(self.templates))
            else:
                self.vocabulary.look_up(keys, chunk)
        if first_uses:
            tokens, template_of = np.divmod(np.concatenate(first_uses), len(self.templates))
            self._add_origins(columns, text.offsets, tokens, template_of.astype(np.int16))
        return FeatureRows(ids)

    def of_token(self, cells: tuple[str, ...]) -> bytes:
        """Return what `of_sentence` needs to know of a token, where no template reads mentions."""
        return self.keys.of_token(cells if self.usual is None else (*cells, self.usual.of_word(cells[0])))

    def of_sentence(self, packed: bytes, offsets: NDArray) -> NDArray:
        """Return ids (tokens, templates) from `of_token` for each token of one sentence."""
        keys = self.keys.of_sentence(packed, offsets)
        ids = np.empty(keys.shape[::-1], np.int32)
        self.vocabulary.look_up(keys, ids)
        return ids

    def sketch(self, texts: Iterable[Text]) -> Sketch:
        """Return upper bounds on how often each feature occurs in training texts."""
        sketch = Sketch()
        for text in texts:
            for _, keys in self.keys(self._columns(text, True), text.offsets):
                sketch.add(keys)
        return sketch

    def _add_origins(
        self, columns: dict[ColumnRef, Viewed], offsets: NDArray, tokens: NDArray, template_of: NDArray
    ) -> None:
        """Remember the origins of new rows, given the token at which each was first seen, and its template."""
        reach, sizes = self.keys.reach, np.bincount(template_of, minlength=len(self.templates))
        rows_of = np.split(template_of.argsort(kind="stable"), sizes.cumsum())
        sentence = np.pad(owners(offsets), reach, constant_values=-1)
        words, first_word = [BLANK], {}  # the values of all columns, in one list
        for ref, column in columns.items():
            first_word[ref] = len(words)
            words += column.views.words
        origins = np.zeros((len(tokens), self.keys.arity), np.int32)
        for template, position, view, offset in self.keys.atoms:
            here = tokens[rows_of[template]]
            inside = sentence[here + (reach + offset)] == sentence[here + reach]
            codes = columns[view.ref].codes.take(here + offset, mode="clip")
            origins[rows_of[template], position] = np.where(inside, codes + first_word[view.ref], 0)
        self._template_of = np.concatenate([self._template_of, template_of])
        self._origins = np.concatenate([self._origins, self._renumbered(origins, words)])

    def _renumbered(self, origins: NDArray, words: list[str]) -> NDArray:
        """Return origins that index `words` as indices of this featurizer's words, which gain those that they lack."""
        numbers, known = np.zeros(len(words), np.int32), self._words
        used = np.flatnonzero(np.bincount(origins.ravel()))
        numbers[used] = [known.setdefault(words[word], len(known)) for word in used.tolist()]
        return numbers[origins]

    def keeping(self, rows: NDArray) -> Featurizer:
        """Return a copy that knows only `rows`, which are sorted and start with 0, and numbers them anew."""
        kept, index = copy.copy(self), rows[1:] - 1
        if self.usual is not None:
            kept.usual = self.usual.copy()
        if not self.buckets:
            kept.vocabulary, kept._template_of = Vocabulary(self.vocabulary.keys[index]), self._template_of[index]
            kept._words = {BLANK: 0}
            kept._origins = kept._renumbered(self._origins[index], list(self._words))
        return kept

    def lean(self) -> Featurizer:
        """Return a copy that knows the usual tags of only those words that its features hold."""
        lean = copy.copy(self)
        if self.usual is not None:
            lean.usual = self.usual.copy(self._words)
        return lean

    def names(self, rows: Iterable[int]) -> list[str]:
        """Return the name of each row's feature."""
        words = list(self._words)

        def value(view: View, word: int) -> str:
            return Views([words[word]], self.keys.own).values(view.transforms)[0] if word else "<none>"

        def name(row: int) -> str:
            if not row:
                return "(unknown)"
            if self.buckets:
                return f"bucket {row}"
            template = self.templates[self._template_of[row - 1]]
            atoms = zip(template.atoms, self._origins[row - 1], strict=False)
            return self._name(template, [value(view, word) for (view, _), word in atoms])

        return list(map(name, rows))

    def _name(self, template: Template, values: list[str]) -> str:
        return template.name(values)

    def _origins_in_use(self) -> NDArray:
        """Return which origins (rows, arity) belong to an atom, since templates differ in length."""
        lengths = np.array([len(template.atoms) for template in self.templates], np.int64)
        return np.arange(self.keys.arity) < lengths[self._template_of, None]

    def state(self) -> dict[str, NDArray]:
        """Return the arrays from which `restore` gives a featurizer with the same templates these rows."""
        arrays = {
            "slots": narrowed(self._template_of),
            "origins": narrowed(self._origins[self._origins_in_use()]),
            "words": array_of_json(list(self._words), compact=True),
        }
        return arrays if self.usual is None else arrays | self.usual.state()

    def restore(self, arrays: Mapping[str, NDArray]) -> None:
        if self.usual is not None:
            self.usual = UsualTags.restore(arrays)
        words = json_of_array(arrays["words"])
        self._words = {word: number for number, word in enumerate(words)}
        self._template_of = arrays["slots"].astype(np.int16)
        self._origins = np.zeros((len(self._template_of), self.keys.arity), np.int32)
        self._origins[self._origins_in_use()] = arrays["origins"]
        self.vocabulary = Vocabulary(self.keys.of_origins(self._template_of, self._origins, words))


class AttributeFeaturizer(Featurizer):
    """For features that the user names: one template reads each name as a word.

    With `stretch`, a feature's values are divided by the largest that it had in the data that introduced it.
    """

    def __init__(self, buckets: int | None, stretch: bool) -> None:
        super().__init__([Template(((View(ColumnRef(0)), 0),))], {}, buckets)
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
        return super().sketch(_as_words(text.attributes.names) for text in texts if text.attributes is not None)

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


def hashed_rows(keys: NDArray, buckets: int) -> NDArray:
    """Return a row from 1 to `buckets` for each key: its upper 32 bits, as a fraction, times `buckets`."""
    half = np.uint64(32)
    return ((keys.view(np.uint64) >> half) * np.uint64(buckets) >> half) + 1


def _as_words(names: Column) -> Text:
    return Text([names], np.array([0, len(names.codes)]))
