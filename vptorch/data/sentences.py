"""From sentences as Python lists to `Text`, with checks that name the place of a fault."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from itertools import chain, islice
from numbers import Integral
from operator import itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vptorch.data.arrow_sentences import arrow_inputs, arrow_tags
from vptorch.data.attributes import LARGEST, ONE_KIND, attributes_of
from vptorch.data.contents import mostly
from vptorch.data.packing import offsets_of
from vptorch.data.text import UNKNOWN, Column, Text, is_text
from vptorch.errors import InputError

Token = str | Sequence[str] | Mapping[str, Any]
Sentences = Iterable[Sequence[Token]]
Tags = Iterable[Sequence[str | None]]
NAME_THE_TAGS = "Replace numbers by the tags' names, as in [[names[tag] for tag in row] for row in y]"
MOSTLY = 0.9  # if this share of lists have one length, the others are taken for faults
MANY_TOKENS = 2000  # for fewer, a kernel is not worth loading


def text_of(
    X: Sentences,
    y: Tags | None = None,
    vectors: Any = None,
    weights: Any = None,
    *,
    forced: Tags | None = None,
    list_columns: bool | None = None,
) -> Text:
    """Return the sentences as `Text`. A token is a word, a tuple of columns, or features in a dict or a set.

    A list holds columns with `list_columns`, and else the names of features. With None, the lists decide.
    Sentences and tags may also be Arrow's list arrays, or columns of a data set.
    """
    X, encoded = arrow_inputs(X, bool(list_columns))
    sentences = [] if encoded else _sequences(X, "X", "tokens")
    lengths = encoded[1].tolist() if encoded else list(map(len, sentences))
    text = Text([], offsets_of(lengths))

    def tags(rows: Any, name: str) -> Column | None:
        if rows is None:
            return None
        rows, found = arrow_tags(rows)
        if found:
            _check_aligned(found[1].tolist(), name, "tags", lengths)
            return found[0]
        rows = _sequences(rows, name, "tags")
        _check_aligned(list(map(len, rows)), name, "tags", lengths)
        if columns := _plain_columns(rows, text, (str,)):
            return columns[0]
        return _strings(_flat(rows), text.locate, "tag")

    text = replace(text, tags=tags(y, "y"), forced=tags(forced, "forced"))
    if encoded:
        text = replace(text, columns=encoded[0] if text.tokens else [])
    elif columns := _plain_columns(sentences, text, (str, tuple, list) if list_columns else (str, tuple)):
        text = replace(text, columns=columns)
    elif _are_features(tokens := _flat(sentences), list_columns):
        text = replace(text, attributes=attributes_of(tokens, text))
    else:
        text = replace(text, columns=_columns(tokens, text))
    if vectors is not None:
        text = replace(text, vectors=_vectors(vectors, text, lengths))
    if weights is not None:
        text = replace(text, weights=_weights(weights, len(text)))
    return text


def _plain_columns(rows: list[Any], text: Text, kinds: tuple[type, ...]) -> list[Column] | None:
    """Return the columns of many tokens, of which the first is of one of these `kinds`, if all are plain and valid."""
    if text.tokens < MANY_TOKENS or type(next(chain.from_iterable(rows))) not in kinds:
        return None
    from vptorch.data.objects import columns_of  # it imports Numba

    columns = columns_of(rows, text.offsets)
    return columns if columns and all(is_text("".join(column.values)) for column in columns) else None


def _are_features(tokens: list[Any], list_columns: bool | None) -> bool:
    if not tokens:
        return False
    if not isinstance(tokens[0], list):
        return isinstance(tokens[0], Mapping | set)
    if list_columns is not None:
        return not list_columns
    # Columns are equally many and begin with a word. Names begin with one such as "word=Oslo", or always with "bias".
    lists = [token for token in tokens if isinstance(token, list)]
    firsts = [str(token[0]) for token in lists if token]
    named = mostly("=" in first or ":" in first for first in firsts) or len(set(firsts)) <= 1
    return named or max(Counter(map(len, lists)).values()) < MOSTLY * len(lists)


def _flat(rows: list[Any]) -> list[Any]:
    cells: list[Any] = []
    for row in rows:  # quicker than `chain`, which takes them one by one
        cells.extend(row)
    return cells


def _members(collection: Any, name: str, members: str) -> list[Any]:
    """Return a collection's members. Refuse one whose iteration is unordered, or not as long as it says."""
    if hasattr(type(collection), "columns"):
        raise InputError(
            f"{name} is a table, but must be a list of {members}: pass one of its columns, or its rows as "
            "list(table.itertuples(index=False))"
        )
    unordered = isinstance(collection, str | bytes | Mapping | set | frozenset)
    if unordered or not isinstance(collection, Iterable) or getattr(collection, "ndim", None) == 0:
        raise InputError(f"{name} must be a list of {members}, got {collection!r:.60}")
    if not isinstance(collection, Sized):
        return list(collection)
    found = list(islice(collection, len(collection) + 1))
    if len(found) != len(collection):
        raise InputError(
            f"{name} has length {len(collection)}, but iterating over it gives another number of {members}"
        )
    return found


