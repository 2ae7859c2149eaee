"""Metrics for predicted labels."""

import math
import numbers
import warnings
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from biasvar.inputs import check_choice, check_fits, check_number, check_weights
from biasvar.kernels.arrays import Floats
from biasvar.kernels.scores.classes import (
    ACTUAL,
    HITS,
    MACRO,
    MICRO,
    N_TALLIES,
    PREDICTED,
    SEEN,
    average_f_score,
    each_f_score,
)
from biasvar.metrics import families
from biasvar.metrics.arguments import (
    as_indicators,
    as_rows,
    check_pos_label,
    label_pair,
    places_of,
    warn_undefined,
)
from biasvar.metrics.registry import AVERAGES

_AVERAGE_CHOICES = [*AVERAGES, "samples", None]
_WHY_UNDEFINED = {
    "precision": "no row is predicted to be in it",
    "recall": "no row is in it",
    "f-score": "no row is in it or predicted to be",
}


class _Pair(NamedTuple):
    """True and predicted codes, or tables of booleans for multilabel data."""

    classes: np.ndarray
    actual: Any
    predicted: Any
    weights: Floats | None


def _read_pair(y_true: Any, y_pred: Any, sample_weight: Any) -> _Pair:
    truth, guess = as_rows("y_true", y_true), as_rows("y_pred", y_pred)
    weights = check_weights(sample_weight, truth.shape[0], "y_true")
    if truth.ndim == guess.ndim == 1:
        return _Pair(*label_pair(truth, guess), weights)
    if truth.shape != guess.shape:
        raise ValueError(f"y_true has shape {truth.shape}, but y_pred has {guess.shape}.")
    tables = [as_indicators("y_true", truth), as_indicators("y_pred", guess)]
    if any(map(sparse.issparse, tables)):
        tables = [sparse.csr_array(table) for table in tables]
    return _Pair(np.arange(truth.shape[1]), tables[0], tables[1], weights)


def _indicator_tallies(actual: Any, predicted: Any, weights: Floats | None) -> Floats:
    tallies = np.ones((actual.shape[1], N_TALLIES))
    for column, table in [(HITS, actual * predicted), (PREDICTED, predicted), (ACTUAL, actual)]:
        tallies[:, column] = (table if weights is None else table * weights[:, None]).sum(axis=0)
    return tallies


def _tallies(pair: _Pair) -> Floats:
    if pair.actual.ndim == 2:
        return _indicator_tallies(pair.actual, pair.predicted, pair.weights)
    return families.class_tallies(pair.actual, pair.predicted, pair.weights, len(pair.classes))


def _label_columns(pair: _Pair, labels: Any) -> Any:
    columns = places_of(labels, pair.classes)
    if columns.min() < 0:
        raise ValueError(f"labels must be column numbers below {len(pair.classes)}, not {labels}.")
    return columns


def _positive_tallies(pair: _Pair, pos_label: Any) -> Floats:
    tallies = _tallies(pair)
    seen = np.flatnonzero(tallies[:, SEEN])
    if len(seen) > 2 or pair.actual.ndim == 2:
        raise ValueError(
            f"Target is {'multilabel' if pair.actual.ndim == 2 else 'multiclass'} but "
            "average='binary'. Choose None, 'micro', 'macro' or 'weighted'."
        )
    present = pair.classes[seen].tolist()
    check_pos_label(pos_label, present)
    if pos_label not in present:
        return np.zeros((1, N_TALLIES))
    place = seen[present.index(pos_label)]
    return tallies[place : place + 1]


def _chosen_tallies(pair: _Pair, labels: Any, pos_label: Any, average: str | None) -> Floats:
    """Return the tallies that are averaged: one for each class, or for each row with "samples"."""
    if average == "binary":
        return _positive_tallies(pair, pos_label)
    if pos_label not in (None, 1):
        warnings.warn(
            f"pos_label={pos_label!r} is ignored with average={average!r}. To score one class, "
            "pass labels=[pos_label].",
            stacklevel=4,
        )
    if pair.actual.ndim == 2:
        columns = slice(None) if labels is None else _label_columns(pair, labels)
        actual, predicted = pair.actual[:, columns], pair.predicted[:, columns]
        if average == "samples":
            return _indicator_tallies(actual.T, predicted.T, None)
        return _indicator_tallies(actual, predicted, pair.weights)
    if average == "samples":
        raise ValueError("average='samples' needs multilabel data: a table of zeros and ones.")
    tallies = _tallies(pair)
    if labels is None:
        return tallies[tallies[:, SEEN] > 0]
    places = places_of(labels, pair.classes)
    tallies = tallies[places] * (places >= 0)[:, None]
    tallies[:, SEEN] = 1.0
    return tallies


