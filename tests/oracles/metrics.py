"""Metrics by their definitions, and scikit-learn's functions under biasvar's names."""

import functools
import warnings

import numpy as np
from sklearn import metrics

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
