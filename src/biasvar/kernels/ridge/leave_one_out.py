"""Prepares the leverage kernel's coordinates, so that its answers equal real refits."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.ridge.cholesky import MAX_CONDITION
from biasvar.kernels.ridge.compensated import product_of
from biasvar.kernels.ridge.leverage import LeftOut, Smoother, leave_rows_out
from biasvar.kernels.ridge.orthogonal import Whitener
from biasvar.kernels.ridge.problem import RidgeProblem
from biasvar.kernels.table import as_table
from biasvar.kernels.threads import single_blas_thread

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
    Z = product_of(as_table(problem.X), problem.centres[0], whitener.basis.T)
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
            table.centres[0],
            basis,
            is_triangular,
            gains,
            problem.fit_intercept / problem.total_weight,
            table.centres[1],
            coefs.reshape(-1, len(basis)),
        )
        min_slack = min(max(condition**2 / MAX_CONDITION, _MIN_SLACK), _MAX_SLACK)
        yield _Band(pending[: len(extras)], table, smoother, min_slack)
        pending = pending[len(extras) :]


def _run_band(band: _Band, solved: Bools, min_slack: float, keep: bool) -> LeftOut:
    table = band.problem
    data = as_table(table.X), table.y, table.weights
    return leave_rows_out(*data, solved, band.smoother, min_slack, keep)


@single_blas_thread
def leverages(problem: RidgeProblem, alpha: float) -> Floats:
    """Return the hat matrix's diagonal."""
    band = next(_bands(problem, np.array([alpha])))
    return _run_band(band, np.ones(problem.n_rows, bool), 0.0, True).leverages.clip(0.0, 1.0)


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
        # The first band has the greatest leverages, so it alone decides which rows are solved.
        out = _run_band(band, solved, -np.inf if number else band.min_slack, keep)
        solved, kept = out.solved, out.predictions.reshape(len(band.fits), k, -1)
        errors[band.fits] = out.errors.sum(axis=0).reshape(-1, k)
        if np.array_equal(band.fits, np.arange(len(alphas))):
            predictions = kept
        else:
            predictions[band.fits] = kept
    return LeaveOneOut(errors, predictions, solved)
