"""One view of dense and CSR rows, so that each loop over a row is written once.

For dense rows `columns` and `starts` are None, and the compiler drops the branches that use them.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.compiling import inlined
from biasvar.kernels.lanes import LANES, lane_sum, load, load_some, zero_lanes
from biasvar.kernels.memory import prefetch

_GROUP = 4


class Design(NamedTuple):
    values: Floats  # Row after row.
    columns: Any  # Each value's column. Unsigned, which spares a check for negative positions.
    starts: Any  # Where each row begins, and where the last one ends.
    width: int


def as_design(matrix: Any) -> Design:
    """View an array, or CSR with no repeated entries. Other types and layouts are copied."""
    if not sparse.issparse(matrix):
        return Design(frozen(matrix).reshape(-1), None, None, int(matrix.shape[1]))
    indices = matrix.indices
    columns = frozen(indices.view(np.uint32) if indices.itemsize == 4 else indices, np.uint32)
    return Design(frozen(matrix.data), columns, frozen(matrix.indptr, np.int64), matrix.shape[1])


@inlined
def row_span(starts: Any, width: int, row: int) -> tuple[int, int]:
    """Return where a row's values begin and end."""
    if starts is None:
        return row * width, (row + 1) * width
    return starts[np.uint64(row)], starts[np.uint64(row + 1)]


@inlined
def column_at(columns: Any, start: int, place: int) -> int:
    """Return the column of the value at this place in the row that begins at `start`."""
    if columns is None:
        return place
    return np.int64(columns[np.uint64(start + place)])  # type: ignore[return-value]


@inlined
def prefetch_span(starts: Any, row: int) -> None:
    """Start loading what `row_span` will read."""
    if starts is not None:
        prefetch(starts, row)


@inlined
def padded(width: int) -> int:
    """Return the room that `walk` needs in a vector with one entry for each column."""
    return (width + LANES - 1) // LANES * LANES


@inlined
def walk(
    visit: Callable[[Any, int, Any], Any],
    context: Any,
    values: Floats,
    columns: Any,
    start: int,
    stored: Floats,
    ahead: int,
) -> float:
    """Return the sum of `visit(context, column, value)` over a row.

    A dense row's values come as lanes, the last of them padded with zeros. Meanwhile as many
    values of `stored` are prefetched, from `ahead` on. Shuffled rows would otherwise each wait for
    memory, and prefetching a row all at once stalls the arithmetic.
    """
    count, total = len(values), 0.0
    if columns is not None:
        grouped = count - count % _GROUP
        for first in range(0, grouped, _GROUP):
            prefetch(stored, ahead + first)
            prefetch(columns, ahead + first)
            part = 0.0  # Groups are summed apart, so that each need not wait for the one before.
            for offset in range(_GROUP):
                place = first + offset
                value = load(values, place, part)
                part += visit(context, column_at(columns, start, place), value)
            total += part
        prefetch(stored, ahead + count)
        prefetch(columns, ahead + count)
        for place in range(grouped, count):
            value = load(values, place, total)
            total += visit(context, column_at(columns, start, place), value)
        return total
    even = odd = zero_lanes()
    place = 0
    while place + 2 * LANES <= count:
        prefetch(stored, ahead + place)
        even = even + visit(context, place, load(values, place, even))
        odd = odd + visit(context, place + LANES, load(values, place + LANES, odd))
        place += 2 * LANES
    prefetch(stored, ahead + min(place, count - 1))
    prefetch(stored, ahead + count - 1)
    while place < count:
        even = even + visit(context, place, load_some(values, place, count - place))
        place += LANES
    return lane_sum(even + odd)


@inlined
def dot(values: Floats, columns: Any, start: int, weights: Floats) -> float:
    """Return the product of a row's values with one weight for each column."""
    total = 0.0
    for place in range(len(values)):
        total += values[place] * weights[column_at(columns, start, place)]
    return total
