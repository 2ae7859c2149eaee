"""Grows independent trees, each on a resample or on a bag drawn from one."""

from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, kernel, uncounted
from biasvar.kernels.parallel import Team, for_each, stopped
from biasvar.kernels.streams import stream
from biasvar.kernels.trees.columns import (
    MISSING_RANK,
    RANK_SHIFT,
    ROW_MASK,
    Samples,
    select_entries,
)
from biasvar.kernels.trees.exact import TIE, fill_thresholds, search
from biasvar.kernels.trees.grower import (
    LEAF,
    N_LEAVES,
    N_WAITING,
    NO_SPLIT,
    UNLIMITED,
    Growth,
    Trees,
    branch,
    may_split,
    offer,
    plant,
)
from biasvar.kernels.trees.impurity import BLOCK_WORDS, PADDING
from biasvar.kernels.trees.lists import Lists, Sorting, divide, write_runs
from biasvar.kernels.trees.ordering import LANES
from biasvar.kernels.trees.outputs import Others
from biasvar.kernels.trees.terms import (
    ROUNDING,
    VARIANCE,
    Targets,
    leaf_totals,
    round_terms,
    share_sums,
    summarise,
)
from biasvar.kernels.trees.words import bit_length, signed, unsigned

# In a smaller leaf, rounding anew costs no more than finding out whether it is needed.
_LEAST_HEIR = 4
# With no limit on leaves the smaller child is split first, so few wait at any time.
_STACKED_SLOTS = 64


class Planting(NamedTuple):
    """Which trees to grow: the same numbers of each set's forest."""

    limits: np.ndarray  # For each set.
    seeds: Ints  # For each set.
    first_tree: int
    # Sets × trees × the set's rows: how often each was drawn. If empty, rows keep their weights.
    draws: np.ndarray
    max_bins: int  # 0 for no limit.
    criterion: int
    places: np.ndarray  # Columns × rows, if each leaf is to sort the columns that it tries.
    outputs: Floats | None  # The samples' targets, if there are several outputs.


@uncounted
def _grow(
    team: Team,
    targets: Targets,
    lists: Lists,
    sorting: Sorting,
    growth: Growth,
    limits: Any,
    free: Ints,
    total_weight: float,
    values: Floats,
    gains: Floats,
) -> None:
    """Grow a planted tree. `free` is room for a stack of slots."""
    leaves = growth.leaves
    total_weight *= 1.0 - TIE  # A limit that is met exactly must not fail by rounding.
    min_weight = limits.min_weight_share * total_weight
    # The slots of finished leaves are used again, which keeps the few in use in cache.
    kept = added = n_free = signed(0)
    min_gain, inherits = limits.min_gain_share * total_weight, False
    while not stopped(team):
        for child in range(1 + (added != kept)):
            slot = added if child else kept
            leaf = leaves[slot]
            leaf.gain, searches = NO_SPLIT, may_split(growth, leaf, limits)
            rounds = not (inherits & searches & (leaf.size >= _LEAST_HEIR))
            while True:
                if rounds:
                    value = values[leaf.number]
                    weight, spread = summarise(targets, lists, leaf, value)
                    searches &= spread > 0.0
                    if searches or (spread > 0.0 and targets.criterion != VARIANCE):
                        round_terms(targets, lists, leaf, slot, weight, spread, min_weight, value)
                if searches:
                    totals = leaf_totals(targets, slot)
                    if rounds or not totals.is_worn:
                        search(targets, lists, sorting, leaf, limits, totals)
                        searches = False
                # An heir goes round again if its terms are worn, or if it is to need a value.
                if rounds or leaf.gain >= min_gain:
                    break
                rounds = True
            if leaf.gain >= min_gain:
                offer(growth, slot, limits)
            else:
                free[n_free], n_free = slot, n_free + 1
        added = free[n_free - 1] if n_free else growth.tally[N_WAITING]
        n_free -= n_free > 0
        kept = branch(growth, limits, added)
        if kept < 0:
            break
        large = leaves[kept]
        gains[large.feature] += large.gain
        divide(lists, large, leaves[added], may_split(growth, large, limits) & (large.size > 2))
        # With a limit on leaves, one that waits to be split may need a value after all.
        inherits = (large.size >= _LEAST_HEIR) & (limits.max_leaves == UNLIMITED)
        if inherits:
            share_sums(targets, lists, leaves[added], kept, added)


