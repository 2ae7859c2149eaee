"""Turns a table with text columns and missing cells into numbers, without leaking held-out rows.

The work is cut in two. `TableLayout.encode` treats each row on its own, so it can run once for all
folds and leave the fast routes open: a level that a training set lacks is a column of zeros there,
which no model learns from. Whatever depends on other rows is left to `FoldEncoder`, in the model.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from biasvar.inputs import check_fits, count_rows, is_missing, real_numbers
from biasvar.kernels.arrays import Floats

# A text column becomes at most this many 0/1 columns.
MAX_LEVELS = 64


def _columns(X: Any) -> list[np.ndarray]:
    if hasattr(X, "iloc"):
        return [np.asarray(column) for _, column in X.items()]
    if hasattr(X, "columns"):  # Polars and Arrow list their columns, or their names.
        return [
            np.asarray(X[column] if isinstance(column, str) else column) for column in X.columns
        ]
    return list(np.asarray(X, None if hasattr(X, "dtype") else object).T)


def _numbers(column: np.ndarray) -> Floats | None:
    """Return the column as floats with NaN for missing cells, or None if it holds text."""
    if column.dtype.kind in "fiubmM":
        return real_numbers("X", column)
    if any(isinstance(cell, str | bytes) for cell in column):
        return None
    try:
        return np.array([np.nan if is_missing(cell) else cell for cell in column], np.float64)
    except (TypeError, ValueError):
        return None


def _labels(column: np.ndarray) -> list[str]:
    return list(map(str, column.tolist()))


class Column(NamedTuple):
    levels: dict[str, int] | None  # Each level's code, or None for numbers. Missing is a level.
    has_gaps: bool = False

    @property
    def is_wide(self) -> bool:
        return self.levels is not None and len(self.levels) > MAX_LEVELS

    @property
    def width(self) -> int:
        return 1 if self.levels is None or self.is_wide else len(self.levels)


def _describe(column: np.ndarray) -> Column:
    numbers = _numbers(column)
    if numbers is not None:
        return Column(None, bool(np.isnan(numbers).any()))
    return Column({level: code for code, level in enumerate(sorted(set(_labels(column))))})


@dataclass(frozen=True, eq=False, repr=False)
class TableLayout:
    """Which columns of a table hold numbers, and which levels the others have."""

    columns: tuple[Column, ...]

    @classmethod
    def of(cls, X: Any) -> "TableLayout":
        """Describe a pandas, Polars or Arrow table, or a 2D array of any type."""
        return cls(tuple(map(_describe, _columns(X))))

    def __repr__(self) -> str:
        return f"TableLayout({len(self.columns)} columns)"

    @property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *(column.width for column in self.columns)]).tolist()

    def encode(self, X: Any) -> Floats:
        """Return numbers as they are, a 0/1 column for each level, and codes for wide columns."""
        *starts, width = self._starts
        n_rows = count_rows(X)
        check_fits(
            f"A table of {width:,} encoded columns", 8.0 * width * n_rows, "Drop some text columns."
        )
        matrix = np.zeros((n_rows, width))
        for column, start, cells in zip(self.columns, starts, _columns(X), strict=True):
            if column.levels is None:
                matrix[:, start] = _numbers(cells)
                continue
            codes = np.array([column.levels.get(label, -1) for label in _labels(cells)])
            if column.is_wide:
                matrix[:, start] = codes
            else:
                matrix[np.arange(n_rows), start + codes.clip(0)] = codes >= 0
        return matrix

    def fold_steps(self) -> list["FoldEncoder"]:
        """Return the pipeline steps, if any, that must come between `encode` and a model."""
        placed = list(zip(self._starts[:-1], self.columns, strict=True))
        gapped = tuple(start for start, column in placed if column.has_gaps)
        coded = tuple(start for start, column in placed if column.is_wide)
        return [FoldEncoder(gapped, coded)] if gapped or coded else []


def _commonest(codes: Floats) -> Floats:
    levels, counts = np.unique(codes, return_counts=True)
    return levels[np.argsort(-counts, kind="stable")[:MAX_LEVELS]]


class FoldEncoder(TransformerMixin, BaseEstimator):
    """The part of encoding that learns from the training rows.

    In the `gapped` columns, a missing cell takes the mean and sets a flag. Each `coded` column
    becomes 0/1 columns for its commonest levels.
    """

    def __init__(self, gapped: tuple[int, ...] = (), coded: tuple[int, ...] = ()) -> None:
        self.gapped = gapped
        self.coded = coded

    def fit(self, X: Floats, y: Any = None) -> Self:
        cells = X[:, self.gapped]
        self.means_ = np.nansum(cells, axis=0) / np.maximum(1, np.sum(~np.isnan(cells), axis=0))
        self.levels_ = [_commonest(X[:, column]) for column in self.coded]
        return self

    def transform(self, X: Floats) -> Floats:
        cells = X[:, self.gapped]
        gaps = np.isnan(cells)
        plain = np.delete(X, self.gapped + self.coded, axis=1)
        levels = [X[:, [c]] == kept for c, kept in zip(self.coded, self.levels_, strict=True)]
        return np.hstack([plain, np.where(gaps, self.means_, cells), gaps, *levels])
