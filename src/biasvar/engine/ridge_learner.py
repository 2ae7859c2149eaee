"""Learners for least squares and ridge, biasvar's own and scikit-learn's."""

import numbers
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg, sparse

from biasvar._lazy import cached_property
from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Answers, Learner, Response, Scaling
from biasvar.engine.moments_route import (
    LinearFits,
    MomentsLearner,
    check_moments_fit,
    scaler_divisors,
    standard_scales,
)
from biasvar.engine.splits import Splits
from biasvar.inputs import check_finite
from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.ridge.cholesky import MAX_CONDITION, is_constant, solve_ridge
from biasvar.kernels.ridge.dual import DualProblem
from biasvar.kernels.ridge.iterative import needs_iteration
from biasvar.kernels.ridge.leave_one_out import leave_one_out
from biasvar.kernels.ridge.problem import NotFiniteError, RidgeProblem, target_blocks
from biasvar.kernels.ridge.reweighted import Reweighted
from biasvar.kernels.scatter import Moments, quadratic_forms
from biasvar.kernels.table import RemoteTable, as_table
from biasvar.kernels.threads import single_blas_thread

# All of a split's moments along a true null direction cancel to below this share.
_NULL_SHARE = 1e-13
# Iterating beats moments from this many columns for each system solved, this many rows for each
# column, and this many splits.
_ITERATED_COLUMNS, _ITERATED_ROWS_PER_COLUMN, _ITERATED_SPLITS = 100, 20, 16
# Leave-one-out answers are held whole up to this many values.
_MAX_LEFT_OUT_VALUES = 2**28


def _left_out_answers(problem: RidgeProblem, alphas: Floats) -> Answers | None:
    if problem.y.size * len(alphas) > _MAX_LEFT_OUT_VALUES:
        return None
    try:
        _, predictions, solved = leave_one_out(problem, alphas, keep=True)
    except NotFiniteError:
        check_finite("X", problem.X)
        return None
    return Answers({"predict": predictions.swapaxes(1, 2)}, np.tile(solved, (len(alphas), 1)))


