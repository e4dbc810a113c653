"""Viterbi search: the operator that picks a kernel by device, and its checked, padded form."""

import math
from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Literal

import torch
from torch import Tensor

from vptorch.errors import InputError, check_choice
from vptorch.ops import viterbi_torch

Search = Callable[..., tuple[Tensor, Tensor]]


@cache
def _kernel(library: str) -> Search:
    """A kernel's module is imported on first use. Without its library, the plain-torch definition serves."""
    return import_module(f"vptorch.ops.viterbi_{library}").search if find_spec(library) else viterbi_torch.search


_library = torch.library.Library("vptorch", "FRAGMENT")
_library.define(
    "best_paths(Tensor emissions, Tensor offsets, Tensor? mask, Tensor transitions, Tensor start, Tensor end)"
    " -> (Tensor, Tensor)"
)
_library.impl("best_paths", viterbi_torch.search, "CompositeExplicitAutograd")
_library.impl("best_paths", lambda *inputs: _kernel("numba")(*inputs), "CPU")
_library.impl("best_paths", lambda *inputs: _kernel("triton")(*inputs), "CUDA")


@torch.library.register_fake("vptorch::best_paths", lib=_library)
def _shapes(emissions: Tensor, offsets: Tensor, *_: Tensor | None) -> tuple[Tensor, Tensor]:
    return offsets.new_empty(emissions.shape[0]), emissions.new_empty(offsets.shape[0] - 1)


#: Unchecked search over packed sentences: (emissions, offsets, mask, transitions, start, end) to tags (tokens,) and
#: scores (sentences,). All scores share one dtype, float32 or float64; `viterbi_torch` describes the lattice.
best_paths: Search = torch.ops.vptorch.best_paths.default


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
    emissions, mask, *lattice = checked_lattice(emissions, transitions, mask, start, end)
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


def checked_lattice(
    emissions: Tensor, transitions: Tensor, mask: Tensor | None, start: Tensor | None, end: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor, Tensor, Tensor]:
    """Check `viterbi`'s arguments. Returns emissions, mask, transitions, start and end, ready for a search."""
    if emissions.dim() != 3 or not emissions.shape[2]:
        raise InputError(f"emissions must have shape (batch, length, tags), got {tuple(emissions.shape)}")
    batch, length, tags = emissions.shape
    if mask is not None:
        _check_layout("mask", mask, (batch, length), emissions.device)
        if mask.dtype != torch.bool and _has_values(mask) and ((mask != 0) & (mask != 1)).any():
            raise InputError(f"mask must hold only 0 and 1, got values from {mask.min()} to {mask.max()}")
        mask = mask.bool()
    dtype = torch.float64 if torch.float64 in (emissions.dtype, transitions.dtype) else torch.float32

    def ready(name: str, scores: Tensor | None, shape: tuple[int, ...], live: Tensor | None = None) -> Tensor:
        if scores is None:
            return emissions.new_zeros(shape, dtype=dtype)
        _check_layout(name, scores, shape, emissions.device)
        if scores.requires_grad or scores.dtype != dtype:
            scores = scores.detach().to(dtype)
        if _has_values(scores) and not scores.max().item() < math.inf:
            invalid = ~(scores < math.inf)
            for place in (invalid if live is None else invalid & live[..., None]).nonzero()[:1].tolist():
                raise InputError(f"{name}{place} is {scores[tuple(place)]}; scores must be finite or -inf")
        return scores

    lattice = (
        ready("transitions", transitions, (tags, tags)),
        ready("start", start, (tags,)),
        ready("end", end, (tags,)),
    )
    return ready("emissions", emissions, (batch, length, tags), mask), mask, *lattice


def check_reachable(scores: Tensor) -> None:
    if _has_values(scores) and scores.min().item() == -math.inf:
        raise InputError(f"row {int(scores.argmin())} has no legal path: every tag sequence meets a score of -inf")


def _has_values(tensor: Tensor) -> bool:
    """Whether a check can read the tensor: compiled and captured code cannot raise on a value."""
    if torch.compiler.is_compiling() or tensor.is_meta or not tensor.numel():
        return False
    return not (tensor.is_cuda and torch.cuda.is_current_stream_capturing())


def _check_layout(name: str, tensor: Tensor, shape: tuple[int, ...], device: torch.device) -> None:
    if tensor.shape != shape:
        raise InputError(f"{name} must have shape {shape} to match the emissions, got {tuple(tensor.shape)}")
    if tensor.device != device:
        raise InputError(f"{name} must be on {device} with the emissions, got {tensor.device}")
