"""Exact voting: replay a history against a batch, a block of hypotheses at a time."""

import torch
from torch import Tensor

from vptorch.learner.history import History
from vptorch.structures.base import Batch, Structure

BLOCK_NUMBERS = 1 << 23  # bounds a block of tables, and its scores


def tally(structure: Structure, history: History, batch: Batch) -> Tensor:
    """The votes (items, choices) of all hypotheses. Scores are linear in the weights, so each block adds its own."""
    rows, columns = structure.shape
    used, inputs = batch.inputs.compact()
    if used is not None:
        used = torch.cat([used, torch.arange(structure.features, rows, device=used.device)])
        history, batch, rows = history.restricted(used, structure.shape), batch.reading(inputs), len(used)

    size = max(1, BLOCK_NUMBERS // (max(rows, len(inputs)) * columns))
    total: Tensor | int = 0
    before: list[Tensor] = []
    for block, votes in history.blocks((rows, columns), size):
        scores, shared = (part.unflatten(1, (-1, columns)) for part in structure.score(block.flatten(1), batch))
        if before:
            scores, shared = scores.add_(before[0]), shared + before[1]
        before = [scores[:, -1:].clone(), shared[:, -1:].clone()]
        total = total + structure.tally(scores, shared, batch, votes)
    return torch.as_tensor(total)
