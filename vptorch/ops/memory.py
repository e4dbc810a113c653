"""Devices, and the memory that tensors take on them."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from vptorch.errors import InputError

ALWAYS_FITS = 1 << 26  # bytes; below it, asking for the free memory is not worth the time


def torch_device(name: str | torch.device) -> torch.device:
    """The device with this name, which must be the CPU or a card. A card gets its index; "cuda" is the current one."""
    try:
        device = torch.device(name)
    except (RuntimeError, TypeError):
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise InputError(f"device must be 'cpu', 'cuda' or 'cuda:N', got {name!r}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(f"device is {name!r}, but torch finds {torch.cuda.device_count()} CUDA device(s)")
    if device.type == "cuda" and device.index is None:
        return torch.device("cuda", torch.cuda.current_device())
    return device


def zeros(*shape: int, dtype: torch.dtype = torch.float32, device: torch.device | str = "cpu") -> Tensor:
    """`torch.zeros`, but on the CPU in NumPy's memory: its huge, lazily zeroed pages cost a tenth of the time."""
    if torch.device(device).type != "cpu":
        return torch.zeros(shape, dtype=dtype, device=device)
    return torch.from_numpy(np.zeros(shape, dtype=str(dtype).removeprefix("torch.")))


def check_fits(size: int, device: torch.device, remedy: str) -> None:
    """Refuse tables of `size` bytes before any is allocated."""
    if size < ALWAYS_FITS:
        return
    free = _free_on_card(device) if device.type == "cuda" else free_memory()
    if size > free:
        raise InputError(
            f"the weight tables need {size / 1e9:,.1f} GB, but {device} has {free / 1e9:,.1f} GB free: {remedy}"
        )


def _free_on_card(device: torch.device) -> int:
    """The bytes that the driver has free, and those that torch holds but does not use."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def free_memory() -> int:
    """The bytes that this process can still have, within the machine, its container and its address-space limit."""
    import psutil

    process = psutil.Process()
    limits = [psutil.virtual_memory().available]
    with suppress(OSError, ValueError):
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()) - process.memory_info().rss)
    if hasattr(process, "rlimit"):
        address_space, _ = process.rlimit(psutil.RLIMIT_AS)
        if address_space != psutil.RLIM_INFINITY:
            limits.append(address_space - process.memory_info().vms)
    return min(limits)
