"""Grows independent trees, each on a resample or on a bag drawn from one."""

from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, kernel, uncounted
from biasvar.kernels.parallel import Team, for_each, stopped
from biasvar.kernels.streams import stream
from biasvar.kernels.trees.columns import RADIX, RANK_SHIFT, Samples, select_entries
from biasvar.kernels.trees.exact import (
    COUNT,
    SUMS,
    TIE,
    WEIGHT,
    Sorted,
    blank_lowest,
    divide,
    search,
    summarise,
)
from biasvar.kernels.trees.grower import (
    LEAF,
    N_LEAVES,
    Growth,
    Trees,
    branch,
    may_split,
    offer,
    plant,
)
from biasvar.kernels.trees.words import signed


class Planting(NamedTuple):
    """Which trees to grow: the same numbers of each set's forest."""

    limits: np.ndarray  # For each set.
    seeds: Ints  # For each set.
    first_tree: int
    # Sets × trees × the set's rows: how often each was drawn. If empty, rows keep their weights.
    draws: np.ndarray
    max_bins: int  # 0 for no limit.
    criterion: int
    ranks: np.ndarray  # Columns × rows, if each node is to sort the columns that it tries.


@uncounted
def _grow(
    team: Team,
    data: Sorted,
    growth: Growth,
    limits: Any,
    count: int,
    seeds: tuple[int, int],
    weight: float,
    values: Floats,
    gains: Floats,
) -> None:
    """Grow a tree on rows that have this total count and weight."""
    plant(growth, count, stream(seeds[0], seeds[1]))
    leaves = growth.leaves
    leaves[0].start, leaves[0].stop = 0, len(leaves)
    weight *= 1.0 - TIE  # A limit that is met exactly must not fail by rounding.
    kept = added = signed(0)
    while not stopped(team):
        for child in range(1 + (added > 0)):
            slot = added if child else kept
            leaf = leaves[slot]
            impurity = summarise(data, leaf, values[leaf.node])
            if impurity > 0.0 and may_split(growth, leaf, limits):
                search(data, leaf, limits, impurity, limits.min_weight_share * weight)
                if leaf.gain >= limits.min_gain_share * weight:
                    offer(growth, slot, limits)
        kept, added = branch(growth, limits)
        if kept < 0:
            break
        large = leaves[kept]
        gains[large.feature] += large.gain
        goes_on = may_split(growth, large, limits) & (large.stop - large.start > 2)
        divide(data, large, leaves[added], goes_on)


@helper
def _grow_tree(
    task: int, team: Team, samples: Samples, planting: Planting, trees: Trees, gains: Floats
) -> None:
    group, tree = task // trees.roots.shape[1], task % trees.roots.shape[1]
    limits, root = planting.limits[group], trees.roots[group, tree]
    first, last = samples.spans[group, 0], samples.spans[group, 1]
    rows = samples.sets.rows[samples.sets.starts[group] : samples.sets.stops[group]]
    n_features, width = len(samples.entries), SUMS + samples.targets.shape[1]
    blank, n_lines = last - first, 0 if len(planting.ranks) else n_features

    # Repeats of a row are merged into its count and weight.
    counts, terms = np.empty(blank, np.int64), np.empty((blank + 1, width), np.float64)
    for row in range(blank):
        counts[row], terms[row, WEIGHT] = 0, 0.0
    for k in range(width):
        terms[blank, k] = 0.0
    count, size, total_weight = 0, 0, 0.0
    for place in range(len(rows)):
        row, is_bagged = rows[place] - first, len(planting.draws) > 0
        weight = planting.draws[group, tree, place] if is_bagged else samples.weights[rows[place]]
        size += (weight > 0.0) & (counts[row] == 0)
        count += weight > 0.0
        counts[row] += weight > 0.0
        terms[row, COUNT] = counts[row]
        terms[row, WEIGHT] += weight
        total_weight += weight
    data = Sorted(
        samples.X[first:last],
        samples.targets[first:last],
        planting.criterion,
        planting.ranks,
        first,
        np.empty((n_lines + 1, size + 1), np.int64),
        np.empty(n_lines, np.float64),
        terms,
        np.empty((2, SUMS + trees.values.shape[1]), np.float64),
        np.empty(n_features, np.int64),
        np.empty(blank + 1, np.uint8),
        np.empty(size + RADIX, np.int64),
    )
    for feature in range(n_lines):
        column = samples.entries[feature, first:last]
        select_entries(column, counts, planting.max_bins, data.lists[feature])
        if planting.max_bins == 0:
            blank_lowest(data, feature, size)
    named = 0
    for row in range(blank):
        data.lists[n_lines, named] = row << RANK_SHIFT | row
        named += counts[row] > 0

    growth = Growth(
        trees.nodes[root:], np.empty(size, LEAF), np.empty(size, np.int64), np.empty(2, np.int64)
    )
    seeds = (planting.seeds[group], 2 * (planting.first_tree + tree))
    _grow(team, data, growth, limits, count, seeds, total_weight, trees.values[root:], gains[task])
    trees.sizes[group, tree] = 2 * growth.tally[N_LEAVES] - 1


@kernel
def grow_trees(
    team: Team, samples: Samples, planting: Planting, trees: Trees, gains: Floats
) -> None:
    """Fill in the trees, and add to `gains` (trees × columns) what each column's splits gained."""
    for_each(team, _grow_tree, trees.roots.size, (team, samples, planting, trees, gains))
