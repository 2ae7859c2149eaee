"""Metrics by name, and the one way that the engine scores many models on many sets of rows."""

import difflib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.rows import RowSets, flat_rows, set_sizes
from biasvar.kernels.scores.classes import BINARY, MACRO, MICRO, WEIGHTED
from biasvar.kernels.scores.probabilities import BRIER, LEAST_PROBABILITY, LOG_LOSS, WEIGHT
from biasvar.kernels.scores.ranks import AVERAGE_PRECISION, ROC_AUC
from biasvar.kernels.scores.scope import Scope, block_scope, set_scope
from biasvar.metrics import families
from biasvar.metrics.mean_areas import mean_area, rank_each_class

AVERAGES = {"binary": BINARY, "micro": MICRO, "macro": MACRO, "weighted": WEIGHTED}


@dataclass(frozen=True)
class Metric:
    """What a metric needs and which way it points."""

    name: str
    greater_is_better: bool
    response: Literal["predict", "proba", "score"]
    for_classes: bool
    is_mean: bool = False  # It is a weighted mean of `row_values`.
    from_squared_errors: bool = False  # `score_squared_errors` can finish it.
    two_classes_only: bool = False
    # scikit-learn's scorers do not know the full list of classes, and fail on a set that lacks one.
    needs_every_class: bool = False


# Beta, average and the score of an undefined class.
RECIPES = {
    "accuracy": (math.inf, MICRO, math.nan),
    "balanced_accuracy": (math.inf, MACRO, math.nan),
    **{
        f"{name}_{average}".removesuffix("_binary"): (beta, code, 0.0)
        for name, beta in [("precision", 0.0), ("recall", math.inf), ("f1", 1.0)]
        for average, code in AVERAGES.items()
    },
}
AREAS = {"roc_auc": ROC_AUC, "average_precision": AVERAGE_PRECISION}
# Means of two-class areas: each class against the rest, or against each other class.
MEAN_AREAS = ("roc_auc_ovr", "roc_auc_ovo")
METRICS = {
    metric.name: metric
    for metric in [
        Metric("mse", False, "predict", False, is_mean=True, from_squared_errors=True),
        Metric("rmse", False, "predict", False, from_squared_errors=True),
        Metric("mae", False, "predict", False, is_mean=True),
        Metric("r2", True, "predict", False, from_squared_errors=True),
        *(
            Metric(name, True, "predict", True, name == "accuracy", two_classes_only=how == BINARY)
            for name, (_, how, _) in RECIPES.items()
        ),
        Metric("log_loss", False, "proba", True, is_mean=True),
        Metric("brier", False, "proba", True, is_mean=True),
        *(Metric(name, True, "score", True, two_classes_only=True) for name in AREAS),
        *(Metric(name, True, "proba", True) for name in MEAN_AREAS),
    ]
}
_SCORINGS = {
    **{name: metric for name, metric in METRICS.items() if metric.greater_is_better},
    "neg_mean_squared_error": METRICS["mse"],
    "neg_root_mean_squared_error": METRICS["rmse"],
    "neg_mean_absolute_error": METRICS["mae"],
    "neg_log_loss": replace(METRICS["log_loss"], needs_every_class=True),
    "neg_brier_score": replace(METRICS["brier"], needs_every_class=True),
}


def get_metric(name: str) -> Metric:
    """Return the metric with this name. Names have their natural sign: "mse", not "neg_..."."""
    if isinstance(name, str) and name in METRICS:
        return METRICS[name]
    known = {**_SCORINGS, **METRICS}
    close = difflib.get_close_matches(str(name).lower(), known, n=1)
    hint = f" Did you mean {known[close[0]].name!r}?" if close else ""
    raise ValueError(f"Unknown metric {name!r}.{hint} The metrics are {', '.join(METRICS)}.")


def from_scoring(name: Any) -> tuple[Metric, float] | None:
    """Return the metric and sign behind a scikit-learn `scoring` string, or None if unknown."""
    metric = _SCORINGS.get(name) if isinstance(name, str) else None
    return None if metric is None else (metric, 1.0 if metric.greater_is_better else -1.0)


class Truth(NamedTuple):
    """What predictions are scored against."""

    scope: Scope
    targets: Floats
    n_classes: int
    positive: int


def _finish_errors(
    metrics: Sequence[Metric], counts: Ints, sums: families.ErrorSums
) -> Iterable[Floats]:
    for metric in metrics:
        if metric.name == "r2":
            sums.spreads[(counts < 2) | (sums.totals == 0)] = np.nan
            values = families.explained(sums.squares, sums.spreads)
        else:
            values = (sums.sizes if metric.name == "mae" else sums.squares) / sums.totals[:, None]
        if metric.name == "rmse":
            np.sqrt(values, out=values)
        yield values[..., 0] if values.shape[2] == 1 else values.mean(axis=2)


def _score_values(metrics: Sequence[Metric], truth: Truth, predicted: Floats) -> Iterable[Floats]:
    has_r2 = any(metric.name == "r2" for metric in metrics)
    sums = families.error_sums(truth.scope, truth.targets, predicted, with_spreads=has_r2)
    return _finish_errors(metrics, truth.scope.stops - truth.scope.starts, sums)


def _score_labels(metrics: Sequence[Metric], truth: Truth, predicted: Floats) -> Iterable[Floats]:
    recipes = [RECIPES[metric.name] for metric in metrics]
    scope, targets, n_classes, positive = truth
    return families.class_scores(
        scope, targets[:, 0], predicted[..., 0], n_classes, positive, recipes
    )


