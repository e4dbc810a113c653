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


def operator(
    schema: str,
    definition: Callable[..., Any],
    shapes: Callable[..., Any],
    check: Callable[..., None],
    variant: Callable[..., tuple[Any, ...]],
) -> Any:
    """Register `definition`, from a module `x_torch`. Its namesakes in `x_numba` and `x_triton` are the kernels.

    A kernel's module is imported on first use. `variant` turns the inputs into the arguments of the Triton kernel's
    `check`, after the card. Other devices, and cards that fail a check, run the definition.
    """
    name = LIBRARY.define(schema)

    @cache
    def kernel(library: str) -> Callable[..., Any]:
        return getattr(import_module(definition.__module__.removesuffix("torch") + library), definition.__name__)

    def run(*inputs: Tensor) -> Any:
        if inputs[0].is_cpu:
            return kernel("numba")(*inputs)
        device, built_for = inputs[0].device, variant(*inputs)
        if trusted(device, f"the {name} kernel", built_for, partial(check, device, *built_for)):
            return kernel("triton")(*inputs)
        return definition(*inputs)

    LIBRARY.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"vptorch::{name}", shapes, lib=LIBRARY)
    return getattr(torch.ops.vptorch, name).default
