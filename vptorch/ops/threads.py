"""Running Numba kernels on tensors, with as many threads as torch has."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

PARALLEL_FROM = 100_000  # additions; below it, waking the other threads costs more than it saves
_lock = threading.Lock()  # Numba's fallback thread pool aborts on concurrent use


def array(tensor: Tensor) -> NDArray:
    return np.ascontiguousarray((tensor.detach() if tensor.requires_grad else tensor).numpy())


def share_count(pieces: int, additions: int) -> int:
    """Into how many shares to divide `pieces` independent pieces of work."""
    return 1 if additions < PARALLEL_FROM else max(1, min(torch.get_num_threads(), pieces))


def in_parallel(kernel: Callable[..., Any], *arguments: Any) -> None:
    threads = torch.get_num_threads()
    with _lock:
        users_threads = numba.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        kernel(*arguments)
        numba.set_num_threads(users_threads)
    if torch.get_num_threads() != threads:  # starting Numba's pool resets OpenMP's count, which torch shares
        torch.set_num_threads(threads)
