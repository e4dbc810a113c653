"""What can be done with a weight table, whether it is a dense tensor or a `SparseTable`."""

from functools import reduce

import numpy as np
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


def side_by_side(tables: list[Table], spacing: int) -> tuple[Tensor, list[Tensor]]:
    """Return in order the cells that are not zero in some table or are multiples of `spacing`, and each table's values.

    The tables have one shape. The results are on the CPU.
    """
    if not any(isinstance(table, SparseTable) for table in tables):
        kept = reduce(torch.logical_or, (stored(table).bool() for table in tables))
        kept[::spacing] = True
        cells = kept.nonzero()[:, 0]
        return cells.cpu(), [stored(table).take(cells).cpu() for table in tables]
    entries, (rows, columns) = list(map(nonzero_entries, tables)), tables[0].shape
    runs = [np.arange(0, rows * columns, spacing), *(own.cells.numpy() for own in entries)]
    cells = torch.from_numpy(np.sort(np.concatenate(runs), kind="stable")).unique_consecutive()  # this sort merges runs
    values = [torch.zeros(len(cells), dtype=torch.float32, device="cpu") for _ in tables]
    for own, (own_cells, own_values) in zip(values, entries, strict=True):
        own[torch.searchsorted(cells, own_cells)] = own_values
    return cells, values
