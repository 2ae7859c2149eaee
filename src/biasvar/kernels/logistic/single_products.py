"""Products of rows with a few vectors in float32, which halves the bytes and doubles the lanes.

Both products keep 3 × 4 sums in registers. BLAS would spend longer on copying the rows.
"""

from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model
from numpy.typing import NDArray

from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.compiling import helper, inlined, kernel, uncounted
from biasvar.kernels.memory import CACHE_LINE_BYTES, prefetch
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.threads import run

Singles: TypeAlias = NDArray[np.float32]

# Vectors are read this many at a time, so arrays of them are padded to a multiple.
GROUP = 4
# Rows whose multiples are summed in registers.
STRIP_ROWS = 12
_LANES = 8
_TILE = 3 * _LANES
# The processor fetches longer rows ahead by itself.
_LONG_ROW = 640
_COPY_TASKS = 16
_VECTOR = ir.VectorType(ir.FloatType(), _LANES)
_PLACES = ir.VectorType(ir.IntType(32), _LANES)


class _EightType(types.Type):
    def __init__(self) -> None:
        super().__init__("biasvar_eight_singles")


_eight = _EightType()
register_model(_EightType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _address(context: Any, builder: Any, array: Any, args: Any, kind: Any) -> Any:
    pointer = builder.gep(context.make_array(array)(context, builder, args[0]).data, [args[1]])
    return builder.bitcast(pointer, kind.as_pointer())


@intrinsic
def _zeros(typing_context: Any) -> Any:
    return _eight(), lambda *_: _VECTOR(None)


@intrinsic
def _load(typing_context: Any, array: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, args, _VECTOR), align=4)

    return _eight(array, types.int64), emit


@intrinsic
def _load_repeated(typing_context: Any, array: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_address(context, builder, array, args, _VECTOR.element))
        first = builder.insert_element(_VECTOR(None), value, _PLACES.element(0))
        return builder.shuffle_vector(first, first, _PLACES(None))

    return _eight(array, types.int64), emit


@intrinsic
def _add_to(typing_context: Any, array: Any, place: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, array, args, _VECTOR)
        builder.store(builder.fadd(builder.load(address, align=4), args[2]), address, align=4)

    return types.void(array, types.int64, value), emit


