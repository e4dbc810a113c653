"""Viterbi search: the operator that picks a kernel by device, and its checked, padded form."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from vptorch.errors import check_choice
from vptorch.ops import viterbi_torch
from vptorch.ops.checks import check_reachable, for_search, shaped_lattice
from vptorch.ops.operators import operator
from vptorch.ops.threads import PARALLEL_FROM, array
from vptorch.ops.viterbi_numba import search_small

#: Unchecked search over packed sentences, giving tags (tokens,) and scores (sentences,). All scores share one dtype,
#: float32 or float64; `viterbi_torch` describes the lattice.
best_paths = operator(
    "best_paths(Tensor emissions, Tensor offsets, Tensor? mask, Tensor transitions, Tensor start, Tensor end)"
    " -> (Tensor, Tensor)",
    viterbi_torch.search,
    lambda emissions, offsets, *_: (offsets.new_empty(emissions.shape[0]), emissions.new_empty(offsets.shape[0] - 1)),
)
forward_scores = operator(
    "forward_scores(Tensor emissions, Tensor offsets, Tensor transitions, Tensor start) -> Tensor",
    viterbi_torch.forward_scores,
    lambda emissions, _, transitions, start: emissions.new_empty(emissions.shape[0], transitions.shape[0]),
)
_ALL_LIVE = np.zeros((0, 0), np.bool_)


def _search_small(emissions: Tensor, mask: Tensor | None, *steps: Tensor) -> tuple[Tensor, Tensor] | None:
    """For a small eager call on the CPU, which dispatch and separate checks would make twice as slow.

    None leaves it to the general path, which also reports any fault.
    """
    eager = not torch.compiler.is_compiling() and type(emissions) is Tensor and not torch.jit.is_tracing()
    if not (eager and emissions.is_cpu and 0 < emissions.numel() * emissions.shape[2] < 4 * PARALLEL_FROM):
        return None
    try:
        arrays = array(emissions), _ALL_LIVE if mask is None else array(mask), *map(array, steps)
    except RuntimeError:  # under `torch.func`, tensors have no storage
        return None
    tags, scores, sound = search_small(*arrays)
    return (torch.from_numpy(tags), torch.from_numpy(scores)) if sound else None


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
    check_choice("backend", backend, ("auto", "torch"))
    emissions, mask, *lattice = shaped_lattice(emissions, transitions, mask, start, end)
    if backend == "auto" and (found := _search_small(emissions, mask, *lattice)):
        return found
    emissions, mask, *lattice = for_search(emissions, mask, *lattice)
    batch, length, _ = emissions.shape
    if backend == "torch" or not length:
        live = emissions.new_ones(batch, length, dtype=torch.bool) if mask is None else mask
        tags, scores = viterbi_torch.search_padded(emissions, live, *lattice)
    else:
        offsets = torch.arange(0, (batch + 1) * length, length, device=emissions.device)
        tags, scores = best_paths(emissions.flatten(0, 1), offsets, None if mask is None else mask.flatten(), *lattice)
        tags = tags.view(batch, length)
    check_reachable(scores)
    return tags, scores
