"""Learners for least squares and ridge on wide tables, and on large sparse ones."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Answers, Learner, Response, Scaling
from biasvar.engine.magnitudes import check_unread_rows
from biasvar.engine.moments_route import check_moments_fit
from biasvar.engine.ridge_shared import centring_noise, left_out_answers, training_weights
from biasvar.engine.splits import Splits
from biasvar.inputs import check_finite
from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.ridge.cholesky import MAX_CONDITION
from biasvar.kernels.ridge.dual import fit_duals
from biasvar.kernels.ridge.inner_products import inner_products
from biasvar.kernels.ridge.iterative import is_too_large, solve_iteratively
from biasvar.kernels.ridge.problem import NotFiniteError, RidgeProblem
from biasvar.kernels.rows import set_sizes
from biasvar.kernels.threads import single_blas_thread

# Values that the splits of one batch may hold, unless a few splits need more.
_BATCH_VALUES, _MIN_BATCH = 2**22, 4
# Solving a split apart also costs as much as this many more rows, and this many multiplications.
_COPYING_ROWS, _SET_UP_PRODUCTS = 150, 1e7


class _WeightsLearner(Learner):
    """Fits each split as a set of row weights on the whole table. A subclass solves a batch."""

    lists_training_rows = False

    def __init__(self, data: Dataset, alphas: Floats, fit_intercept: bool, held: int) -> None:
        """`held` is the number of values that one split's fits take up."""
        self.data, self.alphas, self.fit_intercept = data, alphas, fit_intercept
        self._batch = max(_BATCH_VALUES // held, _MIN_BATCH)

    @abstractmethod
    def _answers(self, splits: Splits, weights: Floats) -> Iterator[tuple[Floats, Bools]]:
        """Yield each split's predictions, as test rows × models × targets, and what is solved."""

    @single_blas_thread
    @np.errstate(all="ignore")
    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        parts: list[tuple[Floats, Bools]] = []
        for batch in splits.pieces(self._batch):
            parts += self._answers(batch, training_weights(self.data, batch))
        predictions, solved = zip(*parts, strict=True)
        joined = np.concatenate(predictions).swapaxes(0, 1)
        # Real fits say what is wrong with values that are not finite, or cope with them.
        is_finite = np.isfinite(np.add.reduceat(joined.sum(axis=2), splits.test.offsets[:-1], 1))
        return Answers({"predict": np.ascontiguousarray(joined)}, np.array(solved).T & is_finite)


class WideRidgeLearner(_WeightsLearner):
    """One pass gives the inner products of rows that every split needs.

    Behind a scaler they differ between splits, and only the penalties share them. Splits that use
    few of the rows, as a learning curve's first ones do, are solved apart while that costs less.
    """

    route = "moments"

    def __init__(
        self,
        data: Dataset,
        alphas: Floats,
        fit_intercept: bool,
        scaling: Scaling | None,
        cutoff: float | None,
    ) -> None:
        n, k = data.targets.shape
        check_moments_fit(n, 6 if scaling is None else 3 * _MIN_BATCH)
        own_products = 0 if scaling is None else 3 * n * n + data.matrix.shape[1]
        super().__init__(data, alphas, fit_intercept, n * k * len(alphas) + own_products)
        if scaling:
            check_finite("X", data.matrix)
        else:
            check_unread_rows(data)
        self.scaling, self.cutoff = scaling, cutoff
        self._problem = RidgeProblem(data.matrix, data.targets, data.weights, fit_intercept)
        self._is_centred = fit_intercept or bool(scaling and scaling.centre)
        self._products_apart = 0.0

    def _products(self, X: Any, weights: Floats) -> Floats:
        """Return the inner products of the table's rows, or of the copied rows of one split."""
        if self.scaling:
            scale = self.scaling.scale
            return inner_products(X, weights, centre=self._is_centred, scale=scale).products
        problem = self._problem
        if X is not problem.X:
            problem = RidgeProblem(X, problem.y[:, :0], weights[0], self.fit_intercept)
        try:
            return problem.inner_products.products
        except NotFiniteError:
            check_finite("X", self.data.matrix)
            return np.full((1, X.shape[0], X.shape[0]), np.nan)

    def _centring_conditions(self, X: Any, weights: Floats, products: Floats) -> Floats:
        """Return how far each fit with no intercept magnifies the rounding of a scaler's means."""
        totals = weights.sum(axis=1)
        variances, means = np.empty((2, len(weights), X.shape[1]))
        for index, own in enumerate(weights / totals[:, None]):
            origin = X[own.argmax()]  # This leaves a constant column at exactly 0.
            gaps = X - origin
            offset = own @ gaps
            means[index], variances[index] = origin + offset, own @ np.square(gaps) - offset**2
        # Centred rows sum to 0, and only the penalty holds a fit in that direction.
        sizes = np.vecdot(products.diagonal(axis1=1, axis2=2), weights) / X.shape[1] ** 0.5
        gains = np.where(self.alphas > 0, sizes[:, None] / self.alphas, 1.0)
        return gains * centring_noise(totals, means, variances, self.alphas, self.cutoff)

    def _solve(
        self, X: Any, y: Floats, weights: Floats, tests: list[Ints]
    ) -> Iterator[tuple[Floats, Bools]]:
        products = self._products(X, weights)
        duals, levels, conditions = fit_duals(products, y, weights, self.alphas, self._is_centred)
        if self._is_centred and not self.fit_intercept:
            # On centred columns, leaving out the intercept changes the level and no coefficient.
            levels -= (weights @ y / weights.sum(axis=1, keepdims=True))[:, None]
            conditions = np.maximum(conditions, self._centring_conditions(X, weights, products))
        for index, (own, level) in enumerate(zip(duals, levels, strict=True)):
            tested = products[index % len(products), tests[index]]
            values = (tested @ own.reshape(-1, len(y)).T).reshape(-1, *level.shape)
            yield values + level, conditions[index] <= MAX_CONDITION

    def _answers(self, splits: Splits, weights: Floats) -> Iterator[tuple[Floats, Bools]]:
        X, y = self.data.matrix, self.data.targets
        tests = [splits.test_rows(index) for index in range(len(splits))]
        sizes = np.count_nonzero(weights, axis=1) + set_sizes(splits.test)
        apart = sizes * (sizes + _COPYING_ROWS) + _SET_UP_PRODUCTS / X.shape[1]
        self._products_apart += apart.sum()
        if (apart.mean() if self.scaling else self._products_apart) >= len(y) ** 2:
            yield from self._solve(X, y, weights, tests)
            return
        check_finite("X", X)
        for own, test in zip(weights, tests, strict=True):
            rows = np.union1d(own.nonzero()[0], test)
            yield from self._solve(X[rows], y[rows], own[None, rows], [rows.searchsorted(test)])

    @np.errstate(all="ignore")
    def leave_one_out(self, responses: Sequence[Response], approximate: bool) -> Answers | None:
        return None if self.scaling else left_out_answers(self._problem, self.alphas)


class SparseRidgeLearner(_WeightsLearner):
    """Iterates for every split and penalty, with no copy of the training rows.

    If that takes over `max_steps`, the `direct` learner takes over where the table allows it.
    """

    def __init__(
        self,
        data: Dataset,
        alphas: Floats,
        fit_intercept: bool,
        max_steps: int,
        direct: Callable[[], Learner | None],
    ) -> None:
        self._max_steps, self._make_direct = max_steps, direct
        self._direct: Learner | None = None
        check_finite("X", data.matrix)
        held = data.n_rows + data.matrix.shape[1] * data.targets.shape[1] * len(alphas)
        super().__init__(data, alphas, fit_intercept, held)

    def _answers(self, splits: Splits, weights: Floats) -> Iterator[tuple[Floats, Bools]]:
        X, y = self.data.matrix, self.data.targets
        fits = solve_iteratively(X, y, weights, self.alphas, self.fit_intercept, self._max_steps)
        for index, (coefs, intercepts, converged) in enumerate(zip(*fits, strict=True)):
            values = X[splits.test_rows(index)] @ coefs.reshape(-1, X.shape[1]).T
            yield values.reshape(-1, *intercepts.shape) + intercepts, converged.all(axis=1)

    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        if self._direct is None:
            answers = super().predict(splits, responses, seeds)
            if not (answers.solved.all() or is_too_large(self.data.matrix)):
                self._direct = self._make_direct()
        return self._direct.predict(splits, responses, seeds) if self._direct else answers

    def leave_one_out(self, responses: Sequence[Response], approximate: bool) -> Answers | None:
        direct = None if is_too_large(self.data.matrix) else self._make_direct()
        return direct.leave_one_out(responses, approximate) if direct else None
