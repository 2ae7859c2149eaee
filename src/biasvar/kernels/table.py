"""A view of any float matrix, dense or CSR, so that one compiled kernel reads them all."""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.compiling import helper, inlined
from biasvar.kernels.native import cython

# Rows that a kernel packs at a time: enough for BLAS to run well, and few enough to stay in cache.
BLOCK_ROWS = 256
# Stands for weights that are all 1.
NO_WEIGHTS = frozen(np.empty(0))


class Table(NamedTuple):
    """The struct of moments.pxd. It holds addresses, so its matrix must be kept alive."""

    values: int
    n_rows: int
    n_columns: int
    item_size: int
    row_stride: int
    column_stride: int
    row_starts: int
    columns: int
    index_size: int


class RemoteTable:
    """A matrix whose rows live elsewhere. The functions that read tables dispatch on its class."""

    array: Any
    n_rows: int
    n_columns: int


# A `Table`, or a `RemoteTable` where the function dispatches on it.
AnyTable: TypeAlias = Any


@helper
def dense_table(X: Any) -> Table:
    """View a two-dimensional float32 or float64 array of any layout."""
    address = np.int64(X.ctypes.data)
    return Table(address, X.shape[0], X.shape[1], X.itemsize, X.strides[0], X.strides[1], 0, 0, 0)  # type: ignore[arg-type]


def as_table(X: Any) -> Any:
    """View a float32 or float64 matrix: an array of any layout, or canonical CSR."""
    if isinstance(X, np.ndarray):
        return dense_table(X)
    if isinstance(X, RemoteTable):
        return X
    starts, columns = X.indptr.ctypes.data, X.indices.ctypes.data
    n_rows, n_columns = map(int, X.shape)
    size = X.data.itemsize
    return Table(
        X.data.ctypes.data, n_rows, n_columns, size, 0, 0, starts, columns, X.indices.itemsize
    )


@inlined
def pack_rows(table: Table, rows: Ints, shift: Floats, block: Floats) -> None:
    """Write `table[rows] - shift` to the top left of a C-ordered block."""
    cython("pack_rows", (table, rows, len(rows), shift, None, block, block.shape[1]))
