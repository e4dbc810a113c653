"""Tokens that name their own features, as sklearn-crfsuite's do."""

import math
from collections.abc import Iterator, Mapping
from itertools import chain, repeat
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np
import torch

from vptorch.data.text import Attributes, Column, Text
from vptorch.errors import InputError
from vptorch.ops.packing import offsets_of

ONE_KIND = "tokens must all be strings, all tuples of equal length, or all feature dicts"
LARGEST = 1e30  # of feature values and weights, which must fit in float32


def _items(token: Any, prefix: str = "") -> Iterator[tuple[Any, Any]]:
    """Flat (name, value) pairs: a nested dict or list puts its key before its names."""
    for key, value in token.items() if isinstance(token, Mapping) else zip(token, repeat(1)):
        name = f"{prefix}{key}" if prefix else key
        if isinstance(value, Mapping | list | set | tuple):
            yield from _items(value, f"{name}:")
        else:
            yield name, value


def _pairs(tokens: list[Any]) -> tuple[Column, list[int]]:
    """Each distinct (name, value) is then interpreted once."""
    try:
        pairs = Column.of(chain.from_iterable(map(dict.items, tokens)))
        if not any(issubclass(kind, tuple) for kind in set(map(type, map(itemgetter(1), pairs.values)))):
            return pairs, list(map(len, tokens))
    except TypeError:  # lists of names, or nested values
        pass
    if all(isinstance(token, list) for token in tokens):
        names = Column.of(chain.from_iterable(tokens))
        return Column([(name, 1) for name in names.values], names.codes), list(map(len, tokens))
    flat = [list(_items(token)) for token in tokens]
    return Column.of(chain.from_iterable(flat)), list(map(len, flat))


def attributes_of(tokens: list[Any], text: Text) -> Attributes:
    """As sklearn-crfsuite reads them: {"w": "a"} is the feature "w:a", and a number or a boolean is a value."""
    if not all(issubclass(kind, Mapping | set | list) for kind in set(map(type, tokens))):
        odd = next(at for at, token in enumerate(tokens) if not isinstance(token, Mapping | set | list))
        raise InputError(f"{text.locate(odd)} is {tokens[odd]!r:.60}; {ONE_KIND}")
    try:
        pairs, lengths = _pairs(tokens)
    except TypeError as error:
        raise InputError(f"a feature's value must be a string, a number, or a dict or list of them ({error})") from None
    offsets = offsets_of(torch.tensor(lengths, dtype=torch.int64))
    names, values = [], np.ones(len(pairs.values), np.float32)
    for pair in pairs.values:
        try:
            names.append(":".join(pair))
        except TypeError:
            name, value = pair
            if not (isinstance(name, str) and isinstance(value, Real | np.bool_) and math.fabs(value) < LARGEST):
                token = int(torch.searchsorted(offsets, pairs.first(pair), right=True)) - 1
                raise InputError(
                    f"{text.locate(token)}: feature {name!r:.60} is {value!r:.60}; it needs a string for a name, and a "
                    "string or a finite number for a value"
                ) from None
            values[len(names)] = value
            names.append(name)
    return Attributes(Column(names, pairs.codes), torch.from_numpy(values).index_select(0, pairs.codes), offsets)
