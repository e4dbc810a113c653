"""Feature vectors for classification and ranking: in memory, from SVMlight/LETOR files, and from data sets."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vptorch.data.files import Source, name_of, read_lines
from vptorch.errors import InputError

MAX_FEATURES = 1 << 27
QUERY_COLUMNS = ("qid", "query_id")


@dataclass(frozen=True)
class Vectors:
    """`features` (rows, features) is a NumPy array or a SciPy CSR matrix; `targets` and `queries` are (rows,).

    In a file, columns past the last feature that it mentions are zero, so its width is `open_ended`.
    """

    features: Any
    targets: NDArray | None = None
    queries: NDArray | None = None
    source: str = "X"
    open_ended: bool = False

    def __post_init__(self) -> None:
        for name, given in (("y", self.targets), ("qid", self.queries)):
            if given is not None and given.shape != (len(self),):
                raise InputError(f"{name} must have shape {(len(self),)} to match {self.source}, got {given.shape}")
        dense = isinstance(self.features, np.ndarray)
        values = self.features if dense else self.features.data
        if values.size and not (np.isfinite(values.min()) and np.isfinite(values.max())):
            odd = int(np.flatnonzero(~np.isfinite(values))[0])
            row, column = (
                np.unravel_index(odd, values.shape) if dense else [at[odd] for at in self.features.tocoo().coords]
            )
            raise InputError(f"{self.source}, row {row}, feature {column}: NaN or infinity in place of a number")

    def __len__(self) -> int:
        return self.features.shape[0]

    def at_width(self, width: int) -> Any:
        """The features, with a model's `width` columns. A file's features that training never had are left out."""
        features = self.features
        if features.shape[1] != width:
            if not self.open_ended:
                raise InputError(f"{self.source} has {features.shape[1]} features, but the model has {width}")
            features = features.copy()
            features.resize(len(self), width)
        return features


def parse_svmlight(lines: list[str], source: str) -> Vectors:
    """Feature n becomes column n, so files that count from 0 and from 1 are both read as they are."""
    from sklearn.datasets import load_svmlight_file

    def load(part: list[str]) -> Any:
        text = "\n".join(line.rstrip("\r\n") for line in part)
        features, targets, queries = load_svmlight_file(
            io.BytesIO(text.encode()), dtype=np.float32, zero_based=True, query_id=True
        )
        if not (np.isfinite(features.data).all() and np.isfinite(targets).all()):
            raise ValueError("NaN or infinity in place of a number")
        if features.shape[1] > MAX_FEATURES:
            raise ValueError(f"a feature number is past the limit of {MAX_FEATURES:,}")
        return features, targets, queries

    try:
        features, targets, queries = load(lines)
    except (ValueError, OverflowError, IndexError) as error:
        first, stop = 0, len(lines)
        while stop - first > 1:  # the library names no line, so halve the range that fails
            middle = (first + stop) // 2
            try:
                load(lines[first:middle])
                first = middle
            except (ValueError, OverflowError, IndexError):
                stop = middle
        raise InputError(
            f"{source}, line {first + 1}: {error}. A row is 'label [qid:n] feature:value ...' with numbers throughout "
            "and features in rising order"
        ) from None
    if not len(targets):
        raise InputError(f"{source} holds no examples")
    if 0 < len(queries) < len(targets):
        odd = next(number for number, line in enumerate(lines, 1) if is_example(line) and "qid:" not in line)
        raise InputError(f"{source}, line {odd}: no qid, though other rows have one")
    whole = np.array_equal(targets, targets.round())
    return Vectors(
        features, targets.astype(np.int64) if whole else targets, queries if len(queries) else None, source, True
    )


def is_example(line: str) -> bool:
    return re.match(r"\s*[^#\s]", line) is not None


def read_svmlight(sources: Source | Sequence[Source], encoding: str = "utf-8") -> Vectors:
    """Read an SVMlight or LETOR file, gzipped or not. Several files are read as one, each with its own queries."""
    from scipy.sparse import vstack

    paths = list(sources) if isinstance(sources, list | tuple) else [sources]
    parts = [parse_svmlight(read_lines(path, encoding), name_of(path)) for path in paths]  # type: ignore[arg-type]
    if len(parts) == 1:
        return parts[0]
    width = max(part.features.shape[1] for part in parts)
    queries, taken = [], 0
    for part in parts:
        part.features.resize(len(part), width)
        if part.queries is not None:
            distinct, numbers = np.unique(part.queries, return_inverse=True)
            queries.append(numbers + taken)
            taken += len(distinct)
    return Vectors(
        vstack([part.features for part in parts], "csr"),
        np.concatenate([np.asarray(part.targets) for part in parts]),
        np.concatenate(queries) if len(queries) == len(parts) else None,
        ", ".join(part.source for part in parts),
        True,
    )


def vectors_of(dataset: Any, source: str, label: int | str | None, inputs: Sequence[int | str] | None) -> Vectors:
    """Read a `datasets.Dataset`. Inputs are numbers, arrays or images; by default, all but the label, query and id."""
    from vptorch.data.hub import column_name

    names = dataset.column_names
    query = next((name for name in QUERY_COLUMNS if name in names), None)
    usual = next((name for name in ("label", "labels", "relevance", "target") if name in names), -1)
    label = column_name(usual if label is None else label, names, source)
    chosen = [column_name(key, names, source) for key in inputs or ()]
    if label in chosen:
        raise InputError(f"{source}: the label column, {label!r}, is also an input")
    chosen = chosen or [name for name in names if name not in (label, query, "id", "idx")]
    if not chosen or not len(dataset):
        raise InputError(f"{source} holds no examples with features")
    columns = dataset.select_columns([*chosen, label, *filter(None, [query])]).with_format("numpy")[:]
    for name in chosen:
        if columns[name].dtype.kind not in "biuf":
            raise InputError(f"{source}: column {name!r} must hold numbers, as many in every row; choose the inputs")
    features = np.hstack([columns[name].reshape(len(dataset), -1) for name in chosen], dtype=np.float32)
    targets = columns[label]
    if classes := getattr(dataset.features[label], "names", None):
        for row in np.flatnonzero(~(targets >= 0))[:1]:
            raise InputError(f"{source}, row {row}: the label is missing")
        targets = np.array(classes)[targets] if query is None else targets
    return Vectors(features, targets, columns.get(query), source)
