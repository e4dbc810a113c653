"""Everything that the package takes from Numba's private parts. `pyproject.toml` names the versions that were tested.

Numba has an event for its compiler's lock, but no public way to wait for it. Its hook for a cache's stamp,
`NUMBA_CACHE_LOCATOR_CLASSES`, would replace the cache of every other library in the process too.
"""

from collections.abc import Callable, Hashable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils, event  # noqa: TID251
from numba.core.callconv import RETCODE_NONE, RETCODE_OK  # noqa: TID251
from numba.core.compiler_lock import global_compiler_lock  # noqa: TID251
from numba.core.runtime import rtsys  # noqa: TID251
from numba.extending import intrinsic

#: Held by any thread that compiles a kernel or loads one from the cache.
compiler_lock = global_compiler_lock


def extend_cache_stamp(compiled: Any, stamp: Hashable) -> None:
    """Make a cached kernel's machine code valid only as long as `stamp` stays the same, as well as Numba's own."""
    index = compiled._cache._cache_file
    index._source_stamp = index._source_stamp, stamp


def load_without_compiler(compiled: Any) -> None:
    """Have a cached kernel load with Numba's run time alone.

    Numba would first import all that it can compile, SciPy's linear algebra too. A compilation still does.
    """
    cache = compiled._cache

    def load_overload(signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        with cache._guard_against_spurious_io_errors():
            return cache._load_overload(signature, context)

    cache.load_overload = load_overload


def has_empty_cache(compiled: Any) -> bool:
    """Return whether a kernel has a cache, and no valid machine code in it."""
    index = getattr(getattr(compiled, "_cache", None), "_cache_file", None)
    return index is not None and not index._load_index()


def before_loading(compiled: Any, function: Callable[[], None]) -> None:
    """Call `function` whenever a kernel is about to look in its cache."""
    load = compiled._cache.load_overload

    def load_overload(signature: Any, context: Any) -> Any:
        function()
        return load(signature, context)

    compiled._cache.load_overload = load_overload


def c_address(compiled: Any, arguments: tuple[Any, ...]) -> int:
    """Return the address at which a kernel can be called as a C function, for these types of `arguments`."""
    compiled.compile(arguments)
    result = compiled.overloads[arguments]
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


@intrinsic
def spread(_: Any, team: Any, shares: Any) -> Any:
    """Have a `team` run the calling kernel once for each share, and raise what any of those calls raises.

    The calls get the kernel's own arguments but for the last two, which become the share's number and 0. A `prange`
    around the kernel would do the same, but Numba would compile the kernel and all its callees three more times for it.
    """

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kernel, whole = builder.function, ir.IntType(64)
        job = cgutils.alloca_once_value(builder, cgutils.make_anonymous_struct(builder, [RETCODE_NONE, *kernel.args]))
        task = ir.Function(builder.module, ir.FunctionType(ir.VoidType(), [job.type, whole]), f"{kernel.name}.share")
        task.linkage = "internal"
        inner = ir.IRBuilder(task.append_basic_block())
        _, *shared, _, _ = cgutils.unpack_tuple(inner, inner.load(task.args[0]))
        status = inner.call(kernel, [*shared, task.args[1], whole(0)])
        returned = inner.or_(*(inner.icmp_signed("==", status, code) for code in (RETCODE_OK, RETCODE_NONE)))
        with inner.if_then(inner.not_(returned)):
            inner.store(status, cgutils.gep_inbounds(inner, task.args[0], 0, 0))
        inner.ret_void()
        team_type = ir.FunctionType(ir.VoidType(), [task.type, job.type, whole])
        builder.call(builder.inttoptr(arguments[0], team_type.as_pointer()), [task, job, arguments[1]])
        status = builder.load(cgutils.gep_inbounds(builder, job, 0, 0))
        with builder.if_then(builder.icmp_signed("!=", status, RETCODE_NONE)):
            builder.ret(status)
        return context.get_dummy_value()

    return types.none(types.int64, types.int64), build


def compilation_timer() -> Callable[[], float]:
    """Return a function that tells how many seconds have gone into compiling and loading kernels since this call."""
    listener = event.TimingListener()
    event.register("numba:compiler_lock", listener)
    return lambda: listener.duration if listener.done else 0.0
