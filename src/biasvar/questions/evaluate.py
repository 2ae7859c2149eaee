"""How wrong is a model?"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from biasvar._lazy import cached_property
from biasvar.engine.dataset import Dataset, make_dataset
from biasvar.engine.held_out import HeldOut
from biasvar.engine.intervals import Interval
from biasvar.engine.learner import Response
from biasvar.engine.resampling import Resampler
from biasvar.engine.scorecard import Scorecard
from biasvar.inputs import as_seed, check_number
from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.rows import put_rows
from biasvar.metrics.registry import AREAS, MEAN_AREAS
from biasvar.questions.imbalance import (
    Imbalance,
    Ranking,
    confusion_of,
    imbalance_of,
    ranking_of,
    ranking_response,
)
from biasvar.questions.result import PlottedResult, Summary, Table, percent
from biasvar.questions.runs import Run, run_models

_RANKING_METRICS = {*AREAS, *MEAN_AREAS}


class PrecisionRecall(NamedTuple):
    """One class's precision and recall at every threshold, as `precision_recall_curve` gives."""

    label: Any
    precision: Floats
    recall: Floats
    thresholds: Floats


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(PlottedResult):
    """A model's held-out scores. The first five fields are those of the first metric."""

    metric: str
    score: float  # Over all held-out rows together.
    interval: Interval
    standard_error: float
    fold_scores: Floats  # NaN where one split cannot define the metric.
    scores: dict[str, float]
    intervals: dict[str, Interval]
    fold_scores_by_metric: dict[str, Floats]
    confidence: float
    # In row order. A row tested several times has its mean or commonest prediction, and a row
    # never tested has NaN, or None in place of a label.
    predictions: np.ndarray
    probabilities: Floats | None  # Likewise, if a metric or a rare class called for them.
    plan: str
    train_size: float
    route: str
    classes: np.ndarray | None
    confusion: np.ndarray | None  # Actual × predicted.
    imbalance: Imbalance | None
    _ranking: Ranking | None

    @cached_property
    def precision_recall(self) -> PrecisionRecall:
        """The trade-off for the rarest class, or for the positive one if the two are balanced."""
        from biasvar.metrics import precision_recall_curve

        if self._ranking is None:
            raise ValueError(
                "A precision-recall curve needs a classifier with predict_proba or "
                "decision_function, and either a rare class or metric='average_precision'."
            )
        label, is_member, scores, weights = self._ranking
        curve = precision_recall_curve(is_member, scores, sample_weight=weights)
        return PrecisionRecall(label, *curve)

    def summary(self) -> Summary:
        rows = [(name, score, self.intervals[name]) for name, score in self.scores.items()]
        parts: list[str | Table] = [
            Table(["metric", "score", f"{percent(self.confidence)} interval"], rows)
        ]
        if unknown := [name for name, _, (low, _) in rows if math.isnan(low)]:
            parts.append(
                f"There is no interval for {', '.join(unknown)}: too few rows, groups or members "
                "of a class were held out, or some predictions are not finite."
            )
        if self.plan.endswith("leave-one-out") and self.scores.keys() & _RANKING_METRICS:
            parts.append(
                "Leave-one-out understates how well a weak model ranks rows, because each row's "
                "class is a little rarer in its own training set. Folds keep the classes' shares."
            )
        if self.imbalance is not None:
            parts.append(self.imbalance.sentence())
        return Summary(f"Held-out score by {self.plan} (route: {self.route})", parts)


def _in_row_order(values: Floats, held: HeldOut) -> Floats:
    """Return each row's mean over the splits that tested it, or NaN if none did."""
    ordered = np.full((held.n_rows, values.shape[1]), np.nan)
    if held.tests_rows_once:
        put_rows(ordered, held.rows, values)
        return ordered
    for column, own in zip(ordered.T, values.T, strict=True):
        totals = np.bincount(held.rows, own, held.n_rows)
        np.divide(totals, held.times_tested, out=column, where=held.times_tested > 0)
    return ordered


