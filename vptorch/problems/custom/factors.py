"""Between a user's factors and rows of scores: numbering them, and calling the user's argmax."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.errors import InputError
from vptorch.ops.packing import gather
from vptorch.problems.custom.structure import Structure


@dataclass(frozen=True)
class Example:
    """A user's example `x`, whose factors fill an array of `shape`. Those that are a dict's keys have `numbers`."""

    x: Any
    shape: tuple[int, ...]
    numbers: dict[Any, int] | None = None
    gold: Any = None  # its right output, in an evaluation

    @classmethod
    def of(cls, structure: Structure, x: Any) -> tuple[Example, NDArray | list[Any]]:
        """Return the example, and its factors' features in order: as keys (factors, slots), or as a list."""
        features = structure.features(x)
        if isinstance(features, Mapping):
            numbers = {factor: number for number, factor in enumerate(features)}
            return cls(x, (len(features),), numbers), list(features.values())
        if isinstance(features, list | tuple):
            return cls(x, (len(features),)), list(features)
        if isinstance(features, Tensor):
            features = features.numpy(force=True)
        if not isinstance(features, np.ndarray):
            raise InputError(f"features must return a dict, a list or an array of keys, got {features!r:.60}")
        if features.dtype.kind not in "iu" or features.ndim < 2:
            raise InputError(
                f"an array of features must hold integer keys (*factors, slots), got {features.dtype} {features.shape}"
            )
        example = cls(x, features.shape[:-1])
        return example, features.reshape(example.size, features.shape[-1])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def cells(self, structure: Structure, y: Any) -> NDArray:
        """Return the places (factors of `y`,) of an output's factors in the example's flattened scores."""
        factors = structure.factors(self.x, y)
        if not isinstance(factors, np.ndarray):
            factors = list(factors)
        try:
            return self._cells(factors, structure.labels)
        except (KeyError, TypeError, ValueError):
            pass
        for place, factor in enumerate(factors):
            try:
                self._cells(factors[place : place + 1], structure.labels)
            except (KeyError, TypeError, ValueError):
                raise InputError(f"factors gave {factor!r:.60}, but {self._expected(structure.labels)}") from None
        raise InputError(f"factors gave factors of several forms, but {self._expected(structure.labels)}")

    def _cells(self, factors: Any, labels: Sequence[str] | None) -> NDArray:
        if not len(factors):
            return np.zeros(0, np.int64)
        if isinstance(factors, np.ndarray) and factors.ndim == 2 and self.numbers is None:
            return np.ravel_multi_index(tuple(factors.T), self.shape if labels is None else (*self.shape, len(labels)))
        if labels is None:
            return self._numbered(factors)
        rows, columns = zip(*factors, strict=True)
        return np.ravel_multi_index((self._numbered(rows), columns), (self.size, len(labels)))

    def _numbered(self, factors: Sequence[Any]) -> NDArray:
        if self.numbers is not None:
            return np.array([self.numbers[factor] for factor in factors], np.int64)
        return np.ravel_multi_index(tuple(np.array(factors).reshape(len(factors), -1).T), self.shape)

    def _expected(self, labels: Sequence[str] | None) -> str:
        factor = f"an index into shape {self.shape}" if self.numbers is None else "a key of the features"
        if labels is None:
            return f"a factor must be {factor}"
        return f"each must be a pair of {factor} and a label's number, from 0 to {len(labels) - 1}"

    def laid_out(self, scores: NDArray) -> Any:
        """Return `scores` (factors,) or (factors, labels) as `Structure.argmax` takes them."""
        if self.numbers is None:
            return scores.reshape(*self.shape, *scores.shape[1:])
        return dict(zip(self.numbers, scores.tolist() if scores.ndim == 1 else scores, strict=True))


def is_batched(structure: Structure) -> bool:
    """Return whether the structure defines `argmax_batch`."""
    return type(structure).argmax_batch is not Structure.argmax_batch


def each_scores(examples: Sequence[Example], scores: Tensor, offsets: Tensor) -> Iterable[Any]:
    """Return each example's part of `scores` (factors,) or (factors, labels), as `Structure.argmax` takes it."""
    values = scores.numpy(force=True)
    bounds = pairwise(offsets.tolist())
    return (example.laid_out(values[first:stop]) for example, (first, stop) in zip(examples, bounds, strict=True))


def search_each(structure: Structure, examples: Sequence[Example], scores: Tensor, offsets: Tensor) -> list[Any]:
    """Return the examples' best outputs, by `argmax`. `offsets` divides `scores` (factors,) or (factors, labels)."""
    pairs = zip(examples, each_scores(examples, scores, offsets), strict=True)
    return [structure.argmax(example.x, own) for example, own in pairs]


def search_batched(structure: Structure, examples: Sequence[Example], scores: Tensor, offsets: Tensor) -> list[Any]:
    """Return what `search_each` does, by `argmax_batch`. Sizes in a group differ by less than a factor of two."""
    groups = defaultdict(list)
    for number, example in enumerate(examples):
        groups[len(example.shape), example.size.bit_length()].append(number)
    outputs: list[Any] = [None] * len(examples)
    for members in groups.values():
        rows = gather(offsets, offsets.new_tensor(members))[0]
        padded = _padded(scores[rows], [examples[number].shape for number in members])
        found = structure.argmax_batch([examples[number].x for number in members], padded)
        if len(found) != len(members):
            raise InputError(f"argmax_batch returned {len(found)} outputs for {len(members)} examples")
        for number, output in zip(members, found, strict=True):
            outputs[number] = output
    return outputs


def _padded(scores: Tensor, shapes: list[tuple[int, ...]]) -> Tensor:
    """Return packed `scores` (factors, ...) as (examples, *largest shape, ...), with −inf outside each shape."""
    live = np.zeros((len(shapes), *np.max(shapes, 0)), bool)
    for own, shape in zip(live, shapes, strict=True):
        own[tuple(map(slice, shape))] = True
    padded = scores.new_full((*live.shape, *scores.shape[1:]), -math.inf)
    padded[torch.from_numpy(live).to(scores.device)] = scores
    return padded
