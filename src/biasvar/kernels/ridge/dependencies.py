"""Columns that depend on the others, or nearly do, found far sooner than QR finds them.

Moments cannot tell the two kinds apart, but they give each such column's regression on the rest.
One more pass over X measures what that leaves, to the precision of X itself.
"""

import numpy as np
from scipy.linalg import lapack

from biasvar._lazy import cached_property
from biasvar.kernels.arrays import Floats
from biasvar.kernels.ridge.cholesky import MAX_CONDITION, solve_ridge
from biasvar.kernels.ridge.orthogonal import upper_factor
from biasvar.kernels.ridge.precision import Precision
from biasvar.kernels.ridge.reweighted import Reweighted
from biasvar.kernels.scatter import Moments
from biasvar.kernels.table import Table

# A column is tied when the free ones leave less than this share of its variance.
_TIED_SHARE = 1e-5
# What moments show to be more than this share is no exact dependency.
_VISIBLE_SHARE = 1e-10
# Up to this condition number, the remainders' own moments give a factor that refinement can use.
_MAX_REMAINDER_CONDITION = 1e8
# Nearer than this to dependence, it is left to QR to decide the rank.
_MIN_REMAINDER = 1e-9


class TiedColumns:
    """The columns that vary, split into well-conditioned free ones and those tied to them."""

    def __init__(self, X: Table, weights: Floats, moments: Moments, has_intercept: bool) -> None:
        self._X, self._weights, self._moments = X, weights, moments
        self._has_intercept, p = has_intercept, X.n_columns
        columns = np.flatnonzero(~moments.is_constant[0, :p] & ~moments.has_underflow[0, :p])
        self._is_split = False
        if len(columns) < 2:
            return
        scatter = moments.scatter[0, columns].take(columns, axis=1)
        lengths = np.sqrt(scatter.diagonal())
        upper, order, rank, _ = lapack.dpstrf((scatter / lengths / lengths[:, None]).T, _TIED_SHARE)
        self._upper = np.triu(upper[:rank])
        self._inverse = lapack.dtrtri(self._upper[:, :rank])[0]
        self._sensitivity = np.sqrt(np.vecdot(self._inverse, self._inverse))
        self._is_split = rank < len(columns) and self._sensitivity.max() ** 2 <= MAX_CONDITION
        self._free, self._tied = np.split(columns[order - 1], [rank])
        self._free_lengths, self._tied_lengths = np.split(lengths[order - 1], [rank])

    def _directions(self, mix: Floats) -> Floats:
        """Return rows that take each tied column less a mix of free ones, all at unit length."""
        rows = np.zeros((len(self._tied), self._X.n_columns + 1))
        rows[:, self._free] = -mix.T / self._free_lengths
        rows[np.arange(len(rows)), self._tied] = 1.0 / self._tied_lengths
        return rows

    @cached_property
    def _regression(self) -> tuple[Floats, Floats]:
        """The mix of free columns that is nearest each tied one, and the remainders' scatter."""
        moments, p = self._moments, self._X.n_columns
        mix = self._inverse @ self._upper[:, len(self._free) :]
        rows = self._directions(mix)
        products = Reweighted(self._X, moments.mean[0, :p], self._weights[None])
        images = products.gram_times(rows[None])[0]
        # What the free columns and the intercept still explain is the moments' own rounding.
        explained = (images[:, self._free] / self._free_lengths) @ self._inverse
        remainders = images @ rows.T - explained @ explained.T
        remainders -= self._has_intercept * np.outer(images[:, p], images[:, p]) / moments.weight
        return mix + self._inverse @ explained.T, remainders

    def null_directions(self, precision: Precision) -> Floats:
        """Return rows v with Xv = 0, if every tied column gives one, and otherwise none."""
        none = np.empty((0, self._X.n_columns))
        if not self._is_split:
            return none
        if np.square(self._upper[:, len(self._free) :]).sum(axis=0).min() < 1.0 - _VISIBLE_SHARE:
            return none
        mix, remainders = self._regression
        scales = precision.scales(self._tied_lengths, self._tied)
        limits = precision.tolerance * scales / self._tied_lengths
        if not (np.abs(remainders.diagonal()) <= limits**2).all():
            return none
        return self._directions(precision.without_noise(mix, self._sensitivity))[:, :-1]

    def rough_factor(self) -> Floats | None:
        """Return R with RᵀR near XᵀX in every direction, if no column is dependent or constant."""
        p = self._X.n_columns
        if not self._is_split or len(self._free) + len(self._tied) < p:
            return None
        (mix, remainders), rank = self._regression, len(self._free)
        if not remainders.diagonal().min() > _MIN_REMAINDER**2:
            return None
        solved = solve_ridge(remainders[None], np.zeros((1, 1, p - rank)))
        if not solved.conditions.item() <= _MAX_REMAINDER_CONDITION:
            return None
        factor, free_upper = np.zeros((p, p)), self._upper[:, :rank]
        factor[:rank, self._free] = free_upper * self._free_lengths
        factor[:rank, self._tied] = free_upper @ mix * self._tied_lengths
        factor[rank:, self._tied] = np.linalg.cholesky(remainders).T * self._tied_lengths
        return upper_factor(factor)
