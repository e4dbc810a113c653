"""Checks on the arguments of the padded chain functions. Values are checked in eager mode only."""

import math

import torch
from torch import Tensor

from vptorch.errors import InputError, check_count

MAX_PATHS = 100_000  # of one sentence, in a k-best list or a sample
Lattice = tuple[Tensor, Tensor | None, Tensor, Tensor, Tensor]  # emissions, mask, transitions, start, end


def has_values(tensor: Tensor) -> bool:
    """Whether a check can read the tensor: compiled and captured code cannot raise on a value."""
    if torch.compiler.is_compiling() or not tensor.numel():
        return False
    return tensor.is_cpu or not (tensor.is_meta or (tensor.is_cuda and torch.cuda.is_current_stream_capturing()))


def check_path_count(name: str, count: int) -> None:
    check_count(name, count)
    if count > MAX_PATHS:
        raise InputError(f"{name} is {count:,}, which is past the limit of {MAX_PATHS:,} paths a sentence")


def check_layout(name: str, tensor: Tensor, shape: tuple[int, ...], device: torch.device) -> None:
    if tensor.shape != shape:
        raise InputError(f"{name} must have shape {shape} to match the emissions, got {tuple(tensor.shape)}")
    if tensor.device != device:
        raise InputError(f"{name} must be on {device} with the emissions, got {tensor.device}")


def shaped_lattice(
    emissions: Tensor, transitions: Tensor, mask: Tensor | None, start: Tensor | None, end: Tensor | None
) -> Lattice:
    """The lattice with checked shapes and devices, and scores of one dtype: float64 if they have it, else float32."""
    if emissions.dim() != 3 or not emissions.shape[2]:
        raise InputError(f"emissions must have shape (batch, length, tags), got {tuple(emissions.shape)}")
    batch, length, tags = emissions.shape
    device = emissions.device
    if mask is not None:
        check_layout("mask", mask, (batch, length), device)
        if mask.dtype != torch.bool:
            if has_values(mask) and ((mask != 0) & (mask != 1)).any():
                raise InputError(f"mask must hold only 0 and 1, got values from {mask.min()} to {mask.max()}")
            mask = mask.bool()
    dtype = torch.float64 if torch.float64 in (emissions.dtype, transitions.dtype) else torch.float32

    def ready(name: str, scores: Tensor | None, shape: tuple[int, ...]) -> Tensor:
        if scores is None:
            return emissions.new_zeros(shape, dtype=dtype)
        check_layout(name, scores, shape, device)
        return scores if scores.dtype == dtype else scores.to(dtype)

    steps = ready("transitions", transitions, (tags, tags)), ready("start", start, (tags,)), ready("end", end, (tags,))
    if emissions.dtype != dtype:
        emissions = emissions.to(dtype)
    return emissions, mask, *steps


def check_scores(emissions: Tensor, mask: Tensor | None, transitions: Tensor, start: Tensor, end: Tensor) -> None:
    """Scores must be finite or −inf, except under the mask."""
    for name, scores in {"transitions": transitions, "start": start, "end": end, "emissions": emissions}.items():
        if has_values(scores) and not scores.max().item() < math.inf:
            invalid = ~(scores < math.inf)
            if scores is emissions and mask is not None:
                invalid &= mask[..., None]
            if invalid.any():
                place = invalid.nonzero()[0].tolist()
                raise InputError(f"{name}{place} is {scores[tuple(place)].item()}; scores must be finite or -inf")


def checked_lattice(
    emissions: Tensor, transitions: Tensor, mask: Tensor | None, start: Tensor | None, end: Tensor | None
) -> Lattice:
    """A lattice whose shapes and scores are checked, without gradients."""
    return for_search(*shaped_lattice(emissions, transitions, mask, start, end))


def for_search(emissions: Tensor, mask: Tensor | None, *steps: Tensor) -> Lattice:
    """A lattice from `shaped_lattice`, with its scores checked and detached from their gradients."""
    emissions, transitions, start, end = (part.detach() if part.requires_grad else part for part in (emissions, *steps))
    check_scores(emissions, mask, transitions, start, end)
    return emissions, mask, transitions, start, end


def full_mask(mask: Tensor | None, emissions: Tensor) -> Tensor:
    """The mask (batch, length), or one that keeps every position if there is none."""
    return emissions.new_ones(emissions.shape[:2], dtype=torch.bool) if mask is None else mask


def check_reachable(scores: Tensor) -> None:
    """Refuse any row whose best path, or whose sum over paths, has a score of −inf."""
    if has_values(scores) and scores.min().item() == -math.inf:
        raise InputError(f"row {int(scores.argmin())} has no legal path: every tag sequence meets a score of -inf")
