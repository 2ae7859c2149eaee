"""A pipeline's front: its first steps, which turn X into the numbers that the rest of it sees."""

from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler

from biasvar.engine.copies import seeded_clone
from biasvar.engine.dataset import stack_rows, take_rows
from biasvar.engine.refit import weight_keywords
from biasvar.questions.fewer_splits import Pair
from biasvar.questions.trial import Trial

Steps = list[tuple[str, Any]]

# A random tenth of the rows misses a level that is this common once in a billion times.
_COMMON_LEVEL_ROWS = 200


def split_front(model: Any) -> tuple[Steps, Steps]:
    """Return the front and the rest. Steps that the fast routes can absorb stay with the rest."""
    if type(model) is not Pipeline:
        return [], [(type(model).__name__.lower(), model)]
    if type(model.steps[-1][1]) is Pipeline:
        taken = dict(model.steps[:-1])
        inner = [(name + "_" * (name in taken), step) for name, step in model.steps[-1][1].steps]
        return split_front(Pipeline([*model.steps[:-1], *inner]))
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


def joined(steps: Steps) -> Any:
    """Return the one step, or a pipeline of several."""
    return steps[0][1] if len(steps) == 1 else Pipeline(steps)


def behind(front: Steps, model: Any) -> Any:
    """Return an unfitted copy of a model, with a front before it."""
    if not front:
        return clone(model)
    steps = [step for _, step in model.steps] if type(model) is Pipeline else [model]
    taken = {name for name, _ in front}
    rest = [(name + "_" * (name in taken), step) for name, step in make_pipeline(*steps).steps]
    return clone(Pipeline([*front, *rest]))


def _learns_only_levels(part: Any) -> bool:
    if type(part) is OneHotEncoder:
        return part.drop is None and part.min_frequency is None and part.max_categories is None
    return isinstance(part, str)  # "passthrough" or "drop"


def encoded_once(model: Any, trial: Trial) -> tuple[Any, Trial]:
    """Return the rest of the model and the encoded rows, if every fit would encode them alike.

    That is so for one-hot columns whose levels are all common, under shuffled folds. Encoding text
    takes far longer than a linear fit. Otherwise the model and the trial come back as they are.
    """
    (front, rest), data = split_front(model), trial.data
    is_random = trial.plan.kind == "folds" and data.groups is None and data.weights is None
    if not is_random or [type(step) for _, step in front] != [ColumnTransformer]:
        return model, trial
    encoder = clone(front[0][1])
    parts = [*(part for _, part, _ in encoder.transformers), encoder.remainder]
    if not all(map(_learns_only_levels, parts)):
        return model, trial
    table = encoder.fit_transform(data.X)
    if type(table) is not np.ndarray or table.dtype != np.float64:
        return model, trial
    coded = (name for name, part, _ in encoder.transformers_ if type(part) is OneHotEncoder)
    levels = np.hstack([table[:, :0], *(table[:, encoder.output_indices_[name]] for name in coded)])
    if any(
        (levels[train].sum(axis=0) < _COMMON_LEVEL_ROWS).any() for train, _ in trial.plan.pairs()
    ):
        return model, trial
    return joined(rest), replace(trial, data=data.with_features(table))
