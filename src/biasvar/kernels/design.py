"""One view of dense and CSR rows, so that each loop over a row is written once.

For dense rows `columns` and `starts` are None, and the compiler drops the branches that use them.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.compiling import exact_helper, inlined
from biasvar.kernels.copying import row_major


class Design(NamedTuple):
    values: Floats  # Row after row.
    columns: Any  # Each value's column. Unsigned, which spares a check for negative positions.
    starts: Any  # Where each row begins, and where the last one ends.
    width: int


def as_design(matrix: Any) -> Design:
    """View an array, or CSR with no repeated entries. Other types and layouts are copied."""
    if not sparse.issparse(matrix):
        return Design(row_major(matrix).reshape(-1), None, None, int(matrix.shape[1]))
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


@exact_helper
def _sparse_dot(values: Floats, columns: Any, start: int, weights: Floats) -> float:
    """Sum in a fixed order. Left to itself the compiler gathers into vectors, which is slower."""
    a = b = c = d = 0.0
    place, count = 0, len(values)
    while place + 4 <= count:
        a += values[np.uint64(place)] * weights[column_at(columns, start, place)]
        b += values[np.uint64(place + 1)] * weights[column_at(columns, start, place + 1)]
        c += values[np.uint64(place + 2)] * weights[column_at(columns, start, place + 2)]
        d += values[np.uint64(place + 3)] * weights[column_at(columns, start, place + 3)]
        place += 4
    while place < count:
        a += values[np.uint64(place)] * weights[column_at(columns, start, place)]
        place += 1
    return (a + b) + (c + d)


@inlined
def dot(values: Floats, columns: Any, start: int, weights: Floats) -> float:
    """Return the product of a row's values with one weight for each column."""
    if columns is not None:
        return _sparse_dot(values, columns, start, weights)
    total = 0.0
    for place in range(len(values)):
        total += values[place] * weights[place]
    return total
