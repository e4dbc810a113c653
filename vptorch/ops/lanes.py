"""Short vectors for Numba kernels.

LLVM vectorises a loop over 9 or 22 tags poorly, because most of it falls into the scalar remainder. These functions
state the vector operations outright; LLVM maps them to whatever registers the processor has.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
_INDEX = ir.IntType(32)
Operation = Callable[[Any, Any, Any], Any]  # (builder, left, right) to an instruction


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, ir.VectorType(manager.lookup(lanes.dtype).get_value_type(), LANES))


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_INDEX, LANES), order))


def _repeat(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.Constant(ir.VectorType(value.type, LANES), None), value, _INDEX(0))
    return _shuffle(builder, vector, [0] * LANES)


def _winner(comparison: str) -> Operation:
    return lambda builder, left, right: builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A vector pointer to `array.flat[index]`, the first two arguments."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    vector = context.get_value_type(Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _elementwise(operation: Operation) -> Any:
    def typer(_: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda context, builder, signature, arguments: operation(builder, *arguments)

    return intrinsic(typer)


def _across_lanes(operation: Operation) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, half = arguments[0], LANES
        while half := half // 2:
            vector = operation(builder, vector, _shuffle(builder, vector, [lane ^ half for lane in range(LANES)]))
        return builder.extract_element(vector, _INDEX(0))

    return intrinsic(lambda _, lanes: (lanes.dtype(lanes), build))


add = _elementwise(ir.IRBuilder.fadd)
maximum, minimum = _elementwise(_winner(">")), _elementwise(_winner("<"))
largest, smallest = _across_lanes(_winner(">")), _across_lanes(_winner("<"))


@intrinsic
def repeat(_: Any, value: Any) -> Any:
    """`value` in every lane."""
    return Lanes(value)(value), lambda context, builder, signature, arguments: _repeat(builder, arguments[0])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array.flat[index : index + LANES]` of a contiguous array, unchecked."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=1)

    return Lanes(array.dtype)(array, types.intp), build


@intrinsic
def load_first(_: Any, array: Any, index: Any, count: Any, fill: Any) -> Any:
    """Like `load`, but reads no more than `count` values; the other lanes hold `fill`."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = context.get_value_type(signature.return_type)
        counts = _repeat(builder, builder.trunc(arguments[2], _INDEX))
        mask = builder.icmp_signed("<", ir.Constant(counts.type, list(range(LANES))), counts)
        address = _address(context, builder, signature, arguments)
        operands = [address, _INDEX(1), mask, _repeat(builder, arguments[3])]
        kind = ir.FunctionType(vector, [operand.type for operand in operands])
        name = f"llvm.masked.load.v{LANES}f{array.dtype.bitwidth}.p0"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), operands)

    return Lanes(array.dtype)(array, types.intp, types.intp, array.dtype), build


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    return types.void(array, types.intp, Lanes(array.dtype)), build
