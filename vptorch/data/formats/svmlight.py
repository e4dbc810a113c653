"""SVMlight and LETOR files, for classification and ranking."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from vptorch.data.dialect import Dialect
from vptorch.data.files import Source, name_of, read_lines
from vptorch.data.table import Page, Table
from vptorch.data.text import Column, Places
from vptorch.data.vectors import Vectors
from vptorch.errors import InputError

MAX_FEATURES = 1 << 27
#: A row as `predict` writes it: any label and query, the features, any comment, and then the prediction.
PREDICTED_ROW = re.compile(r"\s*(?:([-+.\deE]+)\s+)?(?:qid:(\S+)\s+)?(?:\d+:[^\s#]+\s*)*+(?:#.*\s)?([^\s:]+)\s*")


def parse_svmlight(lines: list[str], source: str) -> Vectors:
    """Return the lines' examples. Feature n becomes column n, whether the file counts from 0 or from 1."""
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
    if np.array_equal(targets, targets.round()):
        targets = targets.astype(np.int64)
    return Vectors(features, targets, queries if len(queries) else None, source, open_ended=True)


def is_example(line: str) -> bool:
    return re.match(r"\s*[^#\s]", line) is not None


def read_predictions(lines: Iterable[str], source: str) -> Page:
    """Return the label, the query and the prediction of each row that `predict` wrote."""
    rows, numbers = [], []
    for number, line in enumerate(lines, 1):
        if is_example(line):
            if (row := PREDICTED_ROW.fullmatch(line)) is None or row[1] is None:
                raise InputError(f"{source}, line {number}: expected a row with its label, and a prediction at its end")
            rows.append(row.groups(""))
            numbers.append(number)
    if not rows:
        raise InputError(f"{source} holds no examples")
    columns, places = list(map(Column.of, zip(*rows, strict=True))), Places({0: source}, np.array(numbers, np.int64))
    table = Table(columns, np.array([0, len(rows)]), places, Dialect("svmlight"), ["label", "qid", "predicted"])
    return Page(table, lambda _: "")


def read_svmlight(sources: Source | Sequence[Source], encoding: str = "utf-8") -> Vectors:
    """Read an SVMlight or LETOR file, gzipped or not. Several files are read as one, each with its own queries."""
    from scipy.sparse import vstack

    paths = list(sources) if isinstance(sources, list | tuple) else [sources]
    parts = [parse_svmlight(read_lines(path, encoding), name_of(path)) for path in paths]  # type: ignore[arg-type]
    if len(parts) == 1:
        return parts[0]
    feature_count = max(part.features.shape[1] for part in parts)
    queries, taken = [], 0
    for part in parts:
        part.features.resize(len(part), feature_count)
        if part.queries is not None:
            distinct, numbers = np.unique(part.queries, return_inverse=True)
            queries.append(numbers + taken)
            taken += len(distinct)
    return Vectors(
        vstack([part.features for part in parts], "csr"),
        np.concatenate([np.asarray(part.targets) for part in parts]),
        np.concatenate(queries) if len(queries) == len(parts) else None,
        ", ".join(part.source for part in parts),
        open_ended=True,
    )
