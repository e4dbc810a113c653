"""The kernel form: a feature matrix whose columns are training examples and whose entries are kernel values.

The weight table then holds a coefficient per training example and class. Only mistakes get one, and only they are
compared with new points.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vptorch.errors import InputError
from vptorch.ops.matrices import Dense, Matrix, Sparse, Update, entries, select
from vptorch.ops.precision import product

BLOCK = 1024  # points and mistakes are compared this many by this many at a time
Points = Dense | Sparse


@dataclass(frozen=True)
class Kernel:
    """`"poly"` is (coef0 + gamma x·z)^degree and `"rbf"` is exp(−gamma ‖x − z‖²)."""

    name: str
    degree: int
    gamma: float
    coef0: float

    def __call__(self, left: Points, right: Points) -> Tensor:
        """The kernel's values (left, right) for every pair of points."""
        products = _inner_products(left, right)
        if self.name == "rbf":
            exponent = products.mul_(2).sub_(_squared_norms(left)[:, None]).sub_(_squared_norms(right))
            return exponent.mul_(self.gamma).clamp_(-80, 0).exp_()  # below e^−80 lie subnormals, which are slow
        values, degree = products.mul_(self.gamma).add_(self.coef0), self.degree
        while degree % 2 == 0:  # squaring is several times faster than a general power
            values, degree = values.square_(), degree // 2
        return values.pow_(degree)


def _inner_products(left: Points, right: Points) -> Tensor:
    if isinstance(left, Dense) and isinstance(right, Dense):
        return left @ right.values.T
    assert isinstance(left, Sparse)
    assert isinstance(right, Sparse)
    rows, right = right.compact()
    table = right.values.new_zeros(len(rows) + 1, len(right))  # the last row serves features that `right` lacks
    table[right.ids, torch.repeat_interleave(right.offsets.diff())] = right.values
    places = torch.searchsorted(rows, left.ids.long())
    found = torch.nn.functional.pad(rows, (0, 1), value=-1)[places] == left.ids
    return replace(left, ids=torch.where(found, places, len(rows))) @ table


def _squared_norms(points: Points) -> Tensor:
    if isinstance(points, Dense):
        return points.values.square().sum(1)
    return torch.segment_reduce(points.values.square(), "sum", offsets=points.offsets, initial=0)


def _finite(values: Tensor) -> Tensor:
    if not values.sum().isfinite():
        raise InputError("the kernel's values overflow: scale the features, or lower gamma or degree")
    return values


def _coefficients(rows: Tensor, residual: Tensor) -> Update:
    """The update that adds each item's residual to its own row of the table."""
    items, columns, values = entries(residual)
    return Update(rows[items] * residual.shape[1] + columns, values)


@dataclass(frozen=True)
class Dual(Matrix):
    """`points` against the `store` of training examples. In training, `rows` are the points' places in the store."""

    points: Points
    rows: Tensor
    store: Points
    kernel: Kernel

    def __len__(self) -> int:
        return len(self.points)

    def __getitem__(self, items: Tensor | slice) -> Dual:
        return replace(self, points=self.points[items], rows=select(self.rows, items))

    def __matmul__(self, table: Tensor) -> Tensor:
        scores = self.points.values.new_zeros(len(self), table.shape[1])
        for rows in table.any(1).nonzero()[:, 0].split(BLOCK):
            if not len(rows):  # nothing has been learnt yet
                break
            mistakes, coefficients = self.store[rows], table[rows].to(scores.dtype)
            for first in range(0, len(self), BLOCK):
                block = slice(first, first + BLOCK)
                scores[block] += product(self.kernel(self.points[block], mistakes), coefficients)
        return _finite(scores)

    def direction(self, residual: Tensor, most: int | None = None) -> Update:
        return _coefficients(self.rows, residual)

    def online(self, table: Tensor) -> Matrix:
        others = self @ table.index_fill(0, self.rows, 0)
        return _Block(others, _finite(self.kernel(self.points, self.points)), self.rows, self.rows)


@dataclass(frozen=True)
class _Block(Matrix):
    """A block of training examples: its scores from all other examples, and its kernel values with its `members`."""

    others: Tensor
    gram: Tensor
    rows: Tensor
    members: Tensor

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, items: Tensor | slice) -> _Block:
        return _Block(select(self.others, items), select(self.gram, items), select(self.rows, items), self.members)

    def __matmul__(self, table: Tensor) -> Tensor:
        return product(self.gram, table.index_select(0, self.members)).add_(self.others)

    def direction(self, residual: Tensor, most: int | None = None) -> Update:
        return _coefficients(self.rows, residual)
