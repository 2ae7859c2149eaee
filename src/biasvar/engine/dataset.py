"""The data of one call, checked once and converted only as far as a route needs."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy import sparse

from biasvar._lazy import cached_property
from biasvar.inputs import (
    as_array,
    check_finite,
    check_groups,
    check_length,
    check_weights,
    count_rows,
    encode_labels,
    is_dask_array,
    real_numbers,
    unmasked,
)
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.table import RemoteTable

_NUMERIC_KINDS = "fiub"


@dataclass(frozen=True, eq=False)
class Dataset:
    """Rows are always addressed by position, never by a frame's labels."""

    X: Any  # As the user gave it: what a refitted model sees.
    y: np.ndarray  # Original labels or values; a single column is a vector.
    targets: Floats  # Rows × outputs. For classes, one column of positions in `classes`.
    classes: np.ndarray | None = None
    weights: Floats | None = None
    group_labels: np.ndarray | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Send no converted copies to another process, and arrive in the form kernels need."""
        return _received, tuple(getattr(self, field.name) for field in fields(self))

    @property
    def n_rows(self) -> int:
        return len(self.targets)

    @property
    def n_classes(self) -> int:
        """The number of classes, which is 0 for a regression."""
        return 0 if self.classes is None else len(self.classes)

    @cached_property
    def matrix(self) -> Any:
        """X as a float array of any layout or as CSR, or None if X is not a table of numbers."""
        return numeric_matrix(self.X)

    @cached_property
    def codes(self) -> Ints:
        """Each row's position in `classes`."""
        return frozen(self.targets[:, 0], np.int64)

    @cached_property
    def groups(self) -> Ints | None:
        """Each row's group, numbered from 0."""
        return None if self.group_labels is None else encode_labels("groups", self.group_labels)[1]

    @cached_property
    def row_weights(self) -> Floats:
        """The weights, with 1 for every row if there are none."""
        return frozen(np.ones(self.n_rows)) if self.weights is None else self.weights

    def with_features(self, X: Any) -> "Dataset":
        return replace(self, X=X)

    def take(self, rows: Ints) -> "Dataset":
        """Return these rows, with the same list of classes."""
        weights = None if self.weights is None else frozen(self.weights[rows])
        groups = None if self.group_labels is None else self.group_labels[rows]
        X, targets = take_rows(self.X, rows), frozen(self.targets[rows])
        return Dataset(X, self.y[rows], targets, self.classes, weights, groups)


def _received(
    X: Any, y: np.ndarray, targets: Floats, classes: Any, weights: Any, groups: Any
) -> Dataset:
    weights = None if weights is None else frozen(weights)
    return Dataset(X, y, frozen(targets), classes, weights, groups)


def check_several_classes(data: Dataset) -> None:
    """Refuse a classification that has nothing to tell apart."""
    if data.n_classes == 1:
        (label,) = data.y[:1].tolist()
        raise ValueError(f"y holds only one class, {label!r}, and needs at least 2 classes.")


def take_rows(X: Any, rows: Ints) -> Any:
    """Return the rows at these positions, in the same kind of container."""
    if isinstance(X, list | tuple):
        return [X[row] for row in rows]
    X = X.array if isinstance(X, RemoteTable) else X
    if type(X) is np.ndarray and X.flags.c_contiguous:  # Several times quicker for short rows.
        return X.take(rows, axis=0)
    is_gathered = hasattr(X, "iloc") or hasattr(X, "num_rows")  # pandas and Arrow
    return X.take(rows) if is_gathered else X[rows]


def stack_rows(tables: Sequence[Any]) -> Any:
    """Join tables one below the other: data frames of one library, or arrays, dense or sparse."""
    if any(map(sparse.issparse, tables)):
        blocks = [each if sparse.issparse(each) else sparse.csr_matrix(each) for each in tables]
        return sparse.vstack(blocks, format="csr")
    if hasattr(tables[0], "iloc"):
        return sys.modules["pandas"].concat(tables, ignore_index=True)
    if hasattr(tables[0], "vstack"):
        return sys.modules["polars"].concat(tables, how="vertical_relaxed")
    return np.concatenate(tables)


def _check_compressed(X: Any) -> None:
    """SciPy checks none of this when a CSR or CSC matrix is built from its three arrays."""
    n_lines, length = X.shape if X.format == "csr" else X.shape[::-1]
    starts, places = X.indptr, X.indices
    spans_values = len(starts) == n_lines + 1 and starts[-1] <= len(places) == len(X.data)
    if not spans_values or starts[0] != 0 or (starts[1:] < starts[:-1]).any():
        raise ValueError("X is a malformed sparse matrix: its indptr does not fit its values.")
    if places.view(f"u{places.itemsize}").max(initial=0) >= length:  # Negatives wrap round.
        raise ValueError(
            f"X is a malformed sparse matrix: it has {length} "
            f"{'columns' if X.format == 'csr' else 'rows'}, but its indices run from "
            f"{places.min()} to {places.max()}."
        )


