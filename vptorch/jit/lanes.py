"""Short vectors for Numba kernels.

LLVM vectorises a loop over 9 or 22 tags poorly, because most of it falls into the scalar remainder. These functions
state the vector operations outright; LLVM maps them to whatever registers the processor has.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import njit, types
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
    """The operation that keeps the left value where the comparison holds, and the right one elsewhere."""
    return lambda builder, left, right: builder.select(builder.fcmp_ordered(comparison, left, right), left, right)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """A vector pointer to `array.flat[index]`, the first two arguments."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    vector = context.get_value_type(Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(data, [arguments[1]]), vector.as_pointer())


def _call_llvm(builder: Any, name: str, result: Any, *operands: Any) -> Any:
    """Call one of LLVM's own functions, which returns the type `result`."""
    signature = ir.FunctionType(result, [operand.type for operand in operands])
    return builder.call(builder.module.declare_intrinsic(f"llvm.{name}", fnty=signature), operands)


def _mask_of_first(builder: Any, count: Any) -> Any:
    counts = _repeat(builder, builder.trunc(count, _INDEX))
    return builder.icmp_signed("<", ir.Constant(counts.type, list(range(LANES))), counts)


def _masked(builder: Any, access: str, array: Any, result: Any, *operands: Any) -> Any:
    """A "load" or "store" of only some lanes."""
    return _call_llvm(builder, f"masked.{access}.v{LANES}f{array.dtype.bitwidth}.p0", result, *operands)


def _math(builder: Any, name: str, *vectors: Any) -> Any:
    """One of LLVM's elementwise functions, such as "exp"."""
    vector = vectors[0].type
    bits = 32 if vector.element == ir.FloatType() else 64
    return _call_llvm(builder, f"{name}.v{LANES}f{bits}", vector, *vectors)


def _polynomial(builder: Any, x: Any, coefficients: list[float]) -> Any:
    value = x.type(coefficients[-1])
    for coefficient in coefficients[-2::-1]:
        value = _math(builder, "fmuladd", value, x, x.type(coefficient))
    return value


def _elementwise(operation: Operation) -> Any:
    def typer(_: Any, left: Any, right: Any) -> Any:
        return left(left, left), lambda context, builder, signature, arguments: operation(builder, *arguments)

    return intrinsic(typer)


def _across_lanes(operation: Operation) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, half = arguments[0], LANES // 2
        while half:
            vector = operation(builder, vector, _shuffle(builder, vector, [lane ^ half for lane in range(LANES)]))
            half //= 2
        return builder.extract_element(vector, _INDEX(0))

    return intrinsic(lambda _, lanes: (lanes.dtype(lanes), build))


add = _elementwise(ir.IRBuilder.fadd)
subtract = _elementwise(ir.IRBuilder.fsub)
multiply = _elementwise(ir.IRBuilder.fmul)
divide = _elementwise(ir.IRBuilder.fdiv)
maximum, minimum = _elementwise(_winner(">")), _elementwise(_winner("<"))
total = _across_lanes(ir.IRBuilder.fadd)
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
        address, mask = _address(context, builder, signature, arguments), _mask_of_first(builder, arguments[2])
        return _masked(builder, "load", array, vector, address, _INDEX(1), mask, _repeat(builder, arguments[3]))

    return Lanes(array.dtype)(array, types.intp, types.intp, array.dtype), build


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Write `lanes` to `array.flat[index : index + LANES]` of a contiguous array, unchecked."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=1)

    return types.void(array, types.intp, Lanes(array.dtype)), build


@intrinsic
def store_first(_: Any, array: Any, index: Any, count: Any, lanes: Any) -> Any:
    """Like `store`, but writes no more than `count` values."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address, mask = _address(context, builder, signature, arguments), _mask_of_first(builder, arguments[2])
        _masked(builder, "store", array, ir.VoidType(), arguments[3], address, _INDEX(1), mask)

    return types.void(array, types.intp, types.intp, Lanes(array.dtype)), build


def _prefetch(builder: Any, pointer: Any) -> None:
    for_reading, into_every_level, as_data = _INDEX(0), _INDEX(3), _INDEX(1)
    _call_llvm(builder, "prefetch.p0", ir.VoidType(), pointer, for_reading, into_every_level, as_data)


@intrinsic
def prefetch_address(_: Any, address: Any) -> Any:
    """Start to fetch the memory at an address into the cache."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        _prefetch(builder, builder.inttoptr(arguments[0], context.get_value_type(types.voidptr)))

    return types.void(types.intp), build


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start to fetch `array.flat[index]` into the cache."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        _prefetch(builder, builder.bitcast(address, context.get_value_type(types.voidptr)))

    return types.void(array, types.intp), build


