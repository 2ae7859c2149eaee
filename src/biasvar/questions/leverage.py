"""How strongly each row pulls its own fitted value."""

import contextlib
from typing import Any

import numpy as np
from sklearn.utils import check_array

from biasvar.engine.dataset import make_dataset, numeric_matrix
from biasvar.engine.ridge_problem import ridge_problem
from biasvar.inputs import check_number
from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.ridge.leave_one_out import leverages
from biasvar.kernels.ridge.public import ridge_leverages
from biasvar.kernels.threads import single_blas_thread, thread_limit

# Up to about this many multiply-adds, choosing a method and sharing the work outlast the work.
_SMALL_WORK = 1e7


def _of_small_table(X: Floats, alpha: float) -> Floats | None:
    """Return the leverages from one compiled call, if the table is small and well-conditioned."""
    n, p = X.shape
    if p < n and n * p * (p + 20) <= _SMALL_WORK:
        with contextlib.suppress(ValueError), single_blas_thread:
            found = ridge_leverages(frozen(X), alpha, None)
            # A column that was dropped may be constant, or so small that it must be refused.
            # A sum of NaN, from values that are not finite, also fails this test.
            return found if found.sum() > (0 if alpha else p + 0.5) else None
    return None


def leverage(
    X: Any,
    *,
    alpha: float = 0.0,
    fit_intercept: bool = True,
    sample_weight: Any = None,
    n_jobs: int | None = None,
) -> Floats:
    """Return the diagonal h of the hat matrix of `Ridge(alpha, fit_intercept=fit_intercept)`.

    Each value lies in [0, 1], and a row's leave-one-out residual is its residual over 1 - h. With
    no penalty they sum to the rank of X, counting the intercept's column of ones.
    """
    check_number("alpha", alpha, at_least=0)
    if not (type(X) is np.ndarray and numeric_matrix(X) is not None):
        X = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name="X")
    is_plain = isinstance(X, np.ndarray) and fit_intercept is True and sample_weight is None
    with thread_limit(n_jobs):
        if is_plain and (found := _of_small_table(X, float(alpha))) is not None:
            return found
        data = make_dataset(X, np.zeros(X.shape[0]), classify=False, sample_weight=sample_weight)
        with ridge_problem(data, fit_intercept, direct=True) as problem:
            return leverages(problem, float(alpha))
