"""The tag that each word usually had in training, which templates read as the column `usual`.

A training token must not see its own tag there, or the model would trust the column too much and never meet a new word.
So sentences fall into folds, and each reads what the other folds say. The fold follows from the sentence's words, so
copies of a sentence share it, in this run and in any later one.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import count

import numpy as np
from numpy.typing import NDArray

from vptorch.data.spans import split_tag
from vptorch.data.text import MAX_TAGS, UNKNOWN, Column, Text
from vptorch.features.keys import hashes
from vptorch.features.transforms import TRANSFORMS
from vptorch.storage.arrays import array_of_json, json_of_array, narrowed

FOLDS = 4
NEW = "<new>"  # the value of a word that training did not have
_zeros = TRANSFORMS["zeros"]


def _plain(words: Iterable[str]) -> Iterable[str]:
    return map(_zeros, map(str.lower, words))


def _words(text: Text) -> Column:
    return Column(list(_plain(text.columns[0].values)), text.columns[0].codes)


def _kind(tag: str) -> str:
    return (split_tag(tag) or ("", ""))[1] or tag


def _folds(text: Text, words: Column) -> NDArray:
    """The fold of each token's sentence: (tokens,)."""
    offsets, totals = text.offsets, np.zeros(text.tokens + 1, np.int64)
    hashes(words.values)[words.codes].cumsum(out=totals[1:])
    return (np.diff(totals[offsets]) % FOLDS).repeat(np.diff(offsets))


def _summed(keys: NDArray, amounts: NDArray) -> tuple[NDArray, NDArray]:
    distinct, places = np.unique(keys, return_inverse=True)
    return distinct, np.bincount(places, amounts, len(distinct))


def _count(texts: Iterable[Text]) -> tuple[list[str], list[str], NDArray, NDArray]:
    """The words and the kinds of tag, their sorted pairs as `word * MAX_TAGS + kind`, and counts (pairs, folds)."""
    names, kinds = (defaultdict[str, int](count().__next__) for _ in range(2))
    sums = [(np.zeros(0, np.int64), np.zeros(0))]
    for text in texts:
        assert text.tags is not None
        words, tags, amounts = _words(text), text.tags.codes, np.ones(text.tokens)
        if text.weights is not None:  # the lightest sentence that counts at all counts once
            weights = text.weights.astype(np.float64)
            amounts = (weights / weights[weights > 0].min()).repeat(np.diff(text.offsets))
        word = np.array([names[name] for name in words.values], np.int64)[words.codes]
        kind = np.array([-1 if tag == UNKNOWN else kinds[_kind(tag)] for tag in text.tags.values], np.int64)[tags]
        keys, counted = (word * MAX_TAGS + kind) * FOLDS + _folds(text, words), (kind >= 0) & (amounts > 0)
        sums.append(_summed(keys[counted], amounts[counted]))
        if len(sums) > 2 and sum(len(keys) for keys, _ in sums) > 2 * len(sums[0][0]):
            sums = [_summed(*map(np.concatenate, zip(*sums, strict=True)))]
    keys, amounts = map(np.concatenate, zip(*sums, strict=True))
    pairs, pair = np.unique(keys // FOLDS, return_inverse=True)
    counts = np.bincount(pair * FOLDS + keys % FOLDS, amounts, len(pairs) * FOLDS)
    return list(names), list(kinds), pairs, counts.reshape(-1, FOLDS)


class UsualTags:
    """A word's row of `table` indexes `values`: once without each fold, then for all of them. Row 0 serves new words.

    Words are lower-cased with digits as 0, and a span tag counts as its type.
    """

    def __init__(self, words: Iterable[str] = (), values: Iterable[str] = (NEW,), table: NDArray | None = None) -> None:
        self.rows = {word: row for row, word in enumerate(words, 1)}
        self.values = list(values)
        self.table = np.zeros((1, FOLDS + 1), np.int16) if table is None else table.astype(np.int16)

    def add_corpus(self, texts: Iterable[Text], min_count: int) -> None:
        """Fill in the entries that are still open. Those from earlier data stay, since weights depend on them."""
        names, kinds, pairs, counts = _count(texts)
        if not len(pairs):
            return
        self.values += sorted(set(kinds) - set(self.values))
        kind = Column(kinds, pairs % MAX_TAGS).numbered(self.values)
        numbers, firsts, word = np.unique(pairs // MAX_TAGS, return_index=True, return_inverse=True)
        evidence = counts @ (1 - np.eye(FOLDS, FOLDS + 1))  # as the table's columns have it
        leading = evidence == np.maximum.reduceat(evidence, firsts)[word]
        enough = np.add.reduceat(evidence, firsts) >= min_count
        entries = np.maximum.reduceat(leading * kind[:, None], firsts) * enough
        numbers, entries = numbers[entries.any(1)], entries[entries.any(1)]
        rows = [self.rows.setdefault(names[number], len(self.rows) + 1) for number in numbers.tolist()]
        self.table = np.pad(self.table, ((0, len(self.rows) + 1 - len(self.table)), (0, 0)))
        self.table[rows] = np.where(self.table[rows] > 0, self.table[rows], entries)

    def __call__(self, text: Text, held_out: bool) -> Column:
        words = _words(text)
        rows = np.array([self.rows.get(word, 0) for word in words.values], np.int64)[words.codes]
        entries = self.table[rows, _folds(text, words) if held_out else FOLDS]
        return Column(self.values, entries.astype(np.int64))

    def of_word(self, word: str) -> str:
        return self.values[self.table[self.rows.get(_zeros(word.lower()), 0), FOLDS]]

    def copy(self, only: Iterable[str] | None = None) -> UsualTags:
        """With all its words, or `only` those that it has of these."""
        words = list(self.rows) if only is None else [word for word in dict.fromkeys(_plain(only)) if word in self.rows]
        return UsualTags(words, self.values, self.table[[0, *map(self.rows.__getitem__, words)]])

    def state(self) -> dict[str, NDArray]:
        names = array_of_json([list(self.rows), self.values], compact=True)
        return {"usual_names": names, "usual_table": narrowed(self.table)}

    @classmethod
    def restore(cls, arrays: Mapping[str, NDArray]) -> UsualTags:
        words, values = json_of_array(arrays["usual_names"])
        return cls(words, values, arrays["usual_table"])
