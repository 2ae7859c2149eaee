"""Sends rows down trees."""

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, kernel, uncounted
from biasvar.kernels.parallel import Team, for_each, stopped
from biasvar.kernels.rows import RowSets
from biasvar.kernels.trees.grower import Trees

BLOCK_ROWS = 1024


@uncounted
def add_tree(
    X: Floats, rows: Ints, trees: Trees, root: int, work: Ints, out: Floats, column: int
) -> None:
    """Add the values of these rows' leaves to `out`, from a column on. `work` is 2 × rows.

    All rows take one step before any takes the next, so that nothing waits on a load or a branch.
    """
    nodes, values = trees.nodes[root:], trees.values[root:]
    reached, moving = work[0], work[1]
    for place in range(len(rows)):
        reached[place], moving[place] = 0, place
    n_moving = len(rows) if nodes[0].left else 0
    while n_moving:
        still = 0
        for turn in range(n_moving):
            place = np.uint64(moving[turn])
            node = nodes[np.uint64(reached[place])]
            value = X[np.uint64(rows[place]), node.feature]
            right = (value > node.threshold) | ((value != value) & (node.missing_right != 0))
            child = np.uint64(node.left + right)
            reached[place], moving[np.uint64(still)] = child, place
            still += nodes[child].left != 0
        n_moving = still
    for k in range(values.shape[1]):
        for place in range(len(rows)):
            out[place, np.uint64(column + k)] += values[np.uint64(reached[place]), k]


@helper
def _add_block(
    task: int, team: Team, X: Floats, sets: RowSets, trees: Trees, blocks: Ints, out: Floats
) -> None:
    group, start, stop = blocks[task, 0], blocks[task, 1], blocks[task, 2]
    rows = sets.rows[sets.starts[group] + start : sets.starts[group] + stop]
    sums, work = out[sets.offsets[group] + start :], np.empty((2, len(rows)), np.int64)
    for tree in range(trees.roots.shape[1]):
        if trees.sizes[group, tree] and not stopped(team):
            column = tree * trees.values.shape[1] % out.shape[1]
            add_tree(X, rows, trees, trees.roots[group, tree], work, sums, column)


@kernel
def add_trees(
    team: Team, X: Floats, sets: RowSets, trees: Trees, blocks: Ints, out: Floats
) -> None:
    """Add each group's trees, in order, to the lines of `out` that belong to its set of rows.

    Trees that are narrower than `out` take its columns in turn. A block is (set, start, stop).
    """
    for_each(team, _add_block, len(blocks), (team, X, sets, trees, blocks, out))
