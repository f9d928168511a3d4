"""SIMD vectors of float64 for Numba, so that a vectorised kernel reads like scalar code.

`load(x, (i, n), make_width(8))` is x[i, n : n + 8], held in registers. Vectors support +, −, × and ÷ with each other
and with scalars. LLVM maps any width onto the processor's vector registers. No index is bounds-checked.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from latentia.runtime.jit import inlined

Width = tuple[int, ...]
Vector = Any  # exists only inside a kernel


def make_width(lane_count: int) -> Width:
    """Return the width of `lane_count` lanes, a multiple of 4: a tuple, whose length is a compile-time constant."""
    return (0,) * lane_count


class _VectorType(types.Type):
    """A vector stored as equal parts whose size is a power of 2, since LLVM scalarises any other vector."""

    def __init__(self, lane_count: int) -> None:
        self.part_size = lane_count & -lane_count
        self.part_type, self.part_count = ir.VectorType(ir.DoubleType(), self.part_size), lane_count // self.part_size
        super().__init__(f"Lanes({lane_count})")


@register_model(_VectorType)
class _VectorDataModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: _VectorType) -> None:
        super().__init__(manager, vector_type, ir.ArrayType(vector_type.part_type, vector_type.part_count))


def _find_vector_type(*operand_types: Any) -> Any:
    return next((operand for operand in operand_types if isinstance(operand, _VectorType)), None)


def _shuffle_lanes(builder: Any, part: Any, order: Any) -> Any:
    return builder.shuffle_vector(part, part, ir.VectorType(ir.IntType(32), len(order))(list(order)))


def _lower_lanewise(operation: Callable[..., Any]) -> Any:
    """Return a code generator that applies `operation(builder, *parts)` to each part, broadcasting scalar operands."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        result_type, operands = signature.return_type, []
        for operand_type, value in zip(signature.args, values, strict=True):
            if isinstance(operand_type, _VectorType):
                operands.append(cgutils.unpack_tuple(builder, value))
            elif isinstance(operand_type, types.Number):
                scalar = context.cast(builder, value, operand_type, types.float64)
                first = builder.insert_element(result_type.part_type(None), scalar, ir.IntType(32)(0))
                operands.append([_shuffle_lanes(builder, first, [0] * result_type.part_size)] * result_type.part_count)
        return cgutils.pack_array(builder, [operation(builder, *parts) for parts in zip(*operands, strict=True)])

    return emit_code


