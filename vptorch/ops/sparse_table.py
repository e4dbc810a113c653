"""A weight table for many tags, on the CPU, that stores only the cells which have been written.

Most features are rare and meet few tags. So a row is a run of slots, each with a column and a value, in order of
arrival. A row that outgrows its room moves to the end, and a long one gets all columns in order, which is quicker to
add. Rows stay where they are otherwise, so that a step can treat the slots as it treats a dense table's cells.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vptorch.jit.threads import in_shares, share_count
from vptorch.ops import sparse_numba
from vptorch.ops.arrays import array
from vptorch.ops.matrices import Bags, Matrix
from vptorch.ops.memory import zeros
from vptorch.ops.packing import offsets_of, owners
from vptorch.ops.sparse_numba import SparseArrays

BYTES_PER_ROW = 16  # its bounds
MOST_COLUMNS = (1 << 15) - 1  # a slot's column is an int16
PIECE = 1 << 15  # rows that are listed at once


@dataclass
class SparseTable:
    """Where a method has the name of a tensor's, it does what that does for the dense table.

    Attributes:
        bounds: (rows, 2) int64: each row's first slot, and its number of slots.
        columns: (slots,) int16.
        values: (slots,) float32.
        used: The number of slots that rows have, or have left behind. The others hold zeros.
    """

    shape: tuple[int, int]
    bounds: Tensor
    columns: Tensor
    values: Tensor
    used: int = 0

    device = torch.device("cpu")
    is_cpu = True

    @classmethod
    def zeros(cls, shape: tuple[int, int]) -> SparseTable:
        rows, columns = shape
        return cls(shape, zeros(rows, 2, dtype=torch.int64), zeros(columns, dtype=torch.int16), zeros(columns))

    def numpy(self) -> SparseArrays:
        return SparseArrays(self.shape, self.bounds.numpy(), self.columns.numpy(), self.values.numpy())

    def holding(self, values: Tensor) -> SparseTable:
        """Return a table with the same slots and other `values` (used,). It is not for writing."""
        return replace(self, bounds=self.bounds.clone(), columns=self.columns[: self.used], values=values)

    def clone(self) -> SparseTable:
        return self.holding(self.values[: self.used].clone())

    def index_select(self, dim: int, rows: Tensor) -> SparseTable:
        assert dim == 0
        return replace(self, shape=(len(rows), self.shape[1]), bounds=self.bounds.index_select(0, rows))

    def to(self, device: torch.device) -> SparseTable | Tensor:
        """On a card the table is dense."""
        if device.type == "cpu":
            return self
        cells, slots = self.written()
        dense = zeros(*self.shape, device=device)
        dense.view(-1).index_copy_(0, cells.to(device), self.values[slots].to(device))
        return dense

    def _listed(self, bounds: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cells and the slots (entries,) of a table that has only the rows with these `bounds`."""
        offsets = offsets_of(bounds[:, 1])
        rows = owners(offsets)
        slots = (bounds[:, 0] - offsets[:-1]).index_select(0, rows).add_(torch.arange(len(rows)))
        return rows.mul_(self.shape[1]).add_(self.columns.index_select(0, slots)), slots

    def written(self) -> tuple[Tensor, Tensor]:
        """Return the cells that have slots, in ascending order, and those slots."""
        cells, slots = (zeros(int(self.bounds[:, 1].sum()), dtype=torch.int64) for _ in range(2))
        done = 0
        for first in range(0, self.shape[0], PIECE):
            own_cells, own_slots = self._listed(self.bounds[first : first + PIECE])
            order = torch.from_numpy(own_cells.numpy().argsort(kind="stable"))  # quick, as they are nearly in order
            cells[done : done + len(order)] = own_cells[order] + first * self.shape[1]
            slots[done : done + len(order)] = own_slots[order]
            done += len(order)
        return cells, slots

    def __getitem__(self, rows: Tensor | slice) -> Tensor:
        """Return some rows, as a dense tensor."""
        bounds = self.bounds[rows]
        cells, slots = self._listed(bounds)
        dense = zeros(len(bounds), self.shape[1])
        dense.view(-1).index_copy_(0, cells, self.values.index_select(0, slots))
        return dense

    def row_sums(self, values: Tensor) -> Tensor:
        """Return each row's sum (rows,) of some `values` (slots,)."""
        totals = zeros(self.used + 1, dtype=torch.float64)
        totals[1:].copy_(values[: self.used]).cumsum_(0)
        return (totals[self.bounds.sum(1)] - totals[self.bounds[:, 0]]).float()

    def scores(self, inputs: Matrix, backend: str = "auto") -> Tensor:
        """Return `inputs @ table`. By definition, the inputs read a dense table of just the rows that they use."""
        if backend == "auto" and isinstance(inputs, Bags):
            scores = np.empty((len(inputs), self.shape[1]), np.float32)
            shares = share_count(len(scores), scores.size * inputs.ids.shape[1] // 8)
            in_shares(sparse_numba.score_share, shares, self.numpy(), array(inputs.ids), scores)
            return torch.from_numpy(scores)
        rows, compacted = inputs.compact()
        assert rows is not None
        return compacted @ self[rows]

    def slots(self, cells: Tensor, beside: Tensor) -> tuple[Tensor, Tensor]:
        """Return the slots of `cells`, of which new ones hold zero. Other cells' slots may change.

        `beside` (slots, fields) moves with the values. It is returned too, since it may have been replaced.
        """
        wanted, places, done = array(cells), np.zeros(len(cells), np.int64), 0
        while True:
            done, self.used = sparse_numba.admit(self.numpy(), beside.numpy(), self.used, wanted, done, places)
            if done == len(wanted):
                break
            beside = self._enlarged(beside)
            self.columns = self._enlarged(self.columns)
            self.values = self._enlarged(self.values)
        sparse_numba.to_slots(self.numpy(), wanted, places)
        return torch.from_numpy(places), beside

    def _enlarged(self, per_slot: Tensor) -> Tensor:
        """Slots take no memory until they are used, so there can be many to spare."""
        larger = zeros(4 * (self.used + self.shape[0] + self.shape[1]), *per_slot.shape[1:], dtype=per_slot.dtype)
        larger[: self.used] = per_slot[: self.used]
        return larger
