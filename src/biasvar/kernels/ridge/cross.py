"""Products of a table's columns with many targets, leaving out those among the targets."""

import math
from functools import singledispatch

import numpy as np

from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.compiling import helper, inlined, kernel
from biasvar.kernels.native import fortran
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.ranges import pack_range
from biasvar.kernels.table import BLOCK_ROWS, AnyTable, Table
from biasvar.kernels.threads import run

_TILE, _FEW_TASKS = 256, 8
_BLOCK_ROWS = BLOCK_ROWS // 2


@inlined
def _tiles(X: Table, n_targets: int) -> tuple[int, int]:
    """Return the number of tiles along the targets and the columns. Sparse rows are read whole."""
    return -(-n_targets // _TILE), 1 if X.row_starts else -(-X.n_columns // _TILE)


@helper
def _cross_task(
    task: int, X: Table, y: Floats, weights: Floats, centre: Floats, level: Floats, sums: Floats
) -> None:
    (n_parts, n_targets, p), n = sums.shape, X.n_rows
    down, across = _tiles(X, n_targets)
    part, row, column = task % n_parts, task // n_parts % down, task // (n_parts * down)
    first, left = row * n_targets // down, column * p // across
    k, width = (row + 1) * n_targets // down - first, (column + 1) * p // across - left
    values = X.values + left * X.column_stride
    tile = Table(
        values,
        n,
        width,
        X.item_size,
        X.row_stride,
        X.column_stride,
        X.row_starts,
        X.columns,
        X.index_size,
    )
    block, pulls = np.empty((_BLOCK_ROWS, width)), np.empty((_BLOCK_ROWS, k))
    levels, out, stop = level[first:], sums[part, first, left:], (part + 1) * n // n_parts
    for start in range(part * n // n_parts, stop, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, stop - start)
        pack_range(tile, start, count, centre[left:], block)
        for i in range(count):
            weight, targets = weights[start + i] if len(weights) else 1.0, y[start + i, first:]
            for j in range(k):
                pulls[i, j] = weight * (targets[j] - levels[j])
        if k == 1:
            fortran("dgemv", ("N", width, count, 1.0, block, width, pulls, 1, 1.0, out, 1))
        else:
            fortran("dgemm", ("N", "T", width, k, count, 1.0, block, width, pulls, k, 1.0, out, p))


@kernel
def _sum_cross(
    team: Team, X: Table, y: Floats, weights: Floats, centre: Floats, level: Floats, sums: Floats
) -> None:
    down, across = _tiles(X, len(level))
    for_each(team, _cross_task, len(sums) * down * across, (X, y, weights, centre, level, sums))


@singledispatch
def cross_products(
    X: AnyTable, y: Floats, weights: Floats, centre: Floats, level: Floats
) -> Floats:
    """Return Σ w (y - level)(x - centre)ᵀ, as targets × columns."""
    n_parts = min(_FEW_TASKS // math.prod(_tiles(X, len(level))), X.n_rows // _BLOCK_ROWS)
    sums = np.zeros((max(n_parts, 1), len(level), X.n_columns))
    seconds = X.n_rows * (len(level) + 20) * (X.n_columns + 20) * 5e-11
    run(_sum_cross, X, *map(frozen, (y, weights, centre, level)), sums, seconds=seconds)
    return sums[0] if len(sums) == 1 else sums.sum(axis=0)
