"""mlxtend's `bias_variance_decomp`, with the same resamples and numbers."""

import copy
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, is_classifier, is_regressor

from biasvar.engine.dataset import make_dataset, stack_rows
from biasvar.engine.plans import BATCH_ROWS, Plan
from biasvar.engine.resampling import Resampler
from biasvar.engine.splits import Splits
from biasvar.inputs import as_array, as_seed, check_length, check_number, count_rows
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.rows import repeat_set, row_sets
from biasvar.kernels.twister import draw_integers, twister


class _AsGiven(BaseEstimator):
    """Fits a copy of any object that has `fit` and `predict`, with fixed keywords."""

    def __init__(self, model: Any, fit_params: dict[str, Any]) -> None:
        self.model = model
        self.fit_params = fit_params

    def __sklearn_clone__(self) -> Self:
        return type(self)(copy.deepcopy(self.model), self.fit_params)

    def fit(self, X: Any, y: Any) -> Self:
        self.model.fit(X, y, **self.fit_params)
        return self

    def predict(self, X: Any) -> Any:
        return self.model.predict(X)


def _stacked(name: str, train: Any, test: Any) -> Any:
    names = [list(getattr(side, "columns", ())) for side in (train, test)]
    if all(names) and names[0] != names[1]:
        raise ValueError(f"{name}_test must have the columns of {name}_train, in the same order.")
    sides = [side if sparse.issparse(side) else as_array(name, side) for side in (train, test)]
    if sides[0].shape[1:] != sides[1].shape[1:]:
        raise ValueError(
            f"{name}_train has shape {sides[0].shape}, but {name}_test has {sides[1].shape}."
        )
    return stack_rows(sides)


def _bootstrap_plan(n_train: int, n_test: int, rounds: int, seed: int) -> Plan:
    n_rows = n_train + n_test
    test, step = np.arange(n_train, n_rows), max(BATCH_ROWS // n_rows, 4)

    def batches() -> Iterator[Splits]:
        state = twister(seed)
        for start in range(0, rounds, step):
            bounds = np.arange(min(step, rounds - start) + 1) * n_train
            train = row_sets(draw_integers(state, n_train, bounds[-1]), bounds[:-1], bounds[1:])
            yield Splits(n_rows, repeat_set(test, len(bounds) - 1), train)

    return Plan("bootstrap", rounds, batches)


def _squared_terms(batches: Iterable[Floats], truth: Floats) -> tuple[float, float, float]:
    rounds, mean, scatter = 0, np.zeros_like(truth), 0.0
    for values in batches:
        centre, added = values.mean(axis=0), len(values)
        gap, spread = centre - mean, (values - centre).ravel()
        scatter += np.einsum("i,i", spread, spread)
        scatter += (gap**2).sum() * rounds * added / (rounds + added)
        rounds += added
        mean += gap * added / rounds
    bias, variance = ((mean - truth) ** 2).mean(), scatter / rounds / len(truth)
    return bias + variance, bias, variance


def _zero_one_terms(
    batches: Iterable[Floats], truth: Ints, n_classes: int
) -> tuple[float, float, float]:
    rows = np.arange(len(truth))
    votes = np.zeros((len(truth), n_classes))
    for codes in batches:
        cells = (rows * n_classes + codes.astype(np.int64)).ravel()
        votes += np.bincount(cells, minlength=votes.size).reshape(votes.shape)
    dissent = 1.0 - votes / votes[0].sum()
    bias = np.mean(votes.argmax(axis=1) != truth)
    return dissent[rows, truth].mean(), bias, dissent.min(axis=1).mean()


def bias_variance_decomp(
    estimator: Any,
    X_train: Any,
    y_train: Any,
    X_test: Any,
    y_test: Any,
    loss: str = "0-1_loss",
    num_rounds: int = 200,
    random_seed: Any = None,
    **fit_params: Any,
) -> tuple[float, float, float]:
    """Return the expected loss, "bias" and variance over bootstrap refits, as mlxtend does.

    That "bias" includes the noise in `y_test`; `decompose` and `diagnose` tell them apart.
    `loss` is "0-1_loss" or "mse". The estimator itself is left untouched.
    """
    if loss not in ("0-1_loss", "mse"):
        raise NotImplementedError(f"loss must be '0-1_loss' or 'mse', not {loss!r}.")
    check_number("num_rounds", num_rounds, at_least=1, whole=True)
    n_train, n_test = count_rows(X_train), count_rows(X_test)
    check_length("y_train", y_train, n_train, "X_train")
    check_length("y_test", y_test, n_test, "X_test")
    if not (n_train and n_test):
        raise ValueError("X_train and X_test must each have at least one row.")
    is_sklearn = isinstance(estimator, BaseEstimator)
    if is_sklearn and is_regressor(estimator) and loss != "mse":
        raise ValueError("The 0-1 loss is for classifiers. Pass loss='mse' for a regression model.")
    classify = loss != "mse" or (is_sklearn and is_classifier(estimator))
    X, y = _stacked("X", X_train, X_test), _stacked("y", y_train, y_test)
    data = make_dataset(X, y, classify=classify)
    if data.y.ndim > 1:
        raise ValueError(f"y_train must be one target, not {data.y.shape[1]} columns.")

    model = estimator if is_sklearn and not fit_params else _AsGiven(estimator, fit_params)
    plan = _bootstrap_plan(n_train, n_test, num_rounds, as_seed(random_seed))
    outcomes = Resampler([model], data).outcomes(plan, ["predict"])
    batches = (outcome.predictions["predict"].reshape(-1, n_test) for outcome in outcomes)
    if data.classes is not None:
        if loss != "mse":
            return _zero_one_terms(batches, data.codes[n_train:], len(data.classes))
        labels = data.classes.astype(np.float64)
        batches = (labels[codes.astype(np.int64)] for codes in batches)
    return _squared_terms(batches, data.y[n_train:].astype(np.float64))
