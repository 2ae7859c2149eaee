"""Gradient boosting: each round grows one tree per output on the loss's slopes and curvatures."""

from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, kernel, uncounted
from biasvar.kernels.losses import Loss
from biasvar.kernels.parallel import Team, alone, for_each, stopped
from biasvar.kernels.rows import RowSets
from biasvar.kernels.streams import stream
from biasvar.kernels.trees.bins import Bins
from biasvar.kernels.trees.bundles import Bundles
from biasvar.kernels.trees.cuts import (
    BLOCK,
    CUT_WORDS,
    NO_HISTOGRAM,
    NO_SIBLING,
    Job,
    Search,
    Steps,
    apply_split,
    record_split,
    search_columns,
    start_search,
)
from biasvar.kernels.trees.gradients import (
    Scored,
    add_round,
    column_sum,
    score_block,
    slope_line,
    start_scores,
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
from biasvar.kernels.trees.histograms import STRIDE, Binned, divide_shard
from biasvar.kernels.trees.prediction import BLOCK_ROWS, Grid
from biasvar.kernels.trees.words import (
    SUM_BITS,
    as_whole,
    bit_length,
    scale_below,
    signed,
    unsigned,
)

# Less work than this, in rows × columns, is not worth waking a second thread.
_PARALLEL_CELLS = 16_000
# Histograms with more cells than this do not stay in cache.
_CACHED_CELLS = 100_000
# Threads share a leaf's columns. With up to this many bundles each, they share a tall leaf's rows.
_NARROW, _SHARDED_ROWS = 16, 1000
# A smaller training set is boosted on one thread throughout.
SHARED_CELLS = 4 * _PARALLEL_CELLS
# NumPy's booleans are not literals to Numba, so both share one compiled function.
_VALUE, _DERIVATIVES = np.True_, np.False_


class Schedule(NamedTuple):
    """How to boost."""

    targets: Floats  # For every row of the data set, like the weights.
    weights: Floats
    loss: Loss  # With more than one output it is the multinomial loss instead.
    learning_rate: float
    l2: float
    min_curvature: float  # In a leaf, per unit of mean weight.
    patience: int
    tolerance: float
    n_slots: int  # The most leaves that a tree can have.
    n_histograms: int  # The most that can be in use at once.
    limits: np.ndarray  # For each set, like the seeds.
    seeds: Ints
    raw: Floats  # Outputs × training rows, set after set: the predictions so far.


class Watch(NamedTuple):
    """The rows whose loss decides when to stop. A set that is empty never stops."""

    X: Grid
    sets: RowSets
    raw: Floats
    losses: Floats  # Sets × (rounds + 1): their mean loss before each round, and after the last.


@uncounted
def _start_shard(
    shard: int, data: Binned, scored: Scored, k: int, slope_scale: float, curvature_scale: float
) -> None:
    """Put a shard's rows in the root, with their slopes and curvatures as whole numbers."""
    n_rows, n_shards = len(data.pairs) >> 1, len(data.ranges)
    start, stop = shard * n_rows // n_shards, (shard + 1) * n_rows // n_shards
    data.ranges[shard, 0], data.ranges[shard, 1] = start, stop
    slopes, curvatures = scored.lines[slope_line(k)], scored.lines[slope_line(k) + 1]
    for row in range(unsigned(start), unsigned(stop)):
        data.order[0, row] = row
        data.pairs[unsigned(2) * row] = as_whole(slopes[row] * slope_scale)
        data.pairs[unsigned(2) * row + unsigned(1)] = (
            as_whole(curvatures[row] * curvature_scale) << (data.count_bits & 63) | 1
        )


@uncounted
def _finish_shard(shard: int, data: Binned, growth: Growth, values: Floats, raw: Floats) -> None:
    """Add a new tree to the raw predictions of a shard's rows."""
    for slot in range(growth.tally[N_LEAVES]):
        value = values[slot, 0]
        rows = data.order[0, data.ranges[shard, 2 * slot] : data.ranges[shard, 2 * slot + 1]]
        for place in range(len(rows)):
            raw[rows[place]] += value


@uncounted
def _grow(
    team: Team,
    data: Binned,
    search: Search,
    edges: Floats,
    growth: Growth,
    limits: Any,
    steps: Steps,
    free: Ints,
    goes_small: np.ndarray,
    rate: float,
    values: Floats,
) -> None:
    """Grow a planted tree, whose values are `rate` × slope / curvature.

    `free` is room for a stack of the histograms that are not in use.
    """
    leaves, n_free, n_cells = growth.leaves, len(free), search.cell_starts[len(edges)]
    for place in range(n_free):
        free[place] = 2 * (STRIDE * team.size + (n_free - 1 - place) * n_cells)
    width = len(data.bundle_sizes)
    # A smaller leaf keeps no histogram, as summing both children's rows is then quicker.
    least_kept = (3 * n_cells if n_cells > _CACHED_CELLS else n_cells // 2) // width
    is_narrow = (team.size > 1) & (width <= _NARROW * team.size)
    kept = added = signed(0)
    while kept >= 0 and not stopped(team):
        large, small = leaves[kept], leaves[added]
        goes_on = (added == 0) | may_split(growth, large, limits)
        tallies, updates = goes_on & is_narrow & (small.count > _SHARDED_ROWS), small.count * width
        if added:
            apply_split(search.cell_starts, large, small, goes_small)
        sharers = team if large.count + tallies * updates > _PARALLEL_CELLS else alone(team)
        arguments = (data, goes_small, large.feature, kept, added, tallies)
        for_each(sharers, divide_shard, team.size, arguments)
        small.start = NO_HISTOGRAM
        if small.count >= least_kept:
            n_free -= 1
            small.start = free[n_free]
        subtracts, n_children = (added > 0) & (large.start != NO_HISTOGRAM), 1 + (added > 0)
        for child in range(n_children):
            leaf = leaves[kept if child else added]
            wanted = limits.max_features * may_split(growth, leaf, limits)
            start_search(search, child, leaf.stream, wanted)
        sharers = team if 2 * n_cells + (not tallies) * updates > _PARALLEL_CELLS else alone(team)
        for child in range(goes_on * (n_children - subtracts)):
            slot, sibling = kept if child else added, kept if subtracts else NO_SIBLING
            job = Job(slot, child, sibling, tallies & (child == 0), limits.min_leaf)
            if subtracts | (added == 0) | may_split(growth, leaves[slot], limits):
                for_each(sharers, search_columns, team.size, (data, search, leaves, job, steps))
        for child in range(n_children - 1, -1, -1):
            slot = kept if child else added
            leaf = leaves[slot]
            is_curved = leaf.curvature >= steps.min_curvature
            values[slot, 0] = rate * leaf.slope / (leaf.curvature + steps.l2) if is_curved else 0.0
            record_split(search.cuts, child, data.count_bits, edges, steps.l2, leaf)
            if leaf.gain > 0.0:
                offer(growth, slot, limits)
            if (leaf.start != NO_HISTOGRAM) & ((leaf.gain <= 0.0) | (leaf.count < least_kept)):
                free[n_free], n_free, leaf.start = leaf.start, n_free + 1, NO_HISTOGRAM
        added = growth.tally[N_LEAVES]
        kept = branch(growth, limits, added)


@helper
def _boost_set(
    task: int,
    team: Team,
    jobs: Ints,
    sets: RowSets,
    bins: Bins,
    bundles: Bundles,
    schedule: Schedule,
    watch: Watch,
    trees: Trees,
) -> None:
    group = jobs[task, 0]
    limits, losses = schedule.limits[group], watch.losses[group]
    targets, weights = schedule.targets, schedule.weights
    train, weight = start_scores(sets, group, targets, weights, schedule.raw)
    held, held_weight = start_scores(watch.sets, group, targets, weights, watch.raw)
    n_rows, n_features, n_outputs = len(train.rows), len(bins.codes), len(train.raw)
    team = team if n_rows * n_features > SHARED_CELLS else alone(team)

    cell_starts, first = np.empty(n_features + 1, np.int64), sets.offsets[group]
    cell_starts[0] = 0
    for feature in range(n_features):
        cell_starts[feature + 1] = cell_starts[feature] + bins.n_bins[group, feature] + 1
    count_bits, n_cells = bit_length(float(n_rows)), cell_starts[n_features]
    width = bundles.counts[group]
    block = width if BLOCK < width <= _NARROW * team.size else BLOCK
    data = Binned(
        bins.codes,
        first,
        bundles.codes[first * n_features :],
        bundles.sizes[group, :width],
        np.empty(2 * n_rows, np.int64),
        np.empty((2, n_rows), np.uint32),
        np.empty((team.size, 2 * schedule.n_slots), np.int64),
        np.empty((team.size, 2 * STRIDE * (block + 1)), np.int64),
        count_bits,
    )
    search = Search(
        bundles.founders[group],
        bundles.partners[group],
        bundles.bin_of_cell[group],
        cell_starts,
        np.empty(2 * (STRIDE * team.size + schedule.n_histograms * n_cells), np.int64),
        np.empty((2, n_features), np.uint8),
        np.empty((2 * team.size, CUT_WORDS), np.int64),
    )
    goes_small, edges = np.empty(STRIDE, np.uint8), bins.edges[group]
    leaves, heap = np.empty(schedule.n_slots, LEAF), np.empty(schedule.n_slots, np.int64)
    tally, free = np.empty(2, np.int64), np.empty(schedule.n_histograms, np.int64)
    work = np.empty((2 * len(held.sums), BLOCK_ROWS), np.int64)

    for stage in range(jobs[task, 1], jobs[task, 2]):
        if len(held.rows):
            if stage:
                roots = trees.roots[group, (stage - 1) * n_outputs : stage * n_outputs]
                for_each(team, add_round, len(held.sums), (watch.X, held, trees, roots, work))
            for_each(team, score_block, len(held.sums), (held, schedule.loss, _VALUE))
            losses[stage] = column_sum(held.sums, signed(0)) / held_weight
            improved = stage < schedule.patience
            for back in range(0 if improved else schedule.patience):
                reference = losses[stage - schedule.patience] - schedule.tolerance
                improved |= losses[stage - back] < reference
            if not improved:
                return
        if stage == len(losses) - 1 or stopped(team):
            return
        for_each(team, score_block, len(train.sums), (train, schedule.loss, _DERIVATIVES))
        for k in range(n_outputs):
            slope_scale = scale_below(column_sum(train.sums, 2 * k + 1), signed(SUM_BITS))
            scale = scale_below(column_sum(train.sums, 2 * k + 2), 62 - count_bits)
            steps = Steps(
                schedule.l2 * scale, 1.0 + schedule.min_curvature * weight / n_rows * scale
            )
            for_each(team, _start_shard, team.size, (data, train, k, slope_scale, scale))
            root = trees.roots[group, stage * n_outputs + k]
            growth, values = Growth(trees.nodes[root:], leaves, heap, tally), trees.values[root:]
            plant(growth, n_rows, stream(schedule.seeds[group], stage * n_outputs + k))
            rate = -schedule.learning_rate * scale / slope_scale
            _grow(team, data, search, edges, growth, limits, steps, free, goes_small, rate, values)
            for_each(team, _finish_shard, team.size, (data, growth, values, train.raw[k, first:]))
            trees.sizes[group, stage * n_outputs + k] = tally[N_LEAVES]


@kernel
def boost(
    team: Team,
    jobs: Ints,
    sets: RowSets,
    bins: Bins,
    bundles: Bundles,
    schedule: Schedule,
    watch: Watch,
    trees: Trees,
) -> None:
    """Run jobs side by side: each is a set, and the start and stop of a range of its stages.

    A stage is a round, or the final measuring of the loss. The trees of a round lie side by side.
    """
    inner = team if len(jobs) == 1 else alone(team)
    arguments = (inner, jobs, sets, bins, bundles, schedule, watch, trees)
    for_each(team, _boost_set, len(jobs), arguments)
