"""The metrics of one question, and how held-out predictions become scores with intervals."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.held_out import HeldOut
from biasvar.engine.intervals import Estimate, Interval, linear_estimate, mean_estimate
from biasvar.engine.learner import Predictions, Response
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.rows import RowSets, stack_sets
from biasvar.metrics.left_out import left_out_scores
from biasvar.metrics.registry import Metric, get_metric, row_values, score_sets


def _check_applies(metric: Metric, classes: np.ndarray | None) -> None:
    if metric.for_classes and classes is None:
        raise ValueError(f"metric {metric.name!r} is for classifiers, and this is a regressor.")
    if classes is not None and not metric.for_classes:
        raise ValueError(
            f"metric {metric.name!r} is for regressors. For a classifier, use 'accuracy', "
            "'log_loss' or 'brier' (the squared error of its probabilities)."
        )
    if classes is not None and metric.two_classes_only and len(classes) != 2:
        other = f"{metric.name}_macro" if metric.response == "predict" else "roc_auc_ovr"
        raise ValueError(
            f"metric {metric.name!r} needs 2 classes, and y has {len(classes)}. Try {other!r}."
        )


def _positive_class(pos_label: Any, metrics: Sequence[Metric], data: Dataset) -> int:
    if pos_label is None:
        return 1
    if data.classes is None or not any(metric.two_classes_only for metric in metrics):
        raise ValueError("pos_label was given, but no metric has a positive class, as 'f1' does.")
    labels = data.classes.tolist()
    if pos_label not in labels:
        raise ValueError(f"pos_label must be one of the classes {labels}, not {pos_label!r}.")
    return int(labels.index(pos_label))


@dataclass(frozen=True, eq=False)
class Scorecard:
    """Metrics that suit a data set. Nothing here reads X."""

    metrics: list[Metric]
    data: Dataset
    positive: int = 1  # A position in the data's classes.

    @classmethod
    def of(cls, metric: Any, data: Dataset, pos_label: Any = None) -> "Scorecard":
        """Check a question's `metric` argument: None, a name, or a list of names."""
        if metric is None:
            metric = "mse" if data.classes is None else "accuracy"
        names = metric if isinstance(metric, list | tuple) else [metric]
        if not names:
            raise ValueError("metric is an empty list. Name at least one metric.")
        metrics = list(dict.fromkeys(map(get_metric, names)))
        for each in metrics:
            _check_applies(each, data.classes)
        return cls(metrics, data, _positive_class(pos_label, metrics, data))

    @property
    def responses(self) -> list[Response]:
        return list(dict.fromkeys(metric.response for metric in self.metrics))

    def with_weights(self, weights: Floats) -> "Scorecard":
        return replace(self, data=replace(self.data, weights=weights))

    def set_scores(self, sets: RowSets, predictions: Predictions) -> Floats:
        """Return metrics × sets, from one model's predictions for those sets."""
        stacked = {response: values[None] for response, values in predictions.items()}
        targets, weights = self.data.targets, self.data.weights
        return score_sets(
            self.metrics, targets, stacked, sets, weights, self.data.n_classes, self.positive
        )[:, 0]

    def pooled_scores(self, rows: Ints, predictions: Predictions) -> Floats:
        """Return each metric over all of these rows together."""
        return self.set_scores(stack_sets([rows]), predictions)[:, 0]

    def estimates(self, held: HeldOut, predictions: Predictions) -> list[Estimate]:
        """Return each metric over all held-out rows, with what its interval needs."""
        targets = self.data.targets.take(held.rows, axis=0)
        are_means = all(metric.is_mean for metric in self.metrics)
        scores = [] if are_means else self.pooled_scores(held.rows, predictions).tolist()
        estimates = []
        for place, metric in enumerate(self.metrics):
            predicted = predictions[metric.response]
            if metric.is_mean:
                estimates.append(mean_estimate(row_values(metric, targets, predicted), held))
            else:
                influence = self._jackknife(metric, targets, predicted, held.weights)
                estimates.append(linear_estimate(scores[place], influence, held))
        return estimates

    def _jackknife(
        self, metric: Metric, targets: Floats, predicted: Floats, weights: Floats | None
    ) -> Floats:
        """Return each row's influence: how far the score moves when that row is left out."""
        influence = left_out_scores(
            metric, targets, predicted, weights, self.data.n_classes, self.positive
        )
        with np.errstate(invalid="ignore"):
            influence -= influence.mean()
        influence *= 1 / len(influence) - 1
        return influence

    def interval(
        self, metric: Metric, estimate: Estimate, predictions: Predictions, confidence: float
    ) -> Interval:
        """Return the interval of one model's score, within the metric's range."""
        if not metric.greater_is_better:
            return estimate.interval(confidence, (0.0, math.inf))
        if not metric.for_classes:
            return estimate.interval(confidence, (-math.inf, 1.0))
        at_risk = self._at_risk(metric, estimate.held, predictions)
        return estimate.interval(confidence, (0.0, 1.0), at_risk)

    def _at_risk(self, metric: Metric, held: HeldOut, predictions: Predictions) -> float:
        """Return the share of the held-out rows on which a score of 0 or 1 would rest."""
        if metric.is_mean or metric.name.endswith(("_micro", "_weighted")):
            return 1.0
        if metric.name == "precision":
            return float(np.mean(predictions["predict"] == self.positive))
        shares = np.bincount(self.data.codes[held.rows], minlength=2) / len(held.rows)
        is_of_one_class = metric.name in ("recall", "f1")
        return float(shares[self.positive] if is_of_one_class else shares[shares > 0].min())
