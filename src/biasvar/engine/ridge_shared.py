"""What ridge's learners for tall and for wide tables share."""

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Answers
from biasvar.engine.splits import Splits
from biasvar.inputs import check_finite
from biasvar.kernels.arrays import Floats
from biasvar.kernels.offsets import MAX_OFFSET
from biasvar.kernels.ridge.leave_one_out import leave_one_out
from biasvar.kernels.ridge.problem import NotFiniteError, RidgeProblem
from biasvar.kernels.rows import flat_rows, set_sizes
from biasvar.kernels.scatter import is_flat

# Leave-one-out answers are held whole up to this many values.
MAX_LEFT_OUT_VALUES = 2**28


def training_weights(data: Dataset, splits: Splits) -> Floats:
    """Return splits × rows: each row's weight, times how often the split trains on it."""
    sets = splits.listed_train or splits.test
    cells = np.repeat(np.arange(len(splits)) * data.n_rows, set_sizes(sets)) + flat_rows(sets)
    counts = np.bincount(cells, minlength=len(splits) * data.n_rows).reshape(len(splits), -1)
    return (counts if splits.listed_train else counts == 0) * data.row_weights


def centring_noise(
    totals: Floats, means: Floats, variances: Floats, alphas: Floats, cutoff: float | None
) -> Floats:
    """Return sets × fits: the mean that a scaler's rounding leaves, in ε times the column's spread.

    A model with no intercept fits y's level with that remainder, which no route can reproduce. The
    result is infinite where the remainder could pass for a column of its own.
    """
    flat = is_flat(means, variances)
    ratios = np.where(flat, 0.0, np.abs(means) / np.sqrt(variances)).max(axis=1, keepdims=True)
    # Only a penalty, or a cutoff, holds back the coefficient of what is left of a constant.
    pulls = totals[:, None] * np.abs(means * flat).max(axis=1, keepdims=True)
    is_loose = (pulls > 0) & ((alphas > 0) | (cutoff is None))
    noise = 1.0 + ratios + np.where(is_loose, pulls / alphas, 0.0)
    return np.where(ratios > MAX_OFFSET, np.inf, noise)


def left_out_answers(problem: RidgeProblem, alphas: Floats) -> Answers | None:
    if problem.y.size * len(alphas) > MAX_LEFT_OUT_VALUES:
        return None
    try:
        _, predictions, solved = leave_one_out(problem, alphas, keep=True)
    except NotFiniteError:
        check_finite("X", problem.X)
        return None
    return Answers({"predict": predictions.swapaxes(1, 2)}, np.tile(solved, (len(alphas), 1)))
