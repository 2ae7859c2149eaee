"""Stands in for full trees on one column, where only their predictions are wanted.

Such a tree ends with a threshold between every two neighbouring values whose targets differ, in
whatever order it splits. A balanced tree predicts the same, and takes no search.
"""

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.trees.columns import ROW_MASK, Samples, select_entries, threshold_between
from biasvar.kernels.trees.forests import Planting, merge_repeats
from biasvar.kernels.trees.grower import LEFT, MISSING, RIGHT, Trees
from biasvar.kernels.trees.terms import VARIANCE
from biasvar.kernels.trees.words import signed, unsigned


@helper
def _balance(edges: Floats, n_leaves: int, nodes: np.ndarray) -> None:
    """Link the leaves by halving. Until its turn, a node holds the first and last leaf below it."""
    nodes[0].children[LEFT], nodes[0].children[RIGHT] = (
        (0, n_leaves - 1) if n_leaves > 1 else (~0, ~0)
    )
    nodes[0].children[MISSING], nodes[0].feature, n_nodes = ~0, 0, 1
    for index in range(n_leaves - 1):
        children = nodes[index].children
        first, last = signed(children[LEFT]), signed(children[RIGHT])
        middle = first + last >> 1
        nodes[index].threshold, nodes[index].feature = edges[middle], 0
        for side, low, high in ((LEFT, first, middle), (RIGHT, middle + 1, last)):
            below = nodes[n_nodes].children
            below[LEFT], below[RIGHT] = low, high
            children[side] = children[MISSING] = n_nodes if low < high else ~low
            n_nodes += low < high


@helper
def _grow_steps(task: int, samples: Samples, planting: Planting, trees: Trees) -> None:
    group, tree = task // trees.roots.shape[1], task % trees.roots.shape[1]
    first, last, root = samples.spans[group, 0], samples.spans[group, 1], trees.roots[group, tree]
    X, targets, values = samples.X[first:last], samples.targets[first:last], trees.values[root:]
    counts, weights = merge_repeats(samples, planting, group, tree)
    entries, edges = np.empty(last - first + 1, np.int64), np.empty(last - first, np.float64)
    size = select_entries(samples.entries[0, first:last], counts, planting.max_bins, entries)
    leaf, weight = 0, 0.0
    for place in range(size):
        row = unsigned(entries[place] & ROW_MASK)
        for k in range(0 if weight else values.shape[1]):
            values[leaf, k] = 0.0
        weight += weights[row]
        if planting.criterion == VARIANCE:
            for k in range(values.shape[1]):
                values[leaf, k] += weights[row] * targets[row, k]
        else:
            values[leaf, int(targets[row, 0])] += weights[row]
        following = entries[place + 1 if place + 1 < size else place]
        if place + 1 == size or entries[place] ^ following > ROW_MASK:
            edges[leaf] = threshold_between(X[row, 0], X[following & ROW_MASK, 0])
            for k in range(values.shape[1]):
                values[leaf, k] /= weight
            leaf, weight = leaf + 1, 0.0
    _balance(edges, leaf, trees.nodes[root:])
    trees.sizes[group, tree] = leaf


@kernel
def grow_steps(team: Team, samples: Samples, planting: Planting, trees: Trees) -> None:
    """Fill in the trees. No value of the column may be missing."""
    for_each(team, _grow_steps, trees.roots.size, (samples, planting, trees))
