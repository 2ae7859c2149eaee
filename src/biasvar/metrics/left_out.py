"""A metric with each row left out in turn, by taking the row's part out of the metric's sums.

That subtraction loses digits for a row that holds much of a sum. There can only be a few such rows,
so each formula marks them as heavy, and they are scored afresh.
"""

from collections.abc import Callable

import numpy as np

from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.scores.left_out import (
    SERIES_LIMIT,
    SERIES_TERMS,
    left_out_f_scores,
    precision_shifts,
)
from biasvar.kernels.scores.ranks import ROC_AUC
from biasvar.kernels.scores.scope import whole_scope
from biasvar.metrics import families
from biasvar.metrics.mean_areas import chances_of, contests
from biasvar.metrics.registry import (
    AREAS,
    MEAN_AREAS,
    RECIPES,
    Metric,
    Truth,
    rank_classes,
    row_values,
)
from biasvar.metrics.resampled import batches, reweighted
from biasvar.metrics.thresholds import Ranked, Thresholds, unpack_ranking, walk_thresholds

_HEAVY_SHARE = 0.6


def _without_each(parts: Floats, heavy: Bools, total: Floats | None = None) -> Floats:
    """Return the total of rows × columns less each row, and mark the heavy rows."""
    whole = parts.sum(axis=0) if total is None else total
    is_signed = not parts.min() >= 0
    size = np.abs(parts) if is_signed else parts
    limit = _HEAVY_SHARE * (size.sum(axis=0) if is_signed and total is None else whole)
    if not size.max() < limit.min():
        heavy |= ((size > limit) | (size == np.inf)).any(axis=1)
    return whole - parts


def left_out_means(values: Floats, weights: Floats, heavy: Bools) -> Floats:
    """Return the weighted mean of rows × columns without each row, and mark the heavy rows."""
    parts = values * weights[:, None]
    parts[weights == 0] = 0.0
    means = _without_each(parts, heavy)
    means /= _without_each(weights[:, None], heavy)
    return means


def left_out_variances(values: Floats, weights: Floats, heavy: Bools) -> Floats:
    """Like `left_out_means`, for the variance whose divisor is the total weight."""
    sums = families.error_sums(whole_scope(len(values), weights), values)
    gaps = np.subtract(values, sums.means, order="F")  # NumPy is slow along short rows.
    gaps[weights == 0] = 0.0
    gaps -= np.einsum("i,ij->j", weights, gaps) / sums.totals  # What rounding the mean left over.
    squares, rest = np.square(gaps, out=gaps), _without_each(weights[:, None], heavy)
    total = np.einsum("i,ij->j", weights, squares)
    squares *= weights[:, None] * (sums.totals / rest)
    variances = _without_each(squares, heavy, total)
    variances /= rest
    return variances


def mend_heavy(values: Floats, heavy: Bools, score: Callable[[Floats], Floats]) -> None:
    """Replace the heavy rows' values by `score(counts)`, with a count of 0 for the row."""
    rows = np.flatnonzero(heavy)
    for batch in batches(len(rows), len(values)):
        values[rows[batch]] = score((np.arange(len(values)) != rows[batch, None]).astype(float))


def _roc_areas(walk: Thresholds, ranked: Ranked, heavy: Bools) -> Floats:
    gains, losses = np.diff(walk.hits, prepend=0.0), np.diff(walk.alarms, prepend=0.0)
    negatives_below = walk.alarms[-1] - walk.alarms + losses / 2
    positives_above = walk.hits - gains / 2
    _, is_positive, weights, levels = ranked
    wins = np.concatenate([positives_above, negatives_below])[levels + len(gains) * is_positive]
    sides = (weights * is_positive, weights * ~is_positive)
    positives, negatives = (_without_each(side[:, None], heavy)[:, 0] for side in sides)
    return ((gains * negatives_below).sum() - weights * wins) / (positives * negatives)


def _average_precisions(walk: Thresholds, ranked: Ranked, heavy: Bools) -> Floats:
    gains, totals = np.diff(walk.hits, prepend=0.0), walk.hits + walk.alarms
    (_, is_positive, weights, levels), precisions = ranked, walk.precisions
    per_row, shifts = (levels, frozen(weights), is_positive), np.empty(len(heavy))
    precision_shifts(*per_row, gains, precisions, totals, np.zeros((2, SERIES_TERMS)), shifts)
    gain, total = weights * is_positive, totals[levels]
    heavy |= weights > SERIES_LIMIT * total
    own = np.where(gain > 0, gain * (walk.hits[levels] - gain) / (total - gain), 0.0)
    positives = _without_each(gain[:, None], heavy)[:, 0]
    return np.where(positives > 0, ((gains * precisions).sum() + shifts - own) / positives, 0.0)


