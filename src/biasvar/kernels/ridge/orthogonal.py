"""The orthogonal factorisation that takes over when moments would lose too many digits."""

from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse

from biasvar.kernels.arrays import Floats
from biasvar.kernels.ridge.cholesky import ROUNDING

# A column is dependent when the others explain all but this share of it.
RANK_TOLERANCE = 1e-13
_BLOCK_VALUES = 2**17


class Whitener(NamedTuple):
    """Coordinates z = basis (x - centre) in which the penalised system is the identity."""

    basis: Floats  # Coordinates × columns.
    condition: float  # Of X with columns of unit length: the root of the moments' condition.
    is_triangular: bool  # True if it comes from moments, by Cholesky's method.


def upper_factor(matrix: Floats) -> Floats:
    rows, columns = matrix.shape
    # The recursive routine runs at the speed of matrix products, even on a tall block.
    packed = linalg.lapack.dgeqrt(min(32, rows, columns), matrix)[0]
    return np.triu(packed[:columns])


@singledispatch
def triangular_factor(X: Any, weights: Floats, centre: Floats | None) -> Floats:
    """Return R from the QR factorisation of √w (1, X - centre), or of √w X with no centre."""
    n, p = X.shape
    factor = np.empty((0, p + (centre is not None)))
    step = max(4 * p, _BLOCK_VALUES // p)
    for start in range(0, n, step):
        block = X[start : start + step]
        block = np.asarray(block.toarray() if sparse.issparse(block) else block, np.float64)
        if centre is not None:
            # The column of ones absorbs the rounding of the centre.
            block = np.column_stack([np.ones(len(block)), block - centre])
        if len(weights):
            block = block * np.sqrt(weights[start : start + step, None])
        factor = upper_factor(np.vstack([factor, block]))
    return factor


class Factorisation:
    """X's columns, split into independent ones and the combinations of them that give the rest."""

    def __init__(self, factor: Floats, magnitudes: Floats) -> None:
        """`magnitudes` is the length that each column lost in centring, which sets its noise."""
        scales = np.maximum(linalg.norm(factor, axis=0), magnitudes * ROUNDING / RANK_TOLERANCE)
        scales[scales == 0] = 1.0
        upper, order = linalg.qr(factor / scales, mode="r", pivoting=True, check_finite=False)
        self.rank = rank = int((np.abs(upper.diagonal()) > RANK_TOLERANCE).sum())
        inverse = linalg.solve_triangular(upper[:rank, :rank], np.eye(rank), check_finite=False)
        sensitivity = linalg.norm(inverse, axis=1)
        mix = inverse @ upper[:rank, rank:]
        # Rounding noise here would tie together columns whose units are far apart.
        mix[np.abs(mix) < ROUNDING * 10 * sensitivity[:, None]] = 0.0
        self._mix = mix * scales[order[rank:]] / scales[order[:rank], None]
        self._factor, self._places = factor, order.argsort()
        self.condition = float(sensitivity.max(initial=1.0))

    def null_directions(self) -> Floats:
        """Return rows v with Xv = 0 that span all such directions."""
        return np.hstack([-self._mix.T, np.eye(self._mix.shape[1])])[:, self._places]

    def whitener(self, alpha: float) -> Whitener:
        """Return coordinates that span only X's rows, so that solutions have the least norm."""
        if self.rank == 0:
            return Whitener(np.zeros((1, len(self._places))), 1.0, False)
        q, r = linalg.qr(np.vstack([np.eye(self.rank), self._mix.T]), mode="economic")
        span = linalg.solve_triangular(r, q.T)[:, self._places].T
        upper = upper_factor(np.vstack([self._factor @ span, np.sqrt(alpha) * span]))
        return Whitener(linalg.solve_triangular(upper, span.T, trans="T"), self.condition, False)
