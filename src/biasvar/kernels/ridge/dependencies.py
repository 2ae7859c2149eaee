"""Finds exact dependencies among columns from their moments, far sooner than QR does."""

import numpy as np
from scipy.linalg import lapack

from biasvar.kernels.arrays import Floats
from biasvar.kernels.ridge.cholesky import MAX_CONDITION, ROUNDING, is_constant
from biasvar.kernels.ridge.orthogonal import RANK_TOLERANCE, without_noise
from biasvar.kernels.ridge.reweighted import Reweighted
from biasvar.kernels.scatter import Moments
from biasvar.kernels.table import Table

# Moments suggest that a column is dependent when the others leave this share of its variance.
_SUSPECT_SHARE = 1e-12


def evident_dependencies(
    X: Table, weights: Floats, moments: Moments, has_intercept: bool
) -> Floats:
    """Return rows v with Xv = 0 that span all such directions, apart from constant columns.

    Moments cannot tell a dependent column from one that is nearly so, so a pass over X confirms
    each. There are none if one fails, or if the other columns are too ill-conditioned to tell.
    """
    p = X.n_columns
    none = np.empty((0, p))
    columns = np.flatnonzero(~is_constant(moments)[0, :p] & ~moments.has_underflow[0, :p])
    if len(columns) < 2:
        return none
    scatter = moments.scatter[0, columns].take(columns, axis=1)
    lengths = np.sqrt(scatter.diagonal())
    scaled = scatter / lengths / lengths[:, None]
    upper, order, rank, _ = lapack.dpstrf(scaled.T, tol=_SUSPECT_SHARE)
    inverse = np.triu(lapack.dtrtri(upper[:rank, :rank])[0])
    sensitivity = np.sqrt(np.vecdot(inverse, inverse))
    if rank == len(columns) or not sensitivity.max() ** 2 <= MAX_CONDITION:
        return none
    columns, lengths = columns[order - 1], lengths[order - 1]
    free, tied = columns[:rank], columns[rank:]

    def directions(mix: Floats) -> Floats:
        rows = np.zeros((len(tied), p + 1))
        rows[:, free], rows[np.arange(len(tied)), tied] = (
            -mix.T / lengths[:rank],
            1 / lengths[rank:],
        )
        return rows

    mix, centre = inverse @ upper[:rank, rank:], moments.mean[0, :p]
    suspects = directions(mix)
    images = Reweighted(X, centre, weights[None]).gram_times(suspects[None])[0]
    # What the free columns and the intercept explain of Xv is the moments' own rounding.
    explained = (images[:, free] / lengths[:rank]) @ inverse
    left = np.vecdot(images, suspects) - np.vecdot(explained, explained)
    left -= has_intercept * images[:, p] ** 2 / moments.weight
    noise = ROUNDING * np.abs(centre[tied]) * np.sqrt(moments.weight) / lengths[rank:]
    if not (np.abs(left) <= np.maximum(noise, RANK_TOLERANCE) ** 2).all():
        return none
    return directions(without_noise(mix + inverse @ explained.T, sensitivity))[:, :p]
