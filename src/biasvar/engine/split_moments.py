"""The moments of every split's rows, from as few passes over X as their overlap allows."""

import math

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.atoms import find_atoms
from biasvar.kernels.rows import RowSets, row_sets, select_sets
from biasvar.kernels.scatter import Moments, cut_moments, empty_moments, merge_moments
from biasvar.kernels.table import NO_WEIGHTS, as_table

# Below this many multiply-adds in a pass over X, looking for shared rows costs more than it saves.
_MIN_SHARED_WORK = 2e6
_FEW_SETS = 32


def _pieces(data: Dataset, sets: RowSets) -> tuple[Moments, Ints]:
    weights = NO_WEIGHTS if data.weights is None else data.weights
    return cut_moments(as_table(data.matrix), data.targets, weights, sets)


def _by_atoms(data: Dataset, sets: RowSets, width: int) -> tuple[Moments, Floats]:
    """Like `_parts`, reading the rows that neighbouring sets share only once."""
    n_sets, first = len(sets.starts), 0
    out = empty_moments(n_sets, width)
    # Each atom costs as much as a number of rows that grows with the size of its moments.
    budget = data.n_rows // (600 + width)
    while first < n_sets:
        stop, rows, bounds, counts = find_atoms(sets, first, data.n_rows, budget)
        pieces, owners = _pieces(data, row_sets(rows, bounds[:-1], bounds[1:]))
        if stop - first == n_sets and len(owners) < 2 * n_sets:
            return pieces, counts[:, owners]
        merge_moments(pieces, counts[:, owners], out.select(slice(first, stop)))
        first = stop
    return out, np.eye(n_sets)


def _parts(data: Dataset, sets: RowSets) -> tuple[Moments, np.ndarray]:
    """Return the moments of some parts, and how often each set holds each of them."""
    cuts = np.unique(np.concatenate([sets.starts, sets.stops]))
    holds = (sets.starts[:, None] <= cuts[:-1]) & (cuts[1:] <= sets.stops[:, None])
    used = holds.any(axis=0)
    ranges, holds = row_sets(sets.rows, cuts[:-1][used], cuts[1:][used]), holds[:, used]
    width = data.matrix.shape[1] + data.targets.shape[1]
    if ranges.offsets[-1] > 1.5 * data.n_rows and data.n_rows * width**2 > _MIN_SHARED_WORK:
        parts, counts = _by_atoms(data, ranges, width)
        return parts, holds @ counts
    parts, owners = _pieces(data, ranges)
    return parts, holds[:, owners]


def moments_of_sets(data: Dataset, sets: RowSets) -> Moments:
    """Return the moments of any sets. Those that share storage, as nested ones do, share work."""
    parts, counts = _parts(data, sets)
    is_one_to_one = len(counts) == len(parts.weight) and (counts == np.eye(len(counts))).all()
    return parts if is_one_to_one else merge_moments(parts, counts)


def _all_but_own(pieces: Moments, owners: Ints, count: int) -> Moments:
    """Return, for each of the first `count` owners, the moments of everyone else's pieces."""
    if count <= _FEW_SETS:
        return merge_moments(pieces, np.arange(count)[:, None] != owners)
    # Neighbours share the pieces outside their group, so those are merged only once.
    size = math.isqrt(count)
    groups, is_own = np.arange(count) // size, np.arange(count)[:, None] == owners
    is_inside = np.arange(groups[-1] + 1)[:, None] == owners // size
    outside = merge_moments(pieces, ~is_inside)
    parts = Moments._make(map(np.concatenate, zip(outside, pieces, strict=True)))
    counts = [np.eye(len(is_inside))[groups], is_inside[groups] & ~is_own]
    return merge_moments(parts, np.hstack(counts))


def training_moments(data: Dataset, splits: Splits) -> Moments:
    """Return the moments of each split's training rows, into which no test row has entered."""
    parts = splits.partition()
    if parts is None:
        return moments_of_sets(data, splits.train)
    return _all_but_own(*_pieces(data, parts), len(splits))


def _run_length(sets: RowSets) -> int:
    """Return how many times in a row every set is repeated."""
    changes = np.flatnonzero(np.diff(sets.starts) | np.diff(sets.stops)) + 1
    return math.gcd(len(sets.starts), *changes.tolist())


def training_and_test_moments(data: Dataset, splits: Splits) -> tuple[Moments, Moments]:
    """Like `training_moments`, with the test rows' moments from the same pass.

    If equal runs of splits store one test set each, as a learning curve's do, it is returned once.
    """
    count, parts = len(splits), splits.partition()
    if parts is not None:
        pieces, owners = _pieces(data, parts)
        train = _all_but_own(pieces, owners, count)
        if len(owners) == count:
            return train, pieces
        return train, merge_moments(pieces, np.arange(count)[:, None] == owners)
    sides = splits.train, select_sets(splits.test, slice(None, None, _run_length(splits.test)))
    spans = [side.rows[side.starts.min() : side.stops.max()] for side in sides]
    moves = -sides[0].starts.min(), len(spans[0]) - sides[1].starts.min()
    starts = np.concatenate([side.starts + move for side, move in zip(sides, moves, strict=True)])
    stops = np.concatenate([side.stops + move for side, move in zip(sides, moves, strict=True)])
    both = moments_of_sets(data, row_sets(np.concatenate(spans), starts, stops))
    return both.select(slice(count)), both.select(slice(count, None))