@helper
def merge_repeats(
    samples: Samples, planting: Planting, group: int, tree: int
) -> tuple[Ints, Floats]:
    """Return the count and the weight that a tree gives to each row of its set's span."""
    first, n_rows = samples.spans[group, 0], samples.spans[group, 1] - samples.spans[group, 0]
    rows = samples.sets.rows[samples.sets.starts[group] : samples.sets.stops[group]]
    counts, weights = np.empty(n_rows, np.int64), np.empty(n_rows, np.float64)
    for row in range(n_rows):
        counts[row], weights[row] = 0, 0.0
    for place in range(len(rows)):
        row, is_bagged = unsigned(rows[place] - first), len(planting.draws) > 0
        weight = planting.draws[group, tree, place] if is_bagged else samples.weights[rows[place]]
        counts[row] += weight > 0.0
        weights[row] += weight
    return counts, weights


@helper
def _grow_tree(
    task: int, team: Team, samples: Samples, planting: Planting, trees: Trees, gains: Floats
) -> None:
    group, tree = task // trees.roots.shape[1], task % trees.roots.shape[1]
    limits, root = planting.limits[group], trees.roots[group, tree]
    first, last = samples.spans[group, 0], samples.spans[group, 1]
    n_rows, n_features, n_others = last - first, len(samples.entries), samples.targets.shape[1] - 1
    counts, weights = merge_repeats(samples, planting, group, tree)
    count, size, total_weight = 0, 0, 0.0
    for row in range(n_rows):
        count, size, total_weight = (
            count + counts[row],
            size + (counts[row] > 0),
            total_weight + weights[row],
        )

    features, n_runs = np.empty(n_features, np.int64), n_features
    for feature in range(n_features):
        features[feature] = feature
        n_runs += samples.entries[feature, last - 1] >> RANK_SHIFT == MISSING_RANK
    n_listed = 0 if len(planting.places) else n_features
    room = size * (1 + (n_runs if n_listed else 2 * limits.max_features)) + PADDING + 1
    lists = Lists(
        np.empty(room, np.int64),
        bit_length(1.0 + (n_rows if n_rows > count else count)),
        np.empty(n_features, np.int64),
        features,
        np.empty(n_rows, np.uint8),
        np.empty(room, np.int64),
    )
    work = np.empty((3, size + LANES), np.int32)
    bitmap = np.empty(2 * (n_rows // 64 + 1), np.int64)
    sorting = Sorting(samples.entries, planting.places, first, last, work, bitmap)
    end = signed(0)
    for row in range(n_rows):
        lists.words[end] = counts[row] << lists.row_bits | row
        end += counts[row] > 0
    for feature in range(n_features):
        lists.lowest[feature] = samples.entries[feature, first] & ROW_MASK
    for feature in range(n_listed):
        column = samples.entries[feature, first:last]
        select_entries(column, counts, planting.max_bins, lists.spare)
        end = write_runs(
            lists.spare[:size], feature, lists.row_bits, lists.lowest, lists.words, end
        )

    n_slots = _STACKED_SLOTS if limits.max_leaves == UNLIMITED else limits.max_leaves
    n_slots, width = n_slots if n_slots < size else size, trees.values.shape[1]
    targets = Targets(
        planting.criterion,
        np.empty(2 * n_rows, np.float64),
        np.empty(2 * n_rows, np.int64),
        np.empty(2, np.float64),
        Others(
            planting.outputs,
            first,
            np.empty((n_rows, n_others), np.int64),
            np.empty(n_others, np.float64),
            np.empty(n_others, np.float64),
        ),
        np.empty(n_slots, ROUNDING),
        np.empty((n_slots, width), np.int64),
        np.empty(width, np.int64),
        np.empty(BLOCK_WORDS, np.int64),
    )
    for k in range(width):
        targets.running[k] = 0
    for place in range(BLOCK_WORDS):
        targets.block[place] = 0
    for row in range(n_rows):
        targets.pairs[2 * row] = weights[row]
        targets.pairs[2 * row + 1] = samples.targets[first + row, n_others]
    growth = Growth(
        trees.nodes[root:],
        np.empty(n_slots, LEAF),
        np.empty(n_slots, np.int64),
        np.empty(2, np.int64),
    )
    plant(growth, count, stream(planting.seeds[group], 2 * (planting.first_tree + tree)))
    growth.leaves[0].start, growth.leaves[0].stop, growth.leaves[0].size = 0, end, size
    _grow(
        team,
        targets,
        lists,
        sorting,
        growth,
        limits,
        np.empty(n_slots, np.int64),
        total_weight,
        trees.values[root:],
        gains[task],
    )
    fill_thresholds(samples.X[first:last], growth.nodes[: growth.tally[N_LEAVES] - 1])
    trees.sizes[group, tree] = growth.tally[N_LEAVES]


@kernel
def grow_trees(
    team: Team, samples: Samples, planting: Planting, trees: Trees, gains: Floats
) -> None:
    """Fill in the trees, and add to `gains` (trees × columns) what each column's splits gained."""
    for_each(team, _grow_tree, trees.roots.size, (team, samples, planting, trees, gains))