def _register_arithmetic(instruction: str, *operators: Any) -> None:
    # "contract" allows fused multiply-add, but no reassociation.
    emit_code = _lower_lanewise(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for function in operators:
        type_callable(function)(lambda context: lambda a, b: _find_vector_type(a, b))
        for operand_types in (_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType):
            lower_builtin(function, *operand_types)(emit_code)


_register_arithmetic("fadd", operator.add, operator.iadd)
_register_arithmetic("fsub", operator.sub, operator.isub)
_register_arithmetic("fmul", operator.mul, operator.imul)
_register_arithmetic("fdiv", operator.truediv)


def _emit_select(builder: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return builder.select(builder.fcmp_ordered("<", a, b), then, otherwise)


@intrinsic
def select_less(typing: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    """Return `then if a < b else otherwise` in each lane."""
    return _find_vector_type(a, b, then, otherwise)(a, b, then, otherwise), _lower_lanewise(_emit_select)


@intrinsic
def full(typing: Any, scalar: Any, width: Any) -> Any:
    """Return a vector with `scalar` in each of `width` lanes."""
    return _VectorType(len(width))(scalar, width), _lower_lanewise(lambda builder, part: part)


def _emit_item_pointer(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array_type = signature.args[0]
    array = context.make_array(array_type)(context, builder, values[0])
    return cgutils.get_item_pointer(context, builder, array_type, array, cgutils.unpack_tuple(builder, values[1]))


def _emit_part_pointers(builder: Any, pointer: Any, vector_type: _VectorType) -> list[Any]:
    pointer = builder.bitcast(pointer, ir.VectorType(pointer.type.pointee, vector_type.part_size).as_pointer())
    return [builder.gep(pointer, [ir.IntType(32)(i)]) for i in range(vector_type.part_count)]


@intrinsic
def get_item(typing: Any, array: Any, index: Any) -> Any:
    """Return array[index] without Numba's wraparound of negative indices, which slows an inner loop."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.unpack_value(builder, array.dtype, _emit_item_pointer(context, builder, signature, values))

    return array.dtype(array, types.UniTuple(types.intp, array.ndim)), emit_code


@intrinsic
def load(typing: Any, array: Any, index: Any, width: Any) -> Any:
    """Return the `width` consecutive elements of the float64 `array` that start at `index`."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _emit_item_pointer(context, builder, signature, values)
        addresses = _emit_part_pointers(builder, pointer, signature.return_type)
        return cgutils.pack_array(builder, [builder.load(address, align=8) for address in addresses])

    return _VectorType(len(width))(array, types.UniTuple(types.intp, array.ndim), width), emit_code


@intrinsic
def load_column(typing: Any, array: Any, index: Any) -> Any:
    """Return array[i : i + 4, j] for `index` = (i, j), converted from any numeric dtype."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        part, (i, j) = signature.return_type.part_type(None), cgutils.unpack_tuple(builder, values[1])
        for lane in range(4):
            index = cgutils.pack_array(builder, [builder.add(i, i.type(lane)), j])
            scalar = builder.load(_emit_item_pointer(context, builder, signature, [values[0], index]))
            converted = context.cast(builder, scalar, array.dtype, types.float64)
            part = builder.insert_element(part, converted, ir.IntType(32)(lane))
        return cgutils.pack_array(builder, [part])

    return _VectorType(4)(array, types.UniTuple(types.intp, 2)), emit_code


@intrinsic(prefer_literal=True)
def prefetch(typing: Any, array: Any, index: Any, cache_level: Any) -> Any:
    """Start loading array[index] into cache L1, L2 or L3, by the literal `cache_level`. It never faults."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_emit_item_pointer(context, builder, signature, values), cgutils.voidptr_t)
        int32 = ir.IntType(32)
        function_type = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, int32, int32, int32])
        function = cgutils.get_or_insert_function(builder.module, function_type, "llvm.prefetch.p0")
        is_write, locality, is_data = int32(0), int32(4 - cache_level.literal_value), int32(1)
        builder.call(function, [address, is_write, locality, is_data])

    return types.void(array, types.UniTuple(types.intp, array.ndim), cache_level), emit_code


@intrinsic
def store(typing: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` to consecutive elements from `index` of a float64 or integer `array`."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        addresses = _emit_part_pointers(builder, _emit_item_pointer(context, builder, signature, values), vector)
        for address, part in zip(addresses, cgutils.unpack_tuple(builder, values[2]), strict=True):
            converted = part if array.dtype == types.float64 else builder.fptosi(part, address.type.pointee)
            builder.store(converted, address, align=array.dtype.bitwidth // 8)

    return types.void(array, types.UniTuple(types.intp, array.ndim), vector), emit_code


def _make_reduction(combine: Callable[[Any, Any, Any], Any]) -> Any:
    """Return an intrinsic that reduces a vector to a scalar with `combine`, in a fixed order."""

    def emit_code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts, size = cgutils.unpack_tuple(builder, values[0]), signature.args[0].part_size
        quads = [_shuffle_lanes(builder, part, range(i, i + 4)) for part in parts for i in range(0, size, 4)]
        while len(quads) > 1:
            quads = [*quads[2:], combine(builder, *quads[:2])]
        pair = combine(builder, _shuffle_lanes(builder, quads[0], [0, 1]), _shuffle_lanes(builder, quads[0], [2, 3]))
        return combine(builder, *(builder.extract_element(pair, ir.IntType(32)(i)) for i in (0, 1)))

    return intrinsic(lambda typing, vector: (types.float64(vector), emit_code))


reduce_sum = _make_reduction(lambda builder, a, b: builder.fadd(a, b))
reduce_max = _make_reduction(lambda builder, a, b: _emit_select(builder, a, b, b, a))
reduce_min = _make_reduction(lambda builder, a, b: _emit_select(builder, a, b, a, b))


def _make_cross_lane_operation(operation: Callable[[Any, Any], Any]) -> Any:
    """Return an intrinsic that applies `operation(builder, part)` to a vector whose width must be a power of 2."""
    return intrinsic(
        lambda typing, vector: (vector(vector), _lower_lanewise(operation)) if vector.part_count == 1 else None
    )


def _make_scan(direction: int) -> Any:
    """Return an intrinsic for the inclusive cumulative sum over lanes, ascending (`direction` 1) or descending (−1)."""

    def emit_scan(builder: Any, part: Any) -> Any:
        size = part.type.count
        for power in range(size.bit_length() - 1):
            sources = (lane - direction * 2**power for lane in range(size))
            order = ir.VectorType(ir.IntType(32), size)([lane if 0 <= lane < size else size for lane in sources])
            part = builder.fadd(part, builder.shuffle_vector(part, part.type(None), order))  # lane `size` is 0
        return part

    return _make_cross_lane_operation(emit_scan)


def _make_lane_broadcast(lane: int) -> Any:
    """Return an intrinsic that copies `lane` to every lane. A negative `lane` counts from the end."""
    return _make_cross_lane_operation(
        lambda builder, part: _shuffle_lanes(builder, part, [lane % part.type.count] * part.type.count)
    )


prefix_sum, suffix_sum = _make_scan(1), _make_scan(-1)
broadcast_first, broadcast_last = _make_lane_broadcast(0), _make_lane_broadcast(-1)


@intrinsic
def count_common_bits(typing: Any, a: Any, b: Any) -> Any:
    """Return the population count of `a & b` in each lane, treating the lanes as 64-bit masks."""

    def emit_part(builder: Any, a: Any, b: Any) -> Any:
        bits_type = ir.VectorType(ir.IntType(64), a.type.count)
        function_type = ir.FunctionType(bits_type, [bits_type])
        popcount = cgutils.get_or_insert_function(builder.module, function_type, f"llvm.ctpop.v{a.type.count}i64")
        common_bits = builder.and_(builder.bitcast(a, bits_type), builder.bitcast(b, bits_type))
        return builder.sitofp(builder.call(popcount, [common_bits]), a.type)

    return a(a, b), _lower_lanewise(emit_part)


def _make_bitwise_operation(transform: Callable[[Any, Any, Any], Any]) -> Any:
    def emit_part(builder: Any, part: Any) -> Any:
        bits_type = ir.VectorType(ir.IntType(64), part.type.count)
        bits = transform(builder, builder.bitcast(part, bits_type), lambda n: bits_type([n] * bits_type.count))
        return builder.bitcast(bits, part.type)

    return intrinsic(lambda typing, vector: (vector(vector), _lower_lanewise(emit_part)))


# Adding _BIAS to a small value rounds it to an integer n, and leaves the exponent field of 2ⁿ in the low bits.
_BIAS = 2.0**52 + 1023
# These convert between n + _BIAS and 2ⁿ by shifting that field.
_decode_power_of_two = _make_bitwise_operation(lambda builder, bits, constant: builder.shl(bits, constant(52)))
_extract_exponent = _make_bitwise_operation(
    lambda builder, bits, constant: builder.or_(builder.lshr(bits, constant(52)), constant(0x433 << 52))
)
_LOG2_HEAD = 0.693145751953125  # few significant bits, so that its integer multiples are exact
_LOG2_TAIL = 1.4286068203094173e-06
_EXP_SERIES = tuple(1 / math.factorial(i) for i in range(13))
_ATANH_SERIES = tuple(2 / i for i in range(19, 0, -2))


@inlined
def exp(x: Vector) -> Vector:
    """Return eˣ = 2ⁿ eʳ with |r| ≤ ½ log 2, for x < 709. Subnormal results are flushed to 0."""
    biased = x * (1 / (_LOG2_HEAD + _LOG2_TAIL)) + _BIAS
    n = biased - _BIAS
    r = x - n * _LOG2_HEAD - n * _LOG2_TAIL
    square = r * r
    even, odd = square * _EXP_SERIES[12] + _EXP_SERIES[10], square * _EXP_SERIES[11] + _EXP_SERIES[9]
    for i in range(8, 1, -2):  # two independent Horner chains, for instruction-level parallelism
        even, odd = even * square + _EXP_SERIES[i], odd * square + _EXP_SERIES[i - 1]
    series = (even * r + odd) * r + 1.0
    return select_less(x, -708.0, 0.0, series * _decode_power_of_two(biased))


@inlined
def log(x: Vector) -> Vector:
    """log x = n log 2 + 2 atanh((m − 1) / (m + 1)) with x = 2ⁿ m and m near 1, for x = 0 or 1e-300 < x < 1e300."""
    n = _extract_exponent(x * 2**0.5) - _BIAS
    m = x * _decode_power_of_two(_BIAS - n)
    s = (m - 1.0) / (m + 1.0)
    series = s * s * _ATANH_SERIES[0] + _ATANH_SERIES[1]
    for i in range(2, 10):
        series = series * (s * s) + _ATANH_SERIES[i]
    return select_less(x, 1e-300, -math.inf, n * _LOG2_HEAD + (s * series + n * _LOG2_TAIL))
