"""Learners for the lasso and elastic net: on moments for tall data, and on columns for wide."""

import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from biasvar._lazy import cached_property
from biasvar.engine.approximate import lasso_left_out
from biasvar.engine.dataset import Dataset
from biasvar.engine.lasso_fits import (
    Columns,
    LassoSettings,
    fit_penalties,
    moment_solver,
)
from biasvar.engine.lasso_method import uses_moments
from biasvar.engine.learner import Answers, Learner, Response, Scaling
from biasvar.engine.magnitudes import check_squares
from biasvar.engine.moments_route import (
    LinearFits,
    MomentsLearner,
    standard_scales,
    summed_errors,
)
from biasvar.engine.plans import Plan
from biasvar.engine.split_moments import moments_of_sets, training_and_test_moments
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.design import as_design
from biasvar.kernels.lasso.coordinate import UNFINISHED
from biasvar.kernels.lasso.paths import PathFits
from biasvar.kernels.linear import predict_sets
from biasvar.kernels.penalties import elastic_net
from biasvar.kernels.predictions import raw_scores
from biasvar.kernels.rows import RowSets, all_rows, flat_rows, rows_of, stack_sets
from biasvar.kernels.scatter import Moments, merge_moments
from biasvar.kernels.table import as_table
from biasvar.kernels.threads import single_blas_thread

# Coefficients that may be held at once.
_HELD_VALUES = 2**23
_NO_SCALER = Scaling(centre=False, scale=False)

# Turns the columns' weighted mean products with the target into penalties.
Grid = Callable[[Floats], Floats]


class Search(NamedTuple):
    """Cross-validation of the first target along a path."""

    alphas: Floats
    errors: Floats  # Splits × penalties: weighted mean squared errors.
    is_finished: bool  # Whether every split's fits converged.
    whole: PathFits  # On all rows.


class LassoLearner(Learner):
    """What the two learners share. Besides resampling, they serve `fit` and `LassoCV`."""

    data: Dataset
    scaling: Scaling
    alphas: Floats
    settings: LassoSettings
    # Under leave-one-out, the fits on all rows: penalties × targets × columns.
    _starts: Floats | None = None

    @abstractmethod
    def fit_whole(self, starts: Floats | None = None) -> PathFits:
        """Fit all rows as one set. `levels` holds the intercepts."""

    @abstractmethod
    def search(self, plan: Plan, grid: Grid) -> Search:
        """Take the grid's penalties as `alphas`, and fit them on each split and on all rows."""

    @property
    def _shape(self) -> tuple[int, int]:
        return self.data.targets.shape[1], self.data.matrix.shape[1]

    @np.errstate(all="ignore")
    def leave_one_out(self, responses: Sequence[Response], approximate: bool) -> Answers | None:
        whole, settings = self.fit_whole(), self.settings
        self._starts = whole.coefs[0]
        if not approximate:
            return None
        predictions = np.zeros((len(self.alphas), *self.data.targets.shape))
        # A scaler that centres X for a model with no intercept adds a step of its own.
        is_usable = (whole.endings[0] != UNFINISHED).all(axis=1)
        is_usable &= settings.fit_intercept or not self.scaling.centre
        solved = np.repeat(is_usable[:, None], self.data.n_rows, axis=1)
        for model, target in itertools.product(np.flatnonzero(is_usable), range(self._shape[0])):
            predictions[model, :, target], is_trusted = lasso_left_out(
                self.data,
                target,
                self._starts[model, target],
                elastic_net(self.alphas[model], settings.l1_ratio),
                settings.fit_intercept,
                self.scaling.scale,
            )
            solved[model] &= is_trusted
        return Answers({"predict": predictions}, solved)


class TallLassoLearner(LassoLearner, MomentsLearner):
    """Coordinate descent on each split's moments."""

    def __init__(
        self, data: Dataset, alphas: Floats, settings: LassoSettings, scaling: Scaling | None
    ) -> None:
        super().__init__(data, len(alphas), settings.fit_intercept, scaling)
        self.alphas, self.settings = alphas, settings

    @cached_property
    def _total(self) -> Moments:
        return moments_of_sets(self.data, all_rows(self.data.n_rows))

    def _seen(self, moments: Moments) -> Moments:
        """Return the moments as the objective sees them."""
        if not np.isfinite(moments.scatter.sum()):
            check_squares(self.data)
        return moments if self.fit_intercept or self.scaling.centre else moments.about_origin()

    def _paths(
        self, moments: Moments, scales: Floats, starts: Floats | None, as_if_alone: bool
    ) -> PathFits:
        solve, shape = moment_solver(moments, scales), (len(moments.weight), *self._shape)
        return fit_penalties(
            solve, shape, self.alphas, self.settings, starts, as_if_alone=as_if_alone
        )

    def solve(self, moments: Moments, scales: Floats) -> tuple[Floats, Bools]:
        fits = self._paths(moments, scales, self._starts, True)
        return fits.coefs, (fits.endings != UNFINISHED).all(axis=2)

    @single_blas_thread
    def fit_whole(self, starts: Floats | None = None) -> PathFits:
        p, moments = self.n_columns, self._seen(self._total)
        scales = standard_scales(self._total, p) if self.scaling.scale else np.ones((1, p))
        fits = self._paths(moments, scales, starts, False)
        fits.levels[:] = moments.mean[0, p:] - fits.coefs @ moments.mean[0, :p]
        return fits

    def _split_errors(self, batch: Splits, train: Moments, test: Moments) -> tuple[Floats, bool]:
        p, train = self.n_columns, self._seen(train)
        paths = self._paths(train, np.ones((1, p)), None, False)
        solved = np.ones(paths.gaps.shape[:2], bool)
        fits = LinearFits(train.mean[:, :p], paths.coefs, train.mean[:, None, p:], solved)
        errors = self._errors(fits, test)
        self._mend_errors(errors, fits, batch.test)
        return errors[..., 0] / test.weight[:, None], bool((paths.endings != UNFINISHED).all())

    @single_blas_thread
    @np.errstate(all="ignore")
    def search(self, plan: Plan, grid: Grid) -> Search:
        batches = (batch for splits in plan.batches() for batch in splits.pieces(self._batch))
        errors: list[Floats] = []
        is_finished, p = True, self.n_columns
        for batch in batches:
            train, test = training_and_test_moments(self.data, batch)
            if not errors:
                # A split's two sides are all the rows, which saves a pass.
                if not batch.listed_train:
                    halves = (np.stack([a[0], b[0]]) for a, b in zip(train, test, strict=True))
                    self._total = merge_moments(Moments(*halves), np.ones((1, 2)))
                total = self._seen(self._total)
                self.alphas = grid(total.scatter[0, p, :p] / total.weight[0])
            own, is_own_finished = self._split_errors(batch, train, test)
            errors.append(own)
            is_finished &= is_own_finished
        return Search(self.alphas, np.concatenate(errors), is_finished, self.fit_whole())


