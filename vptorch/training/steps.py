"""The training loader: which examples each Lightning step holds."""

from bisect import bisect_right
from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vptorch.data.spool import Spool
from vptorch.learner.batch import Batch
from vptorch.learner.noise import permutation
from vptorch.ops.packing import offsets_of
from vptorch.tasks.base import Corpus


class Numbers:
    """A loader of the numbers below `count`. Lightning would take a list or range for a collection of loaders."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.count))


class Selection(NamedTuple):
    """One batch: `examples` of a `corpus` on the device, which have `items` items together."""

    corpus: Batch
    examples: Tensor
    items: int


class Steps(Numbers):
    """Yields step numbers; `batches` turns a number into examples.

    The order follows from the seed and the number alone, so a resumed run carries on exactly where it stopped, on any
    device. A streamed corpus is shuffled by piece and within each piece. With no `seed`, the corpus stays in order.
    """

    def __init__(
        self, corpus: Corpus, batch_size: int, batches_per_step: int, seed: int | None, device: torch.device
    ) -> None:
        self.corpus = corpus if isinstance(corpus, Spool) else corpus.to(device)
        self.batch_size, self.batches_per_step, self.seed, self.device = batch_size, batches_per_step, seed, device
        sizes = corpus.sizes if isinstance(corpus, Spool) else [len(corpus)]
        self._steps = [-(-size // (batch_size * batches_per_step)) for size in sizes]
        super().__init__(sum(self._steps))
        self._epoch, self._visit = -1, -1
        self._batches: list[Selection] = []

    def _order(self, count: int, turn: int, device: torch.device) -> Tensor:
        if self.seed is None:
            return torch.arange(count, device=device)
        return permutation(count, self.seed * 1_000_003 + turn, device)

    def batches(self, step: int) -> list[Selection]:
        """The batches of a step, counted from the start of training."""
        epoch, place = divmod(step, len(self))
        if epoch != self._epoch:
            self._epoch, self._pieces = epoch, self._order(len(self._steps), ~epoch, torch.device("cpu")).tolist()
            self._firsts = list(accumulate((self._steps[piece] for piece in self._pieces), initial=0))
        number = bisect_right(self._firsts, place) - 1
        if (visit := epoch * len(self._steps) + number) != self._visit:
            self._visit, self._batches = visit, []  # the previous piece goes before the next comes
            self._batches = self._divided(self._pieces[number], visit)
        first = (place - self._firsts[number]) * self.batches_per_step
        return self._batches[first : first + self.batches_per_step]

    def _divided(self, piece: int, visit: int) -> list[Selection]:
        """Reading the batches' sizes here is the one time in a pass that the host waits for the device."""
        corpus = self.corpus[piece].to(self.device) if isinstance(self.corpus, Spool) else self.corpus
        order = self._order(len(corpus), visit, self.device)
        totals = offsets_of(corpus.offsets.diff().index_select(0, order))
        sizes = torch.cat([totals[: len(order) : self.batch_size], totals[-1:]]).diff().tolist()
        return [Selection(corpus, *batch) for batch in zip(order.split(self.batch_size), sizes, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        """Tells Lightning that this loader resumes in mid-epoch; there is nothing to keep."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
