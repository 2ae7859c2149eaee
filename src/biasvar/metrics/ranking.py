"""Metrics for scores that rank rows."""

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from biasvar.inputs import check_choice, check_number, check_weights
from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.scores.ranks import AVERAGE_PRECISION, ROC_AUC
from biasvar.kernels.scores.scope import whole_scope
from biasvar.metrics import families
from biasvar.metrics.arguments import (
    as_indicators,
    as_rows,
    as_scores,
    check_two_classes,
    column_codes,
    positive_rows,
    present_labels,
    warn_undefined,
)
from biasvar.metrics.thresholds import walk_thresholds

_AVERAGES = ["micro", "macro", "weighted", "samples", None]

BinaryMetric = Callable[[Bools, Floats, Floats | None], float]


def _read(y_true: Any, y_score: Any, sample_weight: Any) -> tuple[Any, Floats, Floats | None]:
    truth = as_rows("y_true", y_true)
    scores = as_scores("y_score", y_score, truth.shape[0])
    return truth, scores, check_weights(sample_weight, len(scores), "y_true")


def check_one_score(scores: Floats) -> None:
    if scores.ndim != 1:
        raise ValueError(
            f"y_score must be the positive class's score alone, not of shape {scores.shape}. "
            "From predict_proba, pass the column [:, 1]."
        )


def _ranking(is_positive: Bools, scores: Floats) -> Ints:
    check_one_score(scores)
    return families.rank_rows(whole_scope(len(scores), None), is_positive, scores[None])


def _area(which: int, is_positive: Bools, scores: Floats, weights: Floats | None) -> float:
    areas = families.areas_under(whole_scope(len(scores), weights), _ranking(is_positive, scores))
    return float(areas[which, 0, 0])


def _partial_roc_area(
    is_positive: Bools, scores: Floats, weights: Floats | None, max_fpr: float
) -> float:
    """Return the area left of `max_fpr`, rescaled so that chance scores 0.5 (McClish)."""
    walk = walk_thresholds(_ranking(is_positive, scores)[0], weights)
    if not (walk.hits[-1] and walk.alarms[-1]):
        return np.nan
    found, false = (np.append(0.0, side / side[-1]) for side in (walk.hits, walk.alarms))
    stop = false.searchsorted(max_fpr, "right")
    last = np.interp(max_fpr, false[stop - 1 : stop + 1], found[stop - 1 : stop + 1])
    area = np.trapezoid(np.append(found[:stop], last), np.append(false[:stop], max_fpr))
    return float(0.5 + 0.5 * (area - max_fpr**2 / 2) / (max_fpr - max_fpr**2 / 2))


def _roc_area(
    is_positive: Bools, scores: Floats, weights: Floats | None, max_fpr: float = 1.0
) -> float:
    if max_fpr == 1:
        area = _area(ROC_AUC, is_positive, scores, weights)
    else:
        area = _partial_roc_area(is_positive, scores, weights, max_fpr)
    if np.isnan(area):
        warn_undefined("Only one class is present in y_true, so ROC AUC is not defined.")
    return area


def _average_precision(is_positive: Bools, scores: Floats, weights: Floats | None) -> float:
    area = _area(AVERAGE_PRECISION, is_positive, scores, weights)
    if area == 0:
        warnings.warn("No positive class found in y_true: average precision is 0.", stacklevel=3)
    return area


def _weighted_mean(values: Any, weights: Floats | None) -> float:
    """A value of weight 0 counts for nothing, even if it is NaN."""
    if weights is None:
        return float(np.mean(values))
    return (
        float(np.average(np.where(weights > 0, values, 0), weights=weights))
        if any(weights)
        else 0.0
    )


def _average_columns(
    metric: BinaryMetric, table: Any, scores: Floats, weights: Floats | None, average: str | None
) -> Any:
    """Score each class against the rest, given a table of booleans."""
    if table.shape != scores.shape:
        raise ValueError(f"y_score must have shape {table.shape}, not {scores.shape}.")
    table = table.toarray() if sparse.issparse(table) else table  # An eighth the size of scores.
    if average == "micro":
        each = None if weights is None else weights.repeat(table.shape[1])
        return metric(table.ravel(), scores.ravel(), each)
    if average == "samples":
        return _weighted_mean(
            [metric(*row, None) for row in zip(table, scores, strict=True)], weights
        )
    values = np.array([metric(*pair, weights) for pair in zip(table.T, scores.T, strict=True)])
    if average == "weighted":
        sizes = (table if weights is None else table * weights[:, None]).sum(axis=0)
        return _weighted_mean(values, sizes)
    return values if average is None else _weighted_mean(values, None)


def _one_against_one(codes: Ints, scores: Floats, average: str | None) -> float:
    """Average over pairs of classes, each pair's AUC being the mean of both directions."""
    areas, sizes = [], []
    for pair in itertools.combinations(np.unique(codes), 2):
        rows = np.flatnonzero((codes == pair[0]) | (codes == pair[1]))
        areas.append(np.mean([_roc_area(codes[rows] == k, scores[rows, k], None) for k in pair]))
        sizes.append(len(rows))
    return _weighted_mean(areas, np.array(sizes, float) if average == "weighted" else None)


