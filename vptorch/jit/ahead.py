"""Compiling a kernel on a second core, while the first one is busy with imports."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from vptorch.jit.cores import free_cores
from vptorch.jit.internals import before_loading, has_empty_cache


def compile_ahead(compiled: Any, call: Callable[[], Any]) -> None:
    """If a kernel's cache is empty, fill it from a forked process that makes a small `call` of the kernel.

    This process waits for that one when it first needs the kernel. If the other has failed, it compiles as usual.
    """
    if sys.platform != "linux" or min(len(os.sched_getaffinity(0)), free_cores()) < 2 or not has_empty_cache(compiled):
        return
    try:
        child = os.fork()
    except OSError:  # there is no memory to spare, or no process
        return
    if not child:
        try:
            for stream in (1, 2):  # whoever reads this command's output must not wait for the child
                os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            call()
        finally:
            os._exit(0)

    def wait() -> None:
        with suppress(ChildProcessError):  # it has been waited for
            os.waitpid(child, 0)

    before_loading(compiled, wait)
