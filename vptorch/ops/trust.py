"""Whether to use a CUDA kernel: each is checked on a small input before its first use on a card.

After one failure, the card runs the plain-torch definitions for the rest of the process.
"""

import logging
from collections.abc import Callable, Hashable
from importlib.util import find_spec

import torch

_passed: set[tuple[torch.device, str, Hashable]] = set()
_failed: set[torch.device] = set()


def kernels_usable(device: torch.device) -> bool:
    """Whether this is a card on which no kernel has failed so far."""
    return device.type == "cuda" and device not in _failed


def trusted(device: torch.device, kernel: str, variant: Hashable, check: Callable[[], None]) -> bool:
    """Whether a kernel may run. `check` raises if it is faulty, and runs once for each `variant` that is built."""
    if not kernels_usable(device):
        return False
    if (device, kernel, variant) in _passed or torch.cuda.is_current_stream_capturing():  # a check cannot be captured
        return True
    if find_spec("triton") is None:
        reason = "Triton is not installed"
    elif fault := fault_in(check):
        reason = f"{kernel} failed its check ({fault})"
    else:
        _passed.add((device, kernel, variant))
        return True
    _failed.add(device)
    announce(f"{device} runs plain torch, which is slower, because {reason}")
    return False


def fault_in(check: Callable[[], object]) -> str | None:
    """What went wrong in `check`, in one line, or None. Compilers and drivers raise many unrelated types."""
    try:
        check()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:
        while isinstance(error.__cause__, Exception):
            error = error.__cause__
        message = " ".join(str(error).split())
        if len(message) > 300:
            message = f"{message[:150]} ... {message[-150:]}"
        return f"{type(error).__name__}: {message}"
    return None


def announce(change: str) -> None:
    """Warn the user that a card will do its work in a slower way."""
    logging.getLogger("vptorch").warning("vptorch: %s. `vptorch doctor` has the details.", change)
