"""What accuracy hides when one class is rare."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.held_out import HeldOut
from biasvar.engine.learner import Predictions, Response
from biasvar.kernels.arrays import Bools, Floats
from biasvar.questions.result import show

# Classes are imbalanced when the commonest has at least this many times the weight of the rarest.
_IMBALANCE_RATIO = 2.0
_MAX_CONFUSION_CLASSES = 1000


@dataclass(frozen=True)
class Imbalance:
    """The rarest class's held-out scores, beside the accuracy that needs no model."""

    minority: Any
    share: float
    precision: float
    recall: float
    f1: float
    accuracy: float
    majority: Any
    majority_accuracy: float

    def sentence(self) -> str:
        opening = (
            f"The classes are imbalanced: always guessing {self.majority!r} has accuracy "
            f"{show(self.majority_accuracy)}, and the model has {show(self.accuracy)}."
        )
        if not self.share:
            return f"{opening} No row of the rarest class, {self.minority!r}, was held out."
        return (
            f"{opening} On the rarest class, {self.minority!r} ({self.share:.1%} of the rows), it "
            f"has precision {show(self.precision)}, recall {show(self.recall)} and F1 "
            f"{show(self.f1)}."
        )


class Ranking(NamedTuple):
    """How the held-out rows rank as members of one class."""

    label: Any
    is_member: Bools
    scores: Floats
    weights: Floats | None


def _class_totals(data: Dataset) -> Floats:
    """Return each class's total weight, or NaN for a class that has none."""
    totals = np.bincount(data.codes, data.weights)
    return np.where(totals > 0, totals, np.nan)


def rare_class(data: Dataset) -> int | None:
    """Return the position of the rarest class, if the classes are imbalanced."""
    if data.classes is None:
        return None
    totals = _class_totals(data)
    is_imbalanced = np.nanmax(totals) >= _IMBALANCE_RATIO * np.nanmin(totals)
    return int(np.nanargmin(totals)) if is_imbalanced else None


def ranking_response(model: Any, data: Dataset) -> list[Response]:
    """Return the response, if any, that the rare class's precision-recall curve needs."""
    if rare_class(data) is None:
        return []
    if hasattr(model, "predict_proba"):
        return ["proba"]
    return ["score"] if hasattr(model, "decision_function") and data.codes.max() == 1 else []


def ranking_of(
    data: Dataset, held: HeldOut, predictions: Predictions, positive: int
) -> Ranking | None:
    """Return the ranking for the rare class, or else for the positive one of two."""
    rare = rare_class(data)
    if data.classes is None or (rare is None and len(data.classes) != 2):
        return None
    code = positive if rare is None else rare
    if "proba" in predictions:
        scores = predictions["proba"][:, code]
    elif "score" in predictions:
        scores = predictions["score"][:, 0] * (1.0 if code else -1.0)
    else:
        return None
    return Ranking(data.classes.tolist()[code], data.codes[held.rows] == code, scores, held.weights)


def confusion_of(data: Dataset, held: HeldOut, predicted: Floats) -> np.ndarray | None:
    """Return actual × predicted counts, or weights, over every held-out prediction."""
    if data.classes is None or (n_classes := len(data.classes)) > _MAX_CONFUSION_CLASSES:
        return None
    cells = data.codes[held.rows] * n_classes + predicted[:, 0].astype(np.int64)
    return np.bincount(cells, held.weights, n_classes**2).reshape(n_classes, n_classes)


def imbalance_of(data: Dataset, confusion: np.ndarray | None) -> Imbalance | None:
    """Return the report on the rarest class, if the classes are imbalanced."""
    rare = rare_class(data)
    if rare is None or data.classes is None or confusion is None:
        return None
    common, labels = int(np.nanargmax(_class_totals(data))), data.classes.tolist()
    shares = confusion / confusion.sum()
    actual, predicted, hits = shares[rare].sum(), shares[:, rare].sum(), shares[rare, rare]
    return Imbalance(
        minority=labels[rare],
        share=float(actual),
        precision=float(hits / predicted) if hits else 0.0,
        recall=float(hits / actual) if hits else 0.0,
        f1=float(2 * hits / (actual + predicted)) if hits else 0.0,
        accuracy=float(confusion.trace() / confusion.sum()),
        majority=labels[common],
        majority_accuracy=float(confusion[common].sum() / confusion.sum()),
    )