@intrinsic
def at_least(_: Any, lanes: Any, bounds: Any) -> Any:
    """A bit for each lane that reaches its bound."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_ordered(">=", *arguments), ir.IntType(LANES))
        return builder.zext(bits, context.get_value_type(types.intp))

    return types.intp(lanes, lanes), build


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    """The first lane among some `bits` from `at_least`, of which one must be set."""
    return bits(bits), lambda context, builder, signature, arguments: builder.cttz(arguments[0], ir.IntType(1)(0))


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """`left * right + addend`, in one instruction where the processor has it."""
    return left(left, left, left), lambda context, builder, signature, arguments: _math(builder, "fmuladd", *arguments)


@intrinsic
def where_above(_: Any, lanes: Any, bound: Any, kept: Any, other: Any) -> Any:
    """`kept` in the lanes where `lanes` exceeds `bound`, and the number `other` in the rest."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        exceeds = builder.fcmp_ordered(">", arguments[0], _repeat(builder, arguments[1]))
        return builder.select(exceeds, arguments[2], _repeat(builder, arguments[3]))

    return lanes(lanes, lanes.dtype, lanes, lanes.dtype), build


@njit(inline="always")
def whole_vectors(count: int) -> int:
    """`count`, rounded up to a multiple of `LANES`."""
    return -(-count // LANES) * LANES  # (count + LANES - 1) // LANES makes a search over 400 tags a tenth slower


@njit(inline="always")
def sum_of(array: Any) -> Any:
    """The sum of a contiguous array. It is NaN or +inf if any value is, which is how kernels check their scores."""
    zero = array.dtype.type(0)
    sums = repeat(zero)
    for first in range(0, array.size, LANES):
        sums = add(sums, load_first(array, first, array.size - first, zero))
    return total(sums)


# LLVM turns a vector exp or log into a library call per lane, so both are series here.


def _whole_numbers(lanes: Any) -> tuple[Any, Any]:
    """The type of integer vectors as wide as `lanes`, and what `np.finfo` says of their floats."""
    return ir.VectorType(ir.IntType(lanes.dtype.bitwidth), LANES), np.finfo(str(lanes.dtype))


@intrinsic
def exp(_: Any, lanes: Any) -> Any:
    """e to the power of each lane, for values up to 0. Results below the smallest normal number are about that."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, (whole, real) = arguments[0], _whole_numbers(lanes)
        x = _winner(">")(builder, x, x.type(math.ceil(real.minexp * math.log(2))))
        twos = _math(builder, "rint", builder.fmul(x, x.type(1 / math.log(2))))
        rest = _math(builder, "fmuladd", twos, x.type(-math.log(2)), x)
        power = builder.shl(builder.add(builder.fptosi(twos, whole), whole(1 - real.minexp)), whole(real.nmant))
        terms = 8 if real.bits == 32 else 13
        series = _polynomial(builder, rest, [1 / math.factorial(term) for term in range(terms)])
        return builder.fmul(series, builder.bitcast(power, x.type))

    return lanes(lanes), build


@intrinsic
def log(_: Any, lanes: Any) -> Any:
    """The natural logarithm of each lane, for positive, normal values."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        x, (whole, real) = arguments[0], _whole_numbers(lanes)
        bits, lowest = builder.bitcast(x, whole), builder.bitcast(x.type(math.sqrt(0.5)), whole)
        twos = builder.ashr(builder.sub(bits, lowest), whole(real.nmant))  # leaves a factor from √½ to √2
        factor = builder.bitcast(builder.sub(bits, builder.shl(twos, whole(real.nmant))), x.type)
        ratio = builder.fdiv(builder.fsub(factor, x.type(1)), builder.fadd(factor, x.type(1)))
        terms = 5 if real.bits == 32 else 10
        series = _polynomial(builder, builder.fmul(ratio, ratio), [2 / (2 * term + 1) for term in range(terms)])
        return _math(builder, "fmuladd", builder.sitofp(twos, x.type), x.type(math.log(2)), builder.fmul(series, ratio))

    return lanes(lanes), build
