"""One view of dense and CSR rows, so that each loop over a row is written once.

For dense rows `columns` and `starts` are None, and the compiler drops the branches that use them.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.compiling import inlined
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


@inlined
def dot(values: Floats, columns: Any, start: int, weights: Floats) -> float:
    """Return the product of a row's values with one weight for each column."""
    total = 0.0
    for place in range(len(values)):
        total += values[place] * weights[column_at(columns, start, place)]
    return total
