"""Predictions of linear fits about their own centres, for many fits and sets of rows at once."""

from functools import singledispatch

import numpy as np

from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.native import dot_rows, fortran
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.rows import RowSets, set_sizes
from biasvar.kernels.table import BLOCK_ROWS, AnyTable, Table, pack_rows
from biasvar.kernels.threads import run

_TASK_ROWS = 8 * BLOCK_ROWS


@helper
def _predict_task(
    task: int,
    X: Table,
    sets: RowSets,
    first_tasks: Ints,
    owners: Ints,
    fits: tuple[Floats, Floats, Floats],
    out: Floats,
) -> None:
    centres, coefs, levels = fits
    index, width, n_fits = owners[task], X.n_columns, len(out)
    first = (task - first_tasks[index]) * _TASK_ROWS
    last = min(first + _TASK_ROWS, sets.stops[index] - sets.starts[index])
    step = max(8, min(BLOCK_ROWS, 32 * BLOCK_ROWS * n_fits // width))
    block = np.empty((min(step, last - first), width))
    for start in range(first, last, step):
        count, place = min(step, last - start), sets.offsets[index] + start
        pack_rows(X, sets.rows[sets.starts[index] + start :][:count], centres[index], block)
        for fit in range(n_fits):
            target = out[fit, place:]
            for i in range(count):
                target[i] = levels[index, fit]
        coef, target = coefs[index], out[0, place:]
        if n_fits == 1:
            fortran("dgemv", ("T", width, count, 1.0, block, width, coef, 1, 1.0, target, 1))
        else:
            dot_rows(coef, block[:count], 1.0, target, out.shape[1])


@kernel
def _predict(
    team: Team,
    X: Table,
    sets: RowSets,
    first_tasks: Ints,
    owners: Ints,
    fits: tuple[Floats, Floats, Floats],
    out: Floats,
) -> None:
    for_each(team, _predict_task, len(owners), (X, sets, first_tasks, owners, fits, out))


@singledispatch
def predict_sets(
    X: AnyTable, sets: RowSets, centres: Floats, coefs: Floats, levels: Floats
) -> Floats:
    """Return level + (x - centre)·coef as fits × rows (set after set).

    Each set has its own `centres[set]`, `coefs[set, fit]` and `levels[set, fit]`.
    """
    n_tasks = -(-set_sizes(sets) // _TASK_ROWS)
    owners = np.arange(len(n_tasks)).repeat(n_tasks)
    out = np.empty((coefs.shape[1], sets.offsets[-1]))
    fits = (frozen(centres), frozen(coefs), frozen(levels))
    seconds = out.shape[1] * X.n_columns * (len(out) + 12) * 6e-11
    run(_predict, X, sets, n_tasks.cumsum() - n_tasks, owners, fits, out, seconds=seconds)
    return out
