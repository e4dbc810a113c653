"""Two pretend CUDA cards, and an Apple GPU, on a torch that has only the CPU.

Their tensors report the device and hold real values. They keep the rules that a card enforces:

- an operation cannot mix devices, and a kernel runs on the current card;
- nothing may wait for the host while a graph is captured, and a capture changes no value;
- a replay repeats the captured operations, with their Python numbers as they were;
- new memory holds rubbish, and a kernel stays within its arguments;
- float32 products round to TF32 when that is allowed, and the Apple GPU has no float64.

Triton kernels run in Triton's interpreter. Streams, races between threads, NCCL and sparse tensors are not modelled.
`install` cannot be undone, so it belongs in a process of its own.
"""

import contextlib
import ctypes
import os
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map

aten = torch.ops.aten
CPU = torch.device("cpu")
SIMULATED = ("cuda", "mps")
COPIES = {aten._to_copy, aten.copy_}
INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
PRODUCTS = {aten.mm, aten.addmm, aten.addmm_, aten.bmm, aten.mv}
ALLOCATIONS = {aten.empty, aten.empty_like, aten.empty_strided, aten.new_empty}
#: These read values on the host, though torch's tags do not say so.
ALSO_WAITING = {aten.segment_reduce, aten.is_nonzero, aten.unique_consecutive, aten._pack_padded_sequence}
WAITING_TAGS = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@dataclass
class State:
    current_card: int = 0
    capture: "Graph | None" = None
    forbid_waiting: bool = False
    in_backward: bool = False
    replays: int = 0
    launches: list = field(default_factory=list)  # the names of the kernels that have run


state = State()


def wait_for_host(cause):
    if state.capture is not None:
        raise RuntimeError(f"operation not permitted when stream is capturing: {cause}")
    if state.forbid_waiting:
        raise RuntimeError(f"called a synchronizing CUDA operation: {cause}")


