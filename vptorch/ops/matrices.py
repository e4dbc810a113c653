"""Feature matrices: one row per item (a token, an example, a candidate), one column per row of the weight table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from vptorch.ops import packing
from vptorch.ops.precision import product

Noise = Callable[[int], Tensor]  # a count, to that many 0/1 draws


class Update(NamedTuple):
    """Amounts to add to cells of the flattened weight table. A cell may occur more than once."""

    cells: Tensor
    values: Tensor

    def shifted(self, cells: int) -> Update:
        """The same amounts, that many `cells` further on in the table."""
        return Update(self.cells + cells, self.values)

    def nonzero(self) -> Update:
        """The entries that add something, as int64 cells and float32 values."""
        kept = self.values.nonzero()[:, 0]
        return Update(self.cells[kept].long(), self.values[kept].float())

    @staticmethod
    def join(updates: Iterable[Update]) -> Update:
        """One update that holds the entries of all."""
        return Update(*map(torch.cat, zip(*updates, strict=True)))


class Matrix(ABC):
    """A feature matrix (items, features), whose rows are taken by indexing. Subclasses are frozen dataclasses."""

    @property
    def regular(self) -> bool:
        """Whether taking rows and computing directions can do without shapes that depend on the data."""
        return False

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, items: Tensor | slice) -> Matrix: ...

    @abstractmethod
    def __matmul__(self, table: Tensor) -> Tensor:
        """Scores (items, columns) under a weight table (features, columns)."""

    @abstractmethod
    def direction(self, residual: Tensor, most: int | None = None) -> Update:
        """The transpose times `residual` (items, columns): gold minus predicted output, for each item.

        Given the `most` nonzeros that an item's residual can have, the result's shape does not depend on the data.
        """

    def dropped_out(self, noise: Noise) -> Matrix:
        """The matrix with features dropped at random, if it is of a kind that has features to drop."""
        return self

    def compact(self) -> tuple[Tensor | None, Matrix]:
        """The table rows that these items read (None: all), and the same matrix over a table of just those rows."""
        return None, self

    def online(self, table: Tensor) -> Matrix:
        """The same matrix, ready to be scored many times while only its own updates change `table`."""
        return self

    def to(self, device: torch.device) -> Self:
        movable = {name: part for name, part in vars(self).items() if isinstance(part, Tensor | Matrix)}
        return type(self)(**vars(self) | {name: part.to(device) for name, part in movable.items()})


def select(tensor: Tensor, items: Tensor | slice) -> Tensor:
    """Some rows of a tensor: a view for a slice, and a copy for indices."""
    return tensor[items] if isinstance(items, slice) else tensor.index_select(0, items)


def entries(residual: Tensor, most: int | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Item, column and value of the residual's nonzero entries, or of the `most` largest of every item."""
    if most is None:
        items, columns = residual.nonzero(as_tuple=True)
        return items, columns, residual[items, columns]
    columns = residual.abs().topk(min(most, residual.shape[1]), sorted=False).indices
    items = torch.arange(len(residual), device=residual.device)[:, None].expand_as(columns)
    return items.flatten(), columns.flatten(), residual.gather(1, columns).flatten()


@dataclass(frozen=True)
class Bags(Matrix):
    """Binary features, the same number for every item: `ids` (items, slots). Id 0 is no feature; its row stays zero."""

    ids: Tensor
    regular = True

    def __len__(self) -> int:
        return self.ids.shape[0]

    def __getitem__(self, items: Tensor | slice) -> Bags:
        return Bags(select(self.ids, items))

    def __matmul__(self, table: Tensor) -> Tensor:
        if not self.ids.shape[1]:
            return table.new_zeros(len(self), table.shape[1])
        return embedding_bag(self.ids, table, mode="sum")

    def direction(self, residual: Tensor, most: int | None = None) -> Update:
        items, columns, values = entries(residual, most)
        ids = self.ids.index_select(0, items)
        cells = torch.add(columns[:, None], ids, alpha=residual.shape[1])
        present = ids.sign()  # id 0 gets no update
        return Update(cells.flatten(), (values[:, None] * present).flatten())

    def dropped_out(self, noise: Noise) -> Bags:
        return Bags(self.ids * noise(self.ids.numel()).view_as(self.ids))

    def renumbered(self, rows: Tensor) -> Bags:
        """The matrix with each id replaced by its entry in `rows`, where 0 drops the feature."""
        return Bags(rows.index_select(0, self.ids.flatten()).view_as(self.ids))

    def compact(self) -> tuple[Tensor, Bags]:
        used = torch.bincount(self.ids.flatten()).bool()
        return used.nonzero()[:, 0], self.renumbered(used.cumsum(0).int() - 1)


