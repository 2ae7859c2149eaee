"""The `moments` route: linear models that are fitted from their training rows' moments alone."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Answers, Learner, Response, Scaling, SquaredErrors
from biasvar.engine.magnitudes import check_unread_rows
from biasvar.engine.split_moments import training_and_test_moments, training_moments
from biasvar.engine.splits import Splits
from biasvar.inputs import check_finite, check_fits
from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.linear import predict_sets
from biasvar.kernels.rows import RowSets, flat_rows, select_sets
from biasvar.kernels.scaler import scaler_divisors
from biasvar.kernels.scatter import SMALLEST_VARIANCE, Moments, quadratic_forms
from biasvar.kernels.table import as_table
from biasvar.kernels.threads import single_blas_thread

# Moments that are held at a time, in values and in splits.
_BATCH_VALUES, _MIN_BATCH, _MAX_BATCH = 2**23, 10, 256
# A sum of squared errors that is a smaller share of its terms has lost too many digits.
_MIN_ERROR_SHARE = 1e-5
# Errors from moments cost the cube of the number of targets.
_FEW_TARGETS = 16


class LinearFits(NamedTuple):
    """Predictions are level + (x - centre)·coef."""

    centres: Floats  # Splits × columns.
    coefs: Floats  # Splits × models × targets × columns.
    levels: Floats  # Splits × (1 or models) × targets.
    solved: Bools  # Splits × models.


def predict_fits(data: Dataset, splits: Splits, fits: LinearFits) -> Floats:
    """Return models × test rows × targets."""
    count, n_models, k, p = fits.coefs.shape
    test, centres, coefs = splits.test, fits.centres, fits.coefs
    levels = np.repeat(fits.levels, n_models // fits.levels.shape[1], axis=1)
    is_shared = count > 1 and np.ptp(test.starts) == 0 and np.ptp(test.stops) == 0
    if is_shared:
        # All splits are tested on the same rows, so one matrix product serves them all.
        # Unlike an average, the least centre cannot be pulled away by some splits' outlier.
        centre = centres[np.abs(centres).argmin(axis=0), np.arange(p)]
        levels += (coefs @ (centre - centres)[:, None, :, None])[..., 0]
        test, centres = select_sets(test, slice(1)), centre[None]
        coefs, levels = coefs.transpose(1, 2, 0, 3), levels.transpose(1, 2, 0)
    shape = len(centres), -1
    table = as_table(data.matrix)
    values = predict_sets(table, test, centres, coefs.reshape(*shape, p), levels.reshape(shape))
    if not np.isfinite(values[0, : test.offsets[-1]].sum()):
        check_finite("X", data.matrix)
    return values.reshape(n_models, k, -1).swapaxes(1, 2)


def summed_errors(data: Dataset, sets: RowSets, predictions: Floats) -> Floats:
    """Turn models × rows × targets into Σ w (y - prediction)², as sets × models × targets."""
    rows = flat_rows(sets)
    weights = data.row_weights[rows, None]
    squares = np.where(weights, weights * (predictions - data.targets[rows]) ** 2, 0.0)
    return np.add.reduceat(squares, sets.offsets[:-1], axis=1).swapaxes(0, 1)


def standard_scales(moments: Moments, n_columns: int) -> Floats:
    """Return `StandardScaler`'s divisors for each set. A constant column is not scaled up."""
    return scaler_divisors(moments.weight[:, None], moments.mean, moments.variance)[:, :n_columns]


def check_moments_fit(size: int, copies: int) -> None:
    check_fits(
        f"The moments of a table with {size:,} rows and columns or more",
        8.0 * copies * size**2,
        "Select fewer columns, or use SGDRegressor.",
    )


def _joined(parts: list[SquaredErrors]) -> SquaredErrors:
    if len(parts) == 1:
        return parts[0]
    errors, spreads, totals = zip(*parts, strict=True)
    return SquaredErrors(np.hstack(errors), np.vstack(spreads), np.hstack(totals))


