"""Chooses between the lasso's two methods: descent on moments, or on working sets of columns."""

import numpy as np
from scipy import sparse

from biasvar.engine.dataset import Dataset
from biasvar.engine.lasso_fits import LassoSettings
from biasvar.engine.learner import Scaling
from biasvar.kernels.arrays import Floats
from biasvar.kernels.threads import single_blas_thread

_FEW_COLUMNS, _MOST_COLUMNS = 64, 2500
# Working sets win on a broad table if no more than this share of its columns is in the running.
_SELECTIVE_SHARE = 0.2


@single_blas_thread
@np.errstate(all="ignore")
def _contending_share(X: np.ndarray, y: Floats, threshold: float, is_scaled: bool) -> float:
    """Guess the share of columns that pull on y harder than the penalty holds them back."""
    n, residuals = len(X), (y - y.mean()).astype(X.dtype)
    units = X[:: n // 64 + 1].std(axis=0) if is_scaled else 1.0
    # A factor that the columns share would make them all pull. One power step finds it.
    factor = X[:, :: X.shape[1] // 8].sum(axis=1)
    factor = X @ np.nan_to_num((factor - factor.mean()) @ X / units**2, posinf=0.0, neginf=0.0)
    factor -= factor.mean()
    pulls = (residuals - factor * (factor @ residuals) / (factor @ factor)) @ X
    return float(np.mean(~(np.abs(pulls) <= n * threshold * units)))


def uses_moments(
    data: Dataset, alphas: Floats, settings: LassoSettings, scaling: Scaling | None, n_fits: int
) -> bool:
    """Return whether all of XᵀX is cheaper, for this many fits, than visiting columns as needed.

    `alphas` is empty if they are not yet known.
    """
    X, (n, p) = data.matrix, data.matrix.shape
    # Working sets take a column's scale from its norm, which is centred only with an intercept.
    if p <= _FEW_COLUMNS or (scaling is not None and not settings.fit_intercept):
        return True
    per_row = X.nnz / n if sparse.issparse(X) else p
    if p > min(n, _MOST_COLUMNS) or p * p > 250 * min(n_fits, 40) * per_row:
        return False
    if sparse.issparse(X) or p < 200 or p * p < 100 * n or len(alphas) == 0:
        return True
    threshold, is_scaled = alphas.min() * settings.l1_ratio, bool(scaling and scaling.scale)
    return _contending_share(X, data.targets[:, 0], threshold, is_scaled) > _SELECTIVE_SHARE