def _as_csr(X: Any) -> Any:
    if X.format == "csc":
        _check_compressed(X)
    return X.tocsr()


def _canonical_csr(X: Any) -> Any:
    """Return CSR that kernels can read by address: checked, unstrided, sorted and summed."""
    if X.ndim != 2 or X.shape[1] == 0 or X.dtype.kind not in _NUMERIC_KINDS:
        return None
    X = _as_csr(X)
    _check_compressed(X)
    starts, columns = X.indptr, X.indices
    is_packed = all(a.flags.c_contiguous and a.flags.aligned for a in (X.data, columns, starts))
    has_one_index_type = starts.dtype == columns.dtype and starts.dtype in (np.int32, np.int64)
    if not (is_packed and has_one_index_type and X.has_canonical_format):
        X = X.copy()
        X.sum_duplicates()
    return X.astype(np.float64, copy=False)


def _float_type(common: np.dtype) -> type:
    """Return float32 for data that scikit-learn would not compute in float64."""
    return np.float32 if common.kind == "f" and common.itemsize <= 4 else np.float64


def _frame_matrix(X: Any) -> Any:
    kinds = set(X.dtypes.to_numpy())
    if not kinds or any(kind.kind not in _NUMERIC_KINDS for kind in kinds):
        return None
    if all(hasattr(kind, "fill_value") for kind in kinds):  # Every column is sparse.
        is_zero_filled = all(np.isscalar(k.fill_value) and k.fill_value == 0 for k in kinds)
        return _canonical_csr(X.sparse.to_coo()) if is_zero_filled else None
    is_plain = all(isinstance(kind, np.dtype) for kind in kinds)
    return numeric_matrix(X.to_numpy(_float_type(np.result_type(*kinds)) if is_plain else float))


def numeric_matrix(X: Any) -> Any:
    """Return X as a float array or CSR matrix, uncopied where possible, or else None."""
    if isinstance(X, RemoteTable):
        return X
    if is_dask_array(X):
        from biasvar.engine.dask_table import DaskTable

        return DaskTable(X)
    if sparse.issparse(X):
        return _canonical_csr(X)
    if hasattr(X, "iloc") and X.ndim == 2:
        return _frame_matrix(X)
    if isinstance(X, list | tuple) and not np.iterable(X[0]):
        return None
    try:
        matrix = np.asarray(unmasked(X))
    except ValueError:  # Rows of unequal length, which only the model itself can judge.
        return None
    if matrix.ndim != 2 or matrix.shape[1] == 0 or matrix.dtype.kind not in _NUMERIC_KINDS:
        return None
    is_ready = matrix.dtype in (np.float32, np.float64) and matrix.flags.aligned
    return matrix if is_ready else matrix.astype(_float_type(matrix.dtype))


def _class_targets(y: np.ndarray) -> tuple[np.ndarray, Floats]:
    if y.ndim != 1:
        raise ValueError(f"y must be one column of class labels, not of shape {y.shape}.")
    classes, codes = encode_labels("y", y)
    if classes.dtype.kind == "f" and np.any(classes != np.round(classes)):
        raise ValueError("Unknown label type: y holds continuous values, not class labels.")
    return classes, frozen(codes[:, None])


def _value_targets(y: np.ndarray) -> Floats:
    targets = real_numbers("y", y)
    check_finite("y", targets)
    return targets.reshape(len(y), -1)


def make_dataset(
    X: Any, y: Any, *, classify: bool, sample_weight: Any = None, groups: Any = None
) -> Dataset:
    """Check and encode the data. X is left to the model, which may accept text or missing cells."""
    if isinstance(X, Mapping | str) or not (getattr(X, "shape", ()) or hasattr(X, "__len__")):
        raise ValueError(f"X must be a table or a list of rows, not {type(X).__name__}.")
    n_rows = count_rows(X)
    if n_rows == 0:
        raise ValueError("X has no rows.")
    y = as_array("y", y)
    if y.ndim not in (1, 2) or y.size == 0:
        raise ValueError(f"y must be a vector or a table of targets, not of shape {y.shape}.")
    check_length("y", y, n_rows)
    if y.shape[1:] == (1,):
        y = y[:, 0]
    classes, targets = _class_targets(y) if classify else (None, _value_targets(y))
    groups = None if groups is None else check_groups(groups, n_rows)
    X = _as_csr(X) if sparse.issparse(X) else unmasked(X)
    return Dataset(X, y, targets, classes, check_weights(sample_weight, n_rows), groups)
