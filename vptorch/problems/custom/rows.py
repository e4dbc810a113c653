"""From the features of a user's factors to rows of the weight table. Row 0 stands for no feature, or an unknown one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vptorch.data.attributes import attributes_of
from vptorch.data.packing import offsets_of, owner_of
from vptorch.data.text import Places, Text
from vptorch.errors import InputError
from vptorch.features.featurizer import AttributeFeaturizer, hashed_rows
from vptorch.features.vocabulary import Vocabulary
from vptorch.ops import packing
from vptorch.ops.matrices import Bags, Matrix, Sparse

_SPREAD = np.uint64(0x9E3779B97F4A7C15)  # odd, so that no two keys become one


@dataclass(frozen=True)
class _FactorPlaces(Places):
    """Names a factor in a message. The piece begins at example `first`."""

    first: int = 0

    def name(self, offsets: NDArray, token: int) -> str:
        example = owner_of(offsets, token)
        return f"example {self.first + example}, factor {token - offsets[example]}"


class NamedRows:
    """For features that have names, which are read as a tagger's feature dicts are."""

    form = "names"
    piece_factors = 100_000  # the names of so many factors are held at once

    def __init__(self, table_size: int | None, scales_values: bool) -> None:
        self.featurizer: Any = AttributeFeaturizer(table_size, scales_values)

    def __len__(self) -> int:
        return len(self.featurizer)

    def matrix(self, features: Sequence[Any], first: int, grow: bool) -> Sparse:
        """Return the rows that examples' factors read, from example `first` on. With `grow`, new features get one."""
        text = Text([], offsets_of(list(map(len, features))), places=_FactorPlaces(first=first))
        factors = [list(own) if isinstance(own, tuple) else own for own in chain.from_iterable(features)]
        for number, own in enumerate(factors):
            if not isinstance(own, Mapping | set | list):
                raise InputError(f"{text.locate(number)}: its features must be a list or a dict, got {own!r:.60}")
        rows = self.featurizer(Text([], text.offsets, attributes=attributes_of(factors, text)), grow)
        return Sparse(*map(torch.from_numpy, rows))

    def joined(self, pieces: list[Any]) -> Matrix:
        offsets = packing.offsets_of(torch.cat([piece.offsets.diff() for piece in pieces]))
        ids, values = torch.cat([piece.ids for piece in pieces]), torch.cat([piece.values for piece in pieces])
        return Sparse(ids, values, offsets).simplified()

    def keep(self, rows: NDArray) -> None:
        self.featurizer = self.featurizer.keeping(rows)

    def names(self, rows: list[int]) -> list[str]:
        return self.featurizer.names(rows)

    def state(self) -> dict[str, NDArray]:
        return self.featurizer.state()

    def restore(self, arrays: dict[str, NDArray]) -> None:
        self.featurizer.restore(arrays)


class KeyedRows:
    """For integer keys. Each has a row of its own or, with a `table_size`, is hashed into that many."""

    form = "keys"
    piece_factors = 20_000

    def __init__(self, table_size: int | None, scales_values: bool) -> None:
        self.table_size, self.vocabulary = table_size, Vocabulary()

    def __len__(self) -> int:
        return len(self.vocabulary) if self.table_size is None else self.table_size + 1

    def matrix(self, features: Sequence[Any], first: int, grow: bool) -> Bags:
        """See `NamedRows.matrix`. Each example's features are keys (factors, slots)."""
        return _stacked([self._rows(keys, grow) for keys in features if len(keys)])

    def _rows(self, keys: NDArray, grow: bool) -> NDArray:
        mixed = keys.astype(np.uint64, order="C")  # users' keys may be small numbers, which would crowd one corner
        mixed ^= mixed >> np.uint64(32)
        mixed *= _SPREAD
        if self.table_size is not None:
            return np.where(keys != 0, hashed_rows(mixed, self.table_size).astype(np.int32), 0)
        rows = np.empty((keys.size, 1), np.int32)
        (self.vocabulary.add if grow else self.vocabulary.look_up)(mixed.view(np.int64).reshape(1, -1), rows)
        return rows.reshape(keys.shape)

    def joined(self, pieces: list[Any]) -> Matrix:
        """It empties `pieces` as it goes, so that the corpus is never held twice."""
        arrays = [piece.ids.numpy() for piece in pieces]
        pieces.clear()
        return _stacked(arrays)

    def keep(self, rows: NDArray) -> None:
        self.vocabulary = Vocabulary(self.vocabulary.keys[rows[1:] - 1])

    def names(self, rows: list[int]) -> list[str]:
        return [f"row {row}" for row in rows]

    def state(self) -> dict[str, NDArray]:
        return {"keys": self.vocabulary.keys.copy()}

    def restore(self, arrays: dict[str, NDArray]) -> None:
        self.vocabulary = Vocabulary(arrays["keys"])


def _stacked(arrays: list[NDArray]) -> Bags:
    """Return arrays (factors, slots) below each other, padded to the most slots. The list is left empty."""
    stop = sum(map(len, arrays))
    ids = np.zeros((stop, max((array.shape[1] for array in arrays), default=0)), np.int32)
    while arrays:
        array = arrays.pop()
        ids[stop - len(array) : stop, : array.shape[1]] = array
        stop -= len(array)
    return Bags(torch.from_numpy(ids))
