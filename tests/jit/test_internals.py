"""Numba's private parts still do what the package needs. `test_kernel_cache.py` covers the cache's stamp."""

import numba
from numba.extending import overload

from vptorch.jit.internals import compiler_lock


def test_numba_holds_the_lock_that_a_fork_waits_for_while_it_compiles():
    held = []

    def probe():
        """Stands for the function that the overload returns."""

    @overload(probe)
    def _compile_probe():
        held.append(compiler_lock.is_locked())
        return lambda: 1

    assert numba.njit(lambda: probe())() == 1
    assert set(held) == {True}
    assert not compiler_lock.is_locked()
