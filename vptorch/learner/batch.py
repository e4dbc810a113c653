"""Encoded examples, as the learner and the structures read them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from vptorch.ops import packing
from vptorch.ops.matrices import Matrix, select


@dataclass(frozen=True)
class Batch:
    """Encoded examples: sentences of tokens, queries of candidates, or single items. A whole corpus is one too.

    `inputs` has a row per item and `targets` (items,) the right outputs; `offsets` (examples + 1,) divides the items.
    `extras` holds further tensors with a row per item, such as "importance", a factor for its updates. A `padded`
    batch has items of no importance past its last offset, and is learnt without shapes that depend on the data.
    """

    inputs: Matrix
    offsets: Tensor
    targets: Tensor
    extras: Mapping[str, Tensor] = field(default_factory=dict)
    padded: bool = False

    def __len__(self) -> int:
        return self.offsets.shape[0] - 1

    def __getitem__(self, examples: Tensor | slice) -> Batch:
        return self._taking(*packing.gather(self.offsets, examples))

    @cached_property
    def longest(self) -> int:
        """The most items that an example has."""
        return int(self.offsets.diff().max()) if len(self) else 0

    def holds(self, kind: type[Matrix]) -> bool:
        """Whether this is a plain batch on the CPU with inputs of this kind, as kernels read it."""
        return type(self.inputs) is kind and not self.extras and self.offsets.is_cpu

    def _taking(self, items: Tensor | slice, offsets: Tensor) -> Batch:
        extras = {name: select(extra, items) for name, extra in self.extras.items()}
        return Batch(self.inputs[items], offsets, select(self.targets, items), extras)

    def first_items(self, count: int) -> Batch:
        """The examples that have the first `count` items, less any empty ones. The last may be cut short."""
        bounds = self.offsets.cpu().clamp(max=count).unique_consecutive()
        return self._taking(slice(0, int(bounds[-1])), bounds.to(self.offsets.device))

    def padded_to(self, examples: Tensor, capacity: int) -> Batch:
        """`examples` in a buffer of `capacity` items."""
        batch = self._taking(*packing.gather(self.offsets, examples, capacity))
        real = torch.arange(capacity, device=examples.device) < batch.offsets[-1]
        return replace(batch, extras={**batch.extras, "importance": batch.weighted(real.float())}, padded=True)

    def weighted(self, values: Tensor) -> Tensor:
        """`values` (..., items) times the items' importance."""
        return values * self.extras["importance"] if "importance" in self.extras else values

    def reading(self, inputs: Matrix) -> Batch:
        return Batch(inputs, self.offsets, self.targets, self.extras, self.padded)

    def to(self, device: torch.device) -> Batch:
        if self.offsets.device == device:
            return self
        extras = {name: extra.to(device) for name, extra in self.extras.items()}
        return Batch(self.inputs.to(device), self.offsets.to(device), self.targets.to(device), extras)
