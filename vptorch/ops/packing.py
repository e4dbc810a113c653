"""Packed sequences: the items of all sequences in one tensor, and `offsets` (sequences + 1,) to divide them."""

from collections.abc import Iterator
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import pad


def offsets_of(lengths: Tensor) -> Tensor:
    """The offsets (sequences + 1,) of sequences with these lengths."""
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def owners(offsets: Tensor, items: int | None = None) -> Tensor:
    """The sequence that each item belongs to: (items,).

    Given the number of `items`, no shape depends on the data, and any past the last offset belong to one more sequence.
    """
    if items is None:
        return torch.repeat_interleave(offsets.diff())
    return torch.searchsorted(offsets[1:], torch.arange(items, device=offsets.device), right=True)


def boundaries(offsets: Tensor, items: int) -> Tensor:
    """Flags (items + 1,) for the gaps between sequences: `[:-1]` marks each one's first item and `[1:]` its last."""
    return torch.zeros(items + 1, dtype=torch.bool, device=offsets.device).index_fill_(0, offsets, True)


def gather(offsets: Tensor, sequences: Tensor | slice, capacity: int | None = None) -> tuple[Tensor | slice, Tensor]:
    """The indices of the items of `sequences`, in that order, and the offsets that divide them.

    With a `capacity`, index 0 pads the indices to that many.
    """
    if isinstance(sequences, slice):
        bounds = offsets[sequences.start : sequences.stop + 1]
        first, stop = bounds.numpy(force=True)[[0, -1]].tolist()
        return slice(first, stop), (bounds - first if first else bounds)
    starts = offsets.index_select(0, sequences)
    new_offsets = offsets_of(offsets[1:].index_select(0, sequences) - starts)
    owner = owners(new_offsets, capacity)
    shifts = pad(starts - new_offsets[:-1], (0, 1), value=-len(owner))  # the padding's indices fall below 0
    indices = shifts.index_select(0, owner).add_(torch.arange(len(owner), device=offsets.device))
    return indices.clamp_(min=0), new_offsets


def chunks(offsets: Tensor, items: int) -> Iterator[tuple[int, int]]:
    """Ranges of consecutive sequences with about `items` items each. A sequence is never cut."""
    marks = torch.arange(items, max(items, int(offsets[-1])), items, device=offsets.device)
    return pairwise(sorted({0, *torch.searchsorted(offsets, marks).tolist(), len(offsets) - 1}))


def padded_groups(offsets: Tensor, items: int) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Pad the non-empty sequences in groups of similar length, so that a long one does not stretch the rest.

    Yields the group's sequences (batch,), their item indices (batch, length) and the mask (batch, length).
    A group holds about `items` positions, or one sequence.
    """
    lengths = offsets.diff()
    octaves = torch.frexp(lengths.float()).exponent
    for octave in octaves[lengths > 0].unique().tolist():
        for sequences in (octaves == octave).nonzero()[:, 0].split(max(1, items >> octave)):
            steps = torch.arange(int(lengths[sequences].max()), device=offsets.device)
            mask = steps < lengths[sequences, None]
            yield sequences, offsets[sequences, None] + steps.where(mask, 0), mask


def rank_within(offsets: Tensor, *keys: Tensor) -> Tensor:
    """Each item's place in its sequence, from 0, by descending `keys`: the first decides, later ones break ties."""
    owner = owners(offsets, len(keys[0]))
    places = order = torch.arange(len(owner), device=offsets.device)
    for key in reversed(keys):
        order = order[key[order].argsort(descending=True, stable=True)]
    order = order[owner[order].argsort(stable=True)]
    return torch.empty_like(order).index_copy_(0, order, places - offsets[owner])


def group(owner: Tensor, sequences: int = 0) -> tuple[Tensor, Tensor]:
    """An order that packs items by their sequence numbers `owner`, and the offsets of at least so many `sequences`."""
    return owner.argsort(stable=True), offsets_of(torch.bincount(owner, minlength=sequences))