class DeviceTensor(torch.Tensor):
    """It reports a device, and keeps its values in the CPU tensor `held`."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, held, device):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset(), "dtype": held.dtype}
        if device.type == "mps" and held.dtype == torch.float64:
            raise TypeError("the MPS framework doesn't support float64")
        with torch.inference_mode(held.is_inference()):
            # Autograd's engine would ask the driver for a gradient's stream, so it is told that they lie on the CPU.
            reported = CPU if state.in_backward else device
            tensor = torch.Tensor._make_wrapper_subclass(cls, held.shape, device=reported, **layout)
        tensor.held, tensor.place = held, device
        return tensor

    device = property(lambda self: self.place)
    is_cuda = property(lambda self: self.place.type == "cuda")
    is_cpu = False

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})

    def data_ptr(self):
        return self.held.data_ptr()

    def tolist(self):
        wait_for_host("tolist")
        return self.held.tolist()

    def numpy(self, *, force=False):
        if not force:
            raise TypeError(f"can't convert {self.device} device type tensor to numpy")
        wait_for_host("numpy")
        return self.held.numpy(force=True).copy()

    def new_tensor(self, data, dtype=None):
        return torch.tensor(data, dtype=dtype or self.dtype).to(self.device)

    def __repr__(self):
        return f"{self.held} on {self.device}"

    def __format__(self, spec):
        return format(self.held, spec)

    def __deepcopy__(self, memo):
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __reduce_ex__(self, protocol):
        return self.held.__reduce_ex__(protocol)


def on_host(value):
    if isinstance(value, DeviceTensor):
        return value.held
    return CPU if isinstance(value, torch.device) else value


def result_device(operation, args, kwargs, tensors):
    """Where the result lies. Raises if the operands may not meet, or if it would wait for the host and must not."""
    kind = operation.overloadpacket
    devices = {tensor.device for tensor in tensors if isinstance(tensor, DeviceTensor)}
    from_host = [tensor for tensor in tensors if not isinstance(tensor, DeviceTensor)]
    if state.in_backward and devices:  # torch's own formulas make tensors where they think that the gradient lies
        return devices.pop()
    if kind in COPIES:
        target = kwargs.get("device") or args[0].device
        if from_host or target == CPU:
            wait_for_host(operation)
        return target
    if kind in INDEXING:  # indices may come from the host, and so may a single value
        if from_host or any(index is not None and index.dtype == torch.bool for index in args[1]):
            wait_for_host(operation)
        from_host = [tensor for tensor in (args[0], *args[2:3]) if tensor.device == CPU and tensor.dim()]
    elif kind in ALSO_WAITING or WAITING_TAGS & set(operation.tags):
        wait_for_host(operation)
    if kwargs.get("device"):
        return kwargs["device"]
    if torch.Tag.pointwise in operation.tags or kind in (aten.fill_, aten.masked_fill_):  # these take host scalars
        from_host = [tensor for tensor in from_host if tensor.dim()]
    if len(devices) > 1 or (from_host and kind is not aten._pack_padded_sequence):
        raise RuntimeError(f"Expected all tensors to be on the same device in {operation}")
    return devices.pop()


def as_tf32(value):
    if isinstance(value, torch.Tensor) and value.dtype == torch.float32:
        return ((value.contiguous().view(torch.int32) + 0x1000) & ~0x1FFF).view(torch.float32)
    return value


def compute(operation, args, kwargs):
    """Run an operation on the held tensors."""
    kind = operation.overloadpacket
    if kind in PRODUCTS:
        if not args[0].is_floating_point():
            raise RuntimeError(f"{operation} is not implemented for integers on CUDA")
        if torch.backends.cuda.matmul.fp32_precision == "tf32":
            args = (*args[:-2], *map(as_tf32, args[-2:]))
    with torch._C._SetExcludeDispatchKeyGuard(torch._C.DispatchKey.ADInplaceOrView, False):
        result = operation(*args, **kwargs)
    if kind in ALLOCATIONS and result.dtype != torch.bool:
        result.fill_(torch.nan if result.is_floating_point() else torch.iinfo(result.dtype).max)
    return result


def dispatch(operation, args, kwargs):
    leaves = tree_leaves((args, kwargs))
    places = [leaf.device if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
    if not any(isinstance(place, torch.device) and place.type in SIMULATED for place in places):
        return operation(*args, **kwargs)
    key = "CompositeImplicitAutograd" if operation.namespace == "aten" else "CompositeExplicitAutograd"
    if torch._C._dispatch_has_kernel_for_dispatch_key(operation.name(), key):  # it is made of other operations
        with Operations():
            return operation._op_dk(getattr(torch._C.DispatchKey, key), *args, **kwargs)

    device = result_device(operation, args, kwargs, [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)])
    held_args, held_kwargs = tree_map(on_host, (args, kwargs))
    written = kwargs.get("out", args[0]) if operation._schema.is_mutable else None
    if state.capture is not None:
        state.capture.protect(tree_leaves(tree_map(on_host, written)))
    result = compute(operation, held_args, held_kwargs)
    if state.capture is not None and not operation.is_view:
        state.capture.record(lambda: compute(operation, held_args, held_kwargs), result)

    if written is not None and isinstance(result, torch.Tensor):
        return written
    if operation.overloadpacket is aten._pack_padded_sequence:
        return DeviceTensor(result[0], device), result[1]
    if device == CPU:
        return result
    return tree_map(lambda leaf: DeviceTensor(leaf, device) if isinstance(leaf, torch.Tensor) else leaf, result)


class Operations(TorchDispatchMode):
    """Catches the operations that make a tensor on a device."""

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return dispatch(operation, args, kwargs or {})


def with_index(value):
    if isinstance(value, str | torch.device) and str(value) in SIMULATED:
        return torch.device(str(value), state.current_card if str(value) == "cuda" else 0)
    return value


class Functions(TorchFunctionMode):
    """Gives a bare "cuda" the current card's index, and brings Python values to a device by way of the host."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.device:
            return function(*args, **kwargs or {})
        args, kwargs = [*map(with_index, args)], {name: with_index(value) for name, value in (kwargs or {}).items()}
        if function is torch.Tensor.cuda:
            return args[0].to(with_index("cuda"))
        if function in (torch.tensor, torch.as_tensor) and kwargs.get("device") is not None:
            device = kwargs.pop("device")
            return function(*args, **kwargs).to(device)
        if (
            function is torch.nn.functional.embedding_bag
        ):  # a simulated tensor cannot be sparse, so its gradient is dense
            kwargs["sparse"] = False
        if function is torch._VF.lstm:  # a card has a fused cell for it
            outputs = function(*tree_map(lambda x: x.cpu() if isinstance(x, DeviceTensor) else x, args))
            return tuple(output.to(args[0].device) for output in outputs)
        return function(*args, **kwargs)


class Graph:
    """Operations do run while they are recorded, since later ones need their shapes, and are undone at the end."""

    def __init__(self):
        self._steps, self._before = [], []

    def capture_begin(self, **_):
        state.capture = self

    def protect(self, tensors):
        self._before += [(tensor, tensor.clone()) for tensor in tensors if isinstance(tensor, torch.Tensor)]

    def record(self, repeat, result=()):
        self._steps.append((repeat, result))

    def capture_end(self):
        state.capture = None
        while self._before:
            tensor, before = self._before.pop()
            tensor.copy_(before)

    def replay(self):
        state.replays += 1
        with _disable_current_modes():
            for repeat, result in self._steps:
                for recorded, new in zip(tree_leaves(result), tree_leaves(repeat()), strict=True):
                    recorded.copy_(new)


class Stream:
    def __init__(self, device=None):
        pass


@contextlib.contextmanager
def on_card(device):
    before = state.current_card
    set_device(device)
    try:
        yield
    finally:
        state.current_card = before


def set_device(device):
    state.current_card = device if isinstance(device, int) else with_index(torch.device(device)).index


