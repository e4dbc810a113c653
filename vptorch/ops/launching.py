"""Declaring and launching Triton kernels."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor


def triton_kernel(function: Callable[..., None], aligned: str = "") -> Any:
    """`triton.jit`, but built only for each set of types and constants, not for each size and alignment too.

    So the machine code that was checked on a small input is the code that runs on a large one. The caller always
    gives the `aligned` argument a new tensor, whose alignment the compiler may use.
    """
    parameters = inspect.signature(function).parameters.values()
    general = [one.name for one in parameters if one.annotation != tl.constexpr and one.name != aligned]
    return triton.jit(function, do_not_specialize=general)


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, warps: int = 1, **constants: Any) -> None:
    """Run on the device of the first argument. Products and sums are rounded one by one, as in the definitions."""
    if all(grid):
        with torch.cuda.device_of(arguments[0]):
            kernel[grid](*arguments, **constants, num_warps=warps, enable_fp_fusion=False)


def contiguous(*tensors: Tensor | None) -> list[Any]:
    """The tensors laid out as kernels read them. None stays None."""
    return [None if tensor is None else tensor.contiguous() for tensor in tensors]


def tile_for(size: int) -> int:
    """The smallest power of two that holds `size`. Triton's own function takes several microseconds."""
    return 1 << max(size - 1, 0).bit_length()
