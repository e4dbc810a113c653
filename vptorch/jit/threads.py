"""Compiling Numba kernels, and running them with as many threads as torch has.

Until a process loads torch, kernels run on the calling thread alone.
"""

import sys
import threading
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from vptorch.jit import forks
from vptorch.jit.cache import compile_cached
from vptorch.jit.internals import c_address

PARALLEL_FROM = 100_000  # additions; below it, waking the other threads costs more than it saves
_lock = threading.Lock()  # Numba's fallback thread pool aborts on concurrent use
at = np.uint64  # an unsigned index spares Numba's check for negative ones
OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
inlined = numba.njit(inline="always")


def kernel(function: Callable[..., Any]) -> Any:
    """Compile with Numba. The machine code is cached beside the source, or else in the user's cache."""
    return compile_cached(function, nogil=True, **OPTIONS)


def share_count(pieces: int, additions: int) -> int:
    """Into how many shares to divide `pieces` independent pieces of work, which take `additions` in all."""
    if additions < PARALLEL_FROM or forks.forked or "torch" not in sys.modules:
        return 1
    return max(1, min(sys.modules["torch"].get_num_threads(), pieces))


def in_shares(function: Callable[..., Any], shares: int, *arguments: Any) -> None:
    """Call the kernel `function(*arguments, shares, share, team)` for each `share` of those that `share_count` gave.

    The kernel begins with `if team: return spread(team, shares)`. Thread counts stay as the user set them.
    """
    if shares == 1:
        function(*arguments, 1, 0, 0)
        return
    torch = sys.modules["torch"]
    threads = torch.get_num_threads()
    with _lock:
        users_threads = numba.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        try:
            function(*arguments, shares, 0, _team())
        finally:
            numba.set_num_threads(users_threads)
    if torch.get_num_threads() != threads:  # starting Numba's pool resets OpenMP's count, which torch shares
        torch.set_num_threads(threads)


@intrinsic
def _call(_: Any, task: Any, job: Any, share: Any) -> Any:
    """Call the function at the address `task`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        task_type = ir.FunctionType(ir.VoidType(), [argument.type for argument in arguments[1:]])
        builder.call(builder.inttoptr(arguments[0], task_type.as_pointer()), arguments[1:])

    return types.void(types.intp, types.intp, types.int64), build


@partial(compile_cached, parallel=True)
def _run_shares(task: int, job: int, shares: int) -> None:
    for share in numba.prange(shares):
        _call(task, job, share)


@cache
def _team() -> int:
    """The address of the package's one parallel loop."""
    return c_address(_run_shares, (types.intp, types.intp, types.int64))
