"""Arithmetic that means the same on every device, whatever the process has allowed torch to round."""

import torch
from torch import Tensor


def _cpu_may_round() -> bool:
    return torch.backends.mkldnn.matmul.fp32_precision not in ("none", "ieee")  # type: ignore[attr-defined]


def product(left: Tensor, right: Tensor) -> Tensor:
    """`left @ right`, in at least their own precision.

    A process may let float32 products round their inputs to TF32 or bfloat16, as Lightning advises. That setting is
    global, so it is left alone, and the product is taken in float64. On a card it always is, so that a captured step
    does not depend on the setting.
    """
    if left.is_cuda or (left.is_cpu and _cpu_may_round()):
        return (left.double() @ right.double()).to(left.dtype)
    return left @ right


def widest_float(device: torch.device) -> torch.dtype:
    """The type for long sums: float64 where it is sure to exist. Apple's MPS, for one, lacks it."""
    return torch.float64 if device.type in ("cpu", "cuda") else torch.float32
