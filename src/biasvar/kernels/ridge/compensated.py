"""Sums of products at twice the working precision, for data that is close to singular.

A value is held as a high and a low part, whose exact sum it is.
"""

from functools import singledispatch
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.compiling import exact_helper, exact_kernel
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.ranges import pack_range
from biasvar.kernels.table import AnyTable, Table
from biasvar.kernels.threads import run

_BLOCK_ROWS = 32
_TASKS = 8


@intrinsic
def _fused(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a × b + c, rounded once."""
    signature = types.float64(types.float64, types.float64, types.float64)
    return signature, lambda context, builder, _, args: builder.fma(*args)


@exact_helper
def _add_product(high: float, low: float, a: float, b: float) -> tuple[float, float]:
    product = a * b
    total = high + product
    taken = total - high
    lost = (high - (total - taken)) + (product - taken)
    return total, low + (lost + _fused(a, b, -product))


@exact_helper
def _task_rows(task: int, n_tasks: int, n_rows: int) -> range:
    return range(task * n_rows // n_tasks, (task + 1) * n_rows // n_tasks, _BLOCK_ROWS)


@exact_helper
def _load(X: Table, start: int, stop: int, block: Floats) -> int:
    """Pack rows unshifted, so that no digit is lost, with a 1 after each. Return how many."""
    count = min(_BLOCK_ROWS, stop - start)
    pack_range(X, start, count, np.zeros(X.n_columns), block)
    for i in range(count):
        block[i, X.n_columns] = 1.0
    return count


@exact_helper
def _gradient_task(
    task: int, X: Table, y: Floats, weights: Floats, coef: Floats, sums: Floats
) -> None:
    block, residual = np.zeros((_BLOCK_ROWS, len(coef))), np.empty((2, _BLOCK_ROWS))
    high, low = sums[task, 0], sums[task, 1]
    starts = _task_rows(task, len(sums), X.n_rows)
    for start in starts:
        count = _load(X, start, starts.stop, block)
        for i in range(count):
            residual[0, i], residual[1, i] = y[start + i], 0.0
        for j in range(len(coef)):
            for i in range(count):
                residual[0, i], residual[1, i] = _add_product(
                    residual[0, i], residual[1, i], block[i, j], -coef[j]
                )
        for i in range(count):
            weight = weights[start + i] if len(weights) else 1.0
            if weight:
                pull, rest = _add_product(0.0, 0.0, weight, residual[0, i])
                pull, rest = _add_product(pull, rest, weight, residual[1, i])
                for j in range(len(coef)):
                    x = block[i, j]
                    high[j], low[j] = _add_product(high[j], low[j] + x * rest, x, pull)


@exact_kernel
def _gradient(
    team: Team, X: Table, y: Floats, weights: Floats, coef: Floats, centre: Floats, n_tasks: int
) -> Floats:
    p = X.n_columns
    sums = np.zeros((n_tasks, 2, p + 1))
    for_each(team, _gradient_task, n_tasks, (X, y, weights, coef, sums))
    gradient = np.empty(p + 1)
    for j in range(p + 1):
        high, low = 0.0, 0.0
        for task in range(n_tasks):
            for part in range(2):
                high, low = _add_product(high, low, 1.0, sums[task, part, j])
                if j < p:
                    high, low = _add_product(high, low, -centre[j], sums[task, part, p])
        gradient[j] = high + low
    return gradient


@exact_helper
def _product_task(
    task: int, n_tasks: int, X: Table, centre: Floats, T: Floats, out: Floats
) -> None:
    (p, width), block = T.shape, np.empty((_BLOCK_ROWS, X.n_columns + 1))
    origin, low = np.zeros((2, width)), np.empty(width)
    for j in range(p):
        for k in range(width):
            origin[0, k], origin[1, k] = _add_product(
                origin[0, k], origin[1, k], -centre[j], T[j, k]
            )
    starts = _task_rows(task, n_tasks, X.n_rows)
    for start in starts:
        for i in range(_load(X, start, starts.stop, block)):
            high = out[start + i]
            for k in range(width):
                high[k], low[k] = origin[0, k], origin[1, k]
            for j in range(p):
                for k in range(width):
                    high[k], low[k] = _add_product(high[k], low[k], block[i, j], T[j, k])
            for k in range(width):
                high[k] += low[k]


@exact_kernel
def _product(team: Team, X: Table, centre: Floats, T: Floats, n_tasks: int, out: Floats) -> None:
    for_each(team, _product_task, n_tasks, (n_tasks, X, centre, T, out))


@singledispatch
def gradient_of(X: AnyTable, y: Floats, weights: Floats, coef: Floats, centre: Floats) -> Floats:
    """Return Σ w r (x - centre) followed by Σ w r, for residuals r = y - (x, 1)·coef."""
    arrays = map(frozen, (y, weights, coef, centre))
    return run(_gradient, X, *arrays, _TASKS, seconds=X.n_rows * X.n_columns * 3e-9)


@singledispatch
def product_of(X: AnyTable, centre: Floats, T: Floats) -> Any:
    """Return (X - centre) T, correct to the last digit even where its terms nearly cancel."""
    out = np.empty((X.n_rows, T.shape[1]))
    run(_product, X, frozen(centre), frozen(T), _TASKS, out, seconds=X.n_rows * T.size * 4e-10)
    return out
