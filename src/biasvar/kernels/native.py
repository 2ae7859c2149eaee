"""Calls from kernels to BLAS, LAPACK and the Cython moment kernel.

Each function is found by a registered name, because cached code cannot hold an address. These
calls also compile far faster than `np.dot` and `np.linalg` do.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address, intrinsic

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import inlined

_FUNCTIONS = {
    "biasvar.kernels.moments": "accumulate_moments pack_rows",
    "scipy.linalg.cython_blas": "dgemm dgemv dsymm dsymv dsyrk dtrmm dtrsm dtrsv",
    "scipy.linalg.cython_lapack": "dpocon dpotrf dpotrs dtrtri",
}
for _module, _names in _FUNCTIONS.items():
    for _name in _names.split():
        binding.add_symbol(f"biasvar_{_name}", get_cython_function_address(_module, _name))


def _data_pointer(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    array = context.make_array(kind)(context, builder, value)
    is_empty = cgutils.is_null(builder, array.nitems)
    return builder.select(is_empty, array.data.type(None), array.data)


def _by_value(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        return _data_pointer(context, builder, kind, value)
    if isinstance(kind, types.BaseTuple):
        return cgutils.alloca_once_value(builder, value)
    return cgutils.voidptr_t(None) if kind == types.none else value


def _by_reference(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, types.Array):
        return _data_pointer(context, builder, kind, value)
    if isinstance(kind, types.StringLiteral):
        value = ir.IntType(8)(ord(kind.literal_value))
    elif isinstance(kind, types.Integer):
        value = context.cast(builder, value, kind, types.int32)
    return cgutils.alloca_once_value(builder, value)


def _caller(name: Any, arguments: Any, convert: Any, returns: Any) -> Any:
    # A tuple built with `*` turns its constant flags into strings, which BLAS cannot read.
    if not isinstance(name, types.StringLiteral) or types.unicode_type in arguments:
        return None

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = zip(arguments, cgutils.unpack_tuple(builder, args[1], len(arguments)), strict=True)
        passed = [convert(context, builder, kind, value) for kind, value in values]
        passed = [builder.bitcast(v, cgutils.voidptr_t) if v.type.is_pointer else v for v in passed]
        result = ir.VoidType() if returns == types.void else context.get_value_type(returns)
        function_type = ir.FunctionType(result, [value.type for value in passed])
        symbol = f"biasvar_{name.literal_value}"
        function = cgutils.get_or_insert_function(builder.module, function_type, symbol)
        answer = builder.call(function, passed)
        return context.get_dummy_value() if returns == types.void else answer

    return returns(name, arguments), emit


@intrinsic(prefer_literal=True)
def fortran(typing_context: Any, name: Any, arguments: Any) -> Any:
    """Call a BLAS or LAPACK routine with a tuple of its arguments, in the manual's order.

    Flags are one-letter constants, and outputs such as `info` are arrays (int32 for integers).
    Fortran sees a C-ordered matrix transposed, so our lower triangle is its "U".
    """
    return _caller(name, arguments, _by_reference, types.void)


@intrinsic(prefer_literal=True)
def cython(typing_context: Any, name: Any, arguments: Any) -> Any:
    """Call a function of moments.pxd. A tuple is a struct; None or an empty array is NULL."""
    is_void = getattr(name, "literal_value", None) == "pack_rows"
    return _caller(name, arguments, _by_value, types.void if is_void else types.float64)


@inlined
def dot_rows(left: Floats, right: Floats, keep: float, out: Floats, stride: int) -> None:
    """Set `out[i, j] = keep × out[i, j] + left[i]·right[j]`, with out's rows `stride` apart."""
    m, n, k = len(left), len(right), left.shape[1]
    fortran("dgemm", ("T", "N", n, m, k, 1.0, right, k, left, k, keep, out, stride))