@intrinsic
def _total(typing_context: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        sums = args[0]
        for gap in (4, 2, 1):
            partners = _PLACES([lane ^ gap for lane in range(_LANES)])
            sums = builder.fadd(sums, builder.shuffle_vector(sums, sums, partners))
        return builder.extract_element(sums, _PLACES.element(0))

    return types.float32(value), emit


@intrinsic
def _add_products(typing_context: Any, sums: Any, three: Any, factor: Any) -> Any:
    """Return `sums + three × factor`, for tuples of three."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(*(cgutils.unpack_tuple(builder, each, 3) for each in args[:2]), strict=True)
        fusable = {"flags": ("contract",)}
        items = [builder.fadd(a, builder.fmul(b, args[2], **fusable), **fusable) for a, b in pairs]
        return context.make_tuple(builder, sums, items)

    return sums(sums, three, factor), emit


@inlined
def _put_totals(sums: Any, out: Floats, k: int, first: int) -> None:
    out[k, first], out[k, first + 1] = _total(sums[0]), _total(sums[1])
    out[k, first + 2] = _total(sums[2])


@inlined
def _three_starts(X: Singles, rows: Ints, first: int) -> tuple[int, int, int]:
    """Return where three rows begin. Past the end, the last row is repeated."""
    last, width = len(rows) - 1, X.shape[1]
    a, b, c = min(first, last), min(first + 1, last), min(first + 2, last)
    return rows[a] * width, rows[b] * width, rows[c] * width


@inlined
def _multiply_three(
    X: Singles, rows: Ints, first: int, vectors: Singles, k: int, count: int, out: Floats
) -> None:
    """Multiply three rows by `count` vectors, a constant that removes the other sums."""
    width, (a, b, c) = X.shape[1], _three_starts(X, rows, first)
    ahead = _three_starts(X, rows, first + 3)
    s0 = s1 = s2 = s3 = (_zeros(), _zeros(), _zeros())
    for j in range(0, width, _LANES):
        if width <= _LONG_ROW:
            prefetch(X, ahead[0] + j)
            prefetch(X, ahead[1] + j)
            prefetch(X, ahead[2] + j)
        three, place = (_load(X, a + j), _load(X, b + j), _load(X, c + j)), k * width + j
        s0 = _add_products(s0, three, _load(vectors, place))
        s1 = _add_products(s1, three, _load(vectors, place + width))
        s2 = _add_products(s2, three, _load(vectors, place + 2 * width))
        s3 = _add_products(s3, three, _load(vectors, place + 3 * width))
    _put_totals(s0, out, k, first)
    if count > 1:
        _put_totals(s1, out, k + 1, first)
    if count > 2:
        _put_totals(s2, out, k + 2, first)
        _put_totals(s3, out, k + 3, first)


@uncounted
def multiply_singles(
    X: Singles, rows: Ints, n_rows: int, vectors: Singles, count: int, out: Floats
) -> None:
    """Set `out[k, i] = X[rows[i]] · vectors[k]` for k < count and i < n_rows.

    `out` is filled three columns at a time. Any later rows are only prefetched.
    """
    for first in range(0, n_rows, 3):
        for k in range(0, count, GROUP):
            if count - k > 2:
                _multiply_three(X, rows, first, vectors, k, GROUP, out)
            elif count - k == 2:
                _multiply_three(X, rows, first, vectors, k, 2, out)
            else:
                _multiply_three(X, rows, first, vectors, k, 1, out)


@inlined
def _add_tile(out: Singles, place: int, sums: Any) -> None:
    _add_to(out, place, sums[0])
    _add_to(out, place + _LANES, sums[1])
    _add_to(out, place + 2 * _LANES, sums[2])


@inlined
def _combine_strip(
    X: Singles,
    rows: Ints,
    strip: tuple[int, int],
    ahead: int,
    factors: Singles,
    k: int,
    count: int,
    out: Singles,
) -> None:
    """Add a strip of rows to `count` vectors, a constant that removes the other sums."""
    width, gap = X.shape[1], factors.shape[1]
    for j in range(0, width, _TILE):
        s0 = s1 = s2 = s3 = (_zeros(), _zeros(), _zeros())
        for i in range(strip[0], strip[1]):
            at, place = rows[np.uint64(i)] * width + j, i * gap + k
            prefetch(X, ahead)
            ahead += _TILE // 2
            three = _load(X, at), _load(X, at + _LANES), _load(X, at + 2 * _LANES)
            s0 = _add_products(s0, three, _load_repeated(factors, place))
            s1 = _add_products(s1, three, _load_repeated(factors, place + 1))
            s2 = _add_products(s2, three, _load_repeated(factors, place + 2))
            s3 = _add_products(s3, three, _load_repeated(factors, place + 3))
        _add_tile(out, k * width + j, s0)
        if count > 1:
            _add_tile(out, (k + 1) * width + j, s1)
        if count > 2:
            _add_tile(out, (k + 2) * width + j, s2)
            _add_tile(out, (k + 3) * width + j, s3)


@uncounted
def combine_singles(
    X: Singles, rows: Ints, n_rows: int, factors: Singles, count: int, out: Singles
) -> None:
    """Add `Σᵢ factors[i, k] × X[rows[i]]` to `out[k]` for i < n_rows and k < count."""
    for first in range(0, n_rows, STRIP_ROWS):
        strip = (first, min(first + STRIP_ROWS, n_rows))
        ahead = rows[min(first + n_rows, len(rows) - 1)] * X.shape[1]
        for k in range(0, count, GROUP):
            if count - k > 2:
                _combine_strip(X, rows, strip, ahead, factors, k, GROUP, out)
            elif count - k == 2:
                _combine_strip(X, rows, strip, ahead, factors, k, 2, out)
            else:
                _combine_strip(X, rows, strip, ahead, factors, k, 1, out)


@helper
def _round_part(task: int, X: Floats, bias: float, out: Singles) -> None:
    n, p = X.shape
    for i in range(task * n // _COPY_TASKS, (task + 1) * n // _COPY_TASKS):
        for j in range(p):
            out[i, j] = X[i, j]
        for j in range(p, out.shape[1]):
            out[i, j] = bias if j == p else 0.0


@kernel
def _round_rows(team: Team, X: Floats, bias: float, out: Singles) -> None:
    for_each(team, _round_part, _COPY_TASKS, (X, bias, out))


def as_singles(X: Floats, bias: float) -> Singles:
    """Return X in float32, then a column of `bias`, then zeros that fill the last tile."""
    n, width = len(X), (X.shape[1] // _TILE + 1) * _TILE
    room = np.empty(n * width + CACHE_LINE_BYTES, np.float32)
    skipped = -room.ctypes.data % CACHE_LINE_BYTES // room.itemsize
    out = room[skipped : skipped + n * width].reshape(n, width)
    run(_round_rows, X, bias, out, seconds=X.size * 1e-9, uses_blas=False)
    return frozen(out, np.float32)