def _lacks_a_class(truth: Truth) -> Bools:
    sets = RowSets(*truth.scope[:4])
    seen = np.zeros((len(sets.starts), truth.n_classes), bool)
    owners = np.repeat(np.arange(len(seen)), set_sizes(sets))
    seen[owners, truth.targets[flat_rows(sets), 0].astype(np.int64)] = True
    return np.asarray(~seen.all(axis=1))


def _score_chances(metrics: Sequence[Metric], truth: Truth, chances: Floats) -> Iterable[Floats]:
    floor = LEAST_PROBABILITY * any(metric.name == "log_loss" for metric in metrics)
    sums = families.probability_sums(truth.scope, truth.targets[:, 0], chances, floor)
    means = sums[:WEIGHT] / sums[WEIGHT]
    if truth.n_classes < 3:
        means[BRIER] *= 0.5
    for metric in metrics:
        which = LOG_LOSS if metric.name == "log_loss" else BRIER
        is_picky = metric.needs_every_class and (which == LOG_LOSS or truth.n_classes > 2)
        yield np.where(_lacks_a_class(truth), np.nan, means[which]) if is_picky else means[which]


def rank_classes(truth: Truth, scores: Floats) -> Ints:
    """Return the rankings of a "score" response, with the likeliest positive rows first."""
    # The score ranks the second class, so the first class is ranked by its negative.
    scores = scores[..., 0] if truth.positive else -scores[..., 0]
    return families.rank_rows(truth.scope, truth.targets[:, 0] == truth.positive, scores)


def _score_ranks(metrics: Sequence[Metric], truth: Truth, scores: Floats) -> Iterable[Floats]:
    areas = families.areas_under(truth.scope, rank_classes(truth, scores))
    if truth.n_classes > 2:
        areas[:] = np.nan
    return [areas[AREAS[metric.name]] for metric in metrics]


def _score_mean_areas(metrics: Sequence[Metric], truth: Truth, chances: Floats) -> Iterable[Floats]:
    rankings = rank_each_class(truth.scope, truth.targets, chances, truth.n_classes)
    return [mean_area(metric.name, truth.scope, truth.targets, rankings) for metric in metrics]


Pass = Callable[[Sequence[Metric], Truth, Floats], Iterable[Floats]]


def _pass_of(metric: Metric) -> Pass:
    if metric.response == "predict":
        return _score_labels if metric.for_classes else _score_values
    if metric.response == "score":
        return _score_ranks
    return _score_mean_areas if metric.name in MEAN_AREAS else _score_chances


def score_scope(
    metrics: Sequence[Metric], truth: Truth, predictions: Mapping[Any, Floats]
) -> Floats:
    """Return metrics × models × sets, in one pass for each family of metrics."""
    passes: dict[Pass, list[int]] = {}
    for place, metric in enumerate(metrics):
        if metric.for_classes and not truth.n_classes:
            raise ValueError(f"The metric {metric.name!r} needs class labels as the target.")
        passes.setdefault(_pass_of(metric), []).append(place)
    scores = np.empty((len(metrics), len(predictions[metrics[0].response]), len(truth.scope.stops)))
    with np.errstate(all="ignore"):
        for score, places in passes.items():
            family = [metrics[place] for place in places]
            found = score(family, truth, predictions[family[0].response])
            for place, values in zip(places, found, strict=True):
                scores[place] = values
    return scores


def score_sets(
    metrics: Sequence[Metric],
    targets: Floats,
    predictions: Mapping[Any, Floats],
    sets: RowSets,
    weights: Floats | None,
    n_classes: int,
    positive: int = 1,
) -> Floats:
    """Return metrics × models × sets, with NaN where a metric is undefined.

    `targets` (rows × outputs) and `weights` cover all rows. `predictions` maps each response to
    models × rows (set after set) × columns. `n_classes` is 0 for regression, and `positive` is the
    position of the positive class.
    """
    truth = Truth(set_scope(sets, weights), targets, n_classes, positive)
    return score_scope(metrics, truth, predictions)


@np.errstate(all="ignore")
def score_squared_errors(
    metrics: Sequence[Metric], errors: Floats, spreads: Floats, totals: Floats, counts: Ints
) -> list[Floats]:
    """Return each `from_squared_errors` metric as models × sets, from the sets' weighted sums.

    `errors` is models × sets × outputs, and `counts` holds each set's number of rows.
    """
    unused = errors[:0]
    sums = families.ErrorSums(errors, unused, totals, unused, spreads)
    return list(_finish_errors(metrics, counts, sums))


def row_values(metric: Metric, targets: Floats, prediction: Floats) -> Floats:
    """Return the values, as ... × rows, whose weighted mean is an `is_mean` metric.

    `targets` is rows × outputs, and `prediction` is ... × rows × columns.
    """
    if not metric.is_mean:
        raise ValueError(f"The metric {metric.name!r} is not a mean over rows.")
    if metric.name == "accuracy":
        guesses = prediction[..., 0]
        return np.where(np.isnan(guesses), np.nan, guesses == targets[..., 0])
    n_rows, width = prediction.shape[-2:]
    if not metric.for_classes:
        with np.errstate(over="ignore", invalid="ignore"):
            errors = prediction - targets
            (np.square if metric.name == "mse" else np.abs)(errors, out=errors)
            return errors[..., 0] if width == 1 else np.einsum("...j->...", errors) / width
    truth = Truth(block_scope(n_rows, None, block=1), targets, width, 1)
    stacked = {metric.response: prediction.reshape(-1, n_rows, width)}
    return score_scope([METRICS[metric.name]], truth, stacked).reshape(prediction.shape[:-1])
