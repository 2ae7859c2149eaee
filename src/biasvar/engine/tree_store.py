"""Room for the nodes of trees, while they grow and afterwards."""

from collections.abc import Iterator
from typing import Self

import numpy as np

from biasvar.inputs import check_fits
from biasvar.kernels.arrays import Ints
from biasvar.kernels.rows import positions
from biasvar.kernels.trees.grower import NODE, Trees


def node_bytes(leaves: int, width: int) -> int:
    """Return the memory of a tree with this many leaves and columns of values."""
    return leaves * (NODE.itemsize + 8 * width)


def empty_trees(
    groups: int, count: int, leaves: int, width: int, old: Trees | None = None
) -> Trees:
    """Return room for groups of `count` trees: that of `old` ones, if it is enough."""
    check_fits(
        f"{groups * count:,} trees of up to {leaves:,} leaves",
        float(groups * count) * node_bytes(leaves, width),
        "Limit max_leaf_nodes or max_depth, or grow fewer trees.",
    )
    roots = np.arange(groups * count).reshape(groups, count) * leaves
    if old and len(old.nodes) >= roots.size * leaves:
        return Trees(old.nodes, old.values, roots, np.zeros_like(roots))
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
