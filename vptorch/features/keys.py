"""From text to 64-bit feature keys, with no string per token.

Each distinct word is transformed and hashed once. A feature's key is its template's seed plus a multiple of each
atom's hash, the same in every process. Two of a million features collide with a chance of about 3 in 100 million.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from vptorch.data.text import Column
from vptorch.errors import InputError
from vptorch.features.templates import Source, Template, View
from vptorch.features.transforms import Transform, transform_named
from vptorch.jit.threads import at, kernel

CHUNK_KEYS = 1 << 17  # keys are made in pieces that stay in cache
BLANK = "\0blank"  # every view's value outside the sentence


def hashes(strings: Iterable[str]) -> NDArray:
    return np.frombuffer(b"".join(map(xxh3_64_digest, map(str.encode, strings))), ">i8").astype(np.int64)


_BLANK_HASH = hashes([BLANK])[0]


@kernel
def _keys(
    hashed: NDArray, lead: int, first: int, count: int, bounds: NDArray, atoms: NDArray, seeds: NDArray
) -> NDArray:
    """Keys (templates, count) from token `first` on. `hashed` (views, tokens) begins `lead` tokens before it."""
    behind, ahead = np.empty(count, np.int64), np.empty(count, np.int64)  # the offsets that stay within the sentence
    sentence, keys = 0, np.empty((len(seeds), count), np.int64)
    for token in range(count):
        while bounds[sentence + 1] <= first + token:
            sentence += 1
        behind[token], ahead[token] = bounds[sentence] - first - token, bounds[sentence + 1] - first - token
    for slot in range(len(seeds)):
        for token in range(count):
            keys[slot, token] = seeds[slot]
    for atom in range(len(atoms)):
        slot, view, offset, factor = atoms[atom, 0], atoms[atom, 1], atoms[atom, 2], atoms[atom, 3]
        for token in range(count):
            inside = (behind[token] <= offset) & (offset < ahead[token])
            keys[at(slot), token] += factor * (hashed[at(view), at(lead + token + offset)] if inside else _BLANK_HASH)
    return keys


class Keys:
    """Computes the keys of `templates`. `own` are the user's transforms."""

    def __init__(self, templates: Sequence[Template], own: Mapping[str, Transform]) -> None:
        self.templates, self.own = list(templates), own
        #: Per atom: its template, its rank there, its view and its offset.
        self.atoms = [
            (slot, rank, *atom) for slot, template in enumerate(templates) for rank, atom in enumerate(template.atoms)
        ]
        self.views = sorted({view for _, _, view, _ in self.atoms})
        self.sources: dict[Source, list[View]] = {}
        for view in self.views:
            self.sources.setdefault(view.source, []).append(view)
        self.reach = max((abs(offset) for *_, offset in self.atoms), default=0)
        self.arity = max((len(template.atoms) for template in templates), default=0)
        self._seeds = hashes(template.identity for template in templates)
        self._factors = hashes(f"{templates[slot].identity} {rank}" for slot, rank, *_ in self.atoms) | 1
        table = [(slot, self.views.index(view), offset) for slot, _, view, offset in self.atoms]
        self._table = np.column_stack([np.array(table, np.int64).reshape(-1, 3), self._factors])

    def values(self, views: Sequence[View], words: list[str]) -> list[list[str]]:
        """Each view's value of each word. Views that begin with the same transforms share them."""
        known: dict[tuple[str, ...], list[str]] = {(): words}
        for view in views:
            for names in (view.transforms[: depth + 1] for depth in range(len(view.transforms))):
                if names not in known:
                    known[names] = list(map(self._transform(names[-1]), known[names[:-1]]))
        return [known[view.transforms] for view in views]

    def _transform(self, name: str) -> Any:
        return self.own.get(name) or transform_named(name)

    def __call__(self, columns: Mapping[Source, Column], offsets: NDArray) -> Iterator[tuple[int, NDArray]]:
        """The first token of each chunk, and its keys (templates, tokens)."""
        sizes = {len(column.codes) for column in columns.values()}
        if offsets[0] != 0 or (offsets[1:] < offsets[:-1]).any() or sizes - {offsets[-1]}:  # the kernel trusts them
            raise InputError(f"the sentences' bounds do not fit their columns of {sorted(sizes)} tokens")
        tables = [
            (np.stack(list(map(hashes, self.values(views, columns[source].values)))), columns[source].codes)
            for source, views in self.sources.items()
        ]
        size = max(64, CHUNK_KEYS // max(1, len(self.templates)))
        for first in range(0, offsets[-1], size):
            lead, count = min(first, self.reach), min(size, offsets[-1] - first)
            near = slice(first - lead, first + count + self.reach)
            hashed = np.concatenate([table.take(codes[near], 1) for table, codes in tables] or [self._table[:0]])
            bounds = offsets[offsets.searchsorted(first, "right") - 1 :]
            yield first, _keys(hashed, lead, first, count, bounds, self._table, self._seeds)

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
        return [(view.source.column, list(map(self._transform, view.transforms))) for view in self.views]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_chains"}

    def of_sentence(self, packed: bytes, offsets: NDArray) -> NDArray:
        """Keys (templates, tokens) from `of_token` for each token of one sentence."""
        hashed = np.frombuffer(packed, "<i8").reshape(-1, len(self.views)).T.copy()
        return _keys(hashed, 0, 0, hashed.shape[1], offsets, self._table, self._seeds)

    def of_origins(self, slots: NDArray, origins: NDArray, words: list[str]) -> NDArray:
        """The keys of features given by template, and by the `words` that their atoms read (features, arity)."""
        keys = self._seeds[slots]
        members = [np.flatnonzero(slots == slot) for slot in range(len(self.templates))]
        for view in self.views:
            atoms = [
                (members[slot], origins[members[slot], rank], factor)
                for (slot, rank, seen, _), factor in zip(self.atoms, self._factors, strict=True)
                if seen == view
            ]
            read = np.bincount(np.concatenate([numbers for _, numbers, _ in atoms]), minlength=1)
            needed, table = np.flatnonzero(read[1:]) + 1, np.full(len(words), _BLANK_HASH)  # word 0 is the blank
            table[needed] = hashes(self.values([view], [words[word] for word in needed.tolist()])[0])
            for features, numbers, factor in atoms:
                keys[features] += table[numbers] * factor
        return keys
