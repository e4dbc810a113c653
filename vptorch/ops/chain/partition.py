"""Forward-backward as a differentiable operator. `partition_torch` defines both directions."""

from typing import Any

import torch
from torch import Tensor

from vptorch.ops import selfcheck
from vptorch.ops.chain import partition_torch
from vptorch.ops.operators import LIBRARY, operator

log_partition = operator(
    "log_partition(Tensor emissions, Tensor mask, Tensor transitions, Tensor start, Tensor end, Tensor? tags)"
    " -> (Tensor, Tensor)",
    partition_torch.forward,
    lambda emissions, *_: (emissions.new_empty(emissions.shape[0]), emissions.new_empty(emissions.shape)),
    selfcheck.log_partition,
    lambda emissions, *rest: (emissions.dtype, emissions.shape[2], rest[-1] is not None),
)
expected_counts = operator(
    "expected_counts(Tensor weights, Tensor scores, Tensor mask, Tensor transitions, Tensor end, Tensor? tags)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
    partition_torch.backward,
    lambda _, scores, mask, transitions, end, tags: tuple(
        x.new_empty(x.shape) for x in (scores, transitions, end, end)
    ),
    selfcheck.expected_counts,
    lambda _, scores, *rest: (scores.dtype, scores.shape[2], rest[-1] is not None),
)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: tuple[Tensor, Tensor]) -> None:
    _, mask, transitions, _, end, tags = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1], mask, transitions, end, tags)


@torch.autograd.function.once_differentiable
def _gradients(ctx: Any, weights: Tensor | None, _: Tensor | None) -> tuple[Tensor | None, ...]:
    if weights is None:
        return (None,) * 6
    d_emissions, *d_steps = expected_counts(weights, *ctx.saved_tensors)
    return d_emissions, None, *d_steps, None


torch.library.register_autograd("vptorch::log_partition", _gradients, setup_context=_save, lib=LIBRARY)
