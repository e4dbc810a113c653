"""Compiling Numba kernels, and running them with as many threads as torch has.

Until a process loads torch, kernels run on the calling thread alone.
"""

import sys
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from vptorch.jit import forks
from vptorch.jit.cache import compile_cached

PARALLEL_FROM = 100_000  # additions; below it, waking the other threads costs more than it saves
_lock = threading.Lock()  # Numba's fallback thread pool aborts on concurrent use
at = np.uint64  # an unsigned index spares Numba's check for negative ones
inlined = numba.njit(inline="always")


def kernel(function: Callable[..., Any], parallel: bool = False) -> Any:
    """Compile with Numba. The machine code is cached beside the source, or else in the user's cache."""
    return compile_cached(function, nogil=True, error_model="numpy", parallel=parallel)


def parallel_kernel(function: Callable[..., Any]) -> Any:
    """A `kernel` with a `numba.prange` over shares of its work. Call it through `in_parallel`."""
    return kernel(function, parallel=True)


def share_count(pieces: int, additions: int) -> int:
    """Into how many shares to divide `pieces` independent pieces of work, which take `additions` in all."""
    if additions < PARALLEL_FROM or forks.forked or "torch" not in sys.modules:
        return 1
    return max(1, min(sys.modules["torch"].get_num_threads(), pieces))


def in_parallel(function: Callable[..., Any], *arguments: Any) -> None:
    """Run a `parallel_kernel` for which `share_count` gave several shares. Thread counts stay as the user set them."""
    torch = sys.modules["torch"]
    threads = torch.get_num_threads()
    with _lock:
        users_threads = numba.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        function(*arguments)
        numba.set_num_threads(users_threads)
    if torch.get_num_threads() != threads:  # starting Numba's pool resets OpenMP's count, which torch shares
        torch.set_num_threads(threads)
