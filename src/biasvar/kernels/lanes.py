"""Several floats that act as one, so that a scalar formula can run on a slice of a row.

The compiler vectorises a loop by itself only if the loop does nothing else, such as prefetching,
and it first tests the arrays for overlap, which takes as long as a short row.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from biasvar.kernels.compiling import inlined

LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_PLACES = ir.VectorType(ir.IntType(32), LANES)
_FUSABLE = ("contract",)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("biasvar_lanes")


_lanes = _LanesType()
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _widen(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(
        ir.VectorType(value.type, LANES)(None), value, _PLACES.element(0)
    )
    return builder.shuffle_vector(first, first, _PLACES(None))


def _define(function: Callable[..., Any], emit: Callable[..., Any], *signatures: tuple) -> None:
    """Let compiled code call a built-in function on lanes. A float stands for equal lanes."""

    @type_callable(function)
    def typing(context: Any) -> Any:
        if len(signatures[0]) == 1:
            return lambda a: _lanes if (a,) in signatures else None
        return lambda a, b: _lanes if (a, b) in signatures else None

    def lowering(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(builder, *(_widen(builder, value) for value in args))

    for signature in signatures:
        lower_builtin(function, *signature)(lowering)


def _call_llvm(builder: Any, name: str, operands: list[Any]) -> Any:
    kind = ir.FunctionType(operands[-1].type, [operand.type for operand in operands])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}")
    return builder.call(function, operands)


_PAIRS = ((_lanes, _lanes), (_lanes, types.float64), (types.float64, _lanes))
_define(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FUSABLE), *_PAIRS)
_define(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FUSABLE), *_PAIRS)
_define(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FUSABLE), *_PAIRS)
_define(operator.truediv, lambda builder, a, b: builder.fdiv(a, b), *_PAIRS)
_define(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b), *_PAIRS)
_define(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b), *_PAIRS)
_define(math.sqrt, lambda builder, a: _call_llvm(builder, f"sqrt.v{LANES}f64", [a]), (_lanes,))


def _address(context: Any, builder: Any, array: Any, args: Any, kind: Any) -> Any:
    """Point at one item of a vector, or at as many as there are lanes."""
    pointer = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
    items = ir.VectorType(context.get_data_type(array.dtype), LANES)
    return builder.bitcast(pointer, items.as_pointer()) if kind == _lanes else pointer


def _in_float64(builder: Any, value: Any) -> Any:
    return value if value.type == _VECTOR else builder.fpext(value, _VECTOR)


@inlined
def padded(count: int) -> int:
    """Return the room that this many floats take as whole lanes."""
    return (count + LANES - 1) // LANES * LANES


@intrinsic
def window(typing_context: Any, array: Any, start: Any, stop: Any) -> Any:
    """Return `array[start:stop]` of a contiguous vector, without a slice's 20 instructions."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        view = context.make_array(array)(context, builder, args[0])
        view.data, view.nitems = builder.gep(view.data, [args[1]]), builder.sub(args[2], args[1])
        view.shape = cgutils.pack_array(builder, [view.nitems])
        view.meminfo = cgutils.get_null_value(view.meminfo.type)
        return view._getvalue()

    return array(array, types.int64, types.int64), emit


@intrinsic
def zero_lanes(typing_context: Any) -> Any:
    """Return lanes that are all 0."""
    return _lanes(), lambda *_: _VECTOR(None)


@intrinsic
def load(typing_context: Any, array: Any, place: Any, like: Any) -> Any:
    """Read a float or lanes, whichever `like` is, from a vector. Bounds are not checked.

    Lanes may also come from a float32 vector.
    """

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_address(context, builder, array, args, like), align=4)
        return _in_float64(builder, value) if like == _lanes else value

    return like(array, types.int64, like), emit


@intrinsic
def load_some(typing_context: Any, array: Any, place: Any, count: Any) -> Any:
    """Read up to `count` floats into lanes. The other lanes are 0, and their memory is not read."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        numbers = ir.VectorType(args[2].type, LANES)(list(range(LANES)))
        wanted = builder.icmp_signed("<", numbers, _widen(builder, args[2]))
        address = _address(context, builder, array, args, _lanes)
        operands = [address, _PLACES.element(4), wanted, address.type.pointee(None)]
        name = f"masked.load.v{LANES}f{array.dtype.bitwidth}.p0"
        return _in_float64(builder, _call_llvm(builder, name, operands))

    return _lanes(array, types.int64, types.int64), emit


@intrinsic
def store(typing_context: Any, array: Any, place: Any, value: Any) -> Any:
    """Write a float or lanes to a float vector. Bounds are not checked."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, array, args, value), align=8)

    return types.void(array, types.int64, value), emit


@intrinsic
def lane_sum(typing_context: Any, value: Any) -> Any:
    """Return the sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        a, b, c, d = (builder.extract_element(args[0], _PLACES.element(i)) for i in range(LANES))
        return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))

    return types.float64(_lanes), emit


@intrinsic
def lane_sums(typing_context: Any, values: Any) -> Any:
    """Return, as lanes, the `lane_sum` of each of four values."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def fold(first: Any, second: Any, left: list[int], right: list[int]) -> Any:
            halves = (builder.shuffle_vector(first, second, _PLACES(p)) for p in (left, right))
            return builder.fadd(*halves)

        a, b, c, d = cgutils.unpack_tuple(builder, args[0], LANES)
        across = [0, 1, 4, 5], [2, 3, 6, 7]
        return fold(fold(a, c, *across), fold(b, d, *across), [0, 4, 2, 6], [1, 5, 3, 7])

    return _lanes(values), emit


@intrinsic
def any_above(typing_context: Any, value: Any, limit: Any) -> Any:
    """Return whether a float, or any of the lanes, is over the limit, or NaN."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        flags = builder.fcmp_unordered(">", _widen(builder, args[0]), _widen(builder, args[1]))
        return cgutils.is_not_null(builder, builder.bitcast(flags, ir.IntType(LANES)))

    return types.boolean(value, types.float64), emit
