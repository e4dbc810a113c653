"""What pretrained vectors say of any word, as transforms for templates. `clustering` makes them.

A word's vector is the sum of its pieces' vectors. All are whole numbers, whose products are exact in float32, so a word
gets the same values in any batch and on any machine. Saved models depend on how words are cut and valued here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import product

import numpy as np
from numpy.typing import NDArray

from vptorch.features.centres import Centres
from vptorch.features.pieces import Pieces, Sums
from vptorch.features.transforms import Transform
from vptorch.storage.arrays import array_of_json, json_of_array

CLUSTERS = (32, 128, 512, 2048)
SIGN_GROUPS, GROUP_SIZE = 4, 3  # of the vectors' principal components
MOST_PIECES = 4  # a word of more counts as having so many
LONGEST = 64  # characters of a word that are read
CHUNK_WORDS = 4096  # whose vectors stay in cache
NONE = "<none>"  # the cluster of a word that has no known piece
_PLACE_VALUES = 3 ** np.arange(GROUP_SIZE)[::-1]  # of a group's signs in its code

#: The transforms that `WordVectors.codes` has a column for, and the value of each code. Code −1 is the last.
VALUES = {
    **{f"cluster{size}": [*map(str, range(size)), NONE] for size in CLUSTERS},
    **{f"signs{group + 1}": list(map("".join, product("-0+", repeat=GROUP_SIZE))) for group in range(SIGN_GROUPS)},
    "pieces": list(map(str, range(MOST_PIECES + 1))),
}
VECTOR_TRANSFORMS = [*VALUES, "whole"]
VECTOR_TEMPLATES = [
    *(f"word.cluster{size}[{offset}]" for size in CLUSTERS for offset in (-1, 0, 1)),
    *(f"word.signs{group + 1}[0]" for group in range(SIGN_GROUPS)),
    "word.pieces[0] word.shape[0]",
    "word.lower.whole[0] word.shape[0]",
]


@dataclass(eq=False)
class WordVectors:
    """`openers` and `continuers` are those of `Pieces`.

    Attributes:
        vectors: (pieces, size) int8, by principal component.
        centres: For each of `CLUSTERS`, at most so many vectors (centres, size) int8 of one length.
        clusters: (pieces, len(CLUSTERS)) int16: each piece's nearest centres.
        cuts: (SIGN_GROUPS × GROUP_SIZE,): how far from 0 a unit vector's component must be to have a sign.
        cased: Whether the pieces have capitals. If not, words are read in lower case.
    """

    openers: list[str]
    continuers: list[str]
    vectors: NDArray
    centres: list[NDArray]
    clusters: NDArray
    cuts: NDArray
    cased: bool

    def __post_init__(self) -> None:
        self._pieces, self._centres = Pieces(self.openers, self.continuers), list(map(Centres, self.centres))
        self._last_word: tuple[str | None, list[int]] = None, []

    @cached_property
    def transforms(self) -> dict[str, Transform]:
        whole = Whole(frozenset(self.openers))
        return {name: VectorTransform(self, name) for name in VALUES} | {"whole": whole}

    def _sums(self, words: list[str]) -> Sums:
        """Of two spellings, the one with fewer pieces counts. A word in capitals may be a name in a headline."""
        words = [word[:LONGEST] for word in (words if self.cased else map(str.lower, words))]
        sums = self._pieces.sums(words, self.vectors)
        respellings: list[tuple[Callable[[str], bool], Transform]] = [(str.isupper, str.title)]
        if self.cased and not self.continuers:  # a list of whole words has poor pieces
            respellings.append((bool, str.lower))
        for applies, respelt in respellings:
            chosen = np.flatnonzero(np.fromiter(map(applies, words), bool, len(words)) & (sums.counts != 1))
            if len(chosen):
                others = self._pieces.sums([respelt(words[word])[:LONGEST] for word in chosen.tolist()], self.vectors)
                better = (others.counts > 0) & ((others.counts < sums.counts[chosen]) | (sums.counts[chosen] == 0))
                for own, other in zip(sums, others, strict=True):
                    own[chosen[better]] = other[better]
        return sums

    def codes(self, words: list[str]) -> NDArray:
        """Return the codes (words, len(VALUES)) of the words' values."""
        codes = np.empty((len(words), len(VALUES)), np.int64)
        for first in range(0, len(words), CHUNK_WORDS):
            codes[first : first + CHUNK_WORDS] = self._codes(words[first : first + CHUNK_WORDS])
        return codes

    def _codes(self, words: list[str]) -> NDArray:
        sums, counts, last = self._sums(words)
        clusters, several = np.where(counts[:, None] > 0, self.clusters[last], -1), np.flatnonzero(counts > 1)
        if len(several):
            of_several = sums[several]
            clusters[several] = np.column_stack([centres.nearest(of_several) for centres in self._centres])
        cuts = self.cuts * np.sqrt(np.einsum("ij,ij->i", sums, sums, dtype=np.float64))[:, None]
        leading = sums[:, : len(self.cuts)]
        signs = (1 + (leading > cuts) - (leading < -cuts)).reshape(-1, SIGN_GROUPS, GROUP_SIZE)
        return np.column_stack([clusters, signs @ _PLACE_VALUES, np.minimum(counts, MOST_PIECES)])

    def codes_of_word(self, word: str) -> list[int]:
        """Return `codes` for one word, which the transforms ask for one after another."""
        if (last := self._last_word)[0] != word:
            last = self._last_word = word, self._codes([word])[0].tolist()
        return last[1]

    def state(self) -> dict[str, NDArray]:
        arrays = {"vectors": self.vectors, "clusters": self.clusters, "cuts": self.cuts}
        arrays |= {f"centres{size}": centres for size, centres in zip(CLUSTERS, self.centres, strict=True)}
        return arrays | {"pieces": array_of_json([self.openers, self.continuers, self.cased], compact=True)}

    @classmethod
    def restore(cls, arrays: Mapping[str, NDArray]) -> WordVectors:
        openers, continuers, cased = json_of_array(arrays["pieces"])
        centres = [arrays[f"centres{size}"] for size in CLUSTERS]
        return cls(openers, continuers, arrays["vectors"], centres, arrays["clusters"], arrays["cuts"], cased)


class VectorTransform:
    """One of `VALUES`, as a function of a word. Its codes are a `column` of `WordVectors.codes`."""

    def __init__(self, vectors: WordVectors, name: str) -> None:
        self.vectors, self.column, self.values = vectors, list(VALUES).index(name), VALUES[name]

    def __call__(self, word: str) -> str:
        return self.values[self.vectors.codes_of_word(word)[self.column]]


@dataclass(frozen=True)
class Whole:
    """Whether a word is one of the `pieces`, as common words are."""

    pieces: frozenset[str]

    def __call__(self, word: str) -> str:
        return str(word in self.pieces)
