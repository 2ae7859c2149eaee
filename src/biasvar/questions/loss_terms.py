"""The losses that split into bias, variance and noise.

Targets and predictions are arrays whose last two axes are rows and columns. For classes there is
one column per class, holding probabilities, or a 1 for the label.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Response
from biasvar.inputs import check_choice
from biasvar.kernels.arrays import Floats
from biasvar.kernels.scores.probabilities import LEAST_PROBABILITY

_TITLES = {"squared": "mean squared error", "log": "log loss", "zero_one": "error rate"}


def clipped_log(probabilities: Floats) -> Floats:
    return np.log(np.maximum(probabilities, LEAST_PROBABILITY))


def row_dots(a: Floats, b: Floats) -> Floats:
    if a.shape[-1] > 2:
        return np.einsum("...k,...k->...", a, b)
    products = a * b  # einsum is several times slower on so short an axis.
    return products[..., 0] if a.shape[-1] == 1 else products[..., 0] + products[..., 1]


@dataclass(frozen=True)
class SplitLoss:
    name: str
    n_classes: int  # 0 for regression.

    @property
    def title(self) -> str:
        return "Brier score" if self.n_classes and self.name == "squared" else _TITLES[self.name]

    @property
    def response(self) -> Response:
        return "proba" if self.n_classes and self.name != "zero_one" else "predict"

    def one_hot(self, codes: np.ndarray) -> Floats:
        return np.eye(self.n_classes).take(codes.astype(np.int64, copy=False), axis=0)

    def targets(self, data: Dataset) -> Floats:
        return self.one_hot(data.codes) if self.n_classes else data.targets

    def columns(self, response: Floats) -> Floats:
        """Return the engine's response in the same form as the targets."""
        if not np.isfinite(response).all():
            raise ValueError("The model predicted NaN or infinity, so its loss has no parts.")
        return self.one_hot(response[..., 0]) if self.name == "zero_one" else response

    def square(self, difference: Floats) -> Floats:
        """Average over outputs or two classes, and sum over more classes, as scikit-learn does."""
        total = row_dots(difference, difference)
        is_summed = self.n_classes > 2 or difference.shape[-1] == 1
        return total if is_summed else total / difference.shape[-1]

    def of_rows(self, targets: Floats, predictions: Floats) -> Floats:
        if self.name == "squared":
            return self.square(predictions - targets)
        if self.name == "log":
            return -row_dots(targets, clipped_log(predictions))
        return 1.0 - row_dots(targets, predictions)

    def disagreement(self, targets: Floats, a: Floats, b: Floats) -> Floats:
        """Return what, averaged over pairs of independent fits, is their variance.

        For the log loss that holds to second order. For the 0-1 loss it is the variance of being
        right, from which the net variance follows.
        """
        if self.name == "squared":
            return self.square(a - b) / 2
        if self.name == "log":
            overlap = np.exp((clipped_log(a) + clipped_log(b)) / 2).sum(axis=-1)
            return np.maximum(-2 * np.log(overlap), 0.0)
        return row_dots(targets, a - b) ** 2 / 2


def choose_loss(name: str | None, model: Any, classes: np.ndarray | None) -> SplitLoss:
    """Return the named loss. By default it is squared, or 0-1 if a classifier gives only labels."""
    if name is None:
        gives_labels_only = classes is not None and not hasattr(model, "predict_proba")
        name = "zero_one" if gives_labels_only else "squared"
    check_choice("loss", name, _TITLES)
    if classes is None and name != "squared":
        raise ValueError(f"loss={name!r} needs a classifier; {type(model).__name__} is not one.")
    return SplitLoss(name, 0 if classes is None else len(classes))
