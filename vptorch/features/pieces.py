"""Cutting words into the longest known pieces, from left to right, and summing the pieces' vectors."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vptorch.data.packing import offsets_of
from vptorch.features.vocabulary import Vocabulary, row_of
from vptorch.jit.threads import at, inlined, kernel

_ODD, _OTHER_ODD = np.int64(-0x40A7B892E31B1A47), np.int64(-0x6B2FB644ECCEEE15)


class Sums(NamedTuple):
    """For each word, the sum (words, size) of its pieces' `vectors`, their number, and the `last` one's index."""

    vectors: NDArray
    counts: NDArray
    last: NDArray


@inlined
def _extended(key: Any, point: int) -> Any:
    """Return the key of a string, from its last code point and the key of what comes before."""
    key = (key + np.int64(point) + 1) * _ODD
    return (key ^ (key >> 29)) * _OTHER_ODD


@kernel
def _keys(points: NDArray, offsets: NDArray) -> NDArray:
    keys = np.zeros(len(offsets) - 1, np.int64)
    for string in range(len(keys)):
        for place in range(offsets[string], offsets[string + 1]):
            keys[string] = _extended(keys[string], points[place])
    return keys


@kernel
def _sum_pieces(
    points: NDArray,
    alphanumeric: NDArray,
    offsets: NDArray,
    table: NDArray,
    pieces: NDArray,
    vectors: NDArray,
    sums: NDArray,
    counts: NDArray,
    last: NDArray,
) -> None:
    """`pieces` (rows, 2) has the piece for each row of the vocabulary's `table`: at a word's start, and within one."""
    for word in range(len(counts)):
        start, end = offsets[word], offsets[word + 1]
        while start < end:
            key, row, stop = 0, 0, start + 1
            for place in range(start, end):
                key = _extended(key, points[at(place)])
                found = row_of(table, key)
                if found:
                    row, stop = found, place + 1
            if row:
                within = start > offsets[word] and alphanumeric[start - 1] and alphanumeric[start]
                piece = pieces[row, 1 if within else 0]
                for component in range(vectors.shape[1]):
                    sums[word, component] += vectors[at(piece), component]
                counts[word] += 1
                last[word] = piece
            start = stop


def _packed(strings: list[str]) -> tuple[NDArray, NDArray]:
    """Return the strings' code points, and the offsets that divide them."""
    points = np.frombuffer("".join(strings).encode("utf-32-le"), np.uint32)
    return points, offsets_of(np.fromiter(map(len, strings), np.int64, len(strings)))


class Pieces:
    """The pieces are `openers`, which begin a word or stand beside punctuation, and then `continuers`.

    A string that is only one of the two serves as the other too. A character that no piece has is left out.
    """

    def __init__(self, openers: list[str], continuers: list[str]) -> None:
        self._vocabulary, rows = Vocabulary(), np.empty((len(openers) + len(continuers), 1), np.int32)
        self._vocabulary.add(_keys(*_packed(openers + continuers))[None], rows)
        self._pieces = np.zeros((len(self._vocabulary), 2), np.int64)
        first, second = np.split(np.arange(len(rows)), [len(openers)])
        self._pieces[rows[first, 0]] = first[:, None]
        self._pieces[rows[second, 0]] = second[:, None]
        self._pieces[rows[first, 0], 0] = first

    def sums(self, words: list[str], vectors: NDArray) -> Sums:
        """Cut the words, given the pieces' `vectors` (pieces, size)."""
        points, offsets = _packed(words)
        sums = Sums(np.zeros((len(words), vectors.shape[1]), np.float32), *np.zeros((2, len(words)), np.int64))
        alphanumeric = np.char.isalnum(points.view("<U1"))
        _sum_pieces(points, alphanumeric, offsets, self._vocabulary.table, self._pieces, vectors, *sums)
        return sums
