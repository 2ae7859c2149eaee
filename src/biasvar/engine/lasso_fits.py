"""Elastic-net fits at several penalties: what `fit`, `LassoCV` and the learners share."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from biasvar.engine.dataset import Dataset
from biasvar.kernels import threads
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.copying import row_major
from biasvar.kernels.design import as_design
from biasvar.kernels.lasso.coordinate import AMBIGUOUS, EXACT, UNFINISHED
from biasvar.kernels.lasso.paths import Path, PathFits, fit_from_moments
from biasvar.kernels.lasso.wide_paths import WideData, fit_from_columns
from biasvar.kernels.offsets import remove_offsets
from biasvar.kernels.rows import RowSets, select_sets
from biasvar.kernels.scatter import Moments

# With fewer sweeps allowed, a warm start could finish where `fit` would not.
_MIN_WARM_SWEEPS = 100

# Fills in the fits of the chosen sets.
Solve = Callable[[Ints | slice, Path, PathFits], None]


class LassoSettings(NamedTuple):
    l1_ratio: float
    fit_intercept: bool
    positive: bool
    tol: float
    max_iter: int


def _run(
    solve: Solve, chosen: Any, alphas: Floats, settings: LassoSettings, starts: Floats, follow: bool
) -> PathFits:
    shape = starts.shape[:3]
    fits = PathFits(
        starts,
        np.zeros(shape),
        np.zeros(shape),
        np.zeros(shape, np.int64),
        np.full(shape, UNFINISHED),
    )
    l1_ratio, _, positive, tol, max_iter = settings
    solve(chosen, Path(frozen(alphas), l1_ratio, positive, tol, max_iter, follow), fits)
    return fits


def fit_penalties(
    solve: Solve,
    shape: tuple[int, int, int],
    alphas: Floats,
    settings: LassoSettings,
    starts: Floats | None = None,
    *,
    as_if_alone: bool = False,
) -> PathFits:
    """Fit sets × targets × columns at each penalty, from `starts` or else along a path.

    With `as_if_alone`, a fit that could depend on its start is repeated from zero.
    """
    order = np.argsort(-alphas, kind="stable")
    coefs = np.zeros((shape[0], len(alphas), *shape[1:]))
    may_warm = not as_if_alone or settings.max_iter >= _MIN_WARM_SWEEPS
    if starts is not None and may_warm:
        coefs[:] = starts[order]
    fits = _run(solve, slice(None), alphas[order], settings, coefs, starts is None and may_warm)
    if as_if_alone and may_warm:
        # A path starts from the set's own rows, but other starts may have seen its test rows.
        is_doubtful = fits.endings[:, 1:] == AMBIGUOUS if starts is None else fits.endings != EXACT
        again = np.flatnonzero(is_doubtful.any(axis=(1, 2)))
        if len(again):
            afresh = _run(solve, again, alphas[order], settings, np.zeros_like(coefs[again]), False)
            for part, values in zip(fits, afresh, strict=True):
                part[again] = values
    is_in_order = (alphas[1:] <= alphas[:-1]).all()
    return fits if is_in_order else fits.take(np.s_[:, order.argsort()])


def moment_solver(moments: Moments, scales: Floats) -> Solve:
    """Return the solver for sets with these moments of (x, y). `scales` may be one row for all."""
    p = scales.shape[1]
    scales = np.where(moments.is_constant[:, :p], 0.0, scales)

    def solve(chosen: Ints | slice, path: Path, out: PathFits) -> None:
        inputs = (frozen(part[chosen]) for part in (moments.scatter, moments.weight, scales))
        seconds = out.gaps.size * (2e-6 + p * p * (8 + 0.1 * p) * 1e-9)
        threads.run(fit_from_moments, *inputs, path, out, seconds=seconds)

    return solve


class Columns:
    """A data set stored column by column, for working sets. Fits apply to X less `shift`."""

    def __init__(self, data: Dataset, fit_intercept: bool, is_scaled: bool) -> None:
        self.shift: Floats
        X, p = data.matrix, data.matrix.shape[1]
        X, self.shift = remove_offsets(X, data.weights) if fit_intercept else (X, np.zeros(p))
        self.transposed = X.T.tocsr() if sparse.issparse(X) else row_major(X.T)
        design = as_design(self.transposed)
        self._data = WideData(design, data.targets, data.row_weights, fit_intercept, is_scaled)

    def solver(self, sets: RowSets) -> Solve:
        """Return the solver for these sets of rows."""

        def solve(chosen: Ints | slice, path: Path, out: PathFits) -> None:
            seconds = (out.gaps.size + 200) * len(self._data.XT.values) * 2e-9
            own = select_sets(sets, chosen)
            threads.run(fit_from_columns, self._data, own, path, out, seconds=seconds)

        return solve
