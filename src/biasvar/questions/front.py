"""A pipeline's front: its first steps, which turn X into the numbers that the rest of it sees."""

from typing import Any

from sklearn.pipeline import Pipeline
from sklearn.preprocessing import PolynomialFeatures, StandardScaler

from biasvar.engine.dataset import take_rows
from biasvar.engine.refit import seeded_clone, weight_keywords
from biasvar.questions.population import stack_rows
from biasvar.questions.trial import Pair, Trial

Steps = list[tuple[str, Any]]


def split_front(model: Any) -> tuple[Steps, Steps]:
    """Return the front and the rest. Steps that the fast routes can absorb stay with the rest."""
    if type(model) is not Pipeline:
        return [], [(type(model).__name__.lower(), model)]
    cut = len(model.steps) - 1
    while cut and type(model.steps[cut - 1][1]) in (PolynomialFeatures, StandardScaler):
        cut -= 1
    return model.steps[:cut], model.steps[cut:]


def through_front(front: Steps, trial: Trial, rows: Pair) -> Any:
    """Fit the front on the training rows, and return its output for those and the test rows."""
    data, (train, test) = trial.data, rows
    fitted, weights = seeded_clone(Pipeline(front), trial.seed), {}
    if data.weights is not None:
        weights = dict.fromkeys(weight_keywords(fitted, required=False), data.weights[train])
    seen = fitted.fit_transform(take_rows(data.X, train), data.y[train], **weights)
    return stack_rows([seen, fitted.transform(take_rows(data.X, test))])
