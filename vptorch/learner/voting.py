"""Exact voting: replay a history against a batch."""

import torch
from torch import Tensor

from vptorch.learner.batch import Batch
from vptorch.learner.history import History
from vptorch.learner.structure import BatchStructure

BLOCK_NUMBERS = 1 << 23  # bounds a block of tables, and its scores


def narrowed_to(batch: Batch, history: History, structure: BatchStructure) -> tuple[Batch, History, int]:
    """Return a batch and a history for a table of just the rows that the batch reads, and the number of those."""
    used, inputs = batch.inputs.compact()
    if used is None:
        return batch, history, structure.shape[0]
    used = torch.cat([used, torch.arange(structure.features, structure.shape[0], device=used.device)])
    return batch.reading(inputs), history.restricted(used, structure.shape), len(used)


def count_votes(structure: BatchStructure, history: History, batch: Batch) -> Tensor:
    """Return the votes (factors, choices) of all hypotheses."""
    (batch, history, rows), columns = narrowed_to(batch, history, structure), structure.columns
    tally = history.votes.new_zeros(len(batch.inputs), structure.choices)
    if not structure.votes_in_blocks:
        for table, votes in history.replayed((rows, columns)):
            structure.add_votes(tally, structure.predict(table, batch), batch, votes)
        return tally
    # Scores are linear in the weights, so each block of hypotheses adds its own to those before it.
    before: Tensor | int = 0
    for block, votes in history.blocks((rows, columns), max(1, BLOCK_NUMBERS // (max(rows, len(tally)) * columns))):
        scores = (batch.inputs @ block.flatten(1)).unflatten(1, (-1, columns)).add_(before)
        before = scores[:, -1:].clone()
        tally += structure.count_block_votes(scores, batch, votes)
    return tally
