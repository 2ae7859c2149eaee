"""Copies of float32 rows, standardised to the last bit as `StandardScaler` would do it.

Rounding to float32 hides the order in which the mean and the variance were summed.
"""

import numpy as np

from biasvar.kernels import threads
from biasvar.kernels.arrays import Ints, frozen
from biasvar.kernels.column_scales import column_moments
from biasvar.kernels.compiling import exact_helper, kernel
from biasvar.kernels.design import Design
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.rows import RowSets, rows_of
from biasvar.kernels.scaler import scaler_divisors


@exact_helper
def _scale_set(
    index: int,
    X: np.ndarray,
    sets: RowSets,
    n_fitted: Ints,
    centre: bool,
    scale: bool,
    out: np.ndarray,
) -> None:
    rows, count, width = rows_of(sets, index), n_fitted[index], X.shape[1]
    own = out[sets.offsets[index] : sets.offsets[index + 1]]
    design = Design(X.reshape(-1), None, None, width)
    mean, variance, _ = column_moments(design, rows[:count], np.empty(0))
    shift, divisor = np.empty(width, np.float32), np.empty(width, np.float32)
    for column in range(width):
        spread = scaler_divisors(count, mean[column], variance[column])
        shift[column], divisor[column] = mean[column] if centre else 0.0, spread if scale else 1.0
    for place in range(len(rows)):
        row = np.uint64(rows[place])
        for column in range(width):
            own[place, column] = (X[row, column] - shift[column]) / divisor[column]


@kernel
def _scale_sets(
    team: Team,
    X: np.ndarray,
    sets: RowSets,
    n_fitted: Ints,
    centre: bool,
    scale: bool,
    out: np.ndarray,
) -> None:
    for_each(team, _scale_set, len(n_fitted), (X, sets, n_fitted, centre, scale, out))


def scaled_copies(
    X: np.ndarray, sets: RowSets, n_fitted: Ints, *, centre: bool, scale: bool
) -> np.ndarray:
    """Return the rows of each set in turn, scaled by a scaler fitted on its first `n_fitted`."""
    out = np.empty((sets.offsets[-1], X.shape[1]), np.float32)
    arguments = frozen(X, np.float32), sets, frozen(n_fitted, np.int64), bool(centre), bool(scale)
    threads.run(_scale_sets, *arguments, out, seconds=2e-9 * out.size)
    return out