def _labels_in_row_order(predicted: Floats, held: HeldOut, classes: np.ndarray) -> np.ndarray:
    """Return each row's commonest predicted label, or None if it was never tested."""
    codes, rows = predicted[:, 0].astype(np.int64), held.rows
    if not held.tests_rows_once:
        votes = np.bincount(rows * len(classes) + codes, minlength=held.n_rows * len(classes))
        rows = np.flatnonzero(held.times_tested)
        codes = votes.reshape(held.n_rows, -1).argmax(axis=1)[rows]
    is_whole = len(rows) == held.n_rows
    labels = np.empty(held.n_rows, classes.dtype) if is_whole else np.full(held.n_rows, None)
    labels[rows] = classes[codes]
    return labels


def _row_predictions(predicted: Floats, held: HeldOut, data: Dataset) -> np.ndarray:
    if data.classes is not None:
        return _labels_in_row_order(predicted, held, data.classes)
    ordered = _in_row_order(predicted, held)
    return ordered[:, 0] if ordered.shape[1] == 1 else ordered


def evaluation_of(run: Run, card: Scorecard, confidence: float) -> Evaluation:
    """Return the result for held-out predictions, however they were made. X is not read."""
    data, held, predictions = card.data, run.held, run.pooled.predictions
    scores, intervals, errors = {}, {}, []
    for metric, estimate in zip(card.metrics, run.estimates(card), strict=True):
        scores[metric.name] = estimate.value
        intervals[metric.name] = card.interval(metric, estimate, predictions, confidence)
        errors.append(estimate.standard_error)
    fold_scores = dict(zip(scores, frozen(card.set_scores(held.sets, predictions)), strict=True))
    confusion = confusion_of(data, held, predictions["predict"])
    first = card.metrics[0].name
    return Evaluation(
        metric=first,
        score=scores[first],
        interval=intervals[first],
        standard_error=errors[0],
        fold_scores=fold_scores[first],
        scores=scores,
        intervals=intervals,
        fold_scores_by_metric=fold_scores,
        confidence=confidence,
        predictions=_row_predictions(predictions["predict"], held, data),
        probabilities=_in_row_order(predictions["proba"], held) if "proba" in predictions else None,
        plan=run.plan,
        train_size=held.train_size,
        route=run.pooled.route,
        classes=data.classes,
        confusion=confusion,
        imbalance=imbalance_of(data, confusion),
        _ranking=ranking_of(data, held, predictions, card.positive),
    )


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    *,
    cv: Any = 10,
    metric: str | Sequence[str] | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    confidence: float = 0.95,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Evaluation:
    """Score a model on rows that it was not trained on, with an interval.

    Parameters
    ----------
    model : any scikit-learn-compatible model. It is copied, never fitted. A search such as
        `GridSearchCV` is rerun on each training set, which is nested cross-validation.
    X, y : the rows and their targets.
    cv : a number of folds (shuffled, stratified for classes), a holdout fraction, "loo", "alo"
        (approximate leave-one-out), ".632+", a scikit-learn splitter, or pairs of row positions.
    metric : a name such as "r2", "f1" or "log_loss", or a list of them, which share the fits.
        The default is "mse" for a regressor and "accuracy" for a classifier.
    groups : a label for each row. A group is never split, and counts as one observation.
    sample_weight : a weight for each row, in both the fits and the scores.
    pos_label : the positive class of a two-class metric. The default is the greater label.
    confidence : the share of data sets on which the interval should hold the true score.
    n_jobs : a cap on threads, and the number of joblib workers on the `refit` route.
    random_state : seeds the splits, and any `random_state` of the model that is None.
    """
    check_number("confidence", confidence, above=0, below=1)
    data = make_dataset(
        X, y, classify=is_classifier(model), sample_weight=sample_weight, groups=groups
    )
    card = Scorecard.of(metric, data, pos_label)
    wanted: list[Response] = ["predict", *card.responses, *ranking_response(model, data)]
    resampler = Resampler([model], data, n_jobs=n_jobs, seed=as_seed(random_state))
    with resampler.running():
        (run,) = run_models(resampler, cv, list(dict.fromkeys(wanted)))
        return evaluation_of(run, card, confidence)
