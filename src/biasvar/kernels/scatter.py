"""Moments of sets of rows, and their merging.

Sets are only ever merged, never subtracted: a total minus a fold loses every digit when that fold
holds an outlier.
"""

import math
from functools import singledispatch
from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.compiling import exact_helper, helper, kernel
from biasvar.kernels.native import cython, fortran
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.rows import RowSets, positions, row_sets, set_sizes
from biasvar.kernels.table import AnyTable, Table, as_table
from biasvar.kernels.threads import run

_MIN_PIECE_ROWS = 2048
_FEW_PIECES = 16
_BROAD, _MIN_HALVED_ROWS = 128, 512
# Pieces of interleaved sets that hold about this many values find each other's rows in the cache.
_PIECE_VALUES = 2**16
_BAND_ROWS = 16
SMALLEST_VARIANCE = 1e-300
# A spread below this share of a column's mean is rounding noise.
ROUNDING = 1e-15


@helper
def is_flat(mean: Any, variance: Any) -> Any:
    """Return whether a column varies by no more than its rounding. It takes numbers or arrays."""
    return variance <= (ROUNDING * mean) ** 2


class Moments(NamedTuple):
    """The weighted moments of z = (x, y), for each of several sets of rows."""

    weight: Floats
    shift: Floats  # The mean is shift + offset, in two parts so that a large one costs no digits.
    offset: Floats
    scatter: Floats  # Σ w (z - mean)(z - mean)ᵀ. The upper triangle is 0.

    @property
    def mean(self) -> Floats:
        return self.shift + self.offset

    @property
    def variance(self) -> Floats:
        return self.scatter.diagonal(axis1=1, axis2=2) / self.weight[:, None]

    @property
    def is_constant(self) -> Bools:
        return is_flat(self.mean, self.variance)

    @property
    def has_underflow(self) -> Bools:
        """Which columns of each set vary, but by so little that their squares are lost."""
        return (self.offset != 0) & (self.variance < SMALLEST_VARIANCE)

    def select(self, chosen: slice | Ints) -> "Moments":
        return Moments(*(part[chosen] for part in self))

    def about_origin(self) -> "Moments":
        """Return Σ w z zᵀ with a mean of 0, as a model with no intercept needs."""
        mean, zeros = self.mean, np.zeros_like(self.shift)
        outer = np.tril(self.weight[:, None, None] * mean[:, :, None] * mean[:, None, :])
        return Moments(self.weight, zeros, zeros, self.scatter + outer)


def empty_moments(count: int, width: int) -> Moments:
    vectors = np.empty((2, count, width))
    return Moments(np.empty(count), vectors[0], vectors[1], np.empty((count, width, width)))


