"""Metrics by their definitions, and scikit-learn's functions under biasvar's names."""

import functools
import itertools
import warnings

import numpy as np
from sklearn import metrics


def _one_against_one(y_true, chances, sample_weight, labels):
    """scikit-learn's own takes no weights."""
    y_true, areas = np.ravel(y_true), []
    for label, rival in itertools.permutations(labels, 2):
        rows = (y_true == label) | (y_true == rival)
        weights = None if sample_weight is None else sample_weight[rows]
        is_member, scores = y_true[rows] == label, chances[rows, label]
        areas.append(metrics.roc_auc_score(is_member, scores, sample_weight=weights))
    return np.mean(areas)


FUNCTIONS = {
    "mse": metrics.mean_squared_error,
    "rmse": metrics.root_mean_squared_error,
    "mae": metrics.mean_absolute_error,
    "r2": metrics.r2_score,
    "accuracy": metrics.accuracy_score,
    "balanced_accuracy": metrics.balanced_accuracy_score,
    "log_loss": metrics.log_loss,
    "brier": metrics.brier_score_loss,
    "roc_auc": metrics.roc_auc_score,
    "roc_auc_ovr": functools.partial(metrics.roc_auc_score, multi_class="ovr"),
    "roc_auc_ovo": _one_against_one,
    "average_precision": metrics.average_precision_score,
    **{
        f"{name}_{average}".removesuffix("_binary"): functools.partial(
            getattr(metrics, f"{name}_score"), average=average
        )
        for name in ("precision", "recall", "f1")
        for average in ("binary", "micro", "macro", "weighted")
    },
}


def score(name, y_true, y_pred, sample_weight=None, **options):
    """Return scikit-learn's value, or NaN where it raises."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return FUNCTIONS[name](y_true, y_pred, sample_weight=sample_weight, **options)
        except ValueError:
            return np.nan


def share_of_pairs_in_order(is_positive, scores):
    gaps = scores[is_positive][:, None] - scores[~is_positive]
    return np.mean(0.5 + 0.5 * np.sign(gaps))
