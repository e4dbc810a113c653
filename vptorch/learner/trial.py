"""A sample of a learner's own problem, on which a card's kernels are tried before they train."""

import copy

import torch

from vptorch.learner.batch import Batch
from vptorch.learner.learner import Learner
from vptorch.learner.noise import Dropout
from vptorch.learner.structure import BatchStructure
from vptorch.ops.matrices import Update
from vptorch.ops.selfcheck import assert_same, whole_numbers

SAMPLE_FACTORS = 24
CPU = torch.device("cpu")


def sample_problem(structure: BatchStructure, corpus: Batch) -> tuple[BatchStructure, Batch]:
    """Return, on the CPU, a copy of the structure with only the features of a corpus's first factors, and those."""
    sample, structure = corpus.first_factors(SAMPLE_FACTORS).to(CPU), copy.copy(structure)
    structure.to(CPU)
    used, inputs = sample.inputs.compact()
    if used is not None:
        structure.features = len(used)
    return structure, sample.reading(inputs)


def check_fused_update(learner: Learner, corpus: Batch) -> None:
    """Raise unless a structure's fused update on the card equals its definition."""
    device, margin = corpus.offsets.device, learner.rule.margin
    structure, sample = sample_problem(learner.structure, corpus)
    [weights] = whole_numbers(torch.float32, structure.shape)
    weights[[0, structure.features]] = 0  # these rows pad
    batch, draws = sample, None
    if learner.dropout is not None:
        dropout = Dropout(learner.rule.dropout, 0, CPU)
        batch = sample.reading(sample.inputs.dropped_out(dropout.noise(0)))
        draws = dropout.cycle.to(device), corpus.offsets.new_zeros(())

    def summed(update: Update) -> torch.Tensor:
        return torch.zeros_like(weights).view(-1).index_add_(0, *update.nonzero())

    structure.backend = "torch"  # so that the expected result owes nothing to a kernel
    gold, predicted = structure.cost_augmented_decode(*structure.score(weights, batch), batch, margin)
    expected = (gold != predicted).sum(), summed(structure.direction(batch, gold, predicted))
    structure.to(device)
    on_card, examples = sample.to(device), torch.arange(len(sample), device=device)
    wrong, (cells, values) = structure.fused_update_on_card(
        weights.to(device), on_card, examples, on_card.offsets, SAMPLE_FACTORS + 1, margin, draws
    )
    assert_same((wrong, summed(Update(cells.cpu(), values.cpu()))), expected)
