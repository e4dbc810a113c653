"""Working on in a forked process, as the workers of web servers, `multiprocessing` and `datasets` are.

GNU OpenMP's threads, which torch and Numba use, do not survive a fork, and the child waits for them forever. So a
child computes with one thread, as a `DataLoader` worker does. That also keeps workers from competing for the cores.
"""

import ctypes
import os
import sys
from pathlib import Path

from vptorch.jit.internals import compiler_lock

FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags
OMP_PAUSE_SOFT = 1
forked = False


def limit_torch() -> None:
    """If this is a forked process and it has loaded torch, give torch one thread."""
    if forked and "torch" in sys.modules:
        sys.modules["torch"].set_num_threads(1)


def _end_idle_threads() -> None:
    """Once they have ended, a child that asks torch for more threads, as Lightning's ddp_fork does, gets new ones."""
    process = ctypes.CDLL(None)  # torch loads its OpenMP, if it has one, among the process's global symbols
    if hasattr(process, "omp_pause_resource_all"):
        process.omp_pause_resource_all(OMP_PAUSE_SOFT)


def _use_one_thread() -> None:
    global forked
    forked = True
    limit_torch()


def _inherited_openmp() -> bool:
    """Whether this process was forked, before this import, from one that has GNU OpenMP loaded."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        return bool(flags & FORKED_WITHOUT_EXEC) and b"libgomp" in Path(f"/proc/{os.getppid()}/maps").read_bytes()
    except OSError as error:  # this is not Linux, or the parent is another user's and may well have it
        return isinstance(error, PermissionError)


if hasattr(os, "register_at_fork"):  # Windows has no fork
    os.register_at_fork(before=_end_idle_threads, after_in_child=_use_one_thread)
    # If another thread held the compiler's lock, nothing in the child would ever release it.
    os.register_at_fork(
        before=compiler_lock.acquire, after_in_parent=compiler_lock.release, after_in_child=compiler_lock.release
    )
if _inherited_openmp():
    _use_one_thread()