def interpret_kernels():
    """Send launches to Triton's interpreter, which here also checks every address that a kernel touches."""
    from triton.runtime import interpreter

    interpret, spans, patched = interpreter.InterpretedFunction.run, [], set()

    def run(kernel, *args, **options):
        tensors = [argument for argument in args if isinstance(argument, torch.Tensor)]
        if {tensor.device for tensor in tensors} != {with_index("cuda")}:
            raise ValueError(f"{kernel.__name__} got a pointer that the current card cannot read")
        held = [on_host(argument) for argument in args]

        def launch():
            storages = [tensor.held.untyped_storage() for tensor in tensors]
            spans[:] = np.array([(storage.data_ptr(), storage.data_ptr() + storage.nbytes()) for storage in storages]).T
            patched.clear()
            state.launches.append(kernel.__name__)
            with _disable_current_modes(), torch._C.DisableTorchFunction(), np.errstate(all="ignore"):
                interpret(kernel, *held, **options)
            return ()

        if state.capture is not None:
            state.capture.protect(held)
            state.capture.record(launch)
        launch()

    def call(function, *args, **kwargs):
        """The interpreter patches a module's language for every call, which takes most of its time. Once will do."""
        if function.fn.__module__ not in patched:
            patched.add(function.fn.__module__)
            interpreter._patch_lang(function.fn)
        return function.rewrite()(*args, **kwargs)

    def checked(access, mask_place):
        def checked_access(*args):
            pointers, mask = args[1 if mask_place == 3 else 0].data, args[mask_place].data
            used = pointers[np.broadcast_to(mask, pointers.shape).astype(bool)].astype(np.int64)[:, None]
            if not ((spans[0] <= used) & (used < spans[1])).any(1).all():
                raise RuntimeError("an illegal memory access was encountered")
            return access(*args)

        return checked_access

    interpreter.InterpretedFunction.run = run
    interpreter.InterpretedFunction.__call__ = call
    builder = interpreter.interpreter_builder
    for name, mask_place in {"create_masked_load": 1, "create_masked_store": 2, "create_atomic_rmw": 3}.items():
        setattr(builder, name, checked(getattr(builder, name), mask_place))


def lend_device_guards():
    """Indexing asks for a device's guard, which a CPU build lacks. The CPU's does nothing, and serves."""
    library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10.so"))
    guards = (ctypes.c_void_p * 14).in_dll(library, "_ZN3c104impl26device_guard_impl_registryE")
    cpu, cuda, mps = 0, 1, 13
    guards[cuda] = guards[mps] = guards[cpu]


def marking_backward(backward):
    def marked(*args, **kwargs):
        state.in_backward = True
        try:
            return backward(*args, **kwargs)
        finally:
            state.in_backward = False

    return marked


def nothing(*args, **kwargs):
    pass


def install():
    os.environ["TRITON_INTERPRET"] = "1"
    import_module("torch._dynamo")  # its import would otherwise run under the modes
    interpret_kernels()
    lend_device_guards()
    for name in ("_lazy_init", "empty_cache", "manual_seed", "manual_seed_all", "graph_pool_handle"):
        setattr(torch.cuda, name, nothing)
    torch.cuda.set_rng_state = torch.cuda.set_rng_state_all = nothing
    torch.cuda.get_rng_state, torch.cuda.get_rng_state_all = lambda *_: torch.get_rng_state(), list
    torch.cuda.is_available = torch.cuda.is_bf16_supported = lambda *_, **__: True
    torch.cuda.device_count = lambda: 2
    torch.cuda.current_device, torch.cuda.set_device = lambda: state.current_card, set_device
    torch.cuda.device, torch.cuda.device_of = on_card, lambda tensor: on_card(tensor.device)
    torch.cuda.get_device_name, torch.cuda.get_device_capability = lambda *_: "simulated card", lambda *_: (7, 5)
    torch.cuda.mem_get_info = lambda *_: (1 << 33, 1 << 33)
    torch.cuda.memory_reserved = torch.cuda.memory_allocated = lambda *_: 0
    torch.cuda.synchronize = lambda *_: wait_for_host("synchronize")
    torch.cuda.set_sync_debug_mode = lambda mode: setattr(state, "forbid_waiting", mode == "error")
    torch.cuda.is_current_stream_capturing = lambda: state.capture is not None
    torch.cuda.CUDAGraph, torch.cuda.Stream, torch.cuda.stream = Graph, Stream, contextlib.nullcontext

    # Modules, autograd and optimizers would otherwise ask the missing driver.
    torch._has_compatible_shallow_copy_type = lambda old, new: old.device == new.device
    torch.autograd.set_multithreading_enabled(False)
    torch.autograd.backward = marking_backward(torch.autograd.backward)
    torch.accelerator.is_available = lambda: False
    torch.optim.Optimizer._accelerator_graph_capture_health_check = nothing
    torch.optim.Optimizer._cuda_graph_capture_health_check = nothing

    # The product keeps its direct calls from tensor subclasses, but these stand for plain tensors.
    from vptorch.ops.chain import viterbi as search

    is_eager = search._is_eager
    search._is_eager = lambda emissions, *others: is_eager(on_host(emissions), *others)
    Operations().__enter__()
    Functions().__enter__()