def _rank_scores(name: str, ranking: Ints, weights: Floats, heavy: Bools) -> Floats:
    walk, ranked = walk_thresholds(ranking, weights), unpack_ranking(ranking, weights)
    formula = _average_precisions if name == "average_precision" else _roc_areas
    values, ranked_heavy = np.empty(len(heavy)), np.zeros_like(heavy)
    values[ranked.rows] = formula(walk, ranked, ranked_heavy)
    heavy[ranked.rows[ranked_heavy]] = True
    return values


def _mean_area_scores(
    name: str, truth: Truth, chances: Floats, weights: Floats, heavy: Bools
) -> Floats:
    codes, total, count = truth.targets[:, 0], np.zeros(len(heavy)), 0
    for label, takes_part in contests(name, codes, truth.n_classes):
        rows = np.arange(len(codes)) if takes_part is None else np.flatnonzero(takes_part)
        if not len(rows):
            return np.full(len(heavy), np.nan)
        scope, own_heavy = whole_scope(len(rows), weights[rows]), np.zeros(len(rows), bool)
        scores = chances_of(label, chances)[None, rows]
        rankings = families.rank_rows(scope, codes[rows] == label, scores)
        area = families.areas_under(scope, rankings)[ROC_AUC, 0, 0]
        total += area  # Leaving out a row that takes no part changes nothing.
        total[rows] += _rank_scores(name, rankings[0], weights[rows], own_heavy) - area
        heavy[rows[own_heavy]] = True
        count += 1
    return total / count


def _label_scores(
    metric: Metric, truth: Truth, predicted: Floats, weights: Floats, heavy: Bools
) -> Floats:
    actual, guesses = frozen(truth.targets[:, 0], np.int64), frozen(predicted[:, 0], np.int64)
    tallies = families.class_tallies(actual, guesses, weights, truth.n_classes)
    _without_each(weights[:, None], heavy)
    values, recipe = np.empty(len(heavy)), frozen(RECIPES[metric.name])
    left_out_f_scores(actual, guesses, weights, recipe, int(truth.positive), tallies, values)
    return values


def _error_scores(
    metric: Metric, truth: Truth, predicted: Floats, weights: Floats, heavy: Bools
) -> Floats:
    errors = np.subtract(truth.targets, predicted, order="F")
    squares = left_out_means(np.square(errors, out=errors), weights, heavy)
    if metric.name == "rmse":
        return np.sqrt(squares).mean(axis=1)
    variances = left_out_variances(truth.targets, weights, heavy)
    return families.explained(squares, variances).mean(axis=1)


def left_out_scores(
    metric: Metric,
    targets: Floats,
    prediction: Floats,
    weights: Floats | None,
    n_classes: int,
    positive: int = 1,
) -> Floats:
    """Return one model's score without each row in turn. `prediction` is rows × columns."""
    n_rows = len(targets)
    prediction = prediction.reshape(n_rows, -1)
    if np.isnan(prediction).any() or (metric.name in AREAS and n_classes > 2):
        return np.full(n_rows, np.nan)
    truth = Truth(whole_scope(n_rows, None), targets, n_classes, positive)
    each, heavy = (
        frozen(np.ones(n_rows) if weights is None else weights),
        np.full(n_rows, n_rows < 3),
    )
    with np.errstate(all="ignore"):
        if metric.is_mean:
            values = left_out_means(row_values(metric, targets, prediction)[:, None], each, heavy)
            values = values[:, 0]
        elif metric.name in AREAS:
            values = _rank_scores(
                metric.name, rank_classes(truth, prediction[None])[0], each, heavy
            )
        elif metric.name in MEAN_AREAS:
            values = _mean_area_scores(metric.name, truth, prediction, each, heavy)
        elif metric.for_classes:
            values = _label_scores(metric, truth, prediction, each, heavy)
        else:
            values = _error_scores(metric, truth, prediction, each, heavy)
    if heavy.any():
        score = reweighted(metric, targets, prediction[None], weights, n_classes, positive)
        mend_heavy(values, heavy, lambda counts: score(counts)[0])
    return values
