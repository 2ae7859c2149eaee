"""Approximate leave-one-out: one Newton step from the fit on all rows, on its active columns.

Each function returns the predictions and which of them can be trusted. The rest are refitted.
"""

from typing import Any

import numpy as np
from scipy import sparse

from biasvar.engine.class_scores import probabilities
from biasvar.engine.dataset import Dataset
from biasvar.engine.logistic_fits import LogisticSolver, as_labelled
from biasvar.engine.moments_route import standard_scales
from biasvar.inputs import check_fits
from biasvar.kernels import threads
from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.logistic.blocks import binary_steps
from biasvar.kernels.logistic.likelihood import Point, Sample, expand_at
from biasvar.kernels.penalties import Penalty
from biasvar.kernels.scatter import total_moments
from biasvar.kernels.spreads import inverse_root, row_spreads
from biasvar.kernels.table import as_table

MAX_LEVERAGE = 0.9
# With more active coefficients than this share of the rows, leaving one out changes which they are.
MAX_ACTIVE_SHARE = 0.3
# A row that holds more of a column's variance changes that column's scaler too much.
MAX_VARIANCE_SHARE = 0.1


def _take_columns(X: Any, columns: Ints) -> Any:
    if len(columns) == X.shape[1]:
        return X
    return X[:, columns] if sparse.issparse(X) else frozen(X.take(columns, axis=1))


def _barely_moves_scaler(X: Floats, weights: Floats) -> Bools:
    kept = weights > 0
    squares = np.zeros(X.shape)
    centred = X[kept] - np.average(X[kept], axis=0, weights=weights[kept])
    squares[kept] = weights[kept, None] * centred**2
    return (squares <= MAX_VARIANCE_SHARE * squares.sum(axis=0)).all(axis=1)


def _check_hessian_fits(size: int) -> None:
    check_fits(f"cv='alo' with {size:,} coefficients", 48.0 * size**2, "Use a number of folds.")


@threads.single_blas_thread
def lasso_left_out(
    data: Dataset, target: int, coef: Floats, penalty: Penalty, centred: bool, scaled: bool
) -> tuple[Floats, Bools]:
    """For the elastic net, whose penalty is per unit of weight and so falls as a row leaves."""
    y, weights, active = data.targets[:, target], data.row_weights, np.flatnonzero(coef)
    if penalty.l1 > 0.0 and len(active) > MAX_ACTIVE_SHARE * np.count_nonzero(weights):
        return y, np.zeros(len(y), bool)
    _check_hessian_fits(len(active))
    X, coef, k = _take_columns(data.matrix, active), coef[active], len(active)
    moments = total_moments(as_table(X), y[:, None], weights)
    scales = standard_scales(moments, k)[0] if scaled else np.ones(k)
    moments = moments if centred else moments.about_origin()
    total, mean = moments.weight[0], moments.mean[0]
    hessian = np.zeros((k + 1, k + 1))
    hessian[:k, :k] = moments.scatter[0, :k, :k] + np.diag(total * penalty.l2 * scales**2)
    hessian[k, k] = total * centred
    root = inverse_root(hessian)
    push = np.append(penalty.l1 * scales * np.sign(coef) + penalty.l2 * scales**2 * coef, 0.0)
    vectors = np.stack([np.append(coef, mean[k]), root.T @ (root @ push)])
    spreads, images = row_spreads(X, mean[:k], root[None], vectors)
    (fitted, relief), leverage = images.T, weights * spreads[:, 0, 0]
    step = (weights * relief - leverage * (y - fitted)) / (1.0 - leverage)
    is_trusted = (leverage <= MAX_LEVERAGE) & np.isfinite(step)
    return fitted + step, is_trusted & (_barely_moves_scaler(X, weights) if scaled else True)


