"""Sends rows down trees."""

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, inlined, kernel, uncounted
from biasvar.kernels.memory import CACHE_LINE_BYTES, prefetch
from biasvar.kernels.parallel import Team, for_each, stopped
from biasvar.kernels.rows import RowSets
from biasvar.kernels.trees.grower import Trees
from biasvar.kernels.trees.words import signed

BLOCK_ROWS = 1024
# Up to this size, a tree is faster to apply one node at a time, to all rows at once.
_SWEPT_NODES = 160
_SWEPT_COLUMNS = 1024
_SWEPT_ROWS = 32
_WALKING_ROWS = 64
# A wrong guess at a branch costs about as much as this many right ones save.
_TURN_COST = 10
_PREFETCHED_COLUMNS = 512


@inlined
def _goes_right(value: float, threshold: float, missing_right: bool) -> bool:
    return (value > threshold) | ((value != value) & missing_right)


@uncounted
def walk(X: Floats, rows: Ints, nodes: np.ndarray, reached: Ints, moving: Ints) -> None:
    """Find the leaves that rows reach. `moving` is room to work in.

    Where nearly every step goes left, as on one-hot columns, the processor guesses the way, and
    rows go one by one. Otherwise many rows take one step before any takes the next, so that nothing
    waits on a load or a branch.
    """
    done, credit, width = 0, 4 * _TURN_COST, X.shape[1]
    while done < len(rows) and credit > 0:
        if done + 1 < len(rows) and width <= _PREFETCHED_COLUMNS:
            for ahead in range(0, width, CACHE_LINE_BYTES // 8):
                prefetch(X, rows[done + 1] * width + ahead)
        row, index = np.uint64(rows[done]), np.uint64(0)
        while nodes[index].left:
            node = nodes[index]
            index, credit = np.uint64(node.left), credit + 1
            if not X[row, node.feature] <= node.threshold:
                value = X[row, node.feature]
                index += np.uint64(_goes_right(value, node.threshold, node.missing_right != 0))
                credit -= _TURN_COST
        reached[done], done, credit = index, done + 1, credit - _TURN_COST
    for first in range(done, len(rows), _WALKING_ROWS):
        n_moving = len(rows) - first if len(rows) - first < _WALKING_ROWS else _WALKING_ROWS
        for turn in range(n_moving):
            reached[first + turn], moving[turn] = 0, first + turn
        while n_moving and nodes[0].left:
            still = 0
            for turn in range(n_moving):
                place = np.uint64(moving[turn])
                node = nodes[np.uint64(reached[place])]
                value = X[np.uint64(rows[place]), node.feature]
                right = _goes_right(value, node.threshold, node.missing_right != 0)
                child = np.uint64(node.left + right)
                reached[place], moving[np.uint64(still)] = child, place
                still += nodes[child].left != 0
            n_moving = still


@uncounted
def _sweep(columns: Floats, nodes: np.ndarray, size: int, reached: Ints) -> None:
    """Like `walk`, with each node moving all its rows in vector steps. Children follow parents."""
    for place in range(columns.shape[1]):
        reached[place] = 0
    for index in range(size):
        node = nodes[index]
        left, threshold, missing_right = (
            signed(node.left),
            node.threshold,
            node.missing_right != 0,
        )
        column = columns[node.feature]
        for place in range(len(column) if left else 0):
            step = left - index + _goes_right(column[place], threshold, missing_right)
            reached[place] += step & -signed(reached[place] == index)


@uncounted
def add_leaves(values: Floats, reached: Ints, out: Floats, column: int) -> None:
    """Add the values of the leaves that rows reached to `out`: to one column, or to all."""
    if values.shape[1] == 1:
        for place in range(len(out)):
            out[place, np.uint64(column)] += values[np.uint64(reached[place]), 0]
        return
    for place in range(len(out)):
        for k in range(values.shape[1]):
            out[place, k] += values[np.uint64(reached[place]), k]


@uncounted
def _add_each(
    team: Team,
    X: Floats,
    rows: Ints,
    columns: Floats,
    trees: Trees,
    group: int,
    reached: Ints,
    moving: Ints,
    sums: Floats,
) -> None:
    for tree in range(trees.roots.shape[1]):
        root, size = trees.roots[group, tree], trees.sizes[group, tree]
        if size == 0 or stopped(team):
            return
        if len(columns) and size <= _SWEPT_NODES:
            _sweep(columns, trees.nodes[root:], size, reached)
        else:
            walk(X, rows, trees.nodes[root:], reached, moving)
        add_leaves(trees.values[root:], reached, sums, tree * trees.values.shape[1] % sums.shape[1])


@helper
def _add_block(
    task: int, team: Team, X: Floats, sets: RowSets, trees: Trees, blocks: Ints, out: Floats
) -> None:
    group, start, stop = blocks[task, 0], blocks[task, 1], blocks[task, 2]
    rows = sets.rows[sets.starts[group] + start : sets.starts[group] + stop]
    sums = out[sets.offsets[group] + start : sets.offsets[group] + stop]
    reached, moving = np.empty(len(rows), np.int64), np.empty(len(rows), np.int64)
    n_trees, width = trees.roots.shape[1], X.shape[1]
    # Sweeping needs the rows turned into columns, which only several trees repay.
    sweeps = trees.sizes[group, 0] <= _SWEPT_NODES and len(rows) >= _SWEPT_ROWS
    sweeps &= width <= _SWEPT_COLUMNS and width <= 8 * n_trees
    columns = np.empty((width if sweeps else 0, len(rows)), np.float64)
    for place in range(len(rows)):
        for feature in range(len(columns)):
            columns[feature, place] = X[rows[place], feature]
    _add_each(team, X, rows, columns, trees, group, reached, moving, sums)


@kernel
def add_trees(
    team: Team, X: Floats, sets: RowSets, trees: Trees, blocks: Ints, out: Floats
) -> None:
    """Add each group's trees, in order, to the lines of `out` that belong to its set of rows.

    Trees of one column take the columns of `out` in turn. A block is (set, start, stop).
    """
    for_each(team, _add_block, len(blocks), (team, X, sets, trees, blocks, out))
