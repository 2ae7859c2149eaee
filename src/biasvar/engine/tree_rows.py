"""What all tree models need: limits, room for nodes, and predictions."""

import math
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import numpy as np

from biasvar.inputs import check_fits
from biasvar.kernels import threads
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.rows import RowSets, flat_rows, positions, row_sets, set_sizes
from biasvar.kernels.trees.grower import LIMITS, NODE, UNLIMITED, Trees
from biasvar.kernels.trees.prediction import BLOCK_ROWS, Grid, add_trees

# A smaller block of rows would not repay its own walk through the trees.
_LEAST_BLOCK = 128


class Shape(NamedTuple):
    """The limits on a tree, as its estimator's parameters give them. Floats are shares."""

    max_depth: int | None
    max_leaf_nodes: int | None
    min_samples_leaf: float
    max_features: int
    min_samples_split: float = 2
    min_weight_fraction_leaf: float = 0.0
    min_gain: float = 0.0

    def limits(self, sizes: Ints) -> np.ndarray:
        """Return the limits for training sets of these sizes."""

        def as_count(limit: float) -> Any:
            return limit if isinstance(limit, numbers.Integral) else np.ceil(limit * sizes)

        limits = np.empty(len(sizes), LIMITS)
        limits["max_depth"] = self.max_depth or UNLIMITED
        limits["max_leaves"] = self.max_leaf_nodes or UNLIMITED
        limits["min_leaf"] = as_count(self.min_samples_leaf)
        limits["min_split"] = np.maximum(as_count(self.min_samples_split), 2 * limits["min_leaf"])
        limits["max_features"] = self.max_features
        limits["min_weight_share"] = self.min_weight_fraction_leaf
        limits["min_gain_share"] = self.min_gain
        return limits

    def most_leaves(self, size: int) -> int:
        """Return a bound on the leaves of a tree with up to this many training rows."""
        is_count = isinstance(self.min_samples_leaf, numbers.Integral)
        by_rows = int(size // self.min_samples_leaf) if is_count else size
        by_depth = 2 ** min(self.max_depth or 62, 62)
        return max(1, min(by_rows, by_depth, self.max_leaf_nodes or size))


def all_rows(n_rows: int) -> RowSets:
    """Return the one set that holds every row."""
    bounds = frozen([0, n_rows], np.int64)
    return RowSets(frozen(np.arange(n_rows), np.int64), bounds[:1], bounds[1:], bounds)


def weighted_rows(sets: RowSets, weights: Floats | None) -> RowSets:
    """Return the sets without their rows of weight 0, which must not move a threshold."""
    if weights is None or weights.all():
        return sets
    rows = flat_rows(sets)
    is_kept = weights[rows] > 0
    bounds = np.concatenate([[0], is_kept.cumsum()])[sets.offsets]
    return row_sets(rows[is_kept], bounds[:-1], bounds[1:])


def node_bytes(leaves: int, width: int) -> int:
    """Return the memory of a tree with this many leaves and columns of values."""
    return leaves * (NODE.itemsize + 8 * width)


def empty_trees(groups: int, count: int, leaves: int, width: int) -> Trees:
    """Return room for groups of `count` trees."""
    check_fits(
        f"{groups * count:,} trees of up to {leaves:,} leaves",
        float(groups * count) * node_bytes(leaves, width),
        "Limit max_leaf_nodes or max_depth, or grow fewer trees.",
    )
    roots = np.arange(groups * count).reshape(groups, count) * leaves
    nodes, values = np.empty(roots.size * leaves, NODE), np.empty((roots.size * leaves, width))
    return Trees(nodes, values, roots, np.zeros_like(roots))


def some_trees(trees: Trees, chosen: slice) -> Trees:
    """Return the same range of trees from each group, without copying nodes."""
    return trees._replace(roots=trees.roots[:, chosen].copy(), sizes=trees.sizes[:, chosen].copy())


def each_tree(trees: Trees) -> Iterator[Trees]:
    """Yield every tree by itself, without copying nodes."""
    for root, size in zip(trees.roots.flat, trees.sizes.flat, strict=True):
        own = slice(root, root + size)
        yield Trees(trees.nodes[own], trees.values[own], np.array([[0]]), np.array([[size]]))


class TreeStore:
    """Collects grown trees as one group, with no unused room."""

    def __init__(self, width: int) -> None:
        self._nodes, self._values = np.empty(0, NODE), np.empty((0, width))
        self._sizes: list[Ints] = []

    def add(self, trees: Trees) -> Self:
        used, start = positions(trees.roots.ravel(), trees.sizes.ravel()), len(self._nodes)
        for kept, grown in ((self._nodes, trees.nodes), (self._values, trees.values)):
            # Growing in place never holds two copies of a large model.
            kept.resize((start + len(used), *kept.shape[1:]), refcheck=False)
            grown.take(used, axis=0, out=kept[start:], mode="clip")
        self._sizes.append(trees.sizes[trees.sizes > 0])
        return self

    def finish(self) -> Trees:
        """Return the trees. None may be added afterwards."""
        sizes = np.concatenate(self._sizes)[None]
        roots = sizes.cumsum(1) - sizes
        # A tree has one split fewer than leaves, so its last node is whatever memory held.
        self._nodes[roots + sizes - 1] = self._nodes[roots]
        return Trees(self._nodes, self._values, roots, sizes)


def as_grid(X: np.ndarray) -> Grid:
    """View a matrix as trees read it. Neither C nor Fortran order is copied."""
    n_rows, width = X.shape
    if abs(X.strides[0]) < abs(X.strides[1]):
        return Grid(frozen(X.T).ravel(), 1, n_rows, width)
    return Grid(frozen(X).ravel(), width, 1, width)


def add_predictions(X: Grid, sets: RowSets, trees: Trees, out: Floats) -> None:
    """Add each group's trees to the lines of `out` that belong to its set of rows."""
    # A model that was loaded read-only would compile the kernel again.
    trees = Trees._make(part if part.flags.writeable else np.array(part) for part in trees)
    depth = math.log2(len(trees.nodes) / trees.roots.size + 2)
    seconds = 3e-9 * len(out) * trees.roots.shape[1] * depth
    block = min(BLOCK_ROWS, max(_LEAST_BLOCK, -(-len(out) // 8)))
    n_blocks = -(-int(set_sizes(sets).max()) // block)
    threads.run(add_trees, X, sets, trees, block, n_blocks, out, seconds=seconds)