class MomentsLearner(Learner):
    """Handles the moments, the scaler, the intercept and predictions. A subclass solves."""

    route = "moments"
    lists_training_rows = False

    def __init__(
        self, data: Dataset, n_models: int, fit_intercept: bool, scaling: Scaling | None
    ) -> None:
        self.data, self.n_models, self.fit_intercept = data, n_models, fit_intercept
        self.scaling = scaling or Scaling(centre=False, scale=False)
        self.n_columns = data.matrix.shape[1]
        width = self.n_columns + data.targets.shape[1]
        self._batch = min(max(_BATCH_VALUES // width**2, _MIN_BATCH), _MAX_BATCH)
        check_moments_fit(width, 3 * self._batch)
        check_unread_rows(data)

    @abstractmethod
    def solve(self, moments: Moments, scales: Floats) -> tuple[Floats, Bools]:
        """Return `LinearFits.coefs` and `LinearFits.solved`, in the columns' original units.

        `moments` are those of (x, y) as the objective sees them: about the origin if nothing
        centres them. A penalty applies to coef × scales.
        """

    def fit_moments(self, moments: Moments) -> LinearFits:
        p = self.n_columns
        scales = standard_scales(moments, p) if self.scaling.scale else np.ones((1, p))
        is_usable = None
        if not moments.variance.min() >= SMALLEST_VARIANCE:  # Also if it is NaN.
            if not np.isfinite(moments.offset).all():
                check_finite("X", self.data.matrix)
            is_usable = (moments.weight > 0) & ~moments.has_underflow[:, :p].any(axis=1)
        if not (self.fit_intercept or self.scaling.centre):
            moments = moments.about_origin()
        coefs, solved = self.solve(moments, scales)
        mean = moments.mean
        levels = mean[:, None, p:] * self.fit_intercept
        solved = solved if is_usable is None else solved & is_usable[:, None]
        return LinearFits(mean[:, :p], coefs, levels, solved)

    def fit_splits(self, splits: Splits) -> LinearFits:
        return self.fit_moments(training_moments(self.data, splits))

    @single_blas_thread
    @np.errstate(all="ignore")
    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        predictions, solved = [], []
        for batch in splits.pieces(self._batch):
            fits = self.fit_splits(batch)
            predictions.append(predict_fits(self.data, batch, fits))
            solved.append(fits.solved)
        joined = predictions[0] if len(predictions) == 1 else np.concatenate(predictions, axis=1)
        return Answers({"predict": joined}, np.concatenate(solved).T)

    def _errors(self, fits: LinearFits, moments: Moments) -> Floats:
        """Return Σ w (y - prediction)² as splits × models × targets, or NaN where it is inexact.

        Each of the sets in `moments` serves an equal run of splits.
        """
        (count, n_models, k, p), n_sets = fits.coefs.shape, len(moments.weight)
        vectors = np.empty((count, n_models, k, p + k))
        vectors[..., :p], vectors[..., p:] = fits.coefs, -np.eye(k)
        spreads, terms = quadratic_forms(moments.scatter, vectors.reshape(n_sets, -1, p + k))
        origins = np.concatenate([fits.centres, fits.levels[:, 0]], axis=1)
        gaps = moments.shift[:, None] - origins.reshape(n_sets, -1, p + k) + moments.offset[:, None]
        biases = vectors.reshape(count, -1, p + k) @ gaps.reshape(count, -1, 1)
        errors = spreads + moments.weight[:, None] * biases.reshape(n_sets, -1) ** 2
        errors[errors < _MIN_ERROR_SHARE * terms] = np.nan
        return errors.reshape(count, n_models, k)

    def _mend_errors(
        self, errors: Floats, fits: LinearFits, sets: RowSets, most_values: float = math.inf
    ) -> None:
        """Replace NaN by the errors of real predictions, unless those would be too many values."""
        data, doubtful = self.data, np.flatnonzero(np.isnan(errors).any(axis=(1, 2)))
        sets = select_sets(sets, doubtful)
        if len(doubtful) and sets.offsets[-1] * errors[0].size <= most_values:
            fits = LinearFits._make(part[doubtful] for part in fits)
            predictions = predict_fits(data, Splits(data.n_rows, sets), fits)
            errors[doubtful] = summed_errors(data, sets, predictions)

    def _side(
        self, fits: LinearFits, moments: Moments, splits: Splits, is_train: bool
    ) -> SquaredErrors | None:
        errors = self._errors(fits, moments)
        if math.isnan(errors.max()):
            self._mend_errors(
                errors, fits, splits.train if is_train else splits.test, _BATCH_VALUES
            )
            if math.isnan(errors.max()):
                return None
        run = len(splits) // len(moments.weight)
        spreads = moments.scatter.diagonal(axis1=1, axis2=2)[:, self.n_columns :].repeat(run, 0)
        return SquaredErrors(errors.swapaxes(0, 1), spreads, moments.weight.repeat(run))

    @single_blas_thread
    @np.errstate(all="ignore")
    def squared_errors(self, splits: Splits, with_train: bool) -> list[SquaredErrors] | None:
        if self.data.targets.shape[1] > max(self.n_columns, _FEW_TARGETS):
            return None
        sides: list[list[SquaredErrors]] = [[] for _ in range(1 + with_train)]
        for batch in splits.pieces(self._batch):
            train, test = training_and_test_moments(self.data, batch)
            fits = self.fit_moments(train)
            if not fits.solved.all():
                return None
            for is_train, parts in enumerate(sides):
                part = self._side(fits, train if is_train else test, batch, bool(is_train))
                if part is None:
                    return None
                parts.append(part)
        return list(map(_joined, sides))
