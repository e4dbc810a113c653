"""Every hypothesis of a run, kept as the updates between them and the votes that each earned."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from vptorch.ops.matrices import Update
from vptorch.ops.packing import offsets_of, owners


@dataclass(frozen=True)
class History:
    """Hypothesis k is hypothesis k − 1 plus `values` at `cells`, from `offsets[k]` to `offsets[k + 1]`.

    `votes` is (hypotheses,) float64.
    """

    cells: Tensor
    values: Tensor
    offsets: Tensor
    votes: Tensor

    def __len__(self) -> int:
        return len(self.votes)

    def hypothesis(self, number: int) -> Update:
        """Return the entries whose sums are a hypothesis."""
        stop = int(self.offsets[number + 1])
        return Update(self.cells[:stop], self.values[:stop])

    def replayed(self, shape: tuple[int, int]) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield each hypothesis in turn, in one table that changes in place, and its votes."""
        table = self.values.new_zeros(shape)
        for (first, stop), votes in zip(pairwise(self.offsets.tolist()), self.votes, strict=True):
            table.view(-1).index_add_(0, self.cells[first:stop], self.values[first:stop])
            yield table, votes

    def draw(self, generator: torch.Generator) -> int:
        """Return a hypothesis's number, with probability in proportion to its votes."""
        return int(self._at_quantiles(torch.rand(1, dtype=torch.float64, generator=generator)))

    def subsampled(self, voters: int) -> History:
        """Return an approximation with at most `voters` hypotheses, spaced evenly through the votes."""
        if voters >= len(self):
            return self
        kept, counts = self._at_quantiles((torch.arange(voters).double() + 0.5) / voters).unique(return_counts=True)
        offsets = torch.cat([self.offsets[:1], self.offsets[kept + 1]])
        stop = int(offsets[-1])
        return History(self.cells[:stop], self.values[:stop], offsets, counts * (self.votes.sum() / voters))

    def _at_quantiles(self, quantiles: Tensor) -> Tensor:
        totals = self.votes.cumsum(0)
        return torch.searchsorted(totals, quantiles.to(totals.device) * totals[-1], right=True)

    def restricted(self, rows: Tensor, shape: tuple[int, int]) -> History:
        """Return the history of a table that holds only `rows` of this one, whose shape is `shape`."""
        columns = shape[1]
        places = rows.new_full(shape[:1], -1).index_copy_(0, rows, torch.arange(len(rows), device=rows.device))
        row = self.cells // columns
        place = places.index_select(0, row)
        kept = place >= 0
        cells = (self.cells + (place - row) * columns)[kept]
        return History(cells, self.values[kept], offsets_of(kept.long())[self.offsets], self.votes)

    def blocks(self, shape: tuple[int, int], size: int) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield runs of hypotheses as differences (rows, size, columns) from the one before, with their votes."""
        rows, columns = shape
        for first in range(0, len(self), size):
            bounds = self.offsets[first : first + size + 1]
            span = slice(int(bounds[0]), int(bounds[-1]))
            touched, places = (self.cells[span] // columns).unique(return_inverse=True)
            steps = self.values.new_zeros(len(touched), len(bounds) - 1, columns)
            steps.index_put_((places, owners(bounds), self.cells[span] % columns), self.values[span], accumulate=True)
            block = steps.new_zeros(rows, *steps.shape[1:]).index_copy_(0, touched.long(), steps.cumsum_(1))
            yield block, self.votes[first : first + size]

    def to(self, device: torch.device) -> History:
        return History(*(part.to(device) for part in vars(self).values()))


class Recorder:
    """Builds a `History` during training.

    Changes are mostly zeros, and dropping those needs the host, so they wait until there is a chunk of them.
    """

    def __init__(self, history: History) -> None:
        self._chunks = [Update(history.cells, history.values)]
        self._lengths, self._votes = history.offsets.diff().tolist(), history.votes.tolist()
        self._waiting: list[Update] = []
        self._room = self._chunk_size = 1 << (20 if history.cells.is_cpu else 26)

    @classmethod
    def starting_from(cls, first: Update) -> Recorder:
        """`first` holds the weights of hypothesis 0."""
        offsets, votes = torch.tensor([0, len(first.cells)]), torch.zeros(1, dtype=torch.float64)
        return cls(History(first.cells.long(), first.values, offsets, votes))

    def add(self, change: Update) -> None:
        self._waiting.append(Update(change.cells.clone(), change.values.clone()))  # a graph reuses its outputs
        self._votes.append(0.0)
        self._room -= len(change.cells) + 64
        if self._room < 0:
            self._flush()

    def credit(self, votes: float) -> None:
        self._votes[-1] += votes

    def _flush(self) -> None:
        if self._waiting:
            cells, values = Update.join(self._waiting)
            moved = values.nonzero()[:, 0]
            bounds = offsets_of(cells.new_tensor([len(change.cells) for change in self._waiting]))
            self._lengths += torch.searchsorted(moved, bounds).diff().tolist()
            self._chunks.append(Update(cells[moved], values[moved]))
        self._waiting, self._room = [], self._chunk_size

    def history(self) -> History:
        self._flush()
        if len(self._chunks) > 1:
            self._chunks = [Update.join(self._chunks)]
        cells, values = self._chunks[0]
        votes = cells.new_tensor(self._votes, dtype=torch.float64)
        return History(cells, values, offsets_of(cells.new_tensor(self._lengths)), votes)
