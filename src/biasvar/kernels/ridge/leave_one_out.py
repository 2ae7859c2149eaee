"""Prepares the leverage kernel's coordinates, so that its answers equal real refits."""

import warnings
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.ridge.cholesky import MAX_CONDITION
from biasvar.kernels.ridge.compensated import product_of
from biasvar.kernels.ridge.dual import leave_duals_out
from biasvar.kernels.ridge.leverage import LeftOut, Smoother, leave_rows_out
from biasvar.kernels.ridge.orthogonal import Whitener
from biasvar.kernels.ridge.problem import RidgeProblem
from biasvar.kernels.table import RemoteTable, as_table
from biasvar.kernels.threads import single_blas_thread

# Dividing by 1 - h magnifies rounding, so rows with less slack than this range are refitted. The
# limit grows with the condition number.
_MIN_SLACK, _MAX_SLACK = 1e-5, 0.2
# Better coordinates for a square table cost as much as this many refits.
_FEW_REFITS = 16
# With at most this many rows for each column, leverages are near 1 and the dual form is better.
_NEARLY_SQUARE = 1.25
# Coefficients that one pass holds, for all its penalties and targets.
_MAX_BAND_VALUES = 2**24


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
    Z = product_of(as_table(problem.X), problem.centre, whitener.basis.T)
    straight = RidgeProblem(Z, problem.y, problem.weights, problem.fit_intercept)
    rank = Z.shape[1]
    system = straight.moments.scatter[0, :rank, :rank] + alpha * whitener.basis @ whitener.basis.T
    system[np.diag_indices(rank)] += system.diagonal() == 0
    basis = linalg.solve_triangular(linalg.cholesky(system, lower=True), np.eye(rank), lower=True)
    return straight, basis, basis @ whitener.basis


def _rotation_pays(problem: RidgeProblem, n_penalties: int) -> bool:
    """Compare an eigendecomposition and a full product with a triangular one for each penalty."""
    n, p = problem.n_rows, problem.n_columns
    each = p * (p + 60) * (n + 6 * p) + 1e7  # In multiply-adds, with each pass's fixed cost.
    return (n_penalties - 1) * each > p * p * (n + 40 * p + 4000)


def _bands(problem: RidgeProblem, alphas: Floats, *, straighten: bool = False) -> Iterator[_Band]:
    """Whiten at the least penalty, then rotate so that greater ones only add to the diagonal."""
    pending = alphas.argsort(kind="stable")
    while len(pending):
        least = float(alphas[pending[0]])
        whitener = (
            problem.exact_whitener(least) if straighten else problem.whitener(least, rough=False)
        )
        table, (basis, condition, is_triangular) = problem, whitener
        in_columns = basis
        if straighten or problem.is_wide or condition**2 > MAX_CONDITION:
            table, basis, in_columns = _straightened(problem, whitener, least)
            condition = 1.0
        extras, values = alphas[pending] - least, np.zeros(len(basis))
        extras = extras[: max(1, _MAX_BAND_VALUES // (problem.y.shape[1] * len(basis)))]
        if table is problem and is_triangular and not _rotation_pays(problem, len(extras)):
            extras = extras[:1]
        if extras.any():
            penalty = in_columns @ in_columns.T
            values, vectors = linalg.eigh(penalty, driver="evd", check_finite=False)
            basis, is_triangular = vectors.T @ basis, False
            extras = extras[extras * values[-1] <= MAX_CONDITION]
        gains = 1.0 / (1.0 + extras[:, None] * np.maximum(values, 0.0))
        coefs = gains[:, None] * (table.sides @ basis.T)
        smoother = Smoother(
            table.centre,
            basis,
            is_triangular,
            gains,
            problem.fit_intercept / problem.total_weight,
            table.level,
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
    return _run_band(band, np.ones(problem.n_rows, bool), 0.0, True).leverages


def _has_ordinary_target(problem: RidgeProblem) -> Bools:
    """Return False for a target so far out that removing it from a fit would cancel digits."""
    squares = problem.y - problem.level
    if len(problem.weights):
        squares *= np.sqrt(problem.weights[:, None])
    squares *= squares
    return (squares <= 0.9 * np.einsum("ij->j", squares)).all(axis=1)


def _suits_duals(problem: RidgeProblem, alphas: Floats) -> bool:
    n, p = problem.n_rows, problem.n_columns
    if n > _NEARLY_SQUARE * p or isinstance(problem.X, RemoteTable):
        return False
    return bool(alphas.all() or np.count_nonzero(problem.row_weights) <= p + problem.fit_intercept)


def _by_duals(problem: RidgeProblem, alphas: Floats, solved: Bools) -> LeaveOneOut | None:
    products, weights = problem.inner_products.products[0], problem.row_weights
    predictions = leave_duals_out(products, problem.y, weights, alphas, problem.fit_intercept)
    if predictions is None:
        return None
    counted = np.flatnonzero(weights * solved)
    errors = (predictions - problem.y.T)[..., counted] ** 2 @ weights[counted]
    return LeaveOneOut(errors, predictions, solved)


def _by_leverages(
    problem: RidgeProblem, alphas: Floats, solved: Bools, keep: bool, straighten: bool
) -> LeaveOneOut:
    n, k = problem.y.shape
    errors, predictions = np.empty((len(alphas), k)), np.empty((len(alphas), k, n * keep))
    for number, band in enumerate(_bands(problem, alphas, straighten=straighten)):
        # The first band has the greatest leverages, so it alone decides which rows are solved.
        out = _run_band(band, solved, -np.inf if number else band.min_slack, keep)
        n_lost = np.count_nonzero(solved) - np.count_nonzero(out.solved)
        if (
            n_lost * len(alphas) > _FEW_REFITS * n / problem.n_columns
            and band.min_slack > _MIN_SLACK
        ):
            return _by_leverages(problem, alphas, solved, keep, True)
        solved, kept = out.solved, out.predictions.reshape(len(band.fits), k, -1)
        errors[band.fits] = out.errors.sum(axis=0).reshape(-1, k)
        if len(band.fits) == len(alphas) and (band.fits[1:] > band.fits[:-1]).all():
            predictions = kept
        else:
            predictions[band.fits] = kept
    return LeaveOneOut(errors, predictions, solved)


@single_blas_thread
def leave_one_out(problem: RidgeProblem, alphas: Floats, *, keep: bool) -> LeaveOneOut:
    """Leave each row out in turn, for every penalty. `keep` asks for the predictions."""
    solved = _has_ordinary_target(problem)
    found = _by_duals(problem, alphas, solved) if _suits_duals(problem, alphas) else None
    return found or _by_leverages(problem, alphas, solved, keep, False)
