"""The learner for least squares and ridge with more training rows than columns."""

from collections.abc import Sequence

import numpy as np
from scipy import linalg, sparse

from biasvar._lazy import cached_property
from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Answers, Response, Scaling
from biasvar.engine.moments_route import LinearFits, MomentsLearner, standard_scales
from biasvar.engine.ridge_shared import centring_noise, left_out_answers, training_weights
from biasvar.engine.splits import Splits
from biasvar.engine.stacks import Stack
from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.ridge.cholesky import MAX_CONDITION, null_rows, solve_ridge
from biasvar.kernels.ridge.compensated import product_of
from biasvar.kernels.ridge.problem import NotFiniteError, RidgeProblem
from biasvar.kernels.ridge.reweighted import Reweighted
from biasvar.kernels.rows import set_sizes
from biasvar.kernels.scaler import scaler_divisors
from biasvar.kernels.scatter import Moments, quadratic_forms
from biasvar.kernels.table import RemoteTable, as_table
from biasvar.kernels.threads import single_blas_thread

# All of a split's moments along a true null direction cancel to below this share.
_NULL_SHARE = 1e-13
# Iterating beats moments from this many columns for each system solved, this many rows for each
# column, and this many splits.
_ITERATED_COLUMNS, _ITERATED_ROWS_PER_COLUMN, _ITERATED_SPLITS = 100, 20, 16
# X's condition number, from where better coordinates help to where a split's real fit might drop
# a column as dependent.
_STRAIGHTENED_CONDITIONS = 3e2, 1e10


class _StraightLearner(MomentsLearner):
    """Ridge in coordinates z = basis (x - centre), in which the whole table's system is I.

    The fits are those of the original columns, whose moments may be too ill-conditioned to solve.
    """

    def __init__(self, data: Dataset, problem: RidgeProblem, basis: Floats, alphas: Floats) -> None:
        Z = product_of(as_table(problem.X), problem.centre, basis.T)
        super().__init__(data.with_features(Z), len(alphas), problem.fit_intercept, None)
        self._alphas, self._penalty = alphas, np.tril(basis @ basis.T)

    def solve(self, moments: Moments, scales: Floats) -> tuple[Floats, Bools]:
        p, coefs, solved = self.n_columns, [], []
        for alpha in self._alphas:
            systems = moments.scatter.copy()
            systems[:, :p, :p] += alpha * self._penalty
            fits = solve_ridge(systems, np.zeros((len(systems), 1, p)))
            # Z is rounded on the whole table's scale, which a split without its outlier lacks.
            least = systems.diagonal(axis1=1, axis2=2)[:, :p].min(axis=1, initial=1.0)
            coefs.append(fits.coefs[:, 0])
            solved.append(fits.conditions[:, 0] <= MAX_CONDITION * least)
        return np.stack(coefs, axis=1), np.stack(solved, axis=1)


