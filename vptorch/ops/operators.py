"""Registering a plain-torch definition and its kernels as one `torch.library` operator."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from vptorch.ops.trust import trusted

BACKENDS = ("auto", "torch")
LIBRARY = torch.library.Library("vptorch", "FRAGMENT")


@cache
def kernel_for(definition: Callable[..., Any], library: str) -> Callable[..., Any]:
    """The namesake in `x_numba` or `x_triton` of a definition in `x_torch`. Its module is imported on first use."""
    return getattr(import_module(definition.__module__.removesuffix("torch") + library), definition.__name__)


def operator(
    schema: str,
    definition: Callable[..., Any],
    shapes: Callable[..., Any],
    check: Callable[..., None],
    variant: Callable[..., tuple[Any, ...]],
) -> Any:
    """Register `definition` with its kernels, and return the operator that chooses among them by device.

    Devices without a kernel, and cards that fail a check, run the definition.

    Args:
        schema: The operator's name and signature, as `torch.library` writes them.
        definition: A function in plain torch, whose kernels `kernel_for` finds.
        shapes: From the inputs to empty outputs, for tracing.
        check: Tests the Triton kernel, given the card and a variant.
        variant: From the inputs to what the Triton kernel is compiled for.
    """
    name = LIBRARY.define(schema)

    def run(*inputs: Tensor) -> Any:
        if inputs[0].is_cpu:
            return kernel_for(definition, "numba")(*inputs)
        device, built_for = inputs[0].device, variant(*inputs)
        if trusted(device, f"the {name} kernel", built_for, partial(check, device, *built_for)):
            return kernel_for(definition, "triton")(*inputs)
        return definition(*inputs)

    LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"vptorch::{name}", shapes, lib=LIBRARY)
    return getattr(torch.ops.vptorch, name).default
