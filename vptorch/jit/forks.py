"""Working on in a forked process, as the workers of web servers, `multiprocessing` and `datasets` are.

GNU OpenMP's threads, which torch and Numba use, do not survive a fork, and the child waits for them forever. So a
child computes with one thread, as a `DataLoader` worker does. That also keeps workers from competing for the cores.
"""

import ctypes
import os
from contextlib import suppress
from pathlib import Path

import torch
from numba.core.compiler_lock import global_compiler_lock

FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags
OMP_PAUSE_SOFT = 1
forked = False


def _before_fork() -> None:
    global_compiler_lock.acquire()  # if another thread held it, nothing in the child would ever release it
    # Once the idle threads have ended, a child that asks torch for more, as Lightning's ddp_fork does, gets new ones.
    with suppress(AttributeError, OSError):  # this torch has no OpenMP
        ctypes.CDLL(torch._C.__file__).omp_pause_resource_all(OMP_PAUSE_SOFT)


def _use_one_thread() -> None:
    global forked
    forked = True
    torch.set_num_threads(1)


def _inherited_openmp() -> bool:
    """Whether this process was forked, before this import, from one that has GNU OpenMP loaded."""
    try:
        flags = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6])
        return bool(flags & FORKED_WITHOUT_EXEC) and b"libgomp" in Path(f"/proc/{os.getppid()}/maps").read_bytes()
    except OSError as error:  # this is not Linux, or the parent is another user's and may well have it
        return isinstance(error, PermissionError)


if hasattr(os, "register_at_fork"):  # Windows has no fork
    _release = global_compiler_lock.release
    os.register_at_fork(before=_before_fork, after_in_parent=_release, after_in_child=_release)
    os.register_at_fork(after_in_child=_use_one_thread)
if _inherited_openmp():
    _use_one_thread()
