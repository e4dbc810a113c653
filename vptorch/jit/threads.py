"""Compiling Numba kernels, and running them on tensors with as many threads as torch has."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vptorch.jit import forks
from vptorch.jit.cache import enable_caching

PARALLEL_FROM = 100_000  # additions; below it, waking the other threads costs more than it saves
_lock = threading.Lock()  # Numba's fallback thread pool aborts on concurrent use
at = np.uint64  # an unsigned index spares Numba's check for negative ones
inlined = numba.njit(inline="always")


def kernel(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compile with Numba. The machine code is cached beside the source, or else in the user's cache."""
    compiled = numba.njit(function, nogil=True, error_model="numpy", parallel=parallel)
    enable_caching(compiled)
    return compiled


def parallel_kernel(function: Callable[..., Any]) -> Any:
    return kernel(function, parallel=True)


def array(tensor: Tensor) -> NDArray:
    return np.ascontiguousarray(tensor.numpy(force=True))


def share_count(pieces: int, additions: int) -> int:
    """Into how many shares to divide `pieces` independent pieces of work."""
    if additions < PARALLEL_FROM or forks.forked:
        return 1
    return max(1, min(torch.get_num_threads(), pieces))


def in_parallel(function: Callable[..., Any], *arguments: Any) -> None:
    threads = torch.get_num_threads()
    with _lock:
        users_threads = numba.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        function(*arguments)
        numba.set_num_threads(users_threads)
    if torch.get_num_threads() != threads:  # starting Numba's pool resets OpenMP's count, which torch shares
        torch.set_num_threads(threads)
