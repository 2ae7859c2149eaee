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
_TASKS, _MIN_TASK_ROWS = 8, 128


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
def _weighted_residuals(
    columns: Floats, y: Floats, weights: Floats, coef: Floats, high: Floats, low: Floats
) -> None:
    """Write w (y - x·coef) for a block that is held column by column."""
    for i in range(len(y)):
        high[i], low[i] = y[i], 0.0
    for j in range(len(coef)):
        factor = -coef[j]
        for i in range(len(y)):
            high[i], low[i] = _add_product(high[i], low[i], columns[j, i], factor)
    for i in range(len(y)):
        weight = weights[i] if len(weights) else 1.0
        pull, rest = _add_product(0.0, 0.0, weight, high[i])
        pull, rest = _add_product(pull, rest, weight, low[i])
        high[i], low[i] = (pull, rest) if weight else (0.0, 0.0)


@exact_helper
def _add_pulls(columns: Floats, pulls: Floats, rests: Floats, high: Floats, low: Floats) -> None:
    """Each place in a block has sums of its own, so that the loop over rows vectorises."""
    for j in range(len(columns)):
        for i in range(len(pulls)):
            x = columns[j, i]
            high[j, i], low[j, i] = _add_product(high[j, i], low[j, i] + x * rests[i], x, pulls[i])


@exact_helper
def _gradient_task(
    task: int, X: Table, y: Floats, weights: Floats, coefs: Floats, sums: Floats
) -> None:
    n_targets, size = coefs.shape
    block, columns = np.empty((_BLOCK_ROWS, size)), np.empty((size, _BLOCK_ROWS))
    high, low = np.empty(_BLOCK_ROWS), np.empty(_BLOCK_ROWS)
    places = np.zeros((n_targets, 2, size, _BLOCK_ROWS))
    starts = _task_rows(task, len(sums), X.n_rows)
    for start in starts:
        count = _load(X, start, starts.stop, block)
        for j in range(size):
            for i in range(count):
                columns[j, i] = block[i, j]
        for k in range(n_targets):
            truth = y[k, start : start + count]
            _weighted_residuals(columns, truth, weights[start:], coefs[k], high, low)
            _add_pulls(columns, high[:count], low, places[k, 0], places[k, 1])
    for k in range(n_targets):
        own = sums[task, k]
        for i in range(_BLOCK_ROWS):
            for j in range(size):
                rest = own[1, j] + places[k, 1, j, i]
                own[0, j], own[1, j] = _add_product(own[0, j], rest, 1.0, places[k, 0, j, i])


@exact_kernel
def _gradient(
    team: Team, X: Table, y: Floats, weights: Floats, coefs: Floats, centre: Floats, n_tasks: int
) -> Floats:
    p = X.n_columns
    sums = np.zeros((n_tasks, len(coefs), 2, p + 1))
    for_each(team, _gradient_task, n_tasks, (X, y, weights, coefs, sums))
    gradients = np.empty(coefs.shape)
    for k in range(len(coefs)):
        for j in range(p + 1):
            high, low = 0.0, 0.0
            for task in range(n_tasks):
                for part in range(2):
                    high, low = _add_product(high, low, 1.0, sums[task, k, part, j])
                    if j < p:
                        high, low = _add_product(high, low, -centre[j], sums[task, k, part, p])
            gradients[k, j] = high + low
    return gradients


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
def gradient_of(X: AnyTable, y: Floats, weights: Floats, coefs: Floats, centre: Floats) -> Floats:
    """Return Σ w r (x - centre) followed by Σ w r, for each target's r = y - (x, 1)·coef."""
    arrays = map(frozen, (y.T, weights, coefs, centre))
    n_tasks = min(max(X.n_rows // _MIN_TASK_ROWS // 2 * 2, 1), _TASKS)
    return run(
        _gradient, X, *arrays, n_tasks, seconds=X.n_rows * (coefs.size + X.n_columns) * 6e-10
    )


@singledispatch
def product_of(X: AnyTable, centre: Floats, T: Floats) -> Any:
    """Return (X - centre) T, correct to the last digit even where its terms nearly cancel."""
    out = np.empty((X.n_rows, T.shape[1]))
    run(_product, X, frozen(centre), frozen(T), _TASKS, out, seconds=X.n_rows * T.size * 4e-10)
    return out
