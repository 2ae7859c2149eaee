"""How strongly each row pulls its own fitted value."""

from typing import Any

import numpy as np
from sklearn.utils import check_array

from biasvar.engine.dataset import make_dataset, numeric_matrix
from biasvar.estimators.ridge import ridge_problem
from biasvar.inputs import check_number
from biasvar.kernels.arrays import Floats
from biasvar.kernels.ridge.leave_one_out import leverages
from biasvar.kernels.threads import thread_limit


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
    data = make_dataset(X, np.zeros(X.shape[0]), classify=False, sample_weight=sample_weight)
    with thread_limit(n_jobs), ridge_problem(data, fit_intercept, direct=True) as problem:
        return leverages(problem, float(alpha))
