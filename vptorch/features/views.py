"""The hashes of a list of words as chains of transforms see them, with no Python string for each word and view.

The functions in `transforms` are the definition. Here the words lie in one array of code points. An affix is a pair of
bounds in it, a transform that maps each character by itself is a table, and any other is called as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from vptorch.data.packing import items_in, offsets_of
from vptorch.features.transforms import TRANSFORMS, Transform, affix_named, collapsed, transform_named
from vptorch.features.word_vectors import VectorTransform
from vptorch.features.xxh3 import hash_slices

FEW_WORDS = 64  # fewer are quicker one by one
SIGMA = "Σ"  # the one letter whose lower case depends on its neighbours
Chain = tuple[str, ...]  # names of transforms, in the order that they apply


def hashes(strings: Iterable[str]) -> NDArray:
    """Return each string's 64-bit hash."""
    return np.frombuffer(b"".join(map(xxh3_64_digest, map(str.encode, strings))), ">i8").astype(np.int64)


class _Characters:
    """Some text in the forms that are needed, each made once."""

    def __init__(self, text: str) -> None:
        self.text = text

    @classmethod
    def of_points(cls, points: NDArray) -> _Characters:
        characters = cls(str(points.data, "utf-32-le"))
        characters.points = points
        return characters

    @cached_property
    def points(self) -> NDArray:
        return np.frombuffer(self.text.encode("utf-32-le"), np.uint32)

    @cached_property
    def utf8(self) -> NDArray:
        return np.frombuffer(self.text.encode(), np.uint8)

    @cached_property
    def byte_offsets(self) -> NDArray:
        """Where each character begins in `utf8`, and where the last one ends."""
        return np.append(np.flatnonzero((self.utf8 & 0xC0) != 0x80), len(self.utf8))


@dataclass(frozen=True)
class _Strings:
    """The `characters` from each of `starts` up to its stop."""

    characters: _Characters
    starts: NDArray
    stops: NDArray

    @classmethod
    def of(cls, strings: list[str]) -> _Strings:
        offsets = offsets_of(np.fromiter(map(len, strings), np.int64, len(strings)))
        return cls(_Characters("".join(strings)), offsets[:-1], offsets[1:])

    def picked(self, chosen: NDArray) -> _Strings:
        return _Strings(self.characters, self.starts[chosen], self.stops[chosen])

    def listed(self) -> list[str]:
        text = self.characters.text
        return [text[start:stop] for start, stop in zip(self.starts.tolist(), self.stops.tolist(), strict=True)]

    @cached_property
    def hashed(self) -> NDArray:
        characters = self.characters
        if characters.text.isascii():
            return hash_slices(characters.utf8, self.starts, self.stops)
        return hash_slices(characters.utf8, characters.byte_offsets[self.starts], characters.byte_offsets[self.stops])

    def affixes(self, length: int) -> _Strings:
        """Return prefixes of so many characters, or suffixes if the `length` is negative."""
        if abs(length) >= len(self.characters.text):
            return self
        if length > 0:
            return replace(self, stops=np.minimum(self.stops, self.starts + length))
        return replace(self, starts=np.maximum(self.starts, self.stops + length))

    def each_distinct(self, transform: Callable[[str], str]) -> _Strings:
        _, firsts, places = np.unique(self.hashed, return_index=True, return_inverse=True)
        return _Strings.of(list(map(transform, self.picked(firsts).listed()))).picked(places)


class _CharacterMap:
    """A transform that maps each character by itself, as tables that fill as characters are met."""

    LONGEST = 6  # characters that one may become

    def __init__(self, transform: Transform) -> None:
        self._transform = transform
        self._sizes = np.zeros(0x110000, np.uint8)  # of each result, plus 1; 0 until it is known
        self._results = np.zeros((self.LONGEST, 0x110000), np.uint32)

    def __call__(self, strings: _Strings) -> _Strings:
        points = strings.characters.points
        sizes = self._sizes.take(points)
        if not sizes.all():
            self._learn(np.unique(points[sizes == 0]).tolist())
            sizes = self._sizes.take(points)
        if (sizes == 2).all():
            return replace(strings, characters=_Characters.of_points(self._results[0].take(points)))
        places, offsets = items_in(np.zeros(len(sizes), np.int64), sizes.astype(np.int64) - 1)
        mapped = self._results[places, points.repeat(sizes - 1)]
        return _Strings(_Characters.of_points(mapped), offsets[strings.starts], offsets[strings.stops])

    def _learn(self, points: list[int]) -> None:
        for point in points:
            result = list(map(ord, self._transform(chr(point))))
            self._results[: len(result), point] = result
            self._sizes[point] = len(result) + 1  # last, so that another thread never reads half an entry


_MAPS = {name: _CharacterMap(TRANSFORMS[name]) for name in ("lower", "zeros", "pattern")}


class Views:
    """Some `words` and the user's `own` transforms. Chains that begin alike share their work."""

    def __init__(self, words: list[str], own: Mapping[str, Transform] | None = None) -> None:
        self.words, self.own = words, own or {}
        self._listed: dict[Chain, list[str]] = {(): words}
        self._packed: dict[Chain, _Strings] = {}
        self._hashed: dict[Chain, NDArray] = {}
        self._codes: dict[Chain, NDArray] = {}

    def values(self, chain: Chain) -> list[str]:
        """Return each word's value, by the definition."""
        if chain not in self._listed:
            transform = self._transform(chain[-1])
            if isinstance(transform, VectorTransform):
                values = map(transform.values.__getitem__, self._vector_codes(chain[:-1], transform).tolist())
            else:
                values = map(transform, self.values(chain[:-1]))
            self._listed[chain] = list(values)
        return self._listed[chain]

    def _vector_codes(self, before: Chain, transform: VectorTransform) -> NDArray:
        """Return the codes (words,) of a transform's values. Those of all such transforms are found together."""
        if before not in self._codes:
            self._codes[before] = transform.vectors.codes(self.values(before))
        return self._codes[before][:, transform.column]

    def hashed(self, chain: Chain) -> NDArray:
        """Return the hashes (words,) of `values`."""
        if chain not in self._hashed:
            few = len(self.words) < FEW_WORDS
            self._hashed[chain] = hashes(self.values(chain)) if few else self._strings(chain).hashed
        return self._hashed[chain]

    def _transform(self, name: str) -> Callable[[str], str]:
        transform = self.own.get(name) or transform_named(name)
        assert transform is not None
        return transform

    def _strings(self, chain: Chain) -> _Strings:
        if chain not in self._packed:
            self._packed[chain] = self._transformed(chain[:-1], chain[-1]) if chain else _Strings.of(self.words)
        return self._packed[chain]

    def _transformed(self, before: Chain, name: str) -> _Strings:
        if isinstance(transform := self.own.get(name), VectorTransform):
            return _Strings.of(transform.values).picked(self._vector_codes(before, transform))
        strings = self._strings(before)
        if name == "shape":
            return self._strings((*before, "pattern")).each_distinct(collapsed)
        if (length := affix_named(name)) is not None:
            return strings.affixes(length)
        if name in _MAPS and not (name == "lower" and SIGMA in strings.characters.text):
            return _MAPS[name](strings)
        return _Strings.of(self.values((*before, name)))


class Viewed(NamedTuple):
    """A column whose values are the words of `views`. `codes` (tokens,) index those."""

    views: Views
    codes: NDArray

    def hashed(self, chain: Chain) -> NDArray:
        """Return each token's hash (tokens,)."""
        return self.views.hashed(chain).take(self.codes)
