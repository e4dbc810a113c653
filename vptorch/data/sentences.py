"""From sentences as Python lists to `Text`, with checks that name the place of a fault."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from operator import itemgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vptorch.data.attributes import LARGEST, ONE_KIND, attributes_of
from vptorch.data.text import UNKNOWN, Column, Text, is_text
from vptorch.errors import InputError

Token = str | Sequence[str] | Mapping[str, Any]
Sentences = Iterable[Sequence[Token]]
Tags = Iterable[Sequence[str | None]]


def text_of(
    X: Sentences,
    y: Tags | None = None,
    vectors: Any = None,
    weights: Any = None,
    *,
    forced: Tags | None = None,
    list_columns: bool = False,
) -> Text:
    """A token is a word, a tuple of columns, or features: a dict, or a list of names unless `list_columns`."""
    sentences = _sequences(X, "X", "tokens")
    lengths = list(map(len, sentences))
    text = Text([], torch.from_numpy(np.fromiter(accumulate(lengths, initial=0), np.int64)))
    tokens = _flat(sentences)
    if tokens and isinstance(tokens[0], (Mapping, set) if list_columns else (Mapping, set, list)):
        text = replace(text, attributes=attributes_of(tokens, text))
    else:
        text = Text(_columns(tokens, text), text.offsets)

    def tags(rows: Tags | None, name: str) -> Column | None:
        return None if rows is None else _strings(_flat(_aligned(rows, name, "tags", lengths)), text.locate, "tag")

    text = replace(text, tags=tags(y, "y"), forced=tags(forced, "forced"))
    if vectors is not None:
        text = replace(text, vectors=_vectors(_aligned(vectors, "vectors", "vectors", lengths), text))
    if weights is not None:
        text = replace(text, weights=_weights(weights, len(text)))
    return text


def _flat(rows: list[Any]) -> list[Any]:
    cells: list[Any] = []
    for row in rows:  # quicker than `chain`, which takes them one by one
        cells.extend(row)
    return cells


def _sequences(rows: Any, name: str, items: str) -> list[Any]:
    if isinstance(rows, str) or not isinstance(rows, Iterable):
        raise InputError(f"{name} must be a list of sentences, each a list of {items}; got {rows!r:.60}")
    rows = list(rows)
    if not set(map(type, rows)) <= {list, tuple}:
        for number, row in enumerate(rows):
            if isinstance(row, str | bytes | dict) or not hasattr(row, "__len__"):
                raise InputError(f"{name}: sentence {number} must be a list of {items}, got {row!r:.60}")
    return rows


def _aligned(rows: Any, name: str, items: str, lengths: list[int]) -> list[Any]:
    rows = _sequences(rows, name, items)
    if len(rows) != len(lengths):
        raise InputError(f"X has {len(lengths)} sentences but {name} has {len(rows)}")
    for number, (length, row) in enumerate(zip(lengths, rows, strict=True)):
        if length != len(row):
            raise InputError(f"sentence {number} has {length} tokens but {len(row)} {items}")
    return rows


def _columns(tokens: list[Any], text: Text) -> list[Column]:
    """Each distinct token is checked and split once."""
    try:
        distinct = Column.of(tokens)
    except TypeError:  # lists and arrays
        distinct = Column(tokens, torch.arange(len(tokens)))
    values, rows = distinct.values, (tuple, list, np.ndarray)
    kinds = set(map(type, values))

    def locate(value: int) -> str:
        return text.locate(int((distinct.codes == value).nonzero()[0]))

    if all(issubclass(kind, str) for kind in kinds):
        parts = [values] if values else []
    elif all(issubclass(kind, rows) for kind in kinds) and set(map(len, values)) == {len(values[0]) or 1}:
        parts = [list(map(itemgetter(number), values)) for number in range(len(values[0]))]
    else:
        widths = [len(token) if isinstance(token, rows) else -isinstance(token, str) for token in values]
        odd = next(index for index, width in enumerate(widths) if not width or width != widths[0])
        raise InputError(f"{locate(odd)} is {values[odd]!r:.60}; {ONE_KIND}")
    return [_strings(cells, locate, "token").picked(distinct.codes) for cells in parts]


def _strings(cells: Any, locate: Callable[[int], str], kind: str) -> Column:
    """Encode tokens or tags. A tag may be None, for unknown."""
    try:
        column = Column.of(cells)
        values = [UNKNOWN if value is None else value for value in column.values] if kind == "tag" else column.values
        "".join(values).encode()
    except (TypeError, UnicodeEncodeError):
        odd = next(at for at, cell in enumerate(cells) if not (is_text(cell) or (cell is None and kind == "tag")))
        raise InputError(f"{locate(odd)}: a {kind} must be a valid string, got {cells[odd]!r:.60}") from None
    return Column(list(map(str, values)), column.codes)


def _vectors(rows: list[Any], text: Text) -> Tensor:
    arrays = {
        at: row if isinstance(row, Tensor) else torch.tensor(np.array(row)) for at, row in enumerate(rows) if len(row)
    }
    size = next(iter(arrays.values())).shape[-1] if arrays else 0
    for number, array in arrays.items():
        if array.shape[1:] != (size,):
            raise InputError(f"vectors: sentence {number} must have shape {len(array), size}, got {tuple(array.shape)}")
    vectors = torch.cat([array.detach().cpu().float() for array in arrays.values()] or [torch.zeros(0, 0)])
    for token in (~vectors.sum(1).isfinite()).nonzero()[:1, 0].tolist():
        raise InputError(f"{text.locate(token)}: its vector holds NaN or infinity")
    return vectors


def _weights(given: Any, sentences: int) -> Tensor:
    weights = torch.from_numpy(np.array(given, np.float32))
    if weights.shape != (sentences,):
        raise InputError(
            f"sample_weight must have one value a sentence, shape {(sentences,)}, got {tuple(weights.shape)}"
        )
    for number in (~((weights >= 0) & (weights < LARGEST))).nonzero()[:1, 0].tolist():
        raise InputError(f"sample_weight[{number}] is {weights[number]}; weights must be finite and not negative")
    if sentences and not weights.any():
        raise InputError("every sample_weight is zero")
    return weights
