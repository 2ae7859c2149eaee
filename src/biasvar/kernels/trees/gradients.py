"""The loss of a boosted model on some rows, and its derivatives, one block of rows at a time."""

from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, uncounted
from biasvar.kernels.losses import HUBER, Loss, loss_curvature, loss_slope, loss_value, softmax
from biasvar.kernels.rows import RowSets
from biasvar.kernels.trees.grower import Trees
from biasvar.kernels.trees.prediction import BLOCK_ROWS, Grid, add_leaves, walk


class Scored(NamedTuple):
    """Some rows and the model's state on them."""

    rows: Ints
    targets: Floats
    weights: Floats
    raw: Floats  # Rows × outputs.
    slopes: Floats
    curvatures: Floats
    sums: Floats  # Blocks × (loss, then absolute slope and curvature for each output).


@helper
def start_scores(
    sets: RowSets, group: int, targets: Floats, weights: Floats, all_raw: Floats
) -> tuple[Scored, float]:
    """Return a set's state, given the raw predictions of all sets, and its total weight."""
    rows = sets.rows[sets.starts[group] : sets.stops[group]]
    raw = all_raw[sets.offsets[group] : sets.offsets[group + 1]]
    shape, total_weight = raw.shape, 0.0
    for place in range(len(rows)):
        total_weight += weights[rows[place]]
    sums = np.empty(((len(rows) + BLOCK_ROWS - 1) // BLOCK_ROWS, 2 * shape[1] + 1), np.float64)
    slopes, curvatures = np.empty(shape, np.float64), np.empty(shape, np.float64)
    return Scored(rows, targets, weights, raw, slopes, curvatures, sums), total_weight


@uncounted
def score_block(block: int, scored: Scored, loss: Loss, wants_value: bool) -> None:
    """Sum a block's loss, or else fill in its slopes and curvatures and sum those."""
    rows, targets, weights, raw, slopes, curvatures, _ = scored
    sums, n_outputs = scored.sums[block], raw.shape[1]
    start, stop = block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS
    stop = stop if stop < len(rows) else len(rows)
    total = 0.0
    for place in range(start, stop if n_outputs > 1 else start):
        log_sum = softmax(raw[place], slopes[place])
        total += weights[rows[place]] * (log_sum - raw[place, int(targets[rows[place], 0])])
    for place in range(start, stop if wants_value and n_outputs == 1 else start):
        total += weights[rows[place]] * loss_value(loss, targets[rows[place], 0], raw[place, 0])
    sums[0] = total
    for k in range(0 if wants_value else n_outputs):
        slope_sum = curvature_sum = 0.0
        for place in range(np.uint64(start), np.uint64(stop)):
            row = np.uint64(rows[place])
            if n_outputs == 1:
                slope = loss_slope(loss, targets[row, 0], raw[place, 0])
            else:
                slope = slopes[place, k] - (targets[row, 0] == k)
            curvature = weights[row] * loss_curvature(loss, slope)
            if loss.kind == HUBER and curvature == 0.0:
                # Newton's step is infinite on a straight line, so take the parabola that bounds it.
                curvature = weights[row] * slope / (raw[place, 0] - targets[row, 0])
            slopes[place, k], curvatures[place, k] = weights[row] * slope, curvature
            slope_sum += abs(weights[row] * slope)
            curvature_sum += curvature
        sums[2 * k + 1], sums[2 * k + 2] = slope_sum, curvature_sum


@uncounted
def column_sum(sums: Floats, column: int) -> float:
    """Add up the blocks' sums, in order."""
    total = 0.0
    for block in range(len(sums)):
        total += sums[block, column]
    return total


@uncounted
def add_round(block: int, X: Grid, held: Scored, trees: Trees, roots: Ints, work: Ints) -> None:
    """Add a round's trees to a block of rows that were not trained on."""
    start, stop = block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS
    for k in range(len(roots)):
        reached, root = work[2 * block], roots[k]
        walk(X, held.rows[start:stop], trees.nodes[root:], reached, work[2 * block + 1])
        add_leaves(trees.values[root:], reached, held.raw[start:stop], k)
