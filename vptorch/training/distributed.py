"""Learning on several processes: each decodes a share of every batch, and all apply everyone's updates."""

from typing import Any

import torch
import torch.distributed as dist

from vptorch.errors import InputError
from vptorch.ops.matrices import Update
from vptorch.ops.step import exact_sums


def share(count: int, rank: int, ranks: int) -> slice:
    """This rank's part of `count` things. The parts differ by one at most, and none is repeated."""
    return slice(count * rank // ranks, count * (rank + 1) // ranks)


class Exchange:
    """Joins the ranks' updates, in rank order. `bytes_sent` counts this rank's traffic."""

    def __init__(self) -> None:
        self.bytes_sent = 0

    def __call__(self, update: Update) -> Update:
        cells, values = update
        if len(cells):
            cells, places = cells.unique(return_inverse=True)
            values = exact_sums(values, places, len(cells))
            cells, values = cells[values != 0], values[values != 0]
        counts = [cells.new_zeros(1) for _ in range(dist.get_world_size())]
        dist.all_gather(counts, cells.new_tensor([len(cells)]))
        lengths = torch.cat(counts).tolist()
        # One message of 32-bit words, padded to the longest: the cells, then the values.
        longest = max(*lengths, 1)
        message = torch.zeros(3 * longest, dtype=torch.int32, device=cells.device)
        message[: 2 * longest].view(torch.int64)[: len(cells)] = cells
        message[2 * longest :].view(torch.float32)[: len(cells)] = values
        messages = [torch.empty_like(message) for _ in lengths]
        dist.all_gather(messages, message)
        self.bytes_sent += message.nbytes + counts[0].nbytes
        return Update.join(
            Update(words[: 2 * longest].view(torch.int64)[:length], words[2 * longest :].view(torch.float32)[:length])
            for words, length in zip(messages, lengths, strict=True)
        )


def check_agreement(fingerprint: Any) -> None:
    """Every rank builds the vocabulary from the whole corpus, so all must have read the same one."""
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, fingerprint)
    for rank, other in enumerate(everyone):
        if other != everyone[0]:
            raise InputError(f"rank {rank} has other training data or settings than rank 0; all must read the same")
