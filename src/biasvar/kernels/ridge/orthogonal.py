"""The orthogonal factorisation that takes over when moments would lose too many digits."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import blas, lapack

from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.ridge.precision import Precision
from biasvar.kernels.scatter import SMALLEST_VARIANCE

_BLOCK_VALUES = 2**17
# Beyond this condition number of the other columns, no gap sets float32's rounding apart from data,
# as among high powers. Each set of rows would then drop different columns.
_MAX_SINGLE_CONDITION = 1e4


class Whitener(NamedTuple):
    """Coordinates z = basis (x - centre) in which the penalised system is the identity."""

    basis: Floats  # Coordinates × columns.
    condition: float  # Of X with columns of unit length: the root of the moments' condition.
    is_triangular: bool  # True if it comes from moments, by Cholesky's method.


def upper_factor(matrix: Floats) -> Floats:
    """Return R from the QR factorisation of a matrix, which may be overwritten."""
    rows, columns = matrix.shape
    # The recursive routine runs at the speed of matrix products, even on a tall block.
    packed = lapack.dgeqrt(min(max(8, columns // 8), 32, rows, columns), matrix, overwrite_a=True)[
        0
    ]
    return np.triu(packed[:columns])


@singledispatch
def triangular_factor(X: Any, weights: Floats, centre: Floats | None) -> Floats:
    """Return R from the QR factorisation of √w (1, X - centre), or of √w X with no centre."""
    n, p = X.shape
    ones = int(centre is not None)
    factor, step = np.empty((0, p + ones)), max(4 * p, _BLOCK_VALUES // p)
    for start in range(0, n, step):
        rows = X[start : start + step]
        rows = rows.toarray() if sparse.issparse(rows) else rows
        stacked = np.empty((len(factor) + len(rows), p + ones), order="F")
        stacked[: len(factor)], block = factor, stacked[len(factor) :]
        # The column of ones absorbs the rounding of the centre.
        block[:, :ones], block[:, ones:] = 1.0, rows
        if centre is not None:
            block[:, 1:] -= centre
        if len(weights):
            block *= np.sqrt(weights[start : start + step, None])
        factor = upper_factor(stacked)
    return factor


def _inverse(upper: Floats) -> Floats:
    return lapack.dtrtri(upper)[0] if len(upper) else upper


def _reveal_rank(factor: Floats, tolerance: float) -> tuple[Floats, Ints, int, Floats]:
    """Return a factor with independent columns first, their order and number, and its inverse."""
    n, p = factor.shape
    if n == p and np.abs(factor.diagonal()).min() > tolerance:
        inverse = _inverse(factor)
        # A row of the inverse is 1 / its column's distance from the others. Pivoting is slow.
        if np.vecdot(inverse, inverse).max() * tolerance**2 < 1.0:
            return factor, np.arange(p), p, inverse
    if n == 0:
        return factor, np.arange(p), 0, np.empty((0, 0))
    packed, order, *_ = lapack.dgeqp3(factor, lwork=35 * (p + 1))
    upper = np.triu(packed)
    rank = int((np.abs(upper.diagonal()) > tolerance).sum())
    return upper, order - 1, rank, _inverse(upper[:rank, :rank])


class Factorisation:
    """X's columns, split into independent ones and the combinations of them that give the rest."""

    def __init__(self, factor: Floats, precision: Precision) -> None:
        squares = np.einsum("ij,ij->j", factor, factor)
        self.has_underflow: Bools = factor.any(axis=0) & (squares < SMALLEST_VARIANCE)
        self._factor = factor
        self._split(np.sqrt(squares), precision)
        if precision.is_single and self.condition > _MAX_SINGLE_CONDITION:
            self._split(np.sqrt(squares), precision._replace(is_single=False))

    def _split(self, lengths: Floats, precision: Precision) -> None:
        factor, scales = self._factor, precision.scales(lengths)
        scales[scales == 0] = 1.0
        upper, order, self.rank, inverse = _reveal_rank(factor / scales, precision.tolerance)
        rank, sensitivity = self.rank, np.sqrt(np.vecdot(inverse, inverse))
        mix = precision.without_noise(inverse @ upper[:rank, rank:], sensitivity)
        self._mix = mix * scales[order[rank:]] / scales[order[:rank], None]
        self._places = order.argsort()
        excess = np.maximum(lengths / scales, 1.0)[order[:rank]]
        self.condition = float((sensitivity * excess).max(initial=1.0))

    def null_directions(self) -> Floats:
        """Return rows v with Xv = 0 that span all such directions."""
        return np.hstack([-self._mix.T, np.eye(self._mix.shape[1])])[:, self._places]

    def whitener(self, alpha: float) -> Whitener:
        """Return coordinates that span only X's rows, so that solutions have the least norm."""
        if self.rank == 0:
            return Whitener(np.zeros((1, len(self._places))), 1.0, False)
        if self._mix.size == 0:
            span, image = np.eye(self.rank), self._factor
        else:
            spanning = np.vstack([np.eye(self.rank), self._mix.T])
            q, r = linalg.qr(spanning, mode="economic", check_finite=False)
            span = blas.dtrsm(1.0, r, q.T)[:, self._places].T
            image = self._factor @ span
        upper = upper_factor(np.vstack([image, np.sqrt(alpha) * span]) if alpha else image.copy())
        return Whitener(blas.dtrsm(1.0, upper, span.T, trans_a=True), self.condition, False)
