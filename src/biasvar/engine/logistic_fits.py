"""Logistic regression on any sets of rows: what `fit` and the compiled route share."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from biasvar._lazy import cached_property
from biasvar.engine.class_weights import balanced_weights
from biasvar.engine.dataset import Dataset
from biasvar.inputs import memory_bytes
from biasvar.kernels import threads
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.column_scales import measure_columns
from biasvar.kernels.copying import row_major
from biasvar.kernels.design import Design, as_design
from biasvar.kernels.logistic.likelihood import Labelled
from biasvar.kernels.logistic.newton import Anchor, fit_smooth
from biasvar.kernels.logistic.proximal import fit_l1
from biasvar.kernels.logistic.search import Fits, Schedule
from biasvar.kernels.logistic.single_products import Singles, as_singles
from biasvar.kernels.offsets import MAX_OFFSET, remove_offsets
from biasvar.kernels.rows import RowSets, all_rows, flat_rows, set_sizes
from biasvar.kernels.scaler import scaler_divisors
from biasvar.kernels.table import as_table

# A Hessian that costs less than this many passes over the rows, or seconds, is used from the start.
_CHEAP_PASSES, _CHEAP_SECONDS = 12, 5e-4
_MAX_ROUND_STEPS = 50
# Likewise for one Gram matrix that all scores share, which is measured a few times.
_CHEAP_GRAM_PASSES, _GRAM_ROUNDS, _GRAM_ROUND_STEPS = 6, 4, 8
# Rows for each parameter that make a Hessian good enough to steer by.
_SAMPLED_ROWS = 40
# With an L1 penalty, more parameters than this are fitted on working sets.
_MAX_JOINT_PARAMETERS = 1200
_CHUNK_SECONDS = 1e-4
# Steps on the float32 copy of a dense X that take as long as one pass over X itself.
_SINGLE_STEPS = 2.5
_NO_SINGLES = frozen(np.empty((0, 0)), np.float32)


class LogisticSettings(NamedTuple):
    l1_ratio: float
    fit_intercept: bool
    tol: float
    max_iter: int
    class_weights: Floats | None  # One for each class, or None to balance each set's classes.


class Training(NamedTuple):
    """Sets of training rows, with what each one's fits learn from them beforehand."""

    sets: RowSets
    class_weights: Floats  # Sets × classes.
    scales: Floats  # Sets × columns. A penalty applies to coef × scale.


def as_labelled(X: Any, codes: Ints, n_scores: int, fit_intercept: bool) -> Labelled:
    """Describe a float64 C-ordered array or CSR matrix, which must be kept alive."""
    design = as_design(X)
    chunk_rows = math.ceil(_CHUNK_SECONDS / _row_seconds(X, n_scores))
    return Labelled(design, as_table(X), codes, n_scores, float(fit_intercept), chunk_rows)


def _row_seconds(X: Any, n_scores: int) -> float:
    """Guess one row's share of a pass that sums the loss and its gradient."""
    work = X.nnz / X.shape[0] * 1.5 if sparse.issparse(X) else X.shape[1] * (0.15 + 0.2 / n_scores)
    return n_scores * (8.0 + work) * 1e-9


