"""From NumPy and SciPy matrices to feature matrices, on a scale that the user's units do not affect."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from vptorch.jit.threads import at, kernel
from vptorch.ops.matrices import Dense, Sparse

DENSE_FROM = 0.1  # the share of nonzero values from which matrix products beat gathers


def sample_of(features: Any) -> Any:
    """One or two thousand evenly spaced rows, in compressed form."""
    return sparse.csr_array(features[:: max(1, features.shape[0] // 1024)], dtype=np.float64)


def _canonical(matrix: Any) -> Any:
    """A sparse matrix in compressed rows of floats, which has no entry twice. The given one stays as it is."""
    matrix = sparse.csr_array(matrix, dtype=np.result_type(matrix.dtype, np.float32))
    if not matrix.has_canonical_format:
        matrix = matrix.copy()
        matrix.sum_duplicates()
    return matrix


@kernel
def _note_ranges(ids: NDArray, values: NDArray, low: NDArray, high: NDArray, counts: NDArray) -> None:
    for entry in range(len(ids)):
        feature = at(ids[entry])
        low[feature], high[feature] = min(low[feature], values[entry]), max(high[feature], values[entry])
        counts[feature] += 1


def _ranges(features: Any) -> tuple[NDArray, NDArray]:
    """Each feature's least and greatest value."""
    if not sparse.issparse(features):
        return features.min(0), features.max(0)
    matrix, (rows, count) = _canonical(features), features.shape
    low, high = np.full(count, np.inf, matrix.dtype), np.full(count, -np.inf, matrix.dtype)
    counts = np.zeros(count, np.int64)
    _note_ranges(matrix.indices, matrix.data, low, high, counts)
    return np.where(counts < rows, low.clip(max=0), low), np.where(counts < rows, high.clip(min=0), high)


@kernel
def _scale_rows(
    offsets: NDArray, ids: NDArray, values: NDArray, shift: NDArray, factor: NDArray, of_zeros: NDArray, out: NDArray
) -> None:
    """Fill `out` (rows, features + 1) from compressed rows. `of_zeros` is the scaled row that has no entries."""
    for row in range(len(out)):
        for column in range(len(of_zeros)):
            out[row, column] = of_zeros[column]
        for entry in range(offsets[row], offsets[row + 1]):
            feature = at(ids[at(entry)])
            out[row, feature] = (values[at(entry)] - shift[feature]) * factor[feature]


@dataclass(frozen=True)
class Scaling:
    """Maps feature values x to (x − shift) × factor, and appends the constant `intercept` as a last feature.

    The result is stored densely or not by the training data's content, so an array and its sparse copy train alike.
    `size` is the typical L1 norm of a scaled row.
    """

    shift: Tensor
    factor: Tensor
    intercept: Tensor
    dense: Tensor
    size: Tensor

    @classmethod
    def fit(cls, features: Any, *, centre: bool, stretch: bool, intercept: bool) -> Scaling:
        """`centre` moves features that are mostly nonzero to a mean of 0; `stretch` gives each a range of 1."""
        sample = sample_of(features)
        filled = (sample != 0).sum(0) / sample.shape[0]
        shift, factor = sample.mean(0) * (filled > 0.5) * centre, np.ones(features.shape[1])
        if stretch:
            low, high = _ranges(features)
            factor = np.divide(1, high - low, out=factor * 0, where=high > low, dtype=float)  # a constant says nothing
        parts = shift, factor, float(intercept), bool(filled.mean() >= DENSE_FROM), 1.0
        scaling = cls(*(torch.from_numpy(np.array(part)) for part in parts))
        return replace(scaling, size=(scaling(sample).values.abs().sum() / sample.shape[0]).round(decimals=1))

    def __len__(self) -> int:
        return len(self.shift)

    def __call__(self, features: Any, dtype: type = np.float64) -> Dense | Sparse:
        """Training takes float32 for speed. Prediction takes float64, so that a row scores alike in any batch."""
        rows, shift, factor = features.shape[0], self.shift.numpy(), self.factor.numpy()
        if not self.dense:
            ones = sparse.csr_array(np.ones((rows, 1)))
            scaled = (sparse.csr_array(features) - ones @ sparse.csr_array(shift[None])) @ sparse.diags_array(factor)
            return compressed(sparse.hstack([scaled, ones * float(self.intercept)], "csr", dtype))
        values: Any = np.empty((rows, len(self) + 1), dtype)
        if sparse.issparse(features):
            matrix, of_zeros = _canonical(features), np.append((0 - shift) * factor, float(self.intercept))
            _scale_rows(matrix.indptr, matrix.indices, matrix.data, shift, factor, of_zeros.astype(dtype), values)
            return Dense(torch.from_numpy(values))
        values[:, -1] = float(self.intercept)
        step = max(1, (1 << 17) // len(self))  # pieces stay in cache
        for first in range(0, rows, step):
            piece = features[first : first + step].astype(np.float64)
            piece -= shift
            values[first : first + step, :-1] = np.multiply(piece, factor, out=piece)
        return Dense(torch.from_numpy(values))


def compressed(matrix: Any) -> Sparse:
    """A SciPy CSR matrix, which this may reorder."""
    matrix.sum_duplicates()
    return Sparse(
        *map(torch.from_numpy, (matrix.indices.astype(np.int64), matrix.data, matrix.indptr.astype(np.int64)))
    )
