"""Tokens that name their own features, as sklearn-crfsuite's do."""

import math
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, repeat
from numbers import Real
from operator import itemgetter
from typing import Any

import numpy as np

from vptorch.data.packing import offsets_of, owner_of
from vptorch.data.text import Attributes, Column, Text
from vptorch.errors import InputError

ONE_KIND = "tokens must all be strings, all tuples of equal length, or all feature dicts"
NUMBERS = "Pass a token's embedding in `vectors`, or give each number a name of its own"
LARGEST = 1e30  # of feature values and weights, which must fit in float32


def _items(token: Any, prefix: str = "") -> Iterator[tuple[Any, Any]]:
    """Yield flat (name, value) pairs: a nested dict or list puts its key before its names."""
    items = token.items() if isinstance(token, Mapping) else zip(token, repeat(1))
    for key, value in items:
        name = f"{prefix}{key}" if prefix else key
        if isinstance(value, Mapping | list | set | tuple):
            yield from _items(value, f"{name}:")
        else:
            yield name, value


def _check_lists(token: Any, place: Callable[[], str]) -> None:
    """Refuse a list that holds numbers, which would pass for names, and lose their order and their size."""
    if not isinstance(token, Mapping):
        return
    for name, value in token.items():
        if isinstance(value, list | set | tuple) and not all(isinstance(member, str) for member in value):
            raise InputError(f"{place()}: feature {name!r:.60} is {value!r:.60}, but a list must hold names. {NUMBERS}")
        _check_lists(value, place)


def _pairs(tokens: list[Any], text: Text) -> tuple[Column, list[int]]:
    """Return the tokens' (name, value) pairs, so that each distinct one is interpreted once, and how many each has."""
    types = set(map(type, tokens))  # a subclass may have a length other than its number of members
    if types <= {dict, defaultdict, OrderedDict, Counter}:
        with suppress(TypeError):  # nested values
            pairs = Column.of(chain.from_iterable(map(dict.items, tokens)))
            if not any(issubclass(cls, tuple) for cls in set(map(type, map(itemgetter(1), pairs.values)))):
                return pairs, list(map(len, tokens))
    if types == {list}:
        names = Column.of(chain.from_iterable(tokens))
        return Column([(name, 1) for name in names.values], names.codes), list(map(len, tokens))
    if text.tags is not None:  # a saved model may know such names, so prediction takes them
        for at, token in enumerate(tokens):
            _check_lists(token, partial(text.locate, at))
    flat = [list(_items(token)) for token in tokens]
    return Column.of(chain.from_iterable(flat)), list(map(len, flat))


def attributes_of(tokens: list[Any], text: Text) -> Attributes:
    """Return the tokens' features as sklearn-crfsuite reads them. `text` locates faults.

    {"w": "a"} is the feature "w:a", and a number or a boolean is a value.
    """
    if not all(issubclass(cls, Mapping | set | list) for cls in set(map(type, tokens))):
        odd = next(at for at, token in enumerate(tokens) if not isinstance(token, Mapping | set | list))
        raise InputError(f"{text.locate(odd)} is {tokens[odd]!r:.60}; {ONE_KIND}")
    try:
        pairs, lengths = _pairs(tokens, text)
    except TypeError as error:
        raise InputError(
            f"a feature's value must be a string, a number, a dict or a list of names ({error}). {NUMBERS}"
        ) from None
    offsets = offsets_of(lengths)
    names, values = [], np.ones(len(pairs.values), np.float32)
    for pair in pairs.values:
        try:
            names.append(":".join(pair))
        except TypeError:
            name, value = pair
            if not (isinstance(name, str) and isinstance(value, Real | np.bool_) and math.fabs(value) < LARGEST):
                token = owner_of(offsets, pairs.first(pair))
                raise InputError(
                    f"{text.locate(token)}: feature {name!r:.60} is {value!r:.60}; it needs a string for a name, and a "
                    "string or a finite number for a value"
                ) from None
            values[len(names)] = value
            names.append(name)
    return Attributes(Column(names, pairs.codes), values.take(pairs.codes), offsets)
