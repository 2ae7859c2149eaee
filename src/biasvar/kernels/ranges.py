"""Packing a table's consecutive rows."""

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import helper
from biasvar.kernels.table import Table, pack_rows


@helper
def pack_range(table: Table, start: int, count: int, shift: Floats, block: Floats) -> None:
    """Write `table[start : start + count] - shift` to the top left of a C-ordered block."""
    rows = np.empty(count, np.int64)
    for i in range(count):
        rows[i] = start + i
    pack_rows(table, rows, shift, block)