@dataclass(frozen=True)
class Sparse(Matrix):
    """Real-valued features in compressed rows: `ids` and `values` (entries,), divided by `offsets` (items + 1,)."""

    ids: Tensor
    values: Tensor
    offsets: Tensor

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __getitem__(self, items: Tensor | slice) -> Sparse:
        places, offsets = packing.gather(self.offsets, items)
        return Sparse(select(self.ids, places), select(self.values, places), offsets)

    def __matmul__(self, table: Tensor) -> Tensor:
        offsets, table = self.offsets.to(self.ids.dtype), table.to(self.values.dtype)
        return embedding_bag(
            self.ids, table, offsets, mode="sum", per_sample_weights=self.values, include_last_offset=True
        )

    def direction(self, residual: Tensor, most: int | None = None) -> Update:
        items, columns, values = entries(residual, most)
        rows = self[items]
        owner = packing.owners(rows.offsets)
        cells = torch.add(columns.index_select(0, owner), rows.ids, alpha=residual.shape[1])
        return Update(cells, rows.values * values.index_select(0, owner))

    def dropped_out(self, noise: Noise) -> Sparse:
        return replace(self, values=self.values * noise(len(self.values)))

    def simplified(self) -> Bags | Sparse:
        """The same matrix as `Bags`, which are quicker, if its values are 0 and 1 and padding at most doubles it."""
        lengths = self.offsets.diff()
        slots = int(lengths.max()) if len(self) else 0
        if slots * len(self) > 2 * len(self.ids) or ((self.values != 0) & (self.values != 1)).any():
            return self
        filled = torch.arange(slots) < lengths[:, None]
        return Bags(self.ids.new_zeros(filled.shape).masked_scatter_(filled, self.ids.where(self.values.bool(), 0)))

    def renumbered(self, rows: Tensor) -> Sparse:
        """The matrix with each id replaced by its entry in `rows`, where 0 drops the feature."""
        ids = rows[self.ids]
        return Sparse(ids, self.values.where(ids > 0, 0), self.offsets)

    def compact(self) -> tuple[Tensor, Sparse]:
        rows, ids = self.ids.unique(return_inverse=True)
        return rows.long(), replace(self, ids=ids)


@dataclass(frozen=True)
class Dense(Matrix):
    """Real-valued features: `values` (items, features)."""

    values: Tensor
    regular = True

    def __len__(self) -> int:
        return self.values.shape[0]

    def __getitem__(self, items: Tensor | slice) -> Dense:
        return Dense(select(self.values, items))

    def __matmul__(self, table: Tensor) -> Tensor:
        return product(self.values, table.to(self.values.dtype))

    def direction(self, residual: Tensor, most: int | None = None) -> Update:
        values = product(self.values.T, residual).flatten()
        return Update(torch.arange(len(values), device=values.device), values)

    def dropped_out(self, noise: Noise) -> Dense:
        return Dense(self.values * noise(self.values.numel()).view_as(self.values))


@dataclass(frozen=True)
class Joined(Matrix):
    """Two matrices side by side: `dense` reads the table's last rows, and `sparse` the `split` before them."""

    sparse: Matrix
    dense: Dense
    split: int

    @property
    def regular(self) -> bool:
        return self.sparse.regular

    def __len__(self) -> int:
        return len(self.dense)

    def __getitem__(self, items: Tensor | slice) -> Joined:
        return Joined(self.sparse[items], self.dense[items], self.split)

    def __matmul__(self, table: Tensor) -> Tensor:
        return (self.sparse @ table[: self.split]).add_(self.dense @ table[self.split :])

    def direction(self, residual: Tensor, most: int | None = None) -> Update:
        dense = self.dense.direction(residual).shifted(self.split * residual.shape[1])
        return Update.join([self.sparse.direction(residual, most), dense])

    def dropped_out(self, noise: Noise) -> Joined:
        return Joined(self.sparse.dropped_out(noise), self.dense.dropped_out(noise), self.split)

    def compact(self) -> tuple[Tensor, Joined]:
        rows, sparse = self.sparse.compact()
        assert rows is not None
        last = torch.arange(self.split, self.split + self.dense.values.shape[1], device=rows.device)
        return torch.cat([rows, last]), Joined(sparse, self.dense, len(rows))