class RidgeLearner(MomentsLearner):
    """Solves each split by Cholesky's method, and leaves ill-conditioned ones to real fits.

    `cutoff` is the share of the largest singular value below which the model being imitated drops
    the others. Where it would, the split is left to it.
    """

    def __init__(
        self,
        data: Dataset,
        alphas: Floats,
        fit_intercept: bool,
        scaling: Scaling | None,
        cutoff: float | None,
    ) -> None:
        super().__init__(data, len(alphas), fit_intercept, scaling)
        self.alphas, self.cutoff = alphas, cutoff

    @cached_property
    def _problem(self) -> RidgeProblem:
        is_centred = self.fit_intercept or self.scaling.centre
        return RidgeProblem(self.data.matrix, self.data.targets, self.data.weights, is_centred)

    @cached_property
    def _null_directions(self) -> Floats:
        """Exact dependencies among the columns, such as a full set of indicators."""
        try:
            return self._problem.factorisation.null_directions()
        except NotFiniteError:
            return np.empty((0, self.n_columns))

    def _fill_null_directions(self, moments: Moments, scales: Floats, penalties: Floats) -> Floats:
        """Return `solve_ridge`'s nulls: a least-norm solution has no part along them."""
        p, directions = self.n_columns, self._null_directions
        forms, terms = quadratic_forms(moments.scatter[:, :p, :p], directions[None])
        # A held-out outlier can make columns look dependent when the training rows' are not.
        directions = directions * (forms <= _NULL_SHARE * terms)[..., None] * scales[:, None] ** 2
        lengths = np.sqrt(moments.scatter.diagonal(axis1=1, axis2=2)[:, None, :p] + penalties)
        nulls = directions[:, None] / lengths[:, :, None]
        return np.nan_to_num(nulls / np.linalg.norm(nulls, axis=3, keepdims=True))

    def _clears_cutoff(self, moments: Moments, scales: Floats, conditions: Floats) -> Bools:
        """Return where a bound on the singular values shows that none would be dropped."""
        variances = moments.variance[:, : self.n_columns] / scales**2
        varies = ~is_constant(moments)[:, : self.n_columns]
        least = variances.min(axis=1, where=varies, initial=np.inf)
        # The condition number is an estimate, hence the margin.
        floor = 10 * (self.cutoff or 0.0) ** 2 * variances.sum(axis=1)
        return least[:, None] / conditions >= floor[:, None]

    def _penalties(self, moments: Moments, scales: Floats) -> Floats:
        constant = is_constant(moments)[:, None, : self.n_columns]
        return np.where(constant, np.inf, self.alphas[:, None] * scales[:, None] ** 2)

    def _whole_table(self) -> tuple[Moments, Floats]:
        """Return the moments and scales of all rows."""
        moments, p = self._problem.moments, self.n_columns
        return moments, standard_scales(moments, p) if self.scaling.scale else np.ones((1, p))

    def solve(self, moments: Moments, scales: Floats) -> tuple[Floats, Bools]:
        penalties = self._penalties(moments, scales)
        coefs, conditions, _ = solve_ridge(moments.scatter, penalties)
        # Looking for dependencies costs about one real fit.
        n_failed = np.count_nonzero(conditions > MAX_CONDITION)
        if n_failed > 1 and 0 < len(self._null_directions) < self.n_columns:
            nulls = self._fill_null_directions(moments, scales, penalties)
            coefs, conditions, _ = solve_ridge(moments.scatter, penalties, nulls)
        solved = conditions <= MAX_CONDITION
        if self.cutoff:
            solved &= self._clears_cutoff(moments, scales, conditions)
        return coefs, solved

    @cached_property
    def _preconditioner(self) -> Floats | None:
        """The whole table's whitener, intercept last, if it leaves room for resamples to differ."""
        try:
            moments, scales = self._whole_table()
        except NotFiniteError:
            return None
        solved = solve_ridge(moments.scatter, self._penalties(moments, scales), whiten=True)
        conditions = 100 * solved.conditions
        if conditions.item() <= MAX_CONDITION and self._clears_cutoff(moments, scales, conditions):
            return linalg.block_diag(solved.whitener, moments.weight**-0.5)
        return None

    def _fit_by_iteration(self, splits: Splits, whitener: Floats) -> LinearFits | None:
        data, centre = self.data, self._problem.centres[0]
        rows = map(splits.train_rows, range(len(splits)))
        weights = np.array([np.bincount(train, minlength=data.n_rows) for train in rows], float)
        products = Reweighted(as_table(data.matrix), centre, weights * data.row_weights)
        penalties = np.full((len(splits), self.n_columns + 1), self.alphas[0])
        penalties[:, -1] = 0.0
        if self.scaling.scale:
            sums, squares = products.sums(), products.sums(power=2)
            offsets = sums[:, :-1] / sums[:, -1:]
            variances = squares[:, :-1] / sums[:, -1:] - offsets**2
            penalties[:, :-1] *= scaler_divisors(sums[:, -1], centre + offsets, variances) ** 2
        level = np.median(data.targets, axis=0)
        sides = np.stack([products.sums(y) for y in (data.targets - level).T], axis=1)
        fits = products.solve(sides, penalties, whitener)
        if fits is None:
            return None
        centres, solved = np.tile(centre, (len(splits), 1)), np.ones((len(splits), 1), bool)
        return LinearFits(centres, fits[:, None, :, :-1], level + fits[:, None, :, -1], solved)

    def fit_splits(self, splits: Splits) -> LinearFits:
        p, train = self.n_columns, splits.listed_train
        is_broad = self.fit_intercept and p >= _ITERATED_COLUMNS * (1 + self.data.targets.shape[1])
        is_broad &= not isinstance(self.data.matrix, RemoteTable)
        if is_broad and train and len(splits) >= _ITERATED_SPLITS and self.n_models == 1:
            is_tall = splits.train_sizes.min() >= max(
                _ITERATED_ROWS_PER_COLUMN * p, splits.n_rows / 2
            )
            if is_tall and self._preconditioner is not None:
                fits = self._fit_by_iteration(splits, self._preconditioner)
                if fits is not None:
                    return fits
                self._preconditioner = None
        return super().fit_splits(splits)

    def _leverage_is_exact(self) -> bool:
        if self.scaling.centre and not self.fit_intercept:
            return False
        # A scaler changes with each left-out row, which matters unless nothing is penalised.
        if self.scaling.scale and self.alphas.any():
            return False
        if self.cutoff is None:
            return True
        # scikit-learn's own solvers are only accurate, and so only matched, where moments are.
        return bool(self.solve(*self._whole_table())[1].all())

    @single_blas_thread
    @np.errstate(all="ignore")
    def leave_one_out(self, responses: Sequence[Response], approximate: bool) -> Answers | None:
        try:
            is_exact = self._leverage_is_exact()
        except NotFiniteError:
            return None
        return _left_out_answers(self._problem, self.alphas) if is_exact else None


