"""Products of a block of rows with a few vectors, read in place. BLAS would first copy the rows.

Dense rows go four at a time, which shares the loads of the vectors. `columns` is `X.columns`,
passed again so that only one of the dense and sparse loops is compiled.
"""

from typing import Any

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import inlined, uncounted
from biasvar.kernels.design import Design, dot, row_span
from biasvar.kernels.lanes import LANES, lane_sums, load, load_some, store, window, zero_lanes
from biasvar.kernels.memory import prefetch
from biasvar.kernels.vectors import add_row

_LONG_ROW = 512


@inlined
def _four_starts(X: Design, rows: Ints, first: int) -> tuple[int, int, int, int]:
    """Return where four rows begin. Past the end, the last row is repeated."""
    last, width = len(rows) - 1, X.width
    b, c, d = min(first + 1, last), min(first + 2, last), min(first + 3, last)
    return rows[first] * width, rows[b] * width, rows[c] * width, rows[d] * width


@inlined
def _next_block(X: Design, rows: Ints, n_vectors: int) -> tuple[int, int]:
    """Return where the next block should begin, and how many of its values to fetch per column.

    `multiply_rows` prefetches its first half and `combine_rows` its second, since several vectors
    leave memory idle for long. Scattered rows cannot be foreseen, and long ones would not fit.
    """
    is_run = 0 <= rows[-1] - rows[0] < 2 * len(rows)
    return (rows[-1] + 1) * X.width, 2 * (is_run and n_vectors > 1 and X.width <= _LONG_ROW)


@inlined
def _load_four(values: Any, starts: Any, place: int, like: Any) -> Any:
    a, b = load(values, starts[0] + place, like), load(values, starts[1] + place, like)
    return a, b, load(values, starts[2] + place, like), load(values, starts[3] + place, like)


@inlined
def _load_ends(values: Any, starts: Any, place: int, count: int) -> Any:
    a, b = load_some(values, starts[0] + place, count), load_some(values, starts[1] + place, count)
    c, d = load_some(values, starts[2] + place, count), load_some(values, starts[3] + place, count)
    return a, b, c, d


@inlined
def _add_products(sums: Any, four: Any, factor: Any) -> Any:
    a, b = sums[0] + four[0] * factor, sums[1] + four[1] * factor
    return a, b, sums[2] + four[2] * factor, sums[3] + four[3] * factor


@inlined
def _multiply_dense(
    X: Design, rows: Ints, vectors: Floats, k: int, out: Floats, is_pair: bool
) -> None:
    """Fill row k of `out`, and with `is_pair` the next too, from the same loads of X."""
    zero, whole, rest = zero_lanes(), X.width - X.width % LANES, X.width % LANES
    own, other = k * vectors.shape[1], (k + is_pair) * vectors.shape[1]
    following, pace = _next_block(X, rows, len(vectors))
    for first in range(0, len(rows), LANES):
        starts, ahead = _four_starts(X, rows, first), following + pace * first * X.width // LANES
        sums = other_sums = (zero, zero, zero, zero)
        for place in range(0, whole, LANES):
            prefetch(X.values, ahead + pace * place)
            four = _load_four(X.values, starts, place, zero)
            sums = _add_products(sums, four, load(vectors, own + place, zero))
            other_sums = _add_products(other_sums, four, load(vectors, other + place, zero))
        if rest:
            four = _load_ends(X.values, starts, whole, rest)
            sums = _add_products(sums, four, load_some(vectors, own + whole, rest))
            other_sums = _add_products(other_sums, four, load_some(vectors, other + whole, rest))
        place = k * out.shape[1] + first
        store(out, place, load(out, place, zero) + lane_sums(sums))
        if is_pair:
            place += out.shape[1]
            store(out, place, load(out, place, zero) + lane_sums(other_sums))


@uncounted
def multiply_rows(X: Design, columns: Any, rows: Ints, vectors: Floats, out: Floats) -> None:
    """Add `X[rows[i]] · vectors[k]` to `out[k, i]`. The rows of `out` must be padded to lanes."""
    if columns is None:
        for k in range(0, len(vectors) - 1, 2):
            _multiply_dense(X, rows, vectors, k, out, True)
        if len(vectors) % 2:
            _multiply_dense(X, rows, vectors, len(vectors) - 1, out, False)
    if columns is not None:
        for k in range(len(vectors)):
            vector = vectors[k]
            for i in range(len(rows)):
                start, stop = row_span(X.starts, X.width, rows[i])
                out[k, i] += dot(window(X.values, start, stop), columns, start, vector)


@uncounted
def combine_rows(
    X: Design, columns: Any, rows: Ints, factors: Floats, length: int, out: Floats
) -> None:
    """Add `Σᵢ factors[k, i] × X[rows[i]]` to `out[k]`, for the first `length` of dense columns.

    The rows of `out` must be padded to lanes.
    """
    if columns is None:
        zero, whole, rest = zero_lanes(), length - length % LANES, length % LANES
        following, pace = _next_block(X, rows, len(out)) if length == X.width else (0, 0)
        for first in range(0, len(rows), LANES):
            starts, left = _four_starts(X, rows, first), len(rows) - first
            ahead = following + pace * (len(rows) + first) * X.width // LANES
            ends = _load_ends(X.values, starts, whole, rest)
            for k in range(len(out)):
                own, place = k * out.shape[1], k * factors.shape[1] + first
                a, b = load(factors, place, 0.0), load(factors, place + 1, 0.0) if left > 1 else 0.0
                c = load(factors, place + 2, 0.0) if left > 2 else 0.0
                d = load(factors, place + 3, 0.0) if left > 3 else 0.0
                for place in range(0, whole, LANES):
                    prefetch(X.values, ahead + pace * place)
                    four = _load_four(X.values, starts, place, zero)
                    part = a * four[0] + b * four[1] + c * four[2] + d * four[3]
                    store(out, own + place, load(out, own + place, zero) + part)
                if rest:
                    part = a * ends[0] + b * ends[1] + c * ends[2] + d * ends[3]
                    store(out, own + whole, load(out, own + whole, zero) + part)
    if columns is not None:
        for k in range(len(out)):
            target = out[k]
            for i in range(len(rows)):
                start, stop = row_span(X.starts, X.width, rows[i])
                add_row(window(X.values, start, stop), columns, start, factors[k, i], target)
