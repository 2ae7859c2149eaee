"""Prepares the leverage kernel's coordinates, so that its answers equal real refits."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.ridge.cholesky import MAX_CONDITION
from biasvar.kernels.ridge.compensated import precise_product
from biasvar.kernels.ridge.leverage import TASK_ROWS, LeftOut, Smoother, leave_rows_out
from biasvar.kernels.ridge.orthogonal import Whitener
from biasvar.kernels.ridge.problem import PRECISE_TASKS, RidgeProblem
from biasvar.kernels.table import as_table
from biasvar.kernels.threads import run, single_blas_thread

# Dividing by 1 - h magnifies rounding, so rows with less slack than this range are refitted. The
# limit grows with the condition number.
_MIN_SLACK, _MAX_SLACK = 1e-5, 0.2


class LeaveOneOut(NamedTuple):
    """Rows that are not solved must be refitted; they are left out of `errors`."""

    errors: Floats  # Fits × targets: Σ w (y - prediction)².
    predictions: Floats  # Fits × targets × rows, or no rows if they were not asked for.
    solved: Bools


class _Band(NamedTuple):
    """Penalties that share one set of coordinates."""

    fits: Ints
    problem: RidgeProblem  # The table that the smoother reads.
    smoother: Smoother
    min_slack: float


def _straightened(
    problem: RidgeProblem, whitener: Whitener, alpha: float
) -> tuple[RidgeProblem, Floats, Floats]:
    """Move a nearly singular table, in extra precision, to well-conditioned coordinates.

    Return it with its own whitening basis, and that basis in terms of the original columns.
    """
    if sparse.issparse(problem.X):
        message = "X is nearly singular, so exact leverages need a dense copy of it."
        warnings.warn(message, sparse.SparseEfficiencyWarning, stacklevel=2)
    Z = np.empty((problem.n_rows, len(whitener.basis)))
    inputs = as_table(problem.X), frozen(problem.centres[0]), frozen(whitener.basis.T)
    run(precise_product, *inputs, PRECISE_TASKS, Z, seconds=Z.size * problem.n_columns * 4e-10)
    straight = RidgeProblem(Z, problem.y, problem.weights, problem.fit_intercept)
    rank = Z.shape[1]
    system = straight.moments.scatter[0, :rank, :rank] + alpha * whitener.basis @ whitener.basis.T
    system[np.diag_indices(rank)] += system.diagonal() == 0
    basis = linalg.solve_triangular(linalg.cholesky(system, lower=True), np.eye(rank), lower=True)
    return straight, basis, basis @ whitener.basis


def _bands(problem: RidgeProblem, alphas: Floats) -> Iterator[_Band]:
    """Whiten at the least penalty, then rotate so that greater ones only add to the diagonal."""
    pending = alphas.argsort(kind="stable")
    while len(pending):
        least = float(alphas[pending[0]])
        whitener = problem.whitener(least, MAX_CONDITION)
        table, (basis, condition, is_triangular) = problem, whitener
        in_columns = basis
        if problem.is_wide or condition**2 > MAX_CONDITION:
            table, basis, in_columns = _straightened(problem, whitener, least)
            condition = 1.0
        extras, values = alphas[pending] - least, np.zeros(len(basis))
        if extras.any():
            values, vectors = linalg.eigh(in_columns @ in_columns.T, driver="evd")
            basis, is_triangular = vectors.T @ basis, False
            extras = extras[extras * values[-1] <= MAX_CONDITION]
        gains = 1.0 / (1.0 + extras[:, None] * np.maximum(values, 0.0))
        p = table.n_columns
        coefs = gains[:, None] * (table.moments.scatter[0, p:, :p] @ basis.T)
        smoother = Smoother(
            frozen(table.centres[0]),
            frozen(basis),
            is_triangular,
            frozen(gains),
            problem.fit_intercept / problem.total_weight,
            frozen(table.centres[1]),
            frozen(coefs.reshape(-1, len(basis))),
        )
        min_slack = min(max(condition**2 / MAX_CONDITION, _MIN_SLACK), _MAX_SLACK)
        yield _Band(pending[: len(extras)], table, smoother, min_slack)
        pending = pending[len(extras) :]


def _run_band(band: _Band, min_slack: float, out: LeftOut) -> None:
    table, smoother = band.problem, band.smoother
    rank, outputs = len(smoother.basis), len(smoother.coefs)
    seconds = table.n_rows * (rank * (table.n_columns + 2 * outputs) * 5e-11 + (outputs + 9) * 2e-9)
    data = as_table(table.X), frozen(table.y.T), table.weights
    run(leave_rows_out, *data, smoother, min_slack, out, seconds=seconds)


def _task_errors(n_rows: int, n_outputs: int) -> Floats:
    return np.zeros((-(-n_rows // TASK_ROWS), n_outputs))


@single_blas_thread
def leverages(problem: RidgeProblem, alpha: float) -> Floats:
    """Return the hat matrix's diagonal."""
    n, band = problem.n_rows, next(_bands(problem, np.array([alpha])))
    errors = _task_errors(n, len(band.smoother.coefs))
    out = LeftOut(np.empty(n), np.empty((0, 0)), errors, np.ones(n, bool))
    _run_band(band, 0.0, out)
    return out.leverages.clip(0.0, 1.0)


def _has_ordinary_target(problem: RidgeProblem) -> Bools:
    """Return False for a target so far out that removing it from a fit would cancel digits."""
    gaps = problem.y - problem.centres[1]
    squares = (gaps * np.sqrt(problem.weights[:, None]) if len(problem.weights) else gaps) ** 2
    return (squares <= 0.9 * squares.sum(axis=0)).all(axis=1)


@single_blas_thread
def leave_one_out(problem: RidgeProblem, alphas: Floats, *, keep: bool) -> LeaveOneOut:
    """Leave each row out in turn, for every penalty. `keep` asks for the predictions."""
    (n, k), solved = problem.y.shape, _has_ordinary_target(problem)
    if problem.is_wide:
        predictions = problem.dual.leave_one_out(problem.row_weights, alphas)
        if predictions is not None:
            errors = (predictions - problem.y.T) ** 2 @ (problem.row_weights * solved)
            return LeaveOneOut(errors, predictions, solved)
    errors, predictions = np.empty((len(alphas), k)), np.empty((len(alphas), k, n * keep))
    for number, band in enumerate(_bands(problem, alphas)):
        outputs = len(band.fits) * k
        is_whole = np.array_equal(band.fits, np.arange(len(alphas)))
        kept = predictions if is_whole else np.empty((len(band.fits), k, n * keep))
        out = LeftOut(np.empty(0), kept.reshape(outputs, -1), _task_errors(n, outputs), solved)
        # The first band has the greatest leverages, so it alone decides which rows are solved.
        _run_band(band, -np.inf if number else band.min_slack, out)
        errors[band.fits] = out.errors.sum(axis=0).reshape(-1, k)
        if not is_whole:
            predictions[band.fits] = kept
    return LeaveOneOut(errors, predictions, solved)
