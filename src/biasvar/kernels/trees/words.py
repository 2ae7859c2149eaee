"""Casts between machine words and floats, and the scale that makes sums of floats whole numbers."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from biasvar.kernels.compiling import inlined

# Sums stay below 2^SUM_BITS, so that they turn into floats by an addition, which vectorises.
SUM_BITS = 50
_MAGIC = 1.5 * 2.0**52
_MAGIC_BITS = int(np.float64(_MAGIC).view(np.int64))

# Numba's `int` leaves an unsigned value unsigned, and a literal compiles its callee anew.
signed = cast(Callable[[Any], int], np.int64)
# An unsigned index needs no test for counting from the end.
unsigned = cast(Callable[[Any], int], np.uint64)


@intrinsic
def as_float(typing_context: Any, whole: Any) -> Any:
    """Convert a whole number below 2⁵¹. Before AVX-512, no instruction converts several at once."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shifted = builder.bitcast(builder.add(args[0], args[0].type(_MAGIC_BITS)), ir.DoubleType())
        return builder.fsub(shifted, shifted.type(_MAGIC))

    return types.float64(types.int64), emit


@intrinsic
def as_whole(typing_context: Any, value: Any) -> Any:
    """Round a float below 2⁵¹ to a whole number, the other way about."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shifted = builder.bitcast(builder.fadd(args[0], args[0].type(_MAGIC)), ir.IntType(64))
        return builder.sub(shifted, shifted.type(_MAGIC_BITS))

    return types.int64(types.float64), emit


@intrinsic
def to_bits(typing_context: Any, value: Any) -> Any:
    """Return a float's bits, which order positive floats as their values do."""
    signature = types.int64(types.float64)
    return signature, lambda context, builder, _, args: builder.bitcast(args[0], ir.IntType(64))


@intrinsic
def from_bits(typing_context: Any, bits: Any) -> Any:
    """Return the float that has these bits."""
    signature = types.float64(types.int64)
    return signature, lambda context, builder, _, args: builder.bitcast(args[0], ir.DoubleType())


@intrinsic
def choose(typing_context: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Pick one of two whole numbers. The compiler may not turn this into a branch."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        chosen = builder.select(*args)
        chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
        return chosen

    return types.int64(types.boolean, types.int64, types.int64), emit


@intrinsic
def stay_a_call(typing_context: Any) -> Any:
    """Keep a function out of its callers, where its loop would run short of registers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.function.attributes.discard("alwaysinline")  # Inherited from an `inlined` caller.
        builder.function.attributes.add("noinline")

    return types.void(), emit


@inlined
def bit_length(value: float) -> int:
    """Return the least k for which a positive value is below 2^k."""
    return (to_bits(value) >> 52) - 1022


@inlined
def scale_below(total: float, bits: int) -> float:
    """Return the power of two that brings a total just under 2^bits, or under 2^SUM_BITS."""
    exponent = (bits if bits < SUM_BITS else SUM_BITS) - bit_length(total)
    return from_bits(1023 + (exponent if exponent < 1000 else 1000) << 52)
