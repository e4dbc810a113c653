"""The training loader: which examples each Lightning step holds."""

from collections.abc import Iterator
from typing import Any

import torch

from vptorch.structures.base import Batch


class Numbers:
    """A loader of the numbers below `count`. Lightning would take a list or range for a collection of loaders."""

    def __init__(self, count: int) -> None:
        self.count = count

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[int]:
        return iter(range(self.count))


class Steps(Numbers):
    """Yields step numbers; `batches` turns a number into examples.

    The order follows from the seed and the number alone, so a resumed run carries on exactly where it stopped.
    """

    def __init__(self, corpus: Batch, batch_size: int, batches_per_step: int, seed: int | None) -> None:
        """With no `seed`, the corpus stays in order."""
        self.corpus, self.batch_size, self.seed = corpus, batch_size, seed
        self.step_size = batch_size * batches_per_step
        super().__init__(-(-len(corpus) // self.step_size))
        self._epoch, self._order = -1, torch.empty(0)

    def batches(self, step: int) -> Iterator[Batch]:
        """The batches of a step, counted from the start of training."""
        epoch, place = divmod(step, len(self))
        if epoch != self._epoch:
            order = torch.arange(len(self.corpus))
            if self.seed is not None:
                order = torch.randperm(
                    len(order), generator=torch.Generator().manual_seed(self.seed * 1_000_003 + epoch)
                )
            self._epoch, self._order = epoch, order.to(self.corpus.offsets.device)
        examples = self._order[place * self.step_size : (place + 1) * self.step_size]
        return (self.corpus[batch] for batch in examples.split(self.batch_size))

    def state_dict(self) -> dict[str, Any]:
        """Tells Lightning that this loader resumes in mid-epoch; there is nothing to keep."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        pass