def _multiclass_roc_area(
    codes: Ints, scores: Floats, weights: Floats | None, multi_class: str, average: str | None
) -> Any:
    if not np.allclose(1, scores.sum(axis=1)):
        raise ValueError("For several classes, y_score must hold probabilities that sum to 1.")
    if multi_class == "ovr":
        check_choice("average, for several classes,", average, ["micro", "macro", "weighted", None])
        table = codes[:, None] == np.arange(scores.shape[1])
        return _average_columns(_roc_area, table, scores, weights, average)
    check_choice("average, with multi_class='ovo',", average, ["macro", "weighted"])
    if weights is not None:
        raise ValueError("sample_weight is not supported with multi_class='ovo'.")
    return _one_against_one(codes, scores, average)


def roc_auc_score(
    y_true: Any,
    y_score: Any,
    *,
    average: str | None = "macro",
    sample_weight: Any = None,
    max_fpr: float | None = None,
    multi_class: str = "raise",
    labels: Any = None,
) -> Any:
    """Return the chance that a positive row outranks a negative one. A tie counts half.

    With two classes, `y_score` is the greater label's, and `max_fpr` keeps only false-positive
    rates up to that value. With more, it has a column of probabilities for each sorted class
    (listed in `labels` if y_true lacks some), and `multi_class` is "ovr" (each against the rest)
    or "ovo" (each pair). `average` combines classes or multilabel columns as in `fbeta_score`.
    """
    check_choice("average", average, _AVERAGES)
    check_choice("multi_class", multi_class, ["raise", "ovr", "ovo"])
    max_fpr = 1.0 if max_fpr is None else max_fpr
    check_number("max_fpr", max_fpr, above=0, at_most=1)
    given, scores, weights = _read(y_true, y_score, sample_weight)
    metric = functools.partial(_roc_area, max_fpr=max_fpr)
    if given.ndim == 2:
        return _average_columns(metric, as_indicators("y_true", given), scores, weights, average)
    truth = present_labels("y_true", given)
    n_columns = scores.size // len(scores)
    if len(truth.classes) <= 2 and n_columns <= 2:
        return metric(truth.codes == 1, scores, weights)
    if multi_class == "raise" or max_fpr != 1:
        raise ValueError(
            "For several classes, multi_class must be 'ovr' or 'ovo', with no max_fpr."
        )
    codes = column_codes(truth, labels, n_columns)
    return _multiclass_roc_area(codes, scores, weights, multi_class, average)


def average_precision_score(
    y_true: Any,
    y_score: Any,
    *,
    average: str | None = "macro",
    pos_label: Any = 1,
    sample_weight: Any = None,
) -> Any:
    """Return the mean, over positive rows, of the precision among rows that score as high.

    With two classes, `y_score` is for `pos_label`. With more, or with multilabel data, it has a
    column for each class, and `average` combines them as in `fbeta_score`.
    """
    check_choice("average", average, _AVERAGES)
    table, scores, weights = _read(y_true, y_score, sample_weight)
    if table.ndim == 1:
        truth = present_labels("y_true", table)
        if len(truth.classes) <= 2:
            return _average_precision(positive_rows(truth, pos_label), scores, weights)
        table = truth.codes[:, None] == np.arange(len(truth.classes))
    if pos_label != 1:
        raise ValueError("pos_label applies only to two classes. Leave it at 1.")
    table = as_indicators("y_true", table)
    return _average_columns(_average_precision, table, scores, weights, average)


def precision_recall_curve(
    y_true: Any,
    y_score: Any,
    *,
    pos_label: Any = None,
    sample_weight: Any = None,
    drop_intermediate: bool = False,
) -> tuple[Floats, Floats, Floats]:
    """Return precision and recall for `y_score >= threshold`, and the ascending thresholds.

    A last point with precision 1 and recall 0 has no threshold. `pos_label` is needed unless the
    labels are 0 and 1, or -1 and 1. `drop_intermediate` leaves out points inside vertical runs.
    """
    given, scores, weights = _read(y_true, y_score, sample_weight)
    truth = present_labels("y_true", given)
    if pos_label is None:
        check_two_classes(truth.classes, "Choose one with pos_label.")
    is_positive = positive_rows(truth, pos_label)
    if weights is not None and not weights.all():
        used = weights > 0
        is_positive, scores, weights = is_positive[used], scores[used], weights[used]
    walk = walk_thresholds(_ranking(is_positive, scores)[0], weights)
    hits, precision, thresholds = walk.hits, walk.precisions, scores.take(walk.rows)
    if drop_intermediate:
        kept = np.ones(len(hits), bool)
        kept[1:-1] = hits[2:] != hits[:-2]
        hits, precision, thresholds = hits[kept], precision[kept], thresholds[kept]
    if not hits[-1]:
        warnings.warn("No positive class found in y_true: recall is set to 1.", stacklevel=2)
    curve = np.ones((2, len(hits) + 1))
    curve[0, :-1], curve[1, -1] = precision[::-1], 0.0
    if hits[-1]:
        np.divide(hits[::-1], hits[-1], out=curve[1, :-1])
    return curve[0], curve[1], thresholds[::-1]
