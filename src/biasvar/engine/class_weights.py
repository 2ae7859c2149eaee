"""What `class_weight` means, for every classifier."""

from typing import Any

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.inputs import check_choice, check_number
from biasvar.kernels.arrays import Floats, frozen

_ALL_ZERO = "class_weight leaves every row with a weight of zero."


def fixed_weights(class_weight: Any, classes: np.ndarray) -> Floats | None:
    """Return each class's weight, or None for "balanced", which depends on the training rows."""
    if not isinstance(class_weight, dict):
        check_choice("class_weight, if not a dict,", class_weight, (None, "balanced"))
        return None if class_weight else np.ones(len(classes))
    for label, weight in class_weight.items():
        check_number(f"class_weight[{label!r}]", weight, at_least=0)
    labels = classes.tolist()
    # A training set may lack a class, so a spare label is a slip only if another is missing.
    spare = [label for label in class_weight if label not in labels]
    if spare and any(label not in class_weight for label in labels):
        raise ValueError(f"class_weight names {spare[0]!r}, which is not a class of y.")
    weights = np.array([class_weight.get(label, 1.0) for label in labels], np.float64)
    if not weights.any():
        raise ValueError(_ALL_ZERO)
    return weights


def balanced_weights(totals: np.ndarray) -> Floats:
    """Return the weights that even out the class totals in the last axis; 0 for an absent class."""
    return totals.mean(axis=-1, keepdims=True) / np.where(totals, totals, np.inf)


def class_weighted(data: Dataset, class_weight: Any) -> Floats:
    """Return each row's weight times that of its class."""
    if class_weight is None or data.classes is None:
        return data.row_weights
    factors = fixed_weights(class_weight, data.classes)
    if factors is None:
        factors = balanced_weights(np.bincount(data.codes, data.row_weights))
    weights = frozen(data.row_weights * factors[data.codes])
    if not weights.any():
        raise ValueError(_ALL_ZERO)
    return weights
