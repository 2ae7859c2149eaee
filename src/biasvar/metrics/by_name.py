"""Turns the arguments of a public metric into the arrays that the registry scores."""

from typing import Any

import numpy as np

from biasvar.inputs import check_finite
from biasvar.kernels.arrays import Floats, frozen
from biasvar.metrics.arguments import (
    Labels,
    as_rows,
    as_scores,
    check_two_classes,
    label_pair,
    positive_rows,
    present_labels,
    value_pair,
)
from biasvar.metrics.probability import positive_column, read_chances, true_columns
from biasvar.metrics.ranking import check_one_score
from biasvar.metrics.registry import Metric


def _read_labels(
    metric: Metric, y_true: np.ndarray, y_pred: Any, pos_label: Any
) -> tuple[np.ndarray, np.ndarray, int]:
    classes, actual, predicted = label_pair(y_true, as_rows("y_pred", y_pred))
    if not metric.two_classes_only:
        return actual, predicted, len(classes)
    used, codes = present_labels("labels", np.concatenate([actual, predicted]))
    check_two_classes(used, f"Use '{metric.name}_macro', or another average.")
    is_positive = positive_rows(Labels(classes[used], codes), 1 if pos_label is None else pos_label)
    return is_positive[: len(actual)], is_positive[len(actual) :], 2


def _read_scores(
    metric: Metric, y_true: np.ndarray, y_score: Any, pos_label: Any
) -> tuple[np.ndarray, np.ndarray, int]:
    truth, scores = present_labels("y_true", y_true), as_scores("y_score", y_score, len(y_true))
    check_two_classes(truth.classes, f"{metric.name!r} needs two. Try 'roc_auc_ovr'.")
    check_one_score(scores)
    if pos_label is None:
        pos_label = truth.classes.tolist()[-1] if metric.name == "roc_auc" else 1
    return positive_rows(truth, pos_label), scores, 2


def _read_chances(
    metric: Metric, y_true: np.ndarray, y_proba: Any, pos_label: Any
) -> tuple[np.ndarray, np.ndarray, int]:
    chances = read_chances(y_proba, len(y_true))
    if chances.shape[1] > 1 and pos_label is not None:
        raise ValueError("pos_label applies to a vector of probabilities, not to a table.")
    if chances.shape[1] == 1 and (pos_label is not None or metric.name == "brier"):
        actual = positive_column(y_true, pos_label)
    else:
        actual = true_columns(y_true, None, chances)
    return actual, chances, max(2, chances.shape[1])


_READERS = {"predict": _read_labels, "score": _read_scores, "proba": _read_chances}


def read_predictions(
    metric: Metric, y_true: Any, y_pred: Any, pos_label: Any
) -> tuple[Floats, Floats, int]:
    """Return targets and predictions as rows × columns, and the number of classes.

    The positive class, where there is one, becomes class 1.
    """
    if pos_label is not None and not (metric.two_classes_only or metric.response == "proba"):
        raise ValueError(f"pos_label does not apply to {metric.name!r}.")
    if not metric.for_classes:
        truth, guess = value_pair(y_true, y_pred)
        check_finite("y_true", truth)
        check_finite("y_pred", guess)
        return truth, guess, 0
    read = _READERS[metric.response]
    actual, predicted, n_classes = read(metric, as_rows("y_true", y_true), y_pred, pos_label)
    return frozen(actual[:, None]), frozen(predicted.reshape(len(actual), -1)), n_classes
