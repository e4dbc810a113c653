"""Feature vectors for classification and ranking: in memory, and from data sets."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vptorch.errors import InputError

Columns = dict[str, int]
QUERY_COLUMNS = ("qid", "query_id")


def check_sparse(matrix: Any, source: str) -> None:
    """Refuse a sparse matrix with indices out of bounds. SciPy does not check them, and they corrupt memory."""
    if hasattr(matrix, "check_format"):
        try:
            matrix.check_format(full_check=True)
        except ValueError as error:
            raise InputError(f"{source} is not a valid sparse matrix: {error}") from None


@dataclass(frozen=True)
class Vectors:
    """`features` (rows, features) is a NumPy array or a SciPy CSR matrix; `targets` and `queries` are (rows,).

    In a file, columns past the last feature that it mentions are zero, so their number is `open_ended`.
    Where the features come from named columns, `columns` has the number of features in each, in order.
    """

    features: Any
    targets: NDArray | None = None
    queries: NDArray | None = None
    source: str = "X"
    open_ended: bool = False
    columns: Columns | None = None

    def __post_init__(self) -> None:
        for name, given in (("y", self.targets), ("qid", self.queries)):
            if given is not None and given.shape != (len(self),):
                raise InputError(f"{name} must have shape {(len(self),)} to match {self.source}, got {given.shape}")
        dense = isinstance(self.features, np.ndarray)
        check_sparse(self.features, self.source)
        values = self.features if dense else self.features.data
        if values.size and not (np.isfinite(values.min()) and np.isfinite(values.max())):
            odd = int(np.flatnonzero(~np.isfinite(values))[0])
            if dense:
                row, column = np.unravel_index(odd, values.shape)
            else:
                row, column = (indices[odd] for indices in self.features.tocoo().coords)
            raise InputError(f"{self.source}, row {row}, feature {column}: NaN or infinity in place of a number")

    def __len__(self) -> int:
        return self.features.shape[0]

    def features_for_model(self, feature_count: int, columns: Columns | None = None) -> Any:
        """Return the features as a model has them: by name where both have names, and without those it never had."""
        features = self.features
        if columns and self.columns and list(columns.items()) != list(self.columns.items()):
            features = features[:, self._places_of(columns)]
        if features.shape[1] != feature_count:
            if not self.open_ended:
                raise InputError(f"{self.source} has {features.shape[1]} features, but the model has {feature_count}")
            features = features.copy()
            features.resize(len(self), feature_count)
        return features

    def _places_of(self, columns: Columns) -> NDArray:
        own = self.columns or {}
        starts = dict(zip(own, accumulate(own.values(), initial=0), strict=False))
        for name, size in columns.items():
            if own.get(name) != size:
                raise InputError(f"{self.source} lacks the column {name!r} of {size} number(s), which the model reads")
        return np.concatenate([starts[name] + np.arange(size) for name, size in columns.items()])


def _column_name(key: int | str, names: Sequence[str], source: str) -> str:
    if key in names:
        return str(key)
    if isinstance(key, int) and -len(names) <= key < len(names):
        return names[key]
    raise InputError(f"{source} has no column {key!r}; its columns are {', '.join(names)}")


def vectors_of(dataset: Any, source: str, label: int | str | None, inputs: Sequence[int | str] | None) -> Vectors:
    """Read a `datasets.Dataset`. Inputs are numbers, arrays or images; by default, all but the label, query and id."""
    names = dataset.column_names
    query = next((name for name in QUERY_COLUMNS if name in names), None)
    usual = next((name for name in ("label", "labels", "relevance", "target") if name in names), -1)
    label = _column_name(usual if label is None else label, names, source)
    chosen = [_column_name(key, names, source) for key in inputs or ()]
    if label in chosen:
        raise InputError(f"{source}: the label column, {label!r}, is also an input")
    chosen = chosen or [name for name in names if name not in (label, query, "id", "idx")]
    if not chosen or not len(dataset):
        raise InputError(f"{source} holds no examples with features")
    needed = [*chosen, label] if query is None else [*chosen, label, query]
    columns = dataset.select_columns(needed).with_format("numpy")[:]
    for name in chosen:
        if columns[name].dtype.kind not in "biuf":
            raise InputError(f"{source}: column {name!r} must hold numbers, as many in every row; choose the inputs")
    parts = {name: columns[name].reshape(len(dataset), -1) for name in chosen}
    features = np.hstack(list(parts.values()), dtype=np.float32)
    targets = columns[label]
    if classes := getattr(dataset.features[label], "names", None):
        missing = ~(targets >= 0)  # −1 or NaN
        if missing.any():
            raise InputError(f"{source}, row {missing.argmax()}: the label is missing")
        if query is None:
            targets = np.array(classes)[targets]
    return Vectors(
        features, targets, columns.get(query), source, columns={name: part.shape[1] for name, part in parts.items()}
    )
