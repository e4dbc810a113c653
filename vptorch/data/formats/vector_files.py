"""Static word vectors as text, as word2vec, GloVe and fastText write them: a word and its numbers on each line."""

import re
from collections.abc import Iterator
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from vptorch.data.files import Source, decoded, opened
from vptorch.data.unicode import nfc
from vptorch.errors import InputError

MOST_WORDS = 150_000  # the rest of a file is not read; the tools put the commonest words first
MOST_DIMENSIONS = 4096
EXPECTED = "expected a word and then its numbers, with spaces or tabs between them"
_NUMBER = re.compile(r"[+-]?\d+(\.\d*)?(e[+-]?\d+)?", re.IGNORECASE)
Rows = Iterator[tuple[int, list[str]]]  # line numbers, and the cells there


def read_vectors(path: Source) -> tuple[list[str], NDArray]:
    """Return words in NFC, and their float32 vectors (words, size). A word that comes again keeps its first."""
    if str(path).lower().removesuffix(".gz").endswith(".bin"):
        raise InputError(f"{path}: binary word vectors cannot be read; give the text form, such as a .vec file")
    vectors: dict[str, NDArray] = {}
    with opened(path) as stream:
        promised, size, rows = _header(_rows(decoded(stream, str(path), "utf-8")), path)
        for count, (number, cells) in enumerate(rows, 1):  # noqa: B007 - the last count is checked below
            vectors.setdefault(nfc(" ".join(cells[:-size])), _vector(cells, size, f"{path}, line {number}"))
            if len(vectors) == MOST_WORDS:
                break
        else:
            if count < promised:
                raise InputError(f"{path} has {count:,} vectors, but its header says {promised:,}. Is it cut short?")
    if all(map(_NUMBER.fullmatch, vectors)):
        raise InputError(f"{path} has numbers, but no words: {EXPECTED}")
    return list(vectors), np.stack(list(vectors.values()))


def _rows(lines: Iterator[str]) -> Rows:
    """Yield the number and the cells of each line that has any. Other blanks than spaces and tabs belong to words."""
    for number, line in enumerate(lines, 1):
        if cells := list(filter(None, line.rstrip("\r\n").replace("\t", " ").split(" "))):
            yield number, cells


def _header(rows: Rows, path: Source) -> tuple[int, int, Rows]:
    """Return the number of vectors that a header promises or else 0, their size, and the rows that hold them."""
    promised, size, first = 0, 0, next(rows, None)
    if first and len(first[1]) == 2 and all(map(str.isdecimal, first[1])):
        (promised, size), first = map(int, first[1]), next(rows, None)
    if first is None:
        raise InputError(f"{path} holds no word vectors")
    size = size or len(first[1]) - 1
    if size < 2:
        raise InputError(f"{path}, line {first[0]}: {EXPECTED}, got {' '.join(first[1])!r:.60}")
    if size > MOST_DIMENSIONS:
        raise InputError(f"{path}: vectors of {size:,} numbers are past the limit of {MOST_DIMENSIONS:,}")
    return promised, size, chain([first], rows)


def _vector(cells: list[str], size: int, place: str) -> NDArray:
    """A word may hold spaces, as a few of GloVe's do, unless what follows the last is a number."""
    if len(cells) <= size or (len(cells) > size + 1 and _NUMBER.fullmatch(cells[-size - 1])):
        raise InputError(f"{place}: {len(cells) - 1} numbers after {cells[0]!r:.40}, but the vectors have {size}")
    try:
        with np.errstate(over="ignore"):
            vector = np.array(cells[-size:], np.float32)
    except ValueError as error:
        raise InputError(f"{place}: {EXPECTED} ({error!s:.80})") from None
    if not np.isfinite(vector).all():
        raise InputError(f"{place}: the vector of {cells[0]!r:.40} holds NaN or infinity")
    return vector
