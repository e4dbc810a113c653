"""What can be done with a weight table, whether it is a dense tensor or a `SparseTable`."""

import torch
from torch import Tensor

from vptorch.ops.matrices import Update
from vptorch.ops.sparse_table import SparseTable

Table = Tensor | SparseTable


def stored(table: Table) -> Tensor:
    """Return a view (slots,) of the values. A dense table's slots are its cells."""
    return table.values if isinstance(table, SparseTable) else table.view(-1)


def add_entries(table: Table, entries: Update) -> Table:
    """Add to a table's cells in place, and return it."""
    slots = entries.cells
    if isinstance(table, SparseTable):
        entries = entries.nonzero()
        slots, _ = table.slots(entries.cells, torch.zeros(len(table.values), 0, dtype=torch.float64))
    stored(table).index_add_(0, slots, entries.values)
    return table


def marked_cells(table: Table, marks: Tensor) -> tuple[Tensor, Tensor]:
    """Return, in ascending order, the cells whose slots have `marks` (slots,) that are not zero; and those slots."""
    if not isinstance(table, SparseTable):
        cells = marks.nonzero()[:, 0]
        return cells, cells
    cells, slots = table.written()
    marked = marks[slots].bool()
    return cells[marked], slots[marked]


def nonzero_entries(table: Table) -> Update:
    """Return the cells that are not zero, in ascending order, and their values."""
    cells, slots = marked_cells(table, stored(table))
    return Update(cells, stored(table)[slots])


def nonzero_rows(table: Table) -> Tensor:
    """Return (rows,) bool: which rows have a cell that is not zero."""
    return table.row_sums(table.values[: table.used].bool()).bool() if isinstance(table, SparseTable) else table.any(1)
