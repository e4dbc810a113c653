"""From text to 64-bit feature keys, with no string per token.

Each distinct word is transformed and hashed once. A feature's key is its template's seed plus a multiple of each
atom's hash, the same in every process. Two of a million features collide with a chance of about 3 in 100 million.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest, xxh3_64_intdigest

from vptorch.data.text import Text
from vptorch.features.templates import Template, View
from vptorch.features.transforms import Transform, transform_named
from vptorch.ops.threads import kernel

CHUNK_ATOMS = 1 << 18  # keys are made in pieces that stay in cache
BLANK = "\0blank"  # every view's value outside the sentence


def hashes(strings: Iterable[str]) -> NDArray:
    return np.fromiter(map(xxh3_64_intdigest, map(str.encode, strings)), np.uint64).view(np.int64)


@kernel
def _sentence_keys(hashes: NDArray, atoms: NDArray, seeds: NDArray, blank: int) -> NDArray:
    """`Keys.__call__` for one sentence, without the fixed cost of a dozen array operations."""
    length = len(hashes)
    keys = seeds.repeat(length).reshape(len(seeds), length)
    for atom in range(len(atoms)):
        slot, view, offset, factor = atoms[atom]
        for token in range(length):
            keys[slot, token] += factor * (hashes[token + offset, view] if 0 <= token + offset < length else blank)
    return keys


class Keys:
    """Computes the keys of `templates`. `own` are the user's transforms."""

    def __init__(self, templates: Sequence[Template], own: Mapping[str, Transform]) -> None:
        self.templates, self.own = list(templates), own
        atoms = [
            (slot, rank, *atom) for slot, template in enumerate(templates) for rank, atom in enumerate(template.atoms)
        ]
        self.views = sorted({view for _, _, view, _ in atoms})
        self.reach = max((abs(offset) for *_, offset in atoms), default=0)
        self.arity = max((len(template.atoms) for template in templates), default=0)
        # Per atom: its template, its rank there, its view and its offset.
        table = [(slot, rank, self.views.index(view), offset) for slot, rank, view, offset in atoms]
        self.slots, self.ranks, self.atom_views, self.offsets = np.array(table, np.int64).reshape(-1, 4).T.copy()
        self._seeds = hashes(template.identity for template in templates)[:, None]
        self._factors = hashes(f"{templates[slot].identity} {rank}" for slot, rank, *_ in atoms)[:, None] | 1
        columns = [view.column for view in self.views]
        self._columns = {
            column: slice(columns.index(column), columns.index(column) + columns.count(column)) for column in columns
        }
        self._atoms = np.stack([self.slots, self.atom_views, self.offsets, self._factors[:, 0]], 1)

    def values(self, views: Sequence[View], words: list[str]) -> list[list[str]]:
        """Each view's value of each word. Views that begin with the same transforms share them."""
        known: dict[tuple[str, ...], list[str]] = {(): words}
        for names in dict.fromkeys(
            view.transforms[:depth] for view in views for depth in range(1, len(view.transforms) + 1)
        ):
            known[names] = list(map(self._transform(names[-1]), known[names[:-1]]))
        return [known[view.transforms] for view in views]

    def _transform(self, name: str) -> Any:
        return self.own.get(name) or transform_named(name)

    def _hashed(self, column: int, words: list[str]) -> NDArray:
        """(views of the column, words)."""
        return np.stack(list(map(hashes, self.values(self.views[self._columns[column]], words))))

    def of_token(self, cells: Sequence[str]) -> bytes:
        """The hashes of one token's views, packed."""
        values = []
        for column, transforms in self._chains:
            value = cells[column]
            for transform in transforms:
                value = transform(value)
            values.append(xxh3_64_digest(value.encode())[::-1])
        return b"".join(values)

    @cached_property
    def _chains(self) -> list[tuple[int, list[Any]]]:
        return [(view.column, list(map(self._transform, view.transforms))) for view in self.views]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_chains"}

    def of_sentence(self, hashes: NDArray) -> NDArray:
        """Keys (templates, tokens) from the hashes (tokens, views) of one sentence."""
        return _sentence_keys(hashes, self._atoms, self._seeds, _BLANK_HASH)

    def __call__(self, text: Text) -> Iterator[tuple[int, NDArray]]:
        """The first token of each chunk, and its keys (templates, tokens)."""
        offsets, reach = text.offsets.numpy(), self.reach
        if not offsets[-1]:
            return
        # The tokens lie in a stream with `reach` blanks around each sentence, so that an offset is a plain shift.
        places = np.arange(offsets[-1]) + np.repeat(np.arange(len(text)) * reach, offsets[1:] - offsets[:-1])
        tables = {column: self._hashed(column, text.columns[column].values) for column in self._columns}

        size = max(64, CHUNK_ATOMS // max(1, len(self.slots)))
        for first in range(0, len(places), size):
            chunk = places[first : first + size] - places[first]
            length = chunk[-1] + 1
            near = slice(*places.searchsorted([places[first] - reach, places[first] + length + reach]))
            stream, spots = (
                np.full((len(self.views), length + 2 * reach), _BLANK_HASH),
                places[near] - places[first] + reach,
            )
            for column, views in self._columns.items():
                stream[views, spots] = tables[column].take(text.columns[column].codes.numpy()[near], 1)
            shifted = np.ndarray((len(stream), 2 * reach + 1, length), np.int64, stream, 0, (stream.strides[0], 8, 8))
            keys = self._combined(shifted)
            yield first, keys if length == len(chunk) else keys.take(chunk, 1)

    def _combined(self, shifted: NDArray) -> NDArray:
        """Keys (templates, tokens) from the hashes at every shift (views, shifts, tokens)."""
        keys = self._seeds.repeat(shifted.shape[2], 1)
        for slot, view, offset, factor in self._atoms.tolist():
            keys[slot] += shifted[view, offset + self.reach] * factor
        return keys

    def of_origins(self, slots: NDArray, origins: NDArray, words: list[str]) -> NDArray:
        """The keys of features given by template, and by the `words` that their atoms read (features, arity)."""
        keys = self._seeds[slots, 0]
        members = [np.flatnonzero(slots == slot) for slot in range(len(self.templates))]
        for number, view in enumerate(self.views):
            atoms = np.flatnonzero(self.atom_views == number)
            read = [origins[members[self.slots[atom]], self.ranks[atom]] for atom in atoms]
            needed = np.flatnonzero(np.bincount(np.concatenate(read), minlength=1)[1:]) + 1  # word 0 is the blank
            table = np.full(len(words), _BLANK_HASH)
            table[needed] = hashes(self.values([view], [words[word] for word in needed.tolist()])[0])
            for atom, numbers in zip(atoms, read, strict=True):
                keys[members[self.slots[atom]]] += table[numbers] * self._factors[atom]
        return keys


_BLANK_HASH = hashes([BLANK])[0]
