"""Checks on what users pass in. Every error names the argument and, for data, the place."""

import functools
import math
import numbers
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.finite import is_surely_finite
from biasvar.kernels.labels import number_texts

_CONTAINER_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")
# From this many strings, hashing them is quicker than NumPy's search.
_HASHED_ROWS = 500


def is_dask_array(values: Any) -> bool:
    return type(values).__module__.startswith("dask.array")


def count_rows(values: Any) -> int:
    """Return the number of rows in an array, a sparse matrix, a frame or a list."""
    if is_dask_array(values) and math.isnan(values.size):
        raise ValueError("A Dask array's size is unknown: call its compute_chunk_sizes() first.")
    return int(values.shape[0]) if getattr(values, "shape", ()) else len(values)


def unmasked(values: Any) -> Any:
    """Return a masked array's values with NaN or None in its masked cells, and all else as is."""
    if not isinstance(values, np.ma.MaskedArray):
        return values
    blank: Any = np.nan if values.dtype.kind in "fiub" else None
    return np.where(values.mask, blank, values.data) if values.mask.any() else values.data


def is_missing(cell: Any) -> bool:
    """Return whether one object is None, or the NaN, NA or NaT of any library."""
    return not isinstance(cell, str) and str(cell) in ("None", "nan", "<NA>", "NaT")


def as_array(name: str, values: Any) -> np.ndarray:
    """Return a dense array, in which a masked cell is a missing one."""
    if type(values) is np.ndarray:
        return values
    if type(values).__name__ == "Series":  # NumPy would first look for slower ways in.
        return values.__array__()
    if sparse.issparse(values):
        raise ValueError(f"{name} is sparse, and must be dense: pass {name}.toarray().")
    return np.asarray(unmasked(values))


def real_numbers(name: str, values: Any) -> Floats:
    """Return a read-only float64 array, in which a missing time is NaN."""
    values = as_array(name, values)
    if values.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} holds complex numbers.")
    if values.dtype.kind in "mM":
        values = np.where(np.isnat(values), np.nan, values.astype(np.float64))
    try:
        return frozen(values)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold numbers: {error}.") from error


def check_length(name: str, values: Any, expected: int, other: str = "X") -> None:
    """Require as many rows as another argument has."""
    if count_rows(values) != expected:
        raise ValueError(
            f"{name} has {count_rows(values)} rows but {other} has {expected}: "
            "found inconsistent numbers of samples."
        )


def check_finite(name: str, values: Any, *, allow_nan: bool = False, first_row: int = 0) -> None:
    """Require finite numbers in a dense or sparse array, whose rows count from `first_row`."""
    if hasattr(values, "check_finite"):  # Its rows are on other machines.
        return values.check_finite()
    stored = values.data if sparse.issparse(values) else values
    if stored.dtype.kind != "f" or is_surely_finite(stored):
        return
    if sparse.issparse(values):
        values = values.tocoo()
        stored = values.data
    bad = np.isinf(stored) if allow_nan else ~np.isfinite(stored)
    if bad.any():
        first = np.unravel_index(bad.argmax(), bad.shape)
        place = (values.row[first], values.col[first]) if sparse.issparse(values) else first
        where = ", ".join(
            map("{} {}".format, ("row", "column"), (first_row + place[0], *place[1:]))
        )
        what = "NaN" if np.isnan(stored[first]) else "infinity"
        raise ValueError(f"{name} contains {what} at {where} (counting from 0).")


def check_weights(sample_weight: Any, n_rows: int, other: str = "X") -> Floats | None:
    """Return the weights as a read-only vector, or None if there are none."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = real_numbers("sample_weight", sample_weight)
    if weights.ndim != 1:
        raise ValueError(f"sample_weight must be 1D or a scalar, not of shape {weights.shape}.")
    check_length("sample_weight", weights, n_rows, other)
    check_finite("sample_weight", weights)
    if weights.min(initial=0.0) < 0:
        row = np.argmax(weights < 0)
        raise ValueError(f"sample_weight is negative at row {row} (counting from 0).")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row; at least one must be non-zero.")
    return weights


def check_groups(groups: Any, n_rows: int, other: str = "X") -> np.ndarray:
    """Return the group labels as a vector."""
    labels = as_array("groups", groups)
    if labels.ndim == 0 or labels.size != len(labels):
        raise ValueError(
            f"groups must hold one label for each row, not be of shape {labels.shape}."
        )
    check_length("groups", labels, n_rows, other)
    return labels.reshape(n_rows)


def encode_labels(name: str, labels: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Return the distinct labels in order, and each row's position among them."""
    check_finite(name, real_numbers(name, labels) if labels.dtype.kind in "mM" else labels)
    if labels.dtype == object:
        return _encode_objects(name, labels)
    if labels.dtype.kind in "fiub" and labels.size and (found := _encode_by_counting(labels)):
        return found
    if labels.dtype.kind == "U" and labels.ndim == 1 and len(labels) >= _HASHED_ROWS:
        return _in_order(*number_texts(labels))
    distinct = np.unique(labels)
    return distinct, frozen(np.searchsorted(distinct, labels), np.int64)