class TallRidgeLearner(MomentsLearner):
    """Solves each split by Cholesky's method, and leaves those that it cannot to real fits.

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
        self._feels_centring = self.scaling.centre and not fit_intercept
        # In a wide table, or in rescaled copies, each split has dependencies of its own.
        is_rescaled = isinstance(data, Stack) and data.is_rescaled
        self._shares_dependencies = self.n_columns < data.n_rows and not is_rescaled

    @cached_property
    def _problem(self) -> RidgeProblem:
        table, centre = (
            (self.data.matrix, self.data.targets, self.data.weights),
            self.scaling.centre,
        )
        # Behind a scaler our model never sees the offsets, so it takes their rounding for data.
        sees_offsets = not centre or self.cutoff is not None
        return RidgeProblem(*table, self.fit_intercept or centre, sees_offsets=sees_offsets)

    @cached_property
    def _null_directions(self) -> Floats:
        try:
            return self._problem.null_directions
        except NotFiniteError:
            return np.empty((0, self.n_columns))

    def _is_worth_mending(self, solved: Bools) -> bool:
        """A closer look at the whole table costs about one real fit."""
        return self._shares_dependencies and solved.size - int(np.count_nonzero(solved)) > 1

    def _fill_null_directions(self, moments: Moments, scales: Floats, penalties: Floats) -> Floats:
        """Return `solve_ridge`'s nulls: a least-norm solution has no part along them."""
        p, directions = self.n_columns, self._null_directions
        forms, terms = quadratic_forms(moments.scatter[:, :p, :p], directions[None])
        # A held-out outlier can make columns look dependent when the training rows' are not.
        directions = directions * (forms <= _NULL_SHARE * terms)[..., None] * scales[:, None] ** 2
        return null_rows(moments.scatter, penalties, directions)

    def _clears_cutoff(self, moments: Moments, scales: Floats, conditions: Floats) -> Bools:
        """Return where a bound on the singular values shows that none would be dropped."""
        variances = moments.variance[:, : self.n_columns] / scales**2
        varies = ~moments.is_constant[:, : self.n_columns]
        least = variances.min(axis=1, where=varies, initial=np.inf)
        # The condition number is an estimate, hence the margin.
        floor = 10 * (self.cutoff or 0.0) ** 2 * variances.sum(axis=1)
        return least[:, None] / conditions >= floor[:, None]

    def _penalties(self, moments: Moments, scales: Floats) -> Floats:
        constant = moments.is_constant[:, None, : self.n_columns]
        return np.where(constant, np.inf, self.alphas[:, None] * scales[:, None] ** 2)

    def _whole_table(self) -> tuple[Moments, Floats]:
        """Return the moments and scales of all rows."""
        moments, p = self._problem.moments, self.n_columns
        return moments, standard_scales(moments, p) if self.scaling.scale else np.ones((1, p))

    def solve(self, moments: Moments, scales: Floats) -> tuple[Floats, Bools]:
        penalties = self._penalties(moments, scales)
        coefs, conditions, _ = solve_ridge(moments.scatter, penalties)
        solved = conditions <= MAX_CONDITION
        if self._is_worth_mending(solved) and 0 < len(self._null_directions) < self.n_columns:
            nulls = self._fill_null_directions(moments, scales, penalties)
            coefs, conditions, _ = solve_ridge(moments.scatter, penalties, nulls)
            solved = conditions <= MAX_CONDITION
        if self.cutoff:
            solved &= self._clears_cutoff(moments, scales, conditions)
        if self._feels_centring:
            p = self.n_columns
            columns = moments.weight, moments.mean[:, :p], moments.variance[:, :p]
            noise = centring_noise(*columns, self.alphas, self.cutoff)
            solved &= conditions * noise <= MAX_CONDITION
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
            return linalg.block_diag(solved.whiteners[0, 0], moments.weight**-0.5)
        return None

    def _fit_by_iteration(self, splits: Splits, whitener: Floats) -> LinearFits | None:
        data, centre = self.data, self._problem.centre
        products = Reweighted(as_table(data.matrix), centre, training_weights(data, splits))
        penalties = np.full((len(splits), self.n_columns + 1), self.alphas[0])
        penalties[:, -1] = 0.0
        if self.scaling.scale:
            sums, squares = products.sums(), products.sums(power=2)
            offsets = sums[:, :-1] / sums[:, -1:]
            variances = squares[:, :-1] / sums[:, -1:] - offsets**2
            penalties[:, :-1] *= scaler_divisors(sums[:, -1:], centre + offsets, variances) ** 2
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

    @cached_property
    def _straight(self) -> _StraightLearner | None:
        """The same fits in better coordinates, if these columns are what stands in their way."""
        problem = self._problem
        feels_scaler = self._feels_centring or (self.scaling.scale and self.alphas.any())
        if self.cutoff is not None or feels_scaler or sparse.issparse(problem.X):
            return None
        try:
            basis, condition, _ = problem.whitener(self.alphas.min(), rough=True)
        except ValueError:  # Real fits will say what is wrong, if their own rows are affected.
            return None
        if not _STRAIGHTENED_CONDITIONS[0] <= condition <= _STRAIGHTENED_CONDITIONS[1]:
            return None
        basis = basis[basis.any(axis=1)]
        return _StraightLearner(self.data, problem, basis, self.alphas)

    @single_blas_thread
    @np.errstate(all="ignore")
    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        answers = super().predict(splits, responses, seeds)
        if self._is_worth_mending(answers.solved) and self._straight:
            second = self._straight.predict(splits, responses, seeds)
            is_open = ~answers.solved.repeat(set_sizes(splits.test), axis=1)[..., None]
            values = np.where(
                is_open, second.predictions["predict"], answers.predictions["predict"]
            )
            return Answers({"predict": values}, answers.solved | second.solved)
        return answers

    def _leverage_is_exact(self) -> bool:
        if self._feels_centring:
            return False
        # A scaler changes with each left-out row, which matters unless nothing is penalised.
        if self.scaling.scale and self.alphas.any():
            return False
        if self.cutoff is None and any(self.scaling):
            whitener = self._problem.whitener(self.alphas.min(), rough=True)
            return whitener.condition <= _STRAIGHTENED_CONDITIONS[1]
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
        return left_out_answers(self._problem, self.alphas) if is_exact else None
