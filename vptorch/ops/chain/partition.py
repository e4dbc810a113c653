"""Forward-backward as a differentiable operator. `partition_torch` defines both directions."""

from typing import Any

import torch
from torch import Tensor

from vptorch.ops.chain import partition_torch, selfcheck
from vptorch.ops.operators import LIBRARY, operator


def _forward_shapes(emissions: Tensor, *_: Tensor | None) -> tuple[Tensor, Tensor]:
    return emissions.new_empty(emissions.shape[0]), emissions.new_empty(emissions.shape)


def _backward_shapes(
    weights: Tensor, scores: Tensor, mask: Tensor, transitions: Tensor, end: Tensor, gold: Tensor | None
) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in (scores, transitions, end, end))


def _variant(scores: Tensor, gold: Tensor | None) -> tuple:
    return scores.dtype, scores.shape[2], gold is not None


log_partition = operator(
    "log_partition(Tensor emissions, Tensor mask, Tensor transitions, Tensor start, Tensor end, Tensor? gold)"
    " -> (Tensor, Tensor)",
    partition_torch.forward,
    shapes=_forward_shapes,
    check=selfcheck.check_log_partition,
    variant=lambda emissions, mask, transitions, start, end, gold: _variant(emissions, gold),
)
expected_counts = operator(
    "expected_counts(Tensor weights, Tensor scores, Tensor mask, Tensor transitions, Tensor end, Tensor? gold)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    partition_torch.backward,
    shapes=_backward_shapes,
    check=selfcheck.check_expected_counts,
    variant=lambda weights, scores, mask, transitions, end, gold: _variant(scores, gold),
)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    _, mask, transitions, _, end, gold = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1], mask, transitions, end, gold)


@torch.autograd.function.once_differentiable
def _gradients(ctx: Any, weights: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    if weights is None:
        return (None,) * 6
    d_emissions, *d_steps = expected_counts(weights, *ctx.saved_tensors)
    return d_emissions, None, *d_steps, None


torch.library.register_autograd("vptorch::log_partition", _gradients, setup_context=_save, lib=LIBRARY)