def _in_order(labels: np.ndarray, codes: Ints) -> tuple[np.ndarray, Ints]:
    """Sort distinct labels, and renumber the rows to match."""
    distinct, ranks = np.unique(labels, return_inverse=True)
    return distinct, frozen(ranks[codes], np.int64)


def _encode_by_counting(labels: np.ndarray) -> tuple[np.ndarray, Ints] | None:
    """Encode whole numbers that lie close together without sorting them, or return None."""
    low, high = int(labels.min()), int(labels.max())
    if high - low > 4 * len(labels) or max(-low, high) >= 2**53:
        return None
    codes = labels.astype(np.int64)
    if labels.dtype.kind == "f" and (codes != labels).any():
        return None
    if low:
        codes -= low
    occurs = np.zeros(high - low + 1, bool)
    occurs[codes] = True
    codes = codes if occurs.all() else (occurs.cumsum() - 1)[codes]
    return (occurs.nonzero()[0] + low).astype(labels.dtype), frozen(codes, np.int64)


def _encode_objects(name: str, labels: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Hash the labels, since sorting Python objects is slow."""
    seen: dict[Any, int] = {}
    codes = np.array([seen.setdefault(label, len(seen)) for label in labels])
    for label, code in seen.items():
        if is_missing(label):
            raise ValueError(f"{name} has no value at row {np.argmax(codes == code)} (from 0).")
    try:
        return _in_order(np.fromiter(seen, object), codes)
    except TypeError as error:
        raise ValueError(f"{name} mixes labels of different types: {error}.") from error


def check_number(
    name: str,
    value: Any,
    *,
    at_least: float = -math.inf,
    above: float = -math.inf,
    at_most: float = math.inf,
    below: float = math.inf,
    whole: bool = False,
) -> None:
    """Require a finite number within the given bounds."""
    is_number = isinstance(value, numbers.Integral if whole else numbers.Real)
    if is_number and at_least <= value <= at_most and above < value < below:
        return
    bounds = {"at least": at_least, "above": above, "at most": at_most, "below": below}
    limits = " and ".join(f"{word} {b:g}" for word, b in bounds.items() if math.isfinite(b))
    wanted = ", ".join(filter(None, ["a whole number" if whole else "a finite number", limits]))
    raise ValueError(f"{name} must be {wanted}, not {value!r}.")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    """Require one of the listed values."""
    if not (value is None or np.isscalar(value)) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")


def as_seed(random_state: Any) -> int:
    """Return a seed below 2³². None gives a fresh one, and leaves NumPy's global state alone."""
    if random_state is None:
        return int.from_bytes(os.urandom(4))
    if isinstance(random_state, np.random.RandomState):
        return int(random_state.randint(2**32, dtype=np.int64))
    if isinstance(random_state, np.random.Generator):
        return int(random_state.integers(2**32))
    check_number("random_state", random_state, at_least=0, below=2**32, whole=True)
    return int(random_state)


@functools.cache
def memory_bytes() -> float:
    """Return the memory of the machine, or of its container if that is less."""
    if not hasattr(os, "sysconf"):
        return math.inf
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = _CONTAINER_MEMORY_LIMIT.read_text().strip() if _CONTAINER_MEMORY_LIMIT.exists() else ""
    return min(total, int(limit)) if limit.isdigit() else total


def check_fits(what: str, n_bytes: float, way_out: str) -> None:
    """Refuse a job whose arrays are larger than memory, before it allocates them."""
    if n_bytes > memory_bytes():
        raise MemoryError(
            f"{what} would need {n_bytes / 1e9:,.1f} GB, and this machine has "
            f"{memory_bytes() / 1e9:,.1f} GB. {way_out}"
        )
