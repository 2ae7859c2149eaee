"""Xᵀy for many targets, whose products with each other would swell the moments."""

from functools import singledispatch

import numpy as np

from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.native import fortran
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.table import BLOCK_ROWS, AnyTable, Table, pack_rows
from biasvar.kernels.threads import run

_TASK_TARGETS, _FEW_TASKS = 256, 8
_BLOCK_ROWS = BLOCK_ROWS // 2


@helper
def _cross_task(
    task: int, X: Table, y: Floats, weights: Floats, centre: Floats, level: Floats, sums: Floats
) -> None:
    (n_parts, n_targets, p), n = sums.shape, X.n_rows
    part, first = task % n_parts, task // n_parts * _TASK_TARGETS
    k, stop = min(_TASK_TARGETS, n_targets - first), (part + 1) * n // n_parts
    block, pulls = np.empty((_BLOCK_ROWS, p)), np.empty((_BLOCK_ROWS, k))
    levels, out = level[first:], sums[part, first:]
    for start in range(part * n // n_parts, stop, _BLOCK_ROWS):
        count = min(_BLOCK_ROWS, stop - start)
        pack_rows(X, np.arange(start, start + count), centre, block)
        for i in range(count):
            weight, targets = weights[start + i] if len(weights) else 1.0, y[start + i, first:]
            for j in range(k):
                pulls[i, j] = weight * (targets[j] - levels[j])
        fortran("dgemm", ("N", "T", p, k, count, 1.0, block, p, pulls, k, 1.0, out, p))


@kernel
def _sum_cross(
    team: Team, X: Table, y: Floats, weights: Floats, centre: Floats, level: Floats, sums: Floats
) -> None:
    count = len(sums) * -(-len(level) // _TASK_TARGETS)
    for_each(team, _cross_task, count, (X, y, weights, centre, level, sums))


@singledispatch
def cross_products(
    X: AnyTable, y: Floats, weights: Floats, centre: Floats, level: Floats
) -> Floats:
    """Return Σ w (y - level)(x - centre)ᵀ, as targets × columns."""
    n_parts = min(_FEW_TASKS // -(-len(level) // _TASK_TARGETS), X.n_rows // _BLOCK_ROWS)
    sums = np.zeros((max(n_parts, 1), len(level), X.n_columns))
    seconds = y.size * (X.n_columns + 20) * 5e-11
    run(_sum_cross, X, *map(frozen, (y, weights, centre, level)), sums, seconds=seconds)
    return sums.sum(axis=0)
