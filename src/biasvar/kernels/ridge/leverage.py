"""Leverages and leave-one-out predictions of ridge, for all penalties in one pass."""

from functools import singledispatch
from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Bools, Floats, frozen
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.native import dot_rows, fortran
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.ranges import pack_range
from biasvar.kernels.table import BLOCK_ROWS, AnyTable, Table
from biasvar.kernels.threads import run

_TASK_ROWS, _MIN_TASK_ROWS, _FEW_TASKS = 4 * BLOCK_ROWS, 64, 8
# Rows are taken in shorter blocks where their predictions would be more values than this.
_BLOCK_VALUES = 2**16
_FEW_VECTORS = 3


class Smoother(NamedTuple):
    """Ridge fits in coordinates z = basis (x - centre), in which every fit's system is diagonal."""

    centre: Floats
    basis: Floats  # Coordinates × columns.
    is_triangular: bool
    gains: Floats  # Fits × coordinates: the inverses of those diagonals.
    base_leverage: float  # The intercept's share, 1 / Σw, or 0.
    levels: Floats  # Each target's prediction at the centre.
    coefs: Floats  # (Fits × targets) × coordinates.


class LeftOut(NamedTuple):
    """The outputs. An empty `leverages` or `predictions` is not filled."""

    leverages: Floats  # Rows, for the first fit.
    predictions: Floats  # (Fits × targets) × rows.
    errors: Floats  # Tasks × (fits × targets): Σ w (y - prediction)² over the solved rows.
    solved: Bools  # Rows. One that is unset on entry stays so.


@helper
def _dot_each(vectors: Floats, block: Floats, out: Floats) -> None:
    """Set `out[k, i]` to `vectors[k]·block[i]`. A matrix product would first copy the block."""
    count, rank = block.shape
    if len(vectors) > _FEW_VECTORS:
        dot_rows(vectors, block, 0.0, out, out.shape[1])
        return
    for k in range(len(vectors)):
        fortran("dgemv", ("T", rank, count, 1.0, block, rank, vectors[k], 1, 0.0, out[k], 1))


@helper
def _leave_out_task(
    task: int, X: Table, y: Floats, weights: Floats, fit: Smoother, min_slack: float, out: LeftOut
) -> None:
    (rank, p), n_fits, n_targets = fit.basis.shape, len(fit.gains), len(fit.levels)
    n_outputs = n_fits * n_targets
    step = min(max(_BLOCK_VALUES // (n_outputs + 1), 32), BLOCK_ROWS)
    block = np.empty((step, p))
    z = block if fit.is_triangular else np.empty((step, rank))
    fitted, spread = np.empty((n_outputs + 2, step)), np.empty((n_fits, step))
    w, counted = fitted[n_outputs], fitted[n_outputs + 1]
    stop = (task + 1) * X.n_rows // len(out.errors)
    for start in range(task * X.n_rows // len(out.errors), stop, step):
        count = min(step, stop - start)
        for i in range(count):
            w[i] = weights[start + i] if len(weights) else 1.0
        pack_range(X, start, count, fit.centre, block)
        if fit.is_triangular:
            fortran("dtrmm", ("L", "U", "T", "N", p, count, 1.0, fit.basis, p, z, p))
        else:
            dot_rows(block[:count], fit.basis, 0.0, z, rank)
        _dot_each(fit.coefs, z[:count], fitted)
        for i in range(count):
            for j in range(rank):
                z[i, j] *= z[i, j]
        _dot_each(fit.gains, z[:count], spread)

        # The first fit has the least penalty, and so the greatest leverage.
        for i in range(count):
            leverage = w[i] * (spread[0, i] + fit.base_leverage) if w[i] else 0.0
            if len(out.leverages):
                out.leverages[start + i] = min(leverage, 1.0)
            # A row that alone determines a coefficient leaves rounding noise in 1 - h, not zero.
            out.solved[start + i] &= 1.0 - leverage > min_slack
            counted[i] = w[i] * out.solved[start + i]
        for output in range(n_outputs):
            level, truth = fit.levels[output % n_targets], y[output % n_targets, start:]
            values, spreads, error = fitted[output], spread[output // n_targets], 0.0
            for i in range(count):
                leverage = w[i] * (spreads[i] + fit.base_leverage) if w[i] else 0.0
                residual = truth[i] - level - values[i]
                values[i] += level - (residual * leverage / (1.0 - leverage) if w[i] else 0.0)
                error += counted[i] * (truth[i] - values[i]) ** 2 if counted[i] else 0.0
            out.errors[task, output] += error
            if out.predictions.size:
                kept = out.predictions[output, start:]
                for i in range(count):
                    kept[i] = values[i]


@kernel
def leave_out_all(
    team: Team, X: Table, y: Floats, weights: Floats, fit: Smoother, min_slack: float, out: LeftOut
) -> None:
    """Apply e / (1 - h) to every row. `y` is targets × rows."""
    for_each(team, _leave_out_task, len(out.errors), (X, y, weights, fit, min_slack, out))


@singledispatch
def leave_rows_out(
    X: AnyTable,
    y: Floats,
    weights: Floats,
    solved: Bools,
    fit: Smoother,
    min_slack: float,
    keep: bool,
) -> LeftOut:
    """Leave out each row. It stays `solved` if 1 - h > min_slack. `keep` asks for its values."""
    n, (rank, p), outputs = X.n_rows, fit.basis.shape, len(fit.coefs)
    n_tasks = max(-(-n // _TASK_ROWS), min(n // _MIN_TASK_ROWS, _FEW_TASKS))
    errors = np.zeros((n_tasks, outputs))
    out = LeftOut(np.empty(n * keep), np.empty((outputs, n * keep)), errors, solved.copy())
    fit = Smoother._make(frozen(part) if isinstance(part, np.ndarray) else part for part in fit)
    seconds = n * (rank * (p + 2 * outputs) * 5e-11 + (outputs + 9) * 2e-9)
    run(leave_out_all, X, frozen(y.T), frozen(weights), fit, min_slack, out, seconds=seconds)
    return out