def _hessian_seconds(X: Any, n_rows: float, n_scores: int) -> float:
    n, p = X.shape
    work = (X.nnz / n + 2) ** 2 if sparse.issparse(X) else p * (0.8 + 0.03 * p)
    size, n_pairs = n_scores * (p + 1), max(1, n_scores * (n_scores - 1) // 2)
    return (n_pairs * n_rows * (10.0 + work) + size**2 * (6.0 + 0.012 * size)) * 1e-9


def _stride(passes: float, n_rows: float, size: int) -> int:
    """Return one in how many rows to sample, for a Hessian that costs about one pass."""
    return max(int(min(passes, n_rows / (_SAMPLED_ROWS * size))), 1)


class LogisticSolver:
    """Fits on one data set. Parameters are scores × (columns, then the intercept).

    They apply to `matrix`, which is X less `shift`.
    """

    def __init__(self, data: Dataset, settings: LogisticSettings, is_scaled: bool = False) -> None:
        self.data, self.settings, self.is_scaled = data, settings, is_scaled
        self.n_classes = data.n_classes
        self.n_scores = 1 if self.n_classes == 2 else self.n_classes
        X, self.shift = data.matrix, np.zeros(data.matrix.shape[1])
        if settings.fit_intercept:
            # Working sets treat the intercept as a column, which others should not resemble.
            limit = 0.0 if settings.l1_ratio > 0.0 and X.shape[1] > 50 else MAX_OFFSET
            X, self.shift = remove_offsets(X, data.weights, limit)
        self.matrix = X if sparse.issparse(X) else row_major(X)
        self.labelled = as_labelled(self.matrix, data.codes, self.n_scores, settings.fit_intercept)
        self.shape = (self.n_scores, X.shape[1] + 1)
        self.size = math.prod(self.shape)
        self._row_seconds = _row_seconds(self.matrix, self.n_scores)
        self.all_rows = all_rows(data.n_rows)

    @cached_property
    def _transposed(self) -> Design:
        X, bias = self.matrix, np.full((1, self.data.n_rows), self.labelled.bias)
        if isinstance(X, np.ndarray):
            return as_design(np.vstack([X.T, bias]))
        return as_design(sparse.vstack([X.T.tocsr(), sparse.csr_array(bias)], "csr"))

    @cached_property
    def _singles(self) -> Singles:
        is_too_large = self.matrix.nbytes > 0.25 * memory_bytes()
        return _NO_SINGLES if is_too_large else as_singles(self.matrix, self.labelled.bias)

    @cached_property
    def _all_class_totals(self) -> Floats:
        return np.bincount(self.data.codes, self.data.weights, self.n_classes)[None].astype(float)

    def class_totals(self, sets: RowSets) -> Floats:
        """Return each set's total sample weight in each class."""
        if sets is self.all_rows:
            return self._all_class_totals
        rows, count = flat_rows(sets), len(sets.starts)
        places = self.data.codes[rows]
        if count > 1:
            places += np.repeat(np.arange(count) * self.n_classes, set_sizes(sets))
        weights = None if self.data.weights is None else self.data.weights[rows]
        return np.bincount(places, weights, count * self.n_classes).reshape(count, -1).astype(float)

    def training(self, sets: RowSets) -> Training:
        count, class_weights = len(sets.starts), self.settings.class_weights
        if class_weights is None:
            class_weights = balanced_weights(self.class_totals(sets))
        means, scales = np.ones((2, count, self.shape[1] - 1))
        if self.is_scaled:
            arguments = (self.labelled.X, sets, self.data.row_weights, means, scales)
            seconds = sets.offsets[-1] * _row_seconds(self.matrix, 2)
            threads.run(measure_columns, *arguments, seconds=seconds, uses_blas=False)
            # A scaler judges whether a column is constant by its mean before the shift.
            scales = scaler_divisors(set_sizes(sets)[:, None], means + self.shift, scales**-2)
        class_weights = frozen(np.zeros((count, self.n_classes)) + class_weights)
        return Training(sets, class_weights, scales)

    def cold_starts(self, training: Training) -> Floats:
        """Return each set's best model that ignores X."""
        starts = np.zeros((len(training.scales), *self.shape))
        if self.settings.fit_intercept:
            totals = self.class_totals(training.sets) * training.class_weights
            logs = np.log(np.maximum(totals, 1e-16 * totals.max(axis=1, keepdims=True)))
            starts[..., -1] = logs[:, -self.n_scores :] - logs[:, :1]
        return starts

    def _hessian_passes(self, n_rows: float, n_scores: int) -> float:
        """Return the cost of a Hessian for this many scores, in passes over the rows."""
        if 40.0 * (n_scores * self.shape[1]) ** 2 > 0.25 * memory_bytes():
            return math.inf
        seconds = _hessian_seconds(self.matrix, n_rows, n_scores)
        one_pass = n_rows * self._row_seconds + self.size * 2e-8
        is_slight = seconds <= _CHEAP_SECONDS and n_scores == self.n_scores
        return min(seconds / one_pass, 4.0) if is_slight else seconds / one_pass

    def is_newton(self, C: float, n_rows: float) -> bool:
        """Return whether fits on this many rows use whole Hessians from their first step."""
        if self.settings.l1_ratio > 0.0 and math.inf > C:
            most = max(n_rows / 10 if sparse.issparse(self.matrix) else n_rows, 200)
            is_wide = self.shape[1] > most and self.n_scores == 1
            return self.size <= _MAX_JOINT_PARAMETERS and not is_wide
        return self._hessian_passes(n_rows, self.n_scores) <= _CHEAP_PASSES

    def _schedule(self, C: float, n_rows: float, is_warm: bool, rough_tol: float) -> Schedule:
        tol, max_iter = max(self.settings.tol, rough_tol), self.settings.max_iter
        passes, is_newton = self._hessian_passes(n_rows, self.n_scores), self.is_newton(C, n_rows)
        is_rough, is_guarded = rough_tol > 0, is_warm and is_newton
        # A sample of the rows can show neither separation nor that a minimum is the only one.
        may_sample = is_rough or (math.isfinite(C) and not is_guarded)
        stride = _stride(passes, n_rows, self.size) if may_sample else 1
        passes /= stride
        steps = int(min(max(passes, 2 + (stride > 1)), _MAX_ROUND_STEPS))
        if math.isinf(C) and is_newton:
            steps = min(steps, 3)  # Separation shows from one short round to the next.
        cheap = (0, 0, 0) if is_newton else self._cheap_rounds(n_rows, passes, may_sample)
        return Schedule(tol, max_iter, *cheap, steps, stride, is_rough, is_guarded)

    def _cheap_rounds(self, n_rows: float, passes: float, may_sample: bool) -> tuple[int, int, int]:
        """Plan rounds that last about as long as a Hessian would. See `Schedule`."""
        gram_passes = self._hessian_passes(n_rows, 1)
        gram_stride = _stride(gram_passes, n_rows, self.shape[1]) if may_sample else 1
        has_gram = self.n_scores > 1 and gram_passes / gram_stride <= _CHEAP_GRAM_PASSES
        passes *= 1.0 if sparse.issparse(self.matrix) else _SINGLE_STEPS
        steps = max(passes / _GRAM_ROUNDS, _GRAM_ROUND_STEPS) if has_gram else passes
        steps = int(min(max(steps, 2), _MAX_ROUND_STEPS))
        rounds = max(round(min(passes / steps, self.settings.max_iter)), 1)
        return rounds, steps, gram_stride * has_gram

    def _anchor(self, parts: RowSets | None) -> Anchor:
        count, size = 0 if parts is None else len(parts.starts) + 1, self.size
        bends = np.empty((self.data.n_rows if count else 0, self.n_scores))
        sums, hessians = np.zeros((count, size + 1)), np.zeros((count, size, size))
        return Anchor(parts or self.all_rows, bends, sums, hessians)

    def fit(
        self,
        training: Training,
        C: float,
        starts: Floats,
        *,
        is_warm: bool = False,
        parts: RowSets | None = None,
        rough_tol: float = 0.0,
    ) -> tuple[Floats, Ints, Ints]:
        """Return each set's parameters, number of rounds, and ending.

        With `is_warm`, a fit in which its start could show ends as AMBIGUOUS. `parts` says that all
        starts are alike and that set i is all the parts but part i, so that each is summed once.
        A `rough_tol` above 0 asks for no more than a start for other fits.
        """
        sets, count, ratio = training.sets, len(starts), self.settings.l1_ratio
        penalties = np.zeros((2, count, *self.shape))
        penalties[0, ..., :-1] = (ratio / C) * training.scales[:, None]
        penalties[1, ..., :-1] = ((1.0 - ratio) / C) * training.scales[:, None] ** 2
        l1, l2 = frozen(penalties.reshape(2, count, -1))
        thetas, (rounds, endings) = starts.copy(), np.zeros((2, count), np.int64)
        weights, class_weights = self.data.row_weights, training.class_weights
        fits = Fits(
            sets, weights, class_weights, l1, l2, thetas.reshape(count, -1), rounds, endings
        )
        n_rows = int(sets.offsets[-1]) / count
        schedule = self._schedule(C, n_rows, is_warm, rough_tol)
        # A guess on the high side, so that a fit that turns out long can be interrupted.
        is_newton = self.is_newton(C, n_rows)
        seconds = (25 if is_newton else 500) * count * n_rows * self._row_seconds
        if ratio / C > 0.0:
            XT = None if is_newton else self._transposed
            threads.run(fit_l1, self.labelled, XT, fits, schedule, seconds=seconds)
        else:
            anchor = self._anchor(parts if schedule.is_guarded else None)
            singles = None
            if not sparse.issparse(self.matrix):
                singles = _NO_SINGLES if is_newton else self._singles
            threads.run(fit_smooth, self.labelled, singles, fits, schedule, anchor, seconds=seconds)
        if self.n_scores > 1:
            # Adding the same to all scores changes no probability, so only L1 can prefer a shift.
            free = slice(-1 if ratio / C > 0.0 else 0, None)
            thetas[..., free] -= thetas[..., free].mean(axis=1, keepdims=True)
        return thetas, rounds, endings

    def unshifted(self, theta: Floats) -> tuple[Floats, Floats]:
        """Return the coefficients and intercepts for X itself."""
        return theta[:, :-1].copy(), theta[:, -1] - (theta[:, :-1] * self.shift).sum(axis=1)
