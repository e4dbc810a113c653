"""Exact voting: replay a history against a batch."""

import torch
from torch import Tensor

from vptorch.learner.batch import Batch
from vptorch.learner.history import History
from vptorch.learner.structure import Structure

BLOCK_NUMBERS = 1 << 23  # bounds a block of tables, and its scores


def tally(structure: Structure, history: History, batch: Batch) -> Tensor:
    """The votes (items, choices) of all hypotheses, replayed on just the rows that the batch reads."""
    rows, columns = structure.shape
    used, inputs = batch.inputs.compact()
    if used is not None:
        used = torch.cat([used, torch.arange(structure.features, rows, device=used.device)])
        history, batch, rows = history.restricted(used, structure.shape), batch.reading(inputs), len(used)
    return (_one_by_one if structure.shared_rows else _in_blocks)(structure, history, batch, (rows, columns))


def _one_by_one(structure: Structure, history: History, batch: Batch, shape: tuple[int, int]) -> Tensor:
    total = history.votes.new_zeros(len(batch.inputs), structure.choices)
    for table, votes in history.replayed(shape):
        total.scatter_add_(1, structure.predict(table, batch)[:, None], votes.expand(len(total), 1))
    return total


def _in_blocks(structure: Structure, history: History, batch: Batch, shape: tuple[int, int]) -> Tensor:
    """Scores are linear in the weights, so each block of hypotheses adds its own to those before it."""
    rows, columns = shape
    total = history.votes.new_zeros(len(batch.inputs), structure.choices)
    before: Tensor | int = 0
    for block, votes in history.blocks(shape, max(1, BLOCK_NUMBERS // (max(rows, len(total)) * columns))):
        scores = (batch.inputs @ block.flatten(1)).unflatten(1, (-1, columns)).add_(before)
        before = scores[:, -1:].clone()
        total += structure.tally(scores, batch, votes)
    return total
