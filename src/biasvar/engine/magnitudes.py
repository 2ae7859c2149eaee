"""The checks that solvers which square X's values need."""

from typing import Any

import numpy as np
from scipy import sparse

from biasvar.engine.dataset import Dataset
from biasvar.inputs import check_finite
from biasvar.kernels.threads import single_blas_thread

OVERFLOW_MESSAGE = "X or y holds values so large that their squares overflow."


def check_unread_rows(data: Dataset) -> None:
    """A solver's own pass finds values that are not finite, but it skips rows of weight 0."""
    if data.weights is not None and not data.weights.all():
        check_finite("X", data.matrix)


def _squares_are_finite(X: Any) -> bool:
    values = (X.data if sparse.issparse(X) else X).ravel(order="K")
    return bool(np.isfinite(values @ values) or np.isfinite(np.square(values, dtype=float).sum()))


@single_blas_thread
@np.errstate(all="ignore")
def check_squares(data: Dataset) -> None:
    """Require finite values, and finite squares in the rows that have a weight."""
    if not (_squares_are_finite(data.matrix) and _squares_are_finite(data.targets)):
        check_finite("X", data.matrix)
        rows = np.flatnonzero(data.row_weights)
        if not (_squares_are_finite(data.matrix[rows]) and _squares_are_finite(data.targets[rows])):
            raise ValueError(OVERFLOW_MESSAGE)