def _logistic_root(
    solver: LogisticSolver, X: Any, theta: Floats, l2: Floats, free: Bools
) -> tuple[Floats, Floats]:
    """Return the inverse root of the free parameters' Hessian, as scores × rank × parameters.

    Also return the Newton step for the loss and the L2 penalty.
    """
    data, settings = solver.data, solver.settings
    labelled = as_labelled(X, data.codes, solver.n_scores, settings.fit_intercept)
    class_weights = frozen(np.asarray(settings.class_weights))
    sample = Sample(solver.all_rows.rows, data.row_weights, class_weights)
    point = Point(np.empty(theta.size + 1), np.empty((data.n_rows, solver.n_scores)))
    hessian = np.empty((theta.size, theta.size))
    seconds = data.n_rows * theta.size * (theta.size + 50) * 3e-11
    threads.run(expand_at, labelled, sample, theta.flatten(), point, hessian, seconds=seconds)
    l2 = np.tile(np.append(l2, 0.0), solver.n_scores)
    hessian += np.diag(l2)
    root = inverse_root(hessian * np.outer(free, free))
    step = -root.T @ (root @ (point.sums[:-1] + l2 * theta.ravel()))
    return root.reshape(len(root), *theta.shape).swapaxes(0, 1), step.reshape(theta.shape)


@threads.single_blas_thread
def logistic_left_out(
    solver: LogisticSolver, C: float, theta: Floats, slack: float = 0.0
) -> tuple[Floats, Bools]:
    """With slope g, curvature D and spread Q, a row's scores move by (I − QD)⁻¹Qg.

    A `slack` above 0 says that `theta` is a rough fit with no L1 penalty. The Hessian then also
    finishes it, and no row is trusted if that moves any score by more than the slack.
    """
    data, ratio, n_scores = solver.data, solver.settings.l1_ratio, solver.n_scores
    weights = data.row_weights * np.asarray(solver.settings.class_weights)[data.codes]
    free = (theta != 0.0) | (ratio / C == 0.0)
    free[:, -1] = True
    if ratio / C > 0.0 and free[:, :-1].sum() > MAX_ACTIVE_SHARE * np.count_nonzero(weights):
        return np.zeros((data.n_rows, n_scores)), np.zeros(data.n_rows, bool)
    kept = np.flatnonzero(free.any(axis=0))
    X, theta, free = _take_columns(solver.matrix, kept[:-1]), theta[:, kept], free[:, kept]
    _check_hessian_fits(theta.size)
    scales = solver.training(solver.all_rows).scales[0, kept[:-1]]
    roots, finish = _logistic_root(solver, X, theta, (1.0 - ratio) / C * scales**2, free)
    vectors = np.concatenate([theta + finish, finish]) if slack else theta
    spreads, images = row_spreads(X, np.zeros(X.shape[1]), roots, vectors)
    raw = images[:, :n_scores]
    if slack and not np.abs(images[:, n_scores:]).max() <= slack:
        return raw, np.zeros(data.n_rows, bool)
    spreads *= weights[:, None, None]
    if n_scores == 1:
        leverage, step = binary_steps(data.codes, frozen(raw), frozen(spreads))
    else:
        leverage, step = _multinomial_steps(spreads, probabilities(raw), data.codes)
    is_trusted = (leverage <= MAX_LEVERAGE) & np.isfinite(step).all(axis=1)
    # Without its last row a class is gone, which no step can imitate.
    is_last = np.bincount(data.codes, None if weights.all() else weights > 0) <= 1
    if is_last.any():
        is_trusted &= ~is_last[data.codes]
    if solver.is_scaled:
        is_trusted &= _barely_moves_scaler(X, data.row_weights)
    return raw + step, is_trusted


def _multinomial_steps(spreads: Floats, chances: Floats, codes: Ints) -> tuple[Floats, Floats]:
    """Return each row's greatest leverage in any direction, and the change in its scores."""
    identity = np.eye(chances.shape[1])
    hats = np.nan_to_num(spreads @ (chances[:, :, None] * (identity - chances[:, None])))
    leverage = hats.trace(axis1=1, axis2=2)  # A bound, which settles most rows.
    is_high = leverage > MAX_LEVERAGE
    leverage[is_high] = np.linalg.eigvals(hats[is_high]).real.max(axis=1)
    hats[leverage > MAX_LEVERAGE] = 0.0
    pushes = spreads @ (chances - identity[codes])[:, :, None]
    return leverage, np.linalg.solve(identity - hats, pushes)[..., 0].astype(np.float64, copy=False)
