"""Metrics for predicted probabilities."""

import math
import warnings
from typing import Any

import numpy as np

from biasvar.inputs import check_choice, check_finite, check_length, check_weights
from biasvar.kernels.arrays import Floats
from biasvar.kernels.scores.probabilities import BRIER, LOG_LOSS, WEIGHT, largest_excess
from biasvar.kernels.scores.scope import block_scope
from biasvar.metrics import families
from biasvar.metrics.arguments import (
    Labels,
    as_indicators,
    as_numbers,
    as_rows,
    check_two_classes,
    column_codes,
    positive_rows,
    present_labels,
)


def _rounding(values: np.ndarray) -> float:
    return float(np.finfo(values.dtype if values.dtype.kind == "f" else np.float64).eps)


def read_chances(y_proba: Any, n_rows: int) -> Floats:
    """Return checked probabilities as rows × classes, or rows × 1 for the second of two classes."""
    given = as_rows("y_proba", y_proba)
    chances = as_numbers("y_proba", given)
    check_length("y_proba", chances, n_rows, "y_true")
    if not (chances.min() >= 0 and chances.max() <= 1):
        check_finite("y_proba", chances)
        place = tuple(np.argwhere((chances < 0) | (chances > 1))[0])
        raise ValueError(f"y_proba is {chances[place]} at row {place[0]}, outside 0 to 1.")
    if chances.ndim == 2 and largest_excess(chances) > math.sqrt(_rounding(given)):
        warnings.warn("The rows of y_proba do not sum to one.", stacklevel=3)
    return chances.reshape(n_rows, -1)


def true_columns(y_true: np.ndarray, labels: Any, chances: Floats) -> np.ndarray:
    """Return each row's true class as a column of `chances`. y_true may be one-hot."""
    if y_true.ndim == 1:
        truth = present_labels("y_true", y_true)
    else:
        table = as_indicators("y_true", y_true)
        if (table.sum(axis=1) != 1).any():
            raise ValueError("A table given as y_true must mark exactly one class in each row.")
        truth = Labels(np.arange(table.shape[1]), table.argmax(axis=1))
    return column_codes(truth, labels, max(2, chances.shape[1]))


def positive_column(y_true: np.ndarray, pos_label: Any) -> np.ndarray:
    """Return the rows that a vector of probabilities is for: by default, the greater number's."""
    truth = present_labels("y_true", y_true)
    check_two_classes(truth.classes, "y_proba needs a column for each.")
    present = truth.classes.tolist()
    if pos_label is None and truth.classes.dtype.kind in "iuf" and present not in ([0], [-1]):
        pos_label = present[-1]
    return positive_rows(truth, pos_label)


def _sums(actual: np.ndarray, chances: Floats, sample_weight: Any, floor: float) -> Floats:
    scope = block_scope(len(actual), check_weights(sample_weight, len(actual), "y_true"))
    return families.probability_sums(scope, actual, chances[None], floor)[:, 0].sum(axis=1)


def log_loss(
    y_true: Any,
    y_proba: Any,
    *,
    normalize: bool = True,
    sample_weight: Any = None,
    labels: Any = None,
) -> float:
    """Return the mean of −log(probability given to the true class), or the sum if not `normalize`.

    `y_proba` has a column for each class in sorted order, or is the greater of two classes' alone.
    `labels` lists the classes if y_true lacks some. Probabilities are kept one rounding error of
    their own type away from 0 and 1.
    """
    y_true, y_proba = as_rows("y_true", y_true), as_rows("y_proba", y_proba)
    chances = read_chances(y_proba, y_true.shape[0])
    sums = _sums(true_columns(y_true, labels, chances), chances, sample_weight, _rounding(y_proba))
    return float(sums[LOG_LOSS] / sums[WEIGHT] if normalize else sums[LOG_LOSS])


def brier_score_loss(
    y_true: Any,
    y_proba: Any,
    *,
    sample_weight: Any = None,
    pos_label: Any = None,
    labels: Any = None,
    scale_by_half: bool | str = "auto",
) -> float:
    """Return the mean squared distance between the probabilities and the true class's indicator.

    `y_proba` is a vector for the class `pos_label`, or a table as in `log_loss`. `scale_by_half`
    halves the sum over classes; "auto" does so for two classes, so that the range is 0 to 1.
    """
    check_choice("scale_by_half", scale_by_half, ["auto", True, False])
    y_true = as_rows("y_true", y_true)
    chances = read_chances(y_proba, y_true.shape[0])
    if chances.shape[1] == 1:
        actual = positive_column(y_true, pos_label)
    else:
        actual = true_columns(y_true, labels, chances)
    sums = _sums(actual, chances, sample_weight, 0.0)
    is_halved = chances.shape[1] < 3 if scale_by_half == "auto" else scale_by_half
    return float(sums[BRIER] / sums[WEIGHT] * (0.5 if is_halved else 1.0))
