"""Viterbi search: the operator that picks a kernel by device, and its checked, padded form."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from vptorch.errors import check_choice
from vptorch.jit.threads import PARALLEL_FROM
from vptorch.ops.arrays import array
from vptorch.ops.chain import selfcheck, viterbi_torch
from vptorch.ops.chain.checks import check_reachable, for_search, shaped_lattice
from vptorch.ops.chain.viterbi_numba import search_small
from vptorch.ops.operators import BACKENDS, operator
from vptorch.ops.trust import trusted

_ALL_LIVE = np.zeros((0, 0), np.bool_)


def _search_shapes(emissions: Tensor, offsets: Tensor, *_: Tensor | None) -> tuple[Tensor, Tensor]:
    return offsets.new_empty(emissions.shape[0]), emissions.new_empty(offsets.shape[0] - 1)


def _search_variant(emissions: Tensor, offsets: Tensor, mask: Tensor | None, transitions: Tensor, *_: Tensor) -> tuple:
    return emissions.dtype, *transitions.shape, emissions.shape[1], mask is not None


#: Unchecked search over packed sentences, giving tags (tokens,) and scores (sentences,). All scores share one dtype,
#: float32 or float64; `viterbi_torch` describes the lattice.
best_paths = operator(
    "best_paths(Tensor emissions, Tensor offsets, Tensor? mask, Tensor transitions, Tensor start, Tensor end)"
    " -> (Tensor, Tensor)",
    viterbi_torch.search,
    shapes=_search_shapes,
    check=selfcheck.check_search,
    variant=_search_variant,
)
forward_scores = operator(
    "forward_scores(Tensor emissions, Tensor offsets, Tensor transitions, Tensor start) -> Tensor",
    viterbi_torch.forward_scores,
    shapes=lambda emissions, offsets, transitions, start: emissions.new_empty(emissions.shape[0], transitions.shape[0]),
    check=selfcheck.check_forward_scores,
    variant=lambda emissions, offsets, transitions, start: (emissions.dtype, *transitions.shape, emissions.shape[1]),
)


def search_by(backend: str) -> Callable[..., tuple[Tensor, Tensor]]:
    """The backend's search over packed sentences: `best_paths`, or its definition."""
    return viterbi_torch.search if backend == "torch" else best_paths


def forward_scores_by(backend: str) -> Callable[..., Tensor]:
    """The backend's `forward_scores`: the operator, or its definition."""
    return viterbi_torch.forward_scores if backend == "torch" else forward_scores


def _is_eager(emissions: Tensor, *others: Tensor | None) -> bool:
    """Whether these are ordinary tensors in a call that nothing compiles, traces or transforms."""
    if torch.compiler.is_compiling() or type(emissions) is not Tensor or torch.jit.is_tracing():
        return False
    try:
        for tensor in (emissions, *others):
            if tensor is not None:
                tensor.data_ptr()
    except RuntimeError:  # under `torch.func`, tensors have no storage
        return False
    return True


def _search_directly(emissions: Tensor, mask: Tensor | None, *steps: Tensor) -> tuple[Tensor, Tensor] | None:
    """Tags and scores from one kernel that also checks its input, which spares an eager call dispatch and checks.

    None leaves the search to the general path, which also reports any fault.
    """
    if not _is_eager(emissions, mask, *steps) or not emissions.numel():
        return None
    if emissions.is_cpu:
        if emissions.numel() * emissions.shape[2] >= 4 * PARALLEL_FROM:
            return None
        live = _ALL_LIVE if mask is None else array(mask)
        tags, scores, sound = search_small(array(emissions), live, *map(array, steps))
        return (torch.from_numpy(tags), torch.from_numpy(scores)) if sound else None
    device, variant = emissions.device, (emissions.dtype, emissions.shape[2], mask is not None)
    if not trusted(device, "the Viterbi kernel", variant, partial(selfcheck.check_search_padded, device, *variant)):
        return None
    from vptorch.ops.chain.viterbi_triton import search_padded

    tags, scores = search_padded(emissions, mask, *steps)
    if torch.cuda.is_current_stream_capturing() or np.isfinite(scores.numpy(force=True)).all():
        return tags, scores
    return None


def viterbi(
    emissions: Tensor,
    transitions: Tensor,
    mask: Tensor | None = None,
    start: Tensor | None = None,
    end: Tensor | None = None,
    backend: Literal["auto", "torch"] = "auto",
) -> tuple[Tensor, Tensor]:
    """Find the highest-scoring tag sequence of every row, exactly.

    Ties go to the lowest last tag, then to the lowest tag before it, on every device.

    Args:
        emissions: (batch, length, tags). Half-precision scores are summed in float32.
        transitions: (tags, tags), indexed [previous, next]. Here and in the other scores, −inf forbids.
        mask: (batch, length), boolean or 0/1. Masked positions count as deleted, wherever they are.
        start: (tags,), added at the first live position.
        end: (tags,), added at the last live position.
        backend: "auto" runs the kernel for the device, "torch" the plain-torch definition.

    Returns:
        Tags (batch, length), −1 where masked, and path scores (batch,), which carry no gradient.
    """
    check_choice("backend", backend, BACKENDS)
    emissions, mask, *steps = shaped_lattice(emissions, transitions, mask, start, end)
    if backend == "auto" and (found := _search_directly(emissions, mask, *steps)):
        return found
    emissions, mask, *steps = for_search(emissions, mask, *steps)
    batch, length, _ = emissions.shape
    if backend == "torch" or not length:
        tags, scores = viterbi_torch.search_padded(emissions, mask, *steps)
    else:
        offsets = torch.arange(0, (batch + 1) * length, length, device=emissions.device)
        tags, scores = best_paths(emissions.flatten(0, 1), offsets, None if mask is None else mask.flatten(), *steps)
        tags = tags.view(batch, length)
    check_reachable(scores)
    return tags, scores
