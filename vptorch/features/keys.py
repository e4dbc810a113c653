"""From text to 64-bit feature keys, with no string per token.

Each distinct word is transformed and hashed once. A feature's key is its template's seed plus a multiple of each
atom's hash, the same in every process. Two of a million features collide with a chance of about 3 in 100 million.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_digest

from vptorch.data.packing import owner_of
from vptorch.errors import InputError
from vptorch.features.lexicons import Function
from vptorch.features.templates import ColumnRef, Template, View
from vptorch.features.transforms import Transform, transform_named
from vptorch.features.views import Viewed, Views, hashes
from vptorch.jit.threads import at, kernel

CHUNK_KEYS = 1 << 17  # keys are made in pieces that stay in cache
BLANK = "\0blank"  # every view's value outside the sentence
_ODD = np.int64(-0x40A7B892E31B1A47)


def extended(keys: NDArray, hashed: NDArray) -> NDArray:
    """Return the keys of sequences that have `keys` so far, and go on with values of these hashes."""
    keys = (keys ^ (keys >> 29)) * _ODD
    return keys + hashed


_BLANK_HASH = hashes([BLANK])[0]


@kernel
def _keys(
    hashed: NDArray, lead: int, first: int, count: int, bounds: NDArray, atoms: NDArray, seeds: NDArray
) -> NDArray:
    """Return the keys (templates, count) of the tokens from `first` on.

    `hashed` (views, tokens) begins `lead` tokens before `first`, and `bounds` are the sentences' offsets. A row of
    `atoms` holds a template, a view, an offset and a factor.
    """
    behind, ahead = np.empty(count, np.int64), np.empty(count, np.int64)  # the offsets that stay within the sentence
    sentence, keys = 0, np.empty((len(seeds), count), np.int64)
    for token in range(count):
        while bounds[sentence + 1] <= first + token:
            sentence += 1
        behind[token], ahead[token] = bounds[sentence] - first - token, bounds[sentence + 1] - first - token
    for template in range(len(seeds)):
        for token in range(count):
            keys[template, token] = seeds[template]
    for atom in range(len(atoms)):
        template, view, offset, factor = atoms[atom, 0], atoms[atom, 1], atoms[atom, 2], atoms[atom, 3]
        for token in range(count):
            inside = (behind[token] <= offset) & (offset < ahead[token])
            keys[at(template), token] += factor * (
                hashed[at(view), at(lead + token + offset)] if inside else _BLANK_HASH
            )
    return keys


class Atom(NamedTuple):
    """A `view` at an `offset` from the token, with the index of its `template` and its `position` there."""

    template: int
    position: int
    view: View
    offset: int


class Keys:
    """Computes the keys of `templates`. `own` are the user's transforms.

    Attributes:
        atoms: The atoms of all templates.
        views: Their distinct views, sorted.
        views_of: The same views, by the column that they read.
        reach: The largest distance from a token to an atom.
        arity: The most atoms that a template has.
    """

    def __init__(self, templates: Sequence[Template], own: Mapping[str, Transform]) -> None:
        self.templates, self.own = list(templates), own
        self.atoms = [
            Atom(index, position, view, offset)
            for index, template in enumerate(templates)
            for position, (view, offset) in enumerate(template.atoms)
        ]
        self.views = sorted({atom.view for atom in self.atoms})
        self.views_of: dict[ColumnRef, list[View]] = {}
        for view in self.views:
            self.views_of.setdefault(view.ref, []).append(view)
        self.reach = max((abs(atom.offset) for atom in self.atoms), default=0)
        self.arity = max((len(template.atoms) for template in templates), default=0)
        self._seeds = hashes(template.identity for template in templates)
        self._factors = hashes(f"{templates[atom.template].identity} {atom.position}" for atom in self.atoms) | 1
        rows = [(atom.template, self.views.index(atom.view), atom.offset) for atom in self.atoms]
        self._atom_rows = np.column_stack([np.array(rows, np.int64).reshape(-1, 3), self._factors])

    def _transform(self, name: str) -> Any:
        return self.own.get(name) or transform_named(name)

    def __call__(self, columns: Mapping[ColumnRef, Viewed], offsets: NDArray) -> Iterator[tuple[int, NDArray]]:
        """Yield the first token of each chunk, and its keys (templates, tokens)."""
        sizes = {len(column.codes) for column in columns.values()}
        if offsets[0] != 0 or (offsets[1:] < offsets[:-1]).any() or sizes - {offsets[-1]}:  # the kernel trusts them
            raise InputError(f"the sentences' bounds do not fit their columns of {sorted(sizes)} tokens")
        tables = [(columns[view.ref].views.hashed(view.transforms), columns[view.ref].codes) for view in self.views]
        size = max(64, CHUNK_KEYS // max(1, len(self.templates)))
        for first in range(0, offsets[-1], size):
            lead, count = min(first, self.reach), min(size, offsets[-1] - first)
            near = slice(first - lead, first + count + self.reach)
            hashed = np.empty((len(tables), min(near.stop, offsets[-1]) - near.start), np.int64)
            for row, (table, codes) in zip(hashed, tables, strict=True):
                table.take(codes[near], out=row, mode="wrap")  # the default mode would buffer `out`
            bounds = offsets[owner_of(offsets, first) :]
            yield first, _keys(hashed, lead, first, count, bounds, self._atom_rows, self._seeds)

    def of_words(self, views: Views) -> NDArray:
        """Return the keys (templates, words + 1) where all atoms read each word in turn, and last the blank."""
        count = len(views.words) + 1
        hashed, atoms = np.full((len(self.views), count), _BLANK_HASH), self._atom_rows.copy()
        for row, view in zip(hashed, self.views, strict=True):
            row[:-1] = views.hashed(view.transforms)
        atoms[:, 2] = 0
        return _keys(hashed, 0, 0, count, np.array([0, count]), atoms, self._seeds)

    def of_token(self, cells: Sequence[str]) -> bytes:
        """Return the hashes of one token's views, packed as little-endian integers."""
        values = []
        for column, transforms in self._chains:
            value = cells[column]
            for transform in transforms:
                value = transform(value)
            values.append(xxh3_64_digest(value.encode())[::-1])
        return b"".join(values)

    @cached_property
    def _chains(self) -> list[tuple[int, list[Any]]]:
        """Each view's column and transforms. Some are lambdas, so pickles leave this out."""
        return [(view.ref.column, list(map(self._transform, view.transforms))) for view in self.views]

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_chains"}

    def of_sentence(self, packed: bytes, offsets: NDArray) -> NDArray:
        """Return keys (templates, tokens) from `of_token` for each token of one sentence."""
        hashed = np.frombuffer(packed, "<i8").reshape(-1, len(self.views)).T.copy()
        return _keys(hashed, 0, 0, hashed.shape[1], offsets, self._atom_rows, self._seeds)

    def of_origins(self, template_of: NDArray, origins: NDArray, words: list[str]) -> NDArray:
        """Return the keys of features, given their templates and the `words` that their atoms read.

        `template_of` is (features,), and `origins` (features, arity) index `words`, of which the first is the blank.
        """
        keys, every_word = self._seeds[template_of], Views(words[1:], self.own)
        features_of = [np.flatnonzero(template_of == index) for index in range(len(self.templates))]
        for view in self.views:
            reads = [
                (features_of[atom.template], origins[features_of[atom.template], atom.position], factor)
                for atom, factor in zip(self.atoms, self._factors, strict=True)
                if atom.view == view
            ]
            hashed = np.full(len(words), _BLANK_HASH)
            if not any(isinstance(self.own.get(name), Function) for name in view.transforms):
                hashed[1:] = every_word.hashed(view.transforms)
            else:  # a function of the user's gets only the words that it has had
                needed = np.setdiff1d(np.concatenate([read for _, read, _ in reads]), [0])
                hashed[needed] = Views([words[word] for word in needed.tolist()], self.own).hashed(view.transforms)
            for features, read, factor in reads:
                keys[features] += hashed[read] * factor
        return keys