def _fill_value(zero_division: Any) -> float:
    if isinstance(zero_division, str) and zero_division == "warn":
        return 0.0
    is_number = isinstance(zero_division, numbers.Real)
    if not (is_number and (zero_division in (0, 1) or math.isnan(zero_division))):
        raise ValueError(f"zero_division must be 'warn', 0, 1 or NaN, not {zero_division!r}.")
    return float(zero_division)


def _each_score(tallies: Floats, beta: float, fill: float) -> Floats:
    scores = np.empty(len(tallies))
    each_f_score(tallies, beta, fill, scores)
    return scores


def _f_score(pair: _Pair, tallies: Floats, beta: float, average: str | None, fill: float) -> Any:
    if average in ("binary", "micro"):
        return average_f_score(tallies, beta, MICRO, fill, 0)
    if average in ("macro", "weighted"):
        return average_f_score(tallies, beta, AVERAGES[average], fill, 0)
    scores = _each_score(tallies, beta, fill)
    if average is None:
        return scores
    defined = ~np.isnan(scores)
    weights = None if pair.weights is None else pair.weights[defined]
    if not defined.any():
        return math.nan
    has_weight = weights is not None and weights.any()
    return float(np.average(scores[defined], weights=weights if has_weight else None))


def _f_scores(
    pair: _Pair,
    betas: dict[str, float],
    labels: Any,
    pos_label: Any,
    average: str | None,
    zero_division: Any,
    warn_for: Collection[str] = _WHY_UNDEFINED,
) -> tuple[list[Any], Floats]:
    """Return the named F-scores, and the tallies behind them."""
    if average != "binary":
        check_choice("average", average, _AVERAGE_CHOICES)
    fill, tallies = _fill_value(zero_division), _chosen_tallies(pair, labels, pos_label, average)
    if zero_division == "warn" and not tallies.all():
        pooled = tallies.sum(axis=0, keepdims=True) if average == "micro" else tallies
        for name, beta in betas.items():
            if name in warn_for and np.isnan(_each_score(pooled, beta, math.nan)).any():
                warn_undefined(
                    f"{name.capitalize()} is ill-defined, and set to 0, for a class where "
                    f"{_WHY_UNDEFINED[name]}. Choose its value with zero_division."
                )
    return [_f_score(pair, tallies, beta, average, fill) for beta in betas.values()], tallies


def _as_beta(beta: Any) -> float:
    if beta != math.inf:
        check_number("beta", beta, at_least=0)
    return float(beta)


