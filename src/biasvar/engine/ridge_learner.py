"""Chooses the learner for least squares and ridge, biasvar's own and scikit-learn's."""

import functools
import numbers
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Answers, Learner, Response, Scaling, SquaredErrors, unanswered
from biasvar.engine.ridge_problem import check_remote_shape
from biasvar.engine.ridge_shared import MAX_LEFT_OUT_VALUES, training_weights
from biasvar.engine.ridge_tall import TallRidgeLearner
from biasvar.engine.ridge_wide import SparseRidgeLearner, WideRidgeLearner
from biasvar.engine.splits import Splits
from biasvar.engine.target_blocks import TargetBlocks
from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.ridge.cholesky import MAX_CONDITION
from biasvar.kernels.ridge.iterative import affordable_steps, has_tiny_values
from biasvar.kernels.table import RemoteTable

_MIN_BLOCK_TARGETS = 128
_USUAL_SPLITS = 8
# Short splits take the dual form in tables of up to this many rows for each column. Least squares
# gains the most, as its moments would be singular.
_SQUARE_FOR_RIDGE, _SQUARE_FOR_LEAST_SQUARES = 2, 6
# Moments of so few columns are solved at once, however short the table.
_FEW_COLUMNS = 200


class _SquareLearner(TallRidgeLearner):
    """Hands the splits that train on no more rows than columns to a learner for wide tables."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._wide = WideRidgeLearner(*arguments)

    def _is_short(self, splits: Splits) -> Bools:
        if splits.listed_train or self.data.weights is not None:
            return np.count_nonzero(training_weights(self.data, splits), axis=1) <= self.n_columns
        return splits.train_sizes <= self.n_columns

    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        is_short = self._is_short(splits)
        answers = unanswered(self.n_models, self.data, splits, ["predict"])
        for is_own, predict in ((is_short, self._wide.predict), (~is_short, super().predict)):
            if len(own := np.flatnonzero(is_own)):
                answers.put(splits, own, predict(splits.select(own), responses, seeds[own]))
        return answers

    def squared_errors(self, splits: Splits, with_train: bool) -> list[SquaredErrors] | None:
        return None if self._is_short(splits).any() else super().squared_errors(splits, with_train)


def _is_penalty(alpha: Any) -> bool:
    return isinstance(alpha, numbers.Real) and 0 <= float(alpha) < np.inf


def _direct_learner(
    data: Dataset,
    alphas: Floats,
    fit_intercept: bool,
    scaling: Scaling | None,
    cutoff: float | None,
) -> Learner | None:
    (n, p), k = data.matrix.shape, data.targets.shape[1]
    # The dual form cannot tell which singular values a large cutoff would drop.
    has_dual = (cutoff or 0.0) ** 2 * MAX_CONDITION <= 1e-3
    has_dual &= not isinstance(data.matrix, RemoteTable)
    # Behind a scaler the dual form needs inner products for each split, but factorises less.
    is_cheaper = p <= _FEW_COLUMNS or 2 * len(alphas) * (p**3 - n**3) <= 3 * n * n * p
    prefers_moments = scaling and alphas.all() and is_cheaper
    if p > n and not prefers_moments:
        return WideRidgeLearner(data, alphas, fit_intercept, scaling, cutoff) if has_dual else None
    if k > (step := max(2 * p, _MIN_BLOCK_TARGETS)):
        return TargetBlocks(
            data,
            step,
            lambda part: _direct_learner(part, alphas, fit_intercept, scaling, cutoff),
            leaves_out=data.targets.size * len(alphas) <= MAX_LEFT_OUT_VALUES,
        )
    is_square = n <= p * (_SQUARE_FOR_RIDGE if alphas.all() else _SQUARE_FOR_LEAST_SQUARES)
    if prefers_moments or not (is_square and has_dual) or (alphas.all() and p < _FEW_COLUMNS):
        return TallRidgeLearner(data, alphas, fit_intercept, scaling, cutoff)
    return _SquareLearner(data, alphas, fit_intercept, scaling, cutoff)


def ridge_learner(
    models: Sequence[Any], data: Dataset, scaling: Scaling | None, cutoff: float | None = None
) -> Learner | None:
    """Return the learner for models with `fit_intercept` and perhaps `alpha`, if there is one."""
    given, fit_intercept = [getattr(m, "alpha", 0.0) for m in models], models[0].fit_intercept
    is_valid = all(map(_is_penalty, given)) and isinstance(fit_intercept, bool | np.bool_)
    if not is_valid or data.classes is not None:
        return None
    check_remote_shape(data)
    alphas = np.array(given, float)
    steps = affordable_steps(data.matrix, _USUAL_SPLITS * len(alphas), data.targets.shape[1])
    direct = functools.partial(_direct_learner, data, alphas, bool(fit_intercept), scaling, cutoff)
    if not steps:
        return direct()
    if scaling or (not alphas.all() and has_tiny_values(data.matrix)):
        return None
    return SparseRidgeLearner(data, alphas, bool(fit_intercept), steps, direct)


class ScikitLearnRidge:
    """Describes scikit-learn's `LinearRegression` and `Ridge` to the engine."""

    _shared_parameters = ("alpha",)
    _accepts_dask = True

    @staticmethod
    def describes(model: Any) -> bool:
        # Their package is slow to import, and whoever has such a model has imported it.
        package, name = sys.modules.get("sklearn.linear_model"), type(model).__name__
        return name in ("LinearRegression", "Ridge") and type(model) is getattr(package, name, None)

    @staticmethod
    def _learner(models: Sequence[Any], data: Dataset, scaling: Scaling | None) -> Learner | None:
        model, X = models[0], data.matrix
        # They iterate on sparse input, and compute in float32 when given it.
        is_direct = getattr(model, "solver", "auto") in ("auto", "cholesky", "svd")
        is_exact = is_direct and not sparse.issparse(X) and X.dtype == np.float64
        if not is_exact or model.positive is not False or not _is_penalty(model.tol):
            return None
        is_ridge = hasattr(model, "alpha")
        return ridge_learner(models, data, scaling, 0.0 if is_ridge else max(model.tol, 1e-12))
