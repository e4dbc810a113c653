"""Learning on several processes: each decodes a share of every batch, and all apply everyone's updates."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.nn.functional import pad

from vptorch.errors import InputError
from vptorch.ops.matrices import Update
from vptorch.ops.step_torch import exact_sums


def _gathered(tensor: Tensor) -> list[Tensor]:
    """Return every rank's tensor, in rank order. All have one shape."""
    tensors = [torch.empty_like(tensor) for _ in range(dist.get_world_size())]
    dist.all_gather(tensors, tensor)
    return tensors


class Exchange:
    """Joins the ranks' updates, in rank order. `bytes_sent` counts this rank's traffic."""

    def __init__(self) -> None:
        self.bytes_sent = 0

    def __call__(self, update: Update) -> Update:
        cells, values = update.nonzero()
        if len(cells):
            cells, places = cells.unique(return_inverse=True)
            cells, values = Update(cells, exact_sums(values, places, len(cells))).nonzero()
        count = cells.new_tensor([len(cells)])
        lengths = torch.cat(_gathered(count)).tolist()
        # One message of 32-bit words, padded to the longest: the cells, then the values.
        longest = max(*lengths, 1)
        message = torch.zeros(3 * longest, dtype=torch.int32, device=cells.device)
        message[: 2 * longest].view(torch.int64)[: len(cells)] = cells
        message[2 * longest :].view(torch.float32)[: len(cells)] = values
        self.bytes_sent += message.nbytes + count.nbytes
        return Update.join(
            Update(words[: 2 * longest].view(torch.int64)[:length], words[2 * longest :].view(torch.float32)[:length])
            for words, length in zip(_gathered(message), lengths, strict=True)
        )


def average_gradients(group: Any, bucket: dist.GradBucket) -> torch.futures.Future[Tensor]:
    """DDP's communication hook. NCCL cannot reduce a sparse gradient, so its rows are gathered as dense tensors."""
    gradient = bucket.buffer()
    if not gradient.is_sparse:
        return allreduce_hook(group, bucket)
    gradient = gradient.coalesce()
    rows, values = gradient.indices()[0], gradient.values() / dist.get_world_size()
    padding = int(torch.cat(_gathered(rows.new_tensor([len(rows)]))).max()) - len(rows)  # zeros, added to row 0
    rows, values = torch.cat(_gathered(pad(rows, (0, padding)))), torch.cat(_gathered(pad(values, (0, 0, 0, padding))))
    mean = torch.futures.Future[Tensor](devices=[gradient.device] if gradient.is_cuda else None)
    mean.set_result(torch.sparse_coo_tensor(rows[None], values, gradient.shape, check_invariants=False))
    return mean


def check_agreement(summary: Any) -> None:
    """Every rank builds the vocabulary from the whole corpus, so all must have read the same one."""
    everyone = [None] * dist.get_world_size()
    dist.all_gather_object(everyone, summary)
    for rank, other in enumerate(everyone):
        if other != everyone[0]:
            raise InputError(f"rank {rank} has other training data or settings than rank 0; all must read the same")