def precision_recall_fscore_support(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float = 1.0,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = None,
    warn_for: Collection[str] = ("precision", "recall", "f-score"),
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> tuple[Any, Any, Any, Any]:
    """Return precision, recall, F-beta and (if `average` is None) each class's size, in one pass.

    `warn_for` names the scores that warn when undefined. The rest is as in `fbeta_score`.
    """
    pair = _read_pair(y_true, y_pred, sample_weight)
    betas = {"precision": 0.0, "recall": math.inf, "f-score": _as_beta(beta)}
    scores, tallies = _f_scores(pair, betas, labels, pos_label, average, zero_division, warn_for)
    support = tallies[:, ACTUAL].astype(np.int64 if sample_weight is None else np.float64)
    return scores[0], scores[1], scores[2], support if average is None else None


def fbeta_score(
    y_true: Any,
    y_pred: Any,
    *,
    beta: float,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the harmonic mean of precision and recall, in which recall weighs beta² times more.

    y_true and y_pred are vectors of labels, or multilabel tables of zeros and ones. `average` is
    "binary" (the class `pos_label`), None (one score per class), "macro" (their mean), "weighted"
    (by class size), "micro" (pooled counts) or "samples" (multilabel rows). `labels` picks and
    orders the classes. `zero_division` is the score for 0/0: "warn" (0), 0, 1, or NaN, which
    averages leave out.
    """
    pair, betas = _read_pair(y_true, y_pred, sample_weight), {"f-score": _as_beta(beta)}
    return _f_scores(pair, betas, labels, pos_label, average, zero_division)[0][0]


def f1_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the harmonic mean of precision and recall. Parameters are as in `fbeta_score`."""
    pair = _read_pair(y_true, y_pred, sample_weight)
    return _f_scores(pair, {"f-score": 1.0}, labels, pos_label, average, zero_division)[0][0]


def precision_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the share of predicted positives that are right. See `fbeta_score` for parameters."""
    pair = _read_pair(y_true, y_pred, sample_weight)
    return _f_scores(pair, {"precision": 0.0}, labels, pos_label, average, zero_division)[0][0]


def recall_score(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    pos_label: Any = 1,
    average: str | None = "binary",
    sample_weight: Any = None,
    zero_division: Any = "warn",
) -> Any:
    """Return the share of positives that are found. See `fbeta_score` for parameters."""
    pair = _read_pair(y_true, y_pred, sample_weight)
    return _f_scores(pair, {"recall": math.inf}, labels, pos_label, average, zero_division)[0][0]


def accuracy_score(
    y_true: Any, y_pred: Any, *, normalize: bool = True, sample_weight: Any = None
) -> float:
    """Return the share of rows predicted exactly, or their total weight if not `normalize`."""
    pair = _read_pair(y_true, y_pred, sample_weight)
    if pair.actual.ndim == 2:
        is_right = (pair.actual != pair.predicted).sum(axis=1) == 0
        tallies = _indicator_tallies(np.ones((len(is_right), 1)), is_right[:, None], pair.weights)
    else:
        tallies = _tallies(pair)
    sums = tallies.sum(axis=0)
    return float(sums[HITS] / sums[ACTUAL] if normalize else sums[HITS])


def _read_single_labels(y_true: Any, y_pred: Any, sample_weight: Any) -> _Pair:
    pair = _read_pair(y_true, y_pred, sample_weight)
    if pair.actual.ndim == 2:
        raise ValueError("This metric needs one label per row: multilabel data is not supported.")
    return pair


def balanced_accuracy_score(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, adjusted: bool = False
) -> float:
    """Return the mean recall of the classes in y_true. If `adjusted`, chance scores 0."""
    tallies = _tallies(_read_single_labels(y_true, y_pred, sample_weight))
    n_classes = np.count_nonzero(tallies[:, ACTUAL])
    if n_classes < np.count_nonzero(tallies[:, SEEN]):
        warnings.warn("y_pred contains classes not in y_true.", stacklevel=2)
    score = average_f_score(tallies, math.inf, MACRO, math.nan, 0)
    with np.errstate(all="ignore"):
        return float(np.divide(score * n_classes - 1, n_classes - 1)) if adjusted else score


def confusion_matrix(
    y_true: Any,
    y_pred: Any,
    *,
    labels: Any = None,
    sample_weight: Any = None,
    normalize: str | None = None,
) -> np.ndarray:
    """Return the weight of rows with each true class (down) and predicted class (across).

    `labels` picks and orders the classes, which are otherwise sorted. `normalize` divides by the
    total of each "true" class, of each "pred" class, or of "all".
    """
    check_choice("normalize", normalize, ["true", "pred", "all", None])
    classes, actual, predicted, weights = _read_single_labels(y_true, y_pred, sample_weight)
    size = len(classes) + 1  # The last row and column stay 0, for labels that do not occur.
    check_fits(f"A table of {len(classes):,} classes", 16.0 * size**2, "Are these class labels?")
    cells = actual * size
    cells += predicted
    table = np.bincount(cells, minlength=size**2).reshape(size, size)
    if labels is None:
        places = np.flatnonzero(table.any(axis=0) | table.any(axis=1))
    else:
        places = places_of(labels, classes)
        if not table[places].any():
            raise ValueError("At least one label specified must be in y_true.")
    if weights is not None:
        table = np.bincount(cells, weights, size**2).reshape(size, size)
        table = table.astype(np.int64) if np.asarray(sample_weight).dtype.kind in "iub" else table
    table = table[places][:, places]
    if normalize is None:
        return table
    totals = table.sum(axis={"true": 1, "pred": 0, "all": None}[normalize], keepdims=True)
    return table / np.where(totals == 0, 1, totals)
