"""Exact voting: replay a history against a batch."""

import torch
from torch import Tensor

from vptorch.learner.batch import Batch
from vptorch.learner.history import History
from vptorch.learner.structure import BatchStructure

BLOCK_NUMBERS = 1 << 23  # bounds a block of tables, and its scores


def count_votes(structure: BatchStructure, history: History, batch: Batch) -> Tensor:
    """Return the votes (factors, choices) of all hypotheses, replayed on just the rows that the batch reads."""
    rows, columns = structure.shape
    used, inputs = batch.inputs.compact()
    if used is not None:
        used = torch.cat([used, torch.arange(structure.features, rows, device=used.device)])
        history, batch, rows = history.restricted(used, structure.shape), batch.reading(inputs), len(used)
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
