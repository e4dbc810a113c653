"""The loaders: which examples each Lightning step holds."""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor

from vptorch.data.spool import Spool
from vptorch.learner.batch import Batch
from vptorch.learner.noise import permutation
from vptorch.ops.packing import offsets_of
from vptorch.problems.base import CPU, Corpus


class Step:
    """A step's `batches`, and its `number` from the start of training.

    They are on the device already. Since this is no list or dataclass, Lightning neither moves them nor casts them.
    """

    def __init__(self, batches: list[Any], number: int = 0) -> None:
        self.batches, self.number = batches, number


class Selection(NamedTuple):
    """A training batch: `examples` of a `corpus`, which have `factors` factors together. A kernel may gather them."""

    corpus: Batch
    examples: Tensor
    factors: int


class Schedule(NamedTuple):
    """How a corpus is divided into steps. With no `seed`, it stays in order."""

    batch_size: int
    batches_per_step: int
    seed: int | None


class TrainingLoader:
    """Yields an epoch's `Step`s of `Selection`s. A streamed corpus is shuffled by piece and within each piece.

    A step's examples follow from the seed and the number of `steps_done` alone, so a resumed run carries on exactly
    where it stopped, on any device.
    """

    def __init__(self, corpus: Corpus, schedule: Schedule, device: torch.device, steps_done: Callable[[], int]) -> None:
        self.corpus = corpus if isinstance(corpus, Spool) else corpus.to(device)
        self.schedule, self.device, self.steps_done = schedule, device, steps_done
        sizes = corpus.sizes if isinstance(corpus, Spool) else [len(corpus)]
        self._steps_of_piece = [-(-size // (schedule.batch_size * schedule.batches_per_step)) for size in sizes]
        self._epoch, self._visit = -1, -1  # a visit is a pass over one piece
        self._batches: list[Selection] = []

    def __len__(self) -> int:
        return sum(self._steps_of_piece)

    def __iter__(self) -> Iterator[Step]:
        return (self._step(self.steps_done()) for _ in range(len(self)))

    def _order(self, count: int, shuffle_number: int, device: torch.device) -> Tensor:
        if self.schedule.seed is None:
            return torch.arange(count, device=device)
        return permutation(count, self.schedule.seed * 1_000_003 + shuffle_number, device)

    def _step(self, number: int) -> Step:
        epoch, place = divmod(number, len(self))
        if epoch != self._epoch:
            self._epoch, self._pieces = epoch, self._order(len(self._steps_of_piece), -1 - epoch, CPU).tolist()
            self._firsts = list(accumulate((self._steps_of_piece[piece] for piece in self._pieces), initial=0))
        rank = bisect_right(self._firsts, place) - 1
        if (visit := epoch * len(self._pieces) + rank) != self._visit:
            self._visit, self._batches = visit, []  # the previous piece goes before the next comes
            self._batches = self._divided(self._pieces[rank], visit)
        first = (place - self._firsts[rank]) * self.schedule.batches_per_step
        return Step(self._batches[first : first + self.schedule.batches_per_step], number)

    def _divided(self, piece: int, visit: int) -> list[Selection]:
        """Reading the batches' sizes here is the one time in a pass that the host waits for the device."""
        corpus = self.corpus[piece].to(self.device) if isinstance(self.corpus, Spool) else self.corpus
        order, size = self._order(len(corpus), visit, self.device), self.schedule.batch_size
        totals = offsets_of(corpus.offsets.diff().index_select(0, order))
        factors = torch.cat([totals[: len(order) : size], totals[-1:]]).diff().tolist()
        return [Selection(corpus, *batch) for batch in zip(order.split(size), factors, strict=True)]

    def state_dict(self) -> dict[str, Any]:
        """Tells Lightning that this loader resumes in mid-epoch; there is nothing to keep."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass


class EvaluationLoader:
    """Yields a `Step` for each of this rank's `batches`, whose results go into `metric`.

    A step may involve all ranks, so each takes the same number of `steps`, the last of which may be empty.
    """

    def __init__(self, batches: list[Batch], steps: int, metric: Any) -> None:
        self.batches, self.steps, self.metric = batches, steps, metric

    def __len__(self) -> int:
        return self.steps

    def __iter__(self) -> Iterator[Step]:
        return (Step(self.batches[number : number + 1], number) for number in range(self.steps))