class WideLassoLearner(LassoLearner):
    """Coordinate descent on working sets, with one copy of the columns for all splits."""

    def __init__(
        self, data: Dataset, alphas: Floats, settings: LassoSettings, scaling: Scaling | None
    ) -> None:
        check_squares(data)
        self.data, self.alphas, self.settings = data, alphas, settings
        self.scaling = scaling or _NO_SCALER
        self._columns = Columns(data, settings.fit_intercept, self.scaling.scale)

    def _paths(self, sets: RowSets, starts: Floats | None, as_if_alone: bool) -> PathFits:
        solve, shape = self._columns.solver(sets), (len(sets.starts), *self._shape)
        return fit_penalties(
            solve, shape, self.alphas, self.settings, starts, as_if_alone=as_if_alone
        )

    def _unshifted(self, fits: PathFits) -> PathFits:
        return fits._replace(levels=fits.levels - fits.coefs @ self._columns.shift)

    @single_blas_thread
    def fit_whole(self, starts: Floats | None = None) -> PathFits:
        return self._unshifted(self._paths(all_rows(self.data.n_rows), starts, False))

    def _batches(self, splits: Splits) -> Iterable[Splits]:
        step = max(_HELD_VALUES // (len(self.alphas) * self._shape[0] * self._shape[1]), 5)
        return splits.pieces(step)

    def _predictions(self, test: RowSets, fits: PathFits) -> Floats:
        """Return penalties × test rows × targets."""
        count, (n_targets, p), X = len(test.starts), self._shape, self.data.matrix
        coefs, levels = fits.coefs[:count], fits.levels[:count]
        if not isinstance(X, np.ndarray):
            return raw_scores(as_design(X), test, coefs, self._unshifted(fits).levels[:count])
        centres = np.tile(self._columns.shift, (count, 1))
        coefs, levels = coefs.reshape(count, -1, p), levels.reshape(count, -1)
        values = predict_sets(as_table(X), test, centres, coefs, levels)
        return values.reshape(len(self.alphas), n_targets, -1).swapaxes(1, 2)

    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        predictions, solved = [], []
        for batch in self._batches(splits):
            fits = self._paths(batch.train, self._starts, True)
            predictions.append(self._predictions(batch.test, fits))
            solved.append((fits.endings != UNFINISHED).all(axis=2))
        return Answers({"predict": np.concatenate(predictions, axis=1)}, np.concatenate(solved).T)

    def _products(self) -> Floats:
        weights, y = self.data.row_weights / self.data.row_weights.sum(), self.data.targets[:, 0]
        centred = y - (weights @ y if self.settings.fit_intercept else 0.0)
        return self._columns.transposed @ (weights * centred)

    @single_blas_thread
    @np.errstate(all="ignore")
    def search(self, plan: Plan, grid: Grid) -> Search:
        self.alphas = grid(self._products())
        errors: list[Floats] = []
        is_finished, wholes = True, []
        for batch in (batch for splits in plan.batches() for batch in self._batches(splits)):
            sets = [rows_of(batch.train, i) for i in range(len(batch))]
            # The path on all rows joins the first batch, where a thread may be idle otherwise.
            extra = [] if errors else [np.arange(self.data.n_rows)]
            fits = self._paths(stack_sets(sets + extra), None, False)
            wholes += [fits.take([-1])] * len(extra)
            test = batch.test
            sums = summed_errors(self.data, test, self._predictions(test, fits))[..., 0]
            totals = np.add.reduceat(self.data.row_weights[flat_rows(test)], test.offsets[:-1])
            errors.append(sums / totals[:, None])
            is_finished &= bool((fits.endings != UNFINISHED).all())
        return Search(self.alphas, np.concatenate(errors), is_finished, self._unshifted(wholes[0]))


def lasso_learner(
    data: Dataset, alphas: Floats, settings: LassoSettings, scaling: Scaling | None, n_fits: int
) -> LassoLearner:
    """Return the learner that suits the data's shape and about this many fits."""
    is_tall = uses_moments(data, alphas, settings, scaling, n_fits)
    return (TallLassoLearner if is_tall else WideLassoLearner)(data, alphas, settings, scaling)
