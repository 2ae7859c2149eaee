"""Checks a data set, and poses it as one ridge problem."""

import contextlib
from collections.abc import Iterator

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.magnitudes import OVERFLOW_MESSAGE, check_unread_rows
from biasvar.engine.moments_route import check_moments_fit
from biasvar.inputs import check_choice, check_finite
from biasvar.kernels.ridge.iterative import is_too_large
from biasvar.kernels.ridge.problem import NotFiniteError, RidgeProblem
from biasvar.kernels.table import RemoteTable
from biasvar.kernels.threads import single_blas_thread


def check_remote_shape(data: Dataset) -> None:
    if isinstance(data.matrix, RemoteTable) and data.matrix.n_columns > data.n_rows:
        raise ValueError(
            "A Dask array must have at least as many rows as columns. Compute it first."
        )


@contextlib.contextmanager
def ridge_problem(data: Dataset, fit_intercept: bool, *, direct: bool) -> Iterator[RidgeProblem]:
    """Yield the problem, whose own pass over X stands in for the check that X is finite.

    `direct` says that it will be factorised even if it is large and sparse.
    """
    check_choice("fit_intercept", fit_intercept, (True, False))
    check_remote_shape(data)
    if direct or not is_too_large(data.matrix):
        check_moments_fit(min(data.matrix.shape), 6)
    check_unread_rows(data)
    try:
        with np.errstate(all="ignore"), single_blas_thread:
            yield RidgeProblem(data.matrix, data.targets, data.weights, bool(fit_intercept))
    except NotFiniteError:
        check_finite("X", data.matrix)
        raise ValueError(OVERFLOW_MESSAGE) from None
