"""The tree grower: which leaves may split, which splits next, and what a split does to the tree.

Its caller searches each new leaf for a split and `offer`s it, asks for the next `branch`, and
divides that leaf's rows, until no leaf is left.
"""

from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import exact_helper, inlined
from biasvar.kernels.streams import stream
from biasvar.kernels.trees.words import choose

NO_SPLIT = -1.0
UNLIMITED = 2**31 - 1

# A split. A child is a later split, counted from the root, or ~n for leaf number n.
NODE = np.dtype([("threshold", "f8"), ("feature", "u4"), ("children", "i4", (3,))])
# Values above the threshold go right. The child for missing values is one of the other two.
LEFT, RIGHT, MISSING = range(3)
LIMITS = np.dtype(
    [
        ("max_depth", "i8"),
        ("max_leaves", "i8"),
        ("min_split", "i8"),
        ("min_leaf", "i8"),
        ("max_features", "i8"),
        ("min_weight_share", "f8"),  # Of the tree's total weight, in each leaf.
        ("min_gain_share", "f8"),  # Per unit of the tree's total weight.
    ]
)
LEAF = np.dtype(
    [
        ("number", "i8"),
        ("parent", "i8"),
        ("depth", "i8"),
        ("count", "i8"),
        ("is_left", "i8"),
        ("priority", "f8"),
        # Its random stream depends on its path alone, and not on the order of growth.
        ("stream", "u8"),
        # Its best split.
        ("gain", "f8"),
        ("feature", "i8"),
        ("cut", "i8"),  # The members that go right, or the last bin that goes left.
        ("threshold", "f8"),
        ("missing_right", "i8"),
        ("left_count", "i8"),
        # Where the search keeps its rows or its histogram.
        ("start", "i8"),
        ("stop", "i8"),
        ("size", "i8"),
        # For boosting: its sums, and those of its left child.
        ("slope", "i8"),
        ("curvature", "i8"),
        ("left_slope", "i8"),
        ("left_curvature", "i8"),
    ]
)


class Trees(NamedTuple):
    """Groups of trees, such as one forest for each resample.

    A tree has as many places in `nodes` as leaves. If that is one, its root leads there both ways.
    """

    nodes: np.ndarray
    values: Floats  # Leaves × columns.
    roots: Ints  # Groups × trees: where each tree starts in `nodes` and in `values`.
    sizes: Ints  # Groups × trees: its number of leaves, or 0 if it was not grown.


class Growth(NamedTuple):
    """One tree while it grows."""

    nodes: np.ndarray
    leaves: np.ndarray
    heap: Ints  # The leaves that wait to be split. With no limit on leaves it is a stack.
    tally: Ints


N_LEAVES, N_WAITING = range(2)


@inlined
def plant(growth: Growth, count: int, state: np.uint64) -> None:
    """Start a tree whose only leaf holds this many samples."""
    root = growth.leaves[0]
    root.number = root.parent = root.depth = 0
    root.count, root.stream = count, state
    root_node = growth.nodes[0]
    root_node.feature, root_node.threshold = 0, 0.0
    for side in range(3):
        root_node.children[side] = ~0
    growth.tally[N_LEAVES] = 1
    growth.tally[N_WAITING] = 0


@inlined
def may_split(growth: Growth, leaf: Any, limits: Any) -> bool:
    """Return whether the limits allow a split of this leaf."""
    has_room = (leaf.depth < limits.max_depth) & (growth.tally[N_LEAVES] < limits.max_leaves)
    return has_room & (leaf.count >= limits.min_split)


@exact_helper
def _shortened(gain: float) -> float:
    """Drop the last 24 bits, so that rounding errors do not decide between equal gains."""
    large = gain * (2.0**24 + 1.0)
    return large - (large - gain)


@inlined
def offer(growth: Growth, slot: int, limits: Any) -> None:
    """Queue a leaf whose best split is known."""
    leaves, heap = growth.leaves, growth.heap
    leaf = leaves[slot]
    place = growth.tally[N_WAITING]
    growth.tally[N_WAITING] = place + 1
    # With no limit on leaves any order gives the same splits, and newest first stays in cache.
    if limits.max_leaves == UNLIMITED:
        heap[place] = slot
        return
    leaf.priority = _shortened(leaf.gain)
    while place > 0 and leaves[heap[(place - 1) >> 1]].priority < leaf.priority:
        heap[place] = heap[(place - 1) >> 1]
        place = (place - 1) >> 1
    heap[place] = slot


@inlined
def branch(growth: Growth, limits: Any, free: int) -> int:
    """Split the most urgent leaf, and return its slot, or -1 if the tree is done.

    The larger child keeps that slot, split included, and the smaller one takes the `free` slot.
    """
    nodes, leaves, heap, tally = growth
    added, waiting = tally[N_LEAVES], tally[N_WAITING] - 1
    if waiting < 0 or added >= limits.max_leaves:
        return -1
    kept, last, place = heap[0], heap[waiting], 0
    if limits.max_leaves == UNLIMITED:
        kept, place = last, waiting
    while 2 * place + 1 < waiting:
        child = 2 * place + 1
        child += leaves[heap[child + 1]].priority > leaves[heap[child]].priority
        if leaves[heap[child]].priority <= leaves[last].priority:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = last
    tally[N_LEAVES], tally[N_WAITING] = added + 1, waiting

    large, small = leaves[kept], leaves[free]
    links, node = nodes[large.parent].children, nodes[added - 1]
    for side in range(3):
        links[side] = choose(links[side] == ~large.number, added - 1, links[side])
    node.feature, node.threshold = large.feature, large.threshold
    right_count = large.count - large.left_count
    large.is_left = large.left_count >= right_count
    small.is_left = 1 - large.is_left
    small.count = right_count if large.is_left else large.left_count
    large.count -= small.count
    large.parent, small.parent, small.number = added - 1, added - 1, added
    node.children[small.is_left], node.children[large.is_left] = ~large.number, ~added
    node.children[MISSING] = ~choose(large.missing_right == large.is_left, added, large.number)
    large.depth = small.depth = large.depth + 1
    small.stream = stream(large.stream, small.is_left)
    large.stream = stream(large.stream, large.is_left)
    return kept