def _sequences(rows: Any, name: str, items: str) -> list[Any]:
    """Return the rows as lists or tuples, whose lengths can be trusted."""
    rows = rows if type(rows) is list else _members(rows, name, f"sentences, each a list of {items}")
    if set(map(type, rows)) <= {list, tuple}:
        return rows
    return [_members(row, f"{name}: sentence {number}", items) for number, row in enumerate(rows)]


def _check_aligned(counts: list[int], name: str, items: str, lengths: list[int]) -> None:
    if counts == lengths:
        return
    if len(counts) != len(lengths):
        raise InputError(f"X has {len(lengths)} sentences but {name} has {len(counts)}")
    for number, (length, count) in enumerate(zip(lengths, counts, strict=True)):
        if length != count:
            raise InputError(f"sentence {number} has {length} tokens but {count} {items}")


def _columns(tokens: list[Any], text: Text) -> list[Column]:
    """Return the tokens' columns. Each distinct token is checked and split once."""
    try:
        distinct = Column.of(tokens)
    except TypeError:  # lists and arrays
        distinct = Column(tokens, np.arange(len(tokens)))
    values = distinct.values
    types = set(map(type, values))

    def locate(value: int) -> str:
        return text.locate(int(np.flatnonzero(distinct.codes == value)[0]))

    if all(issubclass(cls, str) for cls in types):
        return [_strings(values, locate, "token").picked(distinct.codes)] if values else []
    if not types <= {tuple, list}:
        values = [tuple(token) if _is_row(token) else token for token in values]
    if not set(map(type, values)) <= {tuple, list} or len(set(map(len, values))) > 1 or not values[0]:
        shapes = list(map(_shape, values))
        odd = next(index for index, shape in enumerate(shapes) if not shape or shape != shapes[0])
        raise InputError(f"{locate(odd)} is {values[odd]!r:.60}; {ONE_KIND}")
    parts = (list(map(itemgetter(number), values)) for number in range(len(values[0])))
    return [_strings(cells, locate, "token").picked(distinct.codes) for cells in parts]


def _is_row(token: Any) -> bool:
    return isinstance(token, tuple | list) or (isinstance(token, np.ndarray) and token.ndim == 1)


def _shape(token: Any) -> int | str | None:
    """Return a row's number of columns, "word" for a string, and None for anything else."""
    if _is_row(token):
        return len(token)
    return "word" if isinstance(token, str) else None


def _strings(cells: Any, locate: Callable[[int], str], kind: str) -> Column:
    """Return a column of the `kind` "token" or "tag". A tag may be None, for unknown."""
    try:
        column = Column.of(cells)
        values = [UNKNOWN if value is None else value for value in column.values] if kind == "tag" else column.values
        "".join(values).encode()
    except (TypeError, UnicodeEncodeError):
        odd = next(at for at, cell in enumerate(cells) if not (is_text(cell) or (cell is None and kind == "tag")))
        is_number = isinstance(cells[odd], Integral) or _is_tensor(cells[odd])
        remedy = f". {NAME_THE_TAGS}" if kind == "tag" and is_number else ""
        raise InputError(f"{locate(odd)}: a {kind} must be a valid string, got {cells[odd]!r:.60}{remedy}") from None
    return Column(list(map(str, values)), column.codes)


def _is_tensor(given: Any) -> bool:
    """Return whether this is a torch tensor, told without importing torch."""
    return hasattr(given, "requires_grad")


def _numbers(given: Any, name: str) -> NDArray:
    if _is_tensor(given):
        return given.detach().cpu().float().numpy(force=True)
    try:
        return np.array(given, np.float32)
    except (TypeError, ValueError, RuntimeError) as error:  # the last is from a list of tensors with gradients
        raise InputError(f"{name} must be an array of numbers ({error})") from None


def _vectors(given: Any, text: Text, lengths: list[int]) -> NDArray:
    rows = _members(given, "vectors", "arrays, one a sentence")
    arrays = [np.atleast_1d(_numbers(row, f"vectors: sentence {number}")) for number, row in enumerate(rows)]
    _check_aligned(list(map(len, arrays)), "vectors", "vectors", lengths)
    size = next((array.shape[-1] for array in arrays if len(array)), 0)
    for number, array in enumerate(arrays):
        if len(array) and (array.shape[1:] != (size,) or not size):
            expected = f"({len(array)}, {size if size and array.ndim > 1 else 'size'})"
            raise InputError(f"vectors: sentence {number} must have shape {expected}, got {array.shape}")
    vectors = np.concatenate([array for array in arrays if len(array)] or [np.zeros((0, 0), np.float32)])
    with np.errstate(over="ignore", invalid="ignore"):
        odd = np.flatnonzero(~np.isfinite(vectors.sum(1)))
    if len(odd):
        raise InputError(f"{text.locate(int(odd[0]))}: its vector holds NaN or infinity")
    return vectors


def _weights(given: Any, sentences: int) -> NDArray:
    weights = _numbers(given, "sample_weight")
    if weights.shape != (sentences,):
        raise InputError(f"sample_weight must have one value a sentence, shape {(sentences,)}, got {weights.shape}")
    valid = (weights >= 0) & (weights < LARGEST)
    if not valid.all():
        number = valid.argmin()
        raise InputError(f"sample_weight[{number}] is {weights[number]}; weights must be finite and not negative")
    if sentences and not weights.any():
        raise InputError("every sample_weight is zero")
    return weights
