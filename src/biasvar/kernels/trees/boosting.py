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
from biasvar.kernels.trees.columns import Samples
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
from biasvar.kernels.trees.histograms import (
    STRIDE,
    Binned,
    Steps,
    apply_split,
    gather,
    search,
    tally_shard,
)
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
# A smaller training set is boosted on one thread throughout.
SHARED_CELLS = 4 * _PARALLEL_CELLS
# NumPy's booleans are not literals to Numba, so both share one compiled function.
_VALUE, _DERIVATIVES = np.True_, np.False_


class Schedule(NamedTuple):
    """How to boost."""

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
    targets: Floats
    weights: Floats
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
    edges: Floats,
    growth: Growth,
    limits: Any,
    steps: Steps,
    free: Ints,
    rate: float,
    values: Floats,
) -> None:
    """Grow a planted tree, whose values are `rate` × slope / curvature.

    `free` is room for a stack of the histograms that are not in use.
    """
    leaves, n_free = growth.leaves, len(free)
    for place in range(n_free):
        free[place] = 2 * place
    kept = added = signed(0)
    while kept >= 0 and not stopped(team):
        large, small = leaves[kept], leaves[added]
        goes_on = added == 0 or may_split(growth, large, limits)
        work = large.count + goes_on * small.count * len(data.bundle_sizes)
        sharers = team if work > _PARALLEL_CELLS else alone(team)
        if added:
            apply_split(data, large, small)
        for_each(sharers, tally_shard, team.size, (data, leaves, kept, added, goes_on))
        n_free -= 1
        small.start = free[n_free]
        if goes_on:
            gather(data, small.start, large.start)
        if added == 0:
            small.slope = data.pool[small.start, -1]
            small.curvature = data.pool[small.start + 1, -1] >> data.count_bits
        for child in range(1 + (added > 0)):
            slot = added if child else kept
            leaf = leaves[slot]
            is_curved = leaf.curvature >= steps.min_curvature
            values[slot, 0] = rate * leaf.slope / (leaf.curvature + steps.l2) if is_curved else 0.0
            leaf.gain = 0.0
            if may_split(growth, leaf, limits):
                search(data, edges, leaf, limits, steps)
            if leaf.gain > 0.0:
                offer(growth, slot, limits)
            else:
                free[n_free] = leaf.start
                n_free += 1
        added = growth.tally[N_LEAVES]
        kept = branch(growth, limits, added)


@helper
def _boost_set(
    task: int,
    team: Team,
    jobs: Ints,
    samples: Samples,
    bins: Bins,
    bundles: Bundles,
    schedule: Schedule,
    watch: Watch,
    trees: Trees,
) -> None:
    group = jobs[task, 0]
    limits, losses = schedule.limits[group], watch.losses[group]
    train, weight = start_scores(
        samples.sets, group, samples.targets, samples.weights, schedule.raw
    )
    held, held_weight = start_scores(watch.sets, group, watch.targets, watch.weights, watch.raw)
    n_rows, n_features, n_outputs = len(train.rows), len(bins.codes), len(train.raw)
    team = team if n_rows * n_features > SHARED_CELLS else alone(team)

    cell_starts, first = np.empty(n_features + 1, np.int64), samples.sets.offsets[group]
    cell_starts[0] = 0
    for feature in range(n_features):
        cell_starts[feature + 1] = cell_starts[feature] + bins.n_bins[group, feature] + 1
    count_bits = bit_length(float(n_rows))
    data = Binned(
        bins.codes,
        first,
        bundles.codes[first * n_features :],
        bundles.sizes[group, : bundles.counts[group]],
        bundles.homes[group],
        bundles.bin_of_cell[group],
        cell_starts,
        np.empty(2 * n_rows, np.int64),
        np.empty((2, n_rows), np.uint32),
        np.empty((team.size, 2 * schedule.n_slots), np.int64),
        np.empty((team.size, 2 * STRIDE * (bundles.counts[group] + 1)), np.int64),
        np.empty((2 * schedule.n_histograms, cell_starts[n_features]), np.int64),
        np.empty(STRIDE, np.uint8),
        count_bits,
    )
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
            _grow(team, data, bins.edges[group], growth, limits, steps, free, rate, values)
            for_each(team, _finish_shard, team.size, (data, growth, values, train.raw[k, first:]))
            trees.sizes[group, stage * n_outputs + k] = tally[N_LEAVES]


@kernel
def boost(
    team: Team,
    jobs: Ints,
    samples: Samples,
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
    arguments = (inner, jobs, samples, bins, bundles, schedule, watch, trees)
    for_each(team, _boost_set, len(jobs), arguments)