class DualRidgeLearner(Learner):
    """For more columns than rows: one pass gives the inner products that every split needs.

    Behind a scaler they differ between splits, and only the penalties share them.
    """

    route = "moments"
    lists_training_rows = False

    def __init__(
        self, data: Dataset, alphas: Floats, fit_intercept: bool, scaling: Scaling | None
    ) -> None:
        check_moments_fit(data.n_rows, 6)
        check_finite("X", data.matrix)
        self.data, self.alphas, self.scaling = data, alphas, scaling
        self._problem = RidgeProblem(data.matrix, data.targets, data.weights, fit_intercept)

    def _dual(self, rows: Ints, weights: Floats) -> tuple[DualProblem, Floats | float]:
        """Return the inner products as these training rows scale them, and a level to take off."""
        if self.scaling is None:
            return self._problem.dual, 0.0
        X, y, total = self.data.matrix, self.data.targets, weights.sum(keepdims=True)
        mean, scales = weights @ X[rows] / total, np.ones(1)
        if self.scaling.scale:
            scales = scaler_divisors(total, mean, weights @ (X[rows] - mean) ** 2 / total)[0]
        if not (self._problem.fit_intercept or self.scaling.centre):
            return DualProblem(X / scales, y, None), 0.0
        # On centred columns, leaving out the intercept changes the level and no coefficient.
        level = 0.0 if self._problem.fit_intercept else weights @ y[rows] / total
        return DualProblem((X - mean) / scales, y, np.zeros_like(mean)), level

    @single_blas_thread
    @np.errstate(all="ignore")
    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        data = self.data
        predictions = np.empty((len(self.alphas), splits.test.offsets[-1], data.targets.shape[1]))
        solved = np.zeros((len(self.alphas), len(splits)), bool)
        for index in range(len(splits)):
            counts = np.bincount(splits.train_rows(index), minlength=data.n_rows)
            weights = data.row_weights * counts
            rows, places = np.flatnonzero(weights), slice(*splits.test.offsets[index : index + 2])
            if len(rows):
                dual, unfitted = self._dual(rows, weights[rows])
                duals, levels, solved[:, index] = dual.solve(rows, weights[rows], self.alphas)
                test = splits.test_rows(index)
                predictions[:, places] = dual.predict(rows, duals, levels - unfitted, test)
        return Answers({"predict": predictions}, solved)

    @np.errstate(all="ignore")
    def leave_one_out(self, responses: Sequence[Response], approximate: bool) -> Answers | None:
        return None if self.scaling else _left_out_answers(self._problem, self.alphas)


class _BlockLearner(Learner):
    """Joins the answers of one learner for each block of targets."""

    route = "moments"
    lists_training_rows = False

    def __init__(self, learners: list[Learner], n_values: int) -> None:
        self._learners, self._n_values = learners, n_values

    @staticmethod
    def _joined(parts: list[Answers]) -> Answers:
        values = np.concatenate([part.predictions["predict"] for part in parts], axis=2)
        return Answers({"predict": values}, np.all([part.solved for part in parts], axis=0))

    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        return self._joined([each.predict(splits, responses, seeds) for each in self._learners])

    def leave_one_out(self, responses: Sequence[Response], approximate: bool) -> Answers | None:
        if self._n_values > _MAX_LEFT_OUT_VALUES:
            return None
        parts = [each.leave_one_out(responses, approximate) for each in self._learners]
        return None if None in parts else self._joined(list(filter(None, parts)))


def check_remote_shape(data: Dataset) -> None:
    if isinstance(data.matrix, RemoteTable) and data.matrix.n_columns > data.n_rows:
        raise ValueError(
            "A Dask array must have at least as many rows as columns. Compute it first."
        )


def _is_penalty(alpha: Any) -> bool:
    return isinstance(alpha, numbers.Real) and 0 <= float(alpha) < np.inf


def ridge_learner(
    models: Sequence[Any], data: Dataset, scaling: Scaling | None, cutoff: float | None = None
) -> Learner | None:
    """Return the learner for models with `fit_intercept` and perhaps `alpha`, if there is one."""
    alphas = [getattr(model, "alpha", 0.0) for model in models]
    fit_intercept, (n, p) = models[0].fit_intercept, data.matrix.shape
    is_valid = all(map(_is_penalty, alphas)) and isinstance(fit_intercept, bool | np.bool_)
    if not is_valid or data.classes is not None or needs_iteration(data.matrix):
        return None
    check_remote_shape(data)
    blocks = target_blocks(data.targets, p)
    if len(blocks) > 1:
        parts = (replace(data, X=data.matrix, y=y, targets=y) for y in blocks)
        learners = list(filter(None, (ridge_learner(models, d, scaling, cutoff) for d in parts)))
        return _BlockLearner(learners, data.targets.size * len(models)) if learners else None
    if p <= n or (scaling and min(alphas) > 0 and p <= max(2 * n, 200)):
        return RidgeLearner(data, np.array(alphas, float), bool(fit_intercept), scaling, cutoff)
    if cutoff and cutoff**2 * MAX_CONDITION > 1e-3:
        return None
    return DualRidgeLearner(data, np.array(alphas, float), bool(fit_intercept), scaling)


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
