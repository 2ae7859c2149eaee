"""Scores of plain vectors, for use from Python or from your own `@njit` code."""

import math

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.parallel import Team
from biasvar.kernels.scores.classes import BINARY, N_TALLIES, SPARE_ROWS, score_classes
from biasvar.kernels.scores.errors import sum_errors
from biasvar.kernels.scores.probabilities import (
    LEAST_PROBABILITY,
    LOG_LOSS,
    WEIGHT,
    sum_probability_losses,
)
from biasvar.kernels.scores.ranks import ROC_AUC, pack_rankings, ranking_areas
from biasvar.kernels.scores.scope import Scope


@helper
def _finite_floats(values: np.ndarray, n_rows: int) -> Floats:
    if len(values) != n_rows or n_rows == 0:
        raise ValueError("The vectors must have the same length, of at least 1.")
    floats = np.empty(n_rows)
    for row in range(n_rows):
        floats[row] = values[row]
        if not math.isfinite(floats[row]):
            raise ValueError("The vectors must not contain NaN or infinity.")
    return floats


@helper
def _two_classes(values: np.ndarray, n_rows: int) -> Floats:
    labels = _finite_floats(values, n_rows)
    for label in labels:
        if label != 0.0 and label != 1.0:
            raise ValueError("Labels must be 0 or 1.")
    return labels


@helper
def _all_rows(n_rows: int, weights: Floats | None) -> Scope:
    each = np.empty(0) if weights is None else _finite_floats(weights, n_rows)
    for weight in each:
        if weight < 0.0:
            raise ValueError("Weights must not be negative.")
    bounds = np.empty(2, np.int64)
    bounds[0], bounds[1] = 0, n_rows
    table = each.reshape(1, len(each))
    return Scope(bounds[:0], bounds[:1], bounds[1:], bounds, table, False, 1, 1, n_rows)


@kernel
def mean_squared_error(y: Floats, predicted: Floats, weights: Floats | None = None) -> float:
    """Return the weighted mean of (y − predicted)², or NaN if every weight is 0."""
    n = len(y)
    truth, guess = _finite_floats(y, n).reshape(n, 1), _finite_floats(predicted, n).reshape(1, n, 1)
    squares, totals, unused = np.empty((1, 1, 1)), np.empty(1), np.empty((1, 1, 1))
    sum_errors(Team(1, 0), _all_rows(n, weights), truth, guess, squares, unused, totals, unused[0])
    return squares[0, 0, 0] / totals[0]


@kernel
def log_loss(y: np.ndarray, probabilities: Floats, weights: Floats | None = None) -> float:
    """Return the weighted mean log loss of labels 0 and 1, given the probabilities of 1."""
    n = len(y)
    labels, chances, sums = (
        _two_classes(y, n),
        _finite_floats(probabilities, n),
        np.empty((3, 1, 1)),
    )
    for chance in chances:
        if not 0.0 <= chance <= 1.0:
            raise ValueError("Probabilities must be between 0 and 1.")
    scope, table = _all_rows(n, weights), chances.reshape(1, n, 1)
    sum_probability_losses(Team(1, 0), scope, labels, table, LEAST_PROBABILITY, sums)
    return sums[LOG_LOSS, 0, 0] / sums[WEIGHT, 0, 0]


@kernel
def f_beta(
    y: np.ndarray, predicted: np.ndarray, beta: float = 1.0, weights: Floats | None = None
) -> float:
    """Return the F-beta score of labels 0 and 1. Beta 0 is precision, ∞ is recall, and 0/0 is 0."""
    if not beta >= 0.0:
        raise ValueError("beta must not be negative.")
    n = len(y)
    labels, guesses = _two_classes(y, n), _two_classes(predicted, n).reshape(1, n)
    recipe, scores = np.empty((1, 3)), np.empty((1, 1, 1))
    recipe[0, 0], recipe[0, 1], recipe[0, 2] = beta, BINARY, 0.0
    scratch = np.zeros((1, 2 + SPARE_ROWS, N_TALLIES))
    score_classes(Team(1, 0), _all_rows(n, weights), labels, guesses, 1, recipe, scratch, scores)
    return scores[0, 0, 0]


@kernel
def roc_auc(y: np.ndarray, scores: Floats, weights: Floats | None = None) -> float:
    """Return the ROC AUC of labels 0 and 1, or NaN if only one of them has weight."""
    n = len(y)
    is_positive, values = _two_classes(y, n) == 1.0, _finite_floats(scores, n)
    # Unlike Numba's quicksort, its merge sort has no slow inputs.
    order = np.argsort(-values, kind="mergesort").reshape(1, n)
    scope, areas = _all_rows(n, weights), np.empty((2, 1, 1))
    pack_rankings(Team(1, 0), scope, is_positive, values.reshape(1, n), order)
    ranking_areas(Team(1, 0), scope, order, areas)
    return areas[ROC_AUC, 0, 0]
