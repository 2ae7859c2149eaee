"""Sends rows down trees."""

from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, inlined, kernel, uncounted
from biasvar.kernels.memory import CACHE_LINE_BYTES, prefetch
from biasvar.kernels.parallel import Team, for_each, stopped
from biasvar.kernels.rows import RowSets
from biasvar.kernels.trees.grower import LEFT, MISSING, RIGHT, Trees
from biasvar.kernels.trees.words import choose, signed, unsigned

BLOCK_ROWS = 1024
# Up to this size, a tree is faster to apply one node at a time, to all rows at once.
_SWEPT_LEAVES = 80
_SWEPT_COLUMNS = 1024
_SWEPT_ROWS = 32
_WALKING_ROWS = 64
# A wrong guess at a branch costs about as much as this many right ones save.
_TURN_COST = 10
_PREFETCHED_COLUMNS = 512


class Grid(NamedTuple):
    """A matrix in C or Fortran order."""

    cells: np.ndarray  # Of float64 or float32.
    row_step: int
    column_step: int
    width: int


@inlined
def _cell(X: Grid, row_start: int, feature: int) -> float:
    return np.float64(X.cells[unsigned(row_start + feature * X.column_step)])


@inlined
def _child(node: Any, value: float) -> int:
    return signed(node.children[unsigned((value > node.threshold) + MISSING * (value != value))])


@uncounted
def walk(X: Grid, rows: Ints, nodes: np.ndarray, reached: Ints, moving: Ints) -> None:
    """Find the leaves that rows reach, as ~number. `moving` is room for BLOCK_ROWS words.

    Where nearly every step goes left, as on one-hot columns, the processor guesses the way, and
    rows go one by one. Otherwise many rows take one step before any takes the next, so that nothing
    waits on a load or a branch.
    """
    done, credit = 0, 4 * _TURN_COST
    while done < len(rows) and credit > 0:
        if done + 1 < len(rows) and X.row_step <= _PREFETCHED_COLUMNS:
            for ahead in range(0, X.row_step, CACHE_LINE_BYTES // X.cells.itemsize):
                prefetch(X.cells, rows[done + 1] * X.row_step + ahead)
        row, index = rows[done] * X.row_step, signed(0)
        while index >= 0:
            node = nodes[unsigned(index)]
            index, credit = signed(node.children[LEFT]), credit + 1
            if not _cell(X, row, node.feature) <= node.threshold:
                index, credit = _child(node, _cell(X, row, node.feature)), credit - _TURN_COST
        reached[done], done, credit = index, done + 1, credit - _TURN_COST
    n_moving = 0  # Each has three words: its node, its start in X, and its place in `rows`.
    while n_moving or done < len(rows):
        while n_moving < _WALKING_ROWS and done < len(rows):
            at = unsigned(3 * n_moving)
            moving[at], moving[at + unsigned(1)], moving[at + unsigned(2)] = (
                0,
                rows[unsigned(done)] * X.row_step,
                done,
            )
            done, n_moving = done + 1, n_moving + 1
        for _ in range(2 + (n_moving >> 5)):
            for turn in range(n_moving):
                index = moving[3 * turn]
                node = nodes[unsigned(index & ~index >> 63)]
                child = _child(node, _cell(X, moving[3 * turn + 1], node.feature))
                moving[3 * turn] = choose(index < 0, index, child)
        at = unsigned(0)
        for turn in range(n_moving):
            index, row, place = moving[3 * turn], moving[3 * turn + 1], moving[3 * turn + 2]
            moving[at], moving[at + unsigned(1)], moving[at + unsigned(2)] = index, row, place
            reached[unsigned(place)] = index
            at += unsigned(3 * (index >= 0))
        n_moving = signed(at) // 3


@uncounted
def _sweep(columns: Floats, nodes: np.ndarray, size: int, reached: Ints) -> None:
    """Like `walk`, with each node moving all its rows in vector steps. Children follow parents."""
    for place in range(columns.shape[1]):
        reached[place] = -(size == 1)
    for index in range(size - 1):
        node = nodes[index]
        left, right, missing = (
            signed(node.children[LEFT]),
            signed(node.children[RIGHT]),
            signed(node.children[MISSING]),
        )
        column, threshold = columns[node.feature], node.threshold
        for place in range(len(column)):
            value = column[place]
            child = missing if value != value else right if value > threshold else left
            reached[place] += child - index & -signed(reached[place] == index)


@uncounted
def _add_leaves(values: Floats, reached: Ints, out: Floats, column: int) -> None:
    """Add the values of the leaves that rows reached to `out`: to one column, or to all."""
    if values.shape[1] == 1:
        for place in range(len(out)):
            out[place, unsigned(column)] += values[unsigned(~reached[place]), 0]
        return
    for place in range(len(out)):
        for k in range(values.shape[1]):
            out[place, k] += values[unsigned(~reached[place]), k]


@uncounted
def _add_each(
    team: Team,
    X: Grid,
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
        if len(columns) and size <= _SWEPT_LEAVES:
            _sweep(columns, trees.nodes[root:], size, reached)
        else:
            walk(X, rows, trees.nodes[root:], reached, moving)
        _add_leaves(
            trees.values[root:], reached, sums, tree * trees.values.shape[1] % sums.shape[1]
        )


@helper
def _add_block(
    task: int,
    team: Team,
    X: Grid,
    sets: RowSets,
    trees: Trees,
    block: int,
    n_blocks: int,
    out: Floats,
) -> None:
    group, start = task // n_blocks, task % n_blocks * block
    size = sets.stops[group] - sets.starts[group]
    stop = start + block if start + block < size else size
    rows = sets.rows[sets.starts[group] + start : sets.starts[group] + stop]
    sums = out[sets.offsets[group] + start : sets.offsets[group] + stop]
    reached, moving = np.empty(len(rows), np.int64), np.empty(BLOCK_ROWS, np.int64)
    n_trees, width = trees.roots.shape[1], X.width
    # Sweeping needs the rows turned into columns, which only several trees repay.
    sweeps = trees.sizes[group, 0] <= _SWEPT_LEAVES and len(rows) >= _SWEPT_ROWS
    sweeps &= width <= _SWEPT_COLUMNS and width <= 8 * n_trees
    columns = np.empty((width if sweeps else 0, len(rows)), np.float64)
    for place in range(len(rows)):
        for feature in range(len(columns)):
            columns[feature, place] = _cell(X, rows[place] * X.row_step, feature)
    _add_each(team, X, rows, columns, trees, group, reached, moving, sums)


@kernel
def add_trees(
    team: Team, X: Grid, sets: RowSets, trees: Trees, block: int, n_blocks: int, out: Floats
) -> None:
    """Add each group's trees, in order, to the lines of `out` that belong to its set of rows.

    Trees of one column take the columns of `out` in turn. A task is one of a set's `n_blocks`
    blocks of rows.
    """
    for_each(
        team, _add_block, len(sets.starts) * n_blocks, (team, X, sets, trees, block, n_blocks, out)
    )
