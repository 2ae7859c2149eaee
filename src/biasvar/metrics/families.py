"""The four passes over predictions. Each yields every metric of its family, for all sets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.scores.classes import score_classes
from biasvar.kernels.scores.errors import sum_errors, sum_spreads
from biasvar.kernels.scores.probabilities import sum_probability_losses
from biasvar.kernels.scores.ranks import pack_rankings, ranking_areas
from biasvar.kernels.scores.scope import Scope
from biasvar.kernels.threads import run

ROW_SECONDS = 1.5e-9
PROBABILITY_FLOOR = float(np.finfo(np.float64).eps)


class Spread(NamedTuple):
    totals: Floats  # Each set's weight.
    means: Floats  # Sets × outputs.
    squares: Floats  # Around the means.


def error_sums(
    scope: Scope, targets: Floats, predicted: Floats, with_absolute: bool
) -> tuple[Floats, Floats]:
    """Return weighted sums of squared and of absolute errors, as models × sets × outputs."""
    shape = (len(predicted), len(scope.starts), targets.shape[1])
    squares, sizes = np.empty(shape), np.empty(shape if with_absolute else (0, 0, 0))
    seconds = scope.n_reads * shape[0] * shape[2] * ROW_SECONDS
    run(sum_errors, scope, frozen(targets), frozen(predicted), squares, sizes, seconds=seconds)
    return squares, sizes


def target_spread(scope: Scope, targets: Floats) -> Spread:
    """Return each set's total weight, and the mean and spread of its targets."""
    shape = (len(scope.starts), targets.shape[1])
    spread = Spread(np.empty(shape[0]), np.empty(shape), np.empty(shape))
    run(
        sum_spreads, scope, frozen(targets), *spread, seconds=scope.n_reads * shape[1] * ROW_SECONDS
    )
    return spread


def total_weights(scope: Scope, targets: Floats) -> Floats:
    """Return each set's total weight."""
    if scope.weights.size:
        return target_spread(scope, targets).totals
    return np.subtract(scope.stops, scope.starts, dtype=np.float64)


def explained(squares: Floats, spread: Floats) -> Floats:
    """Return R² per output. For a constant target it is 1 if there is no error, and else 0."""
    if spread.all():
        return 1.0 - squares / spread
    constant_rule = np.where(np.isnan(squares), np.nan, squares == 0)
    return np.where(spread == 0, constant_rule, 1.0 - squares / np.where(spread == 0, 1.0, spread))


def class_scores(
    scope: Scope,
    actual: Floats,
    predicted: Floats,
    n_classes: int,
    positive: int,
    recipes: Sequence[Sequence[float]],
) -> Floats:
    """Return recipes × models × sets, given predicted classes as models × rows."""
    scores = np.empty((len(recipes), len(predicted), len(scope.starts)))
    arguments = (frozen(actual), frozen(predicted), int(n_classes), int(positive), frozen(recipes))
    seconds = (2 * len(predicted) * scope.n_reads + scores.size * n_classes) * ROW_SECONDS
    run(score_classes, scope, *arguments, scores, seconds=seconds)
    return scores


def probability_sums(scope: Scope, actual: Floats, chances: Floats, floor: float) -> Floats:
    """Return weighted sums of log loss (if `floor` is above 0) and of squared error."""
    sums = np.empty((2, len(chances), len(scope.starts)))
    seconds = len(chances) * scope.n_reads * (3 + chances.shape[2]) * ROW_SECONDS
    arguments = (scope, frozen(actual), frozen(chances), float(floor), sums)
    run(sum_probability_losses, *arguments, seconds=seconds)
    return sums


def rank_rows(scope: Scope, is_positive: Bools, scores: Floats) -> Ints:
    """Return the rankings of scores given as models × rows. The sets must not share predictions."""
    order = np.zeros(scores.shape, np.int64)
    sizes = scope.stops - scope.starts
    # Sets of one size that follow each other are sorted in one call.
    firsts = np.flatnonzero(np.diff(sizes, prepend=-1, append=-1))
    for first, last in zip(firsts[:-1], firsts[1:], strict=True):
        if sizes[first] > 1:
            part = slice(scope.offsets[first], scope.offsets[last])
            negated = -scores[:, part].reshape(-1, sizes[first])
            order[:, part] = negated.argsort().reshape(len(scores), -1)
    arguments = (scope, frozen(is_positive, np.bool_), frozen(scores), order)
    run(pack_rankings, *arguments, seconds=scores.size * ROW_SECONDS)
    return order


def areas_under(scope: Scope, rankings: Ints) -> Floats:
    """Return the ROC AUC and the average precision, as 2 × models × sets."""
    areas = np.empty((2, len(rankings), len(scope.starts)))
    seconds = len(rankings) * scope.n_reads * ROW_SECONDS
    run(ranking_areas, scope, frozen(rankings, np.int64), areas, seconds=seconds)
    return areas
