"""Operators with a plain-torch definition for every device, and kernels for the CPU and CUDA."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch

LIBRARY = torch.library.Library("vptorch", "FRAGMENT")


def operator(schema: str, definition: Callable[..., Any], shapes: Callable[..., Any]) -> Any:
    """Register `definition`, from a module `x_torch`. Its namesakes in `x_numba` and `x_triton` are the kernels.

    A kernel's module is imported on first use. Where there is none, or its library is not installed, the definition
    serves.
    """
    name = LIBRARY.define(schema)

    @cache
    def kernel(library: str) -> Callable[..., Any]:
        module = definition.__module__.removesuffix("torch") + library
        return getattr(import_module(module), definition.__name__, definition) if find_spec(library) else definition

    LIBRARY.impl(name, definition, "CompositeExplicitAutograd")
    LIBRARY.impl(name, lambda *inputs: kernel("numba")(*inputs), "CPU")
    LIBRARY.impl(name, lambda *inputs: kernel("triton")(*inputs), "CUDA")
    torch.library.register_fake(f"vptorch::{name}", shapes, lib=LIBRARY)
    return getattr(torch.ops.vptorch, name).default