def quadratic_forms(scatters: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """Return vᵀSv for each set's scatter and vectors, and the size that its rounding scales with.

    That is (Σ |vᵢ| √Sᵢᵢ)² if all of S's errors have one sign, and Σ vᵢ² Sᵢᵢ if they are
    independent. Their geometric mean covers repeated columns, whose errors repeat.
    """
    weighted = vectors * scatters.diagonal(axis1=1, axis2=2)[:, None]
    forms = np.vecdot(2.0 * (vectors @ scatters) - weighted, vectors)
    squares = np.abs(weighted * vectors)
    return forms, np.sqrt(squares).sum(axis=2) * np.sqrt(squares.sum(axis=2))


@helper
def _accumulate_set(
    index: int, X: Table, y: Table, weights: Floats, sets: RowSets, out: Moments
) -> None:
    rows = sets.rows[sets.starts[index] : sets.stops[index]]
    shift, offset, scatter = out.shift[index], out.offset[index], out.scatter[index]
    out.weight[index] = cython(
        "accumulate_moments", (X, y, rows, len(rows), weights, shift, offset, scatter)
    )


@kernel
def accumulate_sets(
    team: Team, X: Table, y: Table, weights: Floats, sets: RowSets, out: Moments
) -> None:
    for_each(team, _accumulate_set, len(sets.starts), (X, y, weights, sets, out))


def set_moments(X: Table, y: Floats, weights: Floats, sets: RowSets) -> Moments:
    """Return the moments of each set. `weights` covers all rows, or is `NO_WEIGHTS`."""
    width = X.n_columns + y.shape[1]
    out = empty_moments(len(sets.starts), width)
    seconds = int(sets.offsets[-1]) * width * (width + 40) * 2.4e-11
    run(accumulate_sets, X, as_table(y), weights, sets, out, seconds=seconds)
    if out.weight.min() < 0:
        raise MemoryError(f"Out of memory while summing the moments of {width:,} columns.")
    return out


@exact_helper
def _merge_set(index: int, parts: Moments, counts: Floats, out: Moments) -> None:
    """Chan's formula: the parts' scatters, plus the scatter of their means."""
    n_parts, width = parts.shift.shape
    shift, offset = out.shift[index], out.offset[index]
    weight, heaviest, most = 0.0, 0, 0.0
    for part in range(n_parts):
        share = counts[index, part] * parts.weight[part]
        weight += share
        if share > most:
            heaviest, most = part, share
    out.weight[index] = weight
    gaps, scatter = np.empty((n_parts, width)), out.scatter[index]
    for i in range(width):
        shift[i], offset[i] = parts.shift[heaviest, i], 0.0
        for j in range(width):
            scatter[i, j] = 0.0
    n_gaps = 0
    for is_mean_known in range(2):
        for part in range(n_parts):
            share = counts[index, part] * parts.weight[part]
            for i in range(width if share else 0):
                gap = (parts.shift[part, i] - shift[i]) + parts.offset[part, i]
                if is_mean_known:
                    gaps[n_gaps, i] = (gap - offset[i]) * math.sqrt(share)
                else:
                    offset[i] += share / weight * gap
            n_gaps += is_mean_known * (share != 0.0)
    fortran("dsyrk", ("U", "N", width, n_gaps, 1.0, gaps, width, 1.0, scatter, width))
    # A band of the sum stays in the cache while every part is added to it. Its rows run on into
    # the zeros above the diagonal, so that they are whole vectors.
    for top in range(0, width, _BAND_ROWS):
        bottom = min(top + _BAND_ROWS, width)
        for part in range(n_parts):
            count = counts[index, part]
            for i in range(top, bottom if count else top):
                for j in range(bottom):
                    scatter[i, j] += count * parts.scatter[part, i, j]


@kernel
def merge_sets(team: Team, parts: Moments, counts: Floats, out: Moments) -> None:
    for_each(team, _merge_set, len(counts), (parts, counts, out))


def merge_moments(parts: Moments, counts: np.ndarray, out: Moments | None = None) -> Moments:
    """Return the moments of sets that each hold part j `counts[set, j]` times."""
    width = parts.shift.shape[1]
    out = out or empty_moments(len(counts), width)
    run(merge_sets, parts, frozen(counts), out, seconds=counts.size * width * width * 3e-10)
    return out


@singledispatch
def cut_moments(X: AnyTable, y: Floats, weights: Floats, sets: RowSets) -> tuple[Moments, Ints]:
    """Return the moments of pieces of the sets, and the set that each piece is part of.

    Threads share the pieces. Their size depends on the data's shape alone, so results do not
    depend on the number of threads.
    """
    width, n_rows = X.n_columns + y.shape[1], int(sets.offsets[-1])
    cached = max(32 * width, _PIECE_VALUES // width)
    most = max(_MIN_PIECE_ROWS, 8 * width, min(n_rows // _FEW_PIECES, cached))
    if len(sets.starts) == 1 and width >= _BROAD and n_rows >= _MIN_HALVED_ROWS:
        most = min(most, n_rows - 1)  # Halves, or only one thread would have work.
    if n_rows <= most or (sizes := set_sizes(sets)).max() <= most:
        return set_moments(X, y, weights, sets), np.arange(len(sets.starts))
    cuts = np.where(sizes > most, -(-sizes // (2 * most)) * 2, 1)
    owners, steps = np.arange(len(sizes)).repeat(cuts), positions(np.zeros_like(cuts), cuts)
    # Shuffled folds then sweep through X side by side.
    order = (steps / cuts[owners]).argsort(kind="stable")
    owners, steps = owners[order], steps[order] + np.array([[0], [1]])
    starts, stops = sets.starts[owners] + steps * sizes[owners] // cuts[owners]
    return set_moments(X, y, weights, row_sets(sets.rows, starts, stops)), owners


def total_moments(X: AnyTable, y: Floats, weights: Floats) -> Moments:
    """Return the moments of all rows, as one set."""
    pieces, owners = cut_moments(X, y, weights, row_sets(np.arange(X.n_rows), [0], [X.n_rows]))
    return pieces if len(owners) == 1 else merge_moments(pieces, np.ones((1, len(owners))))
