"""The loss of a boosted model on some rows, and its derivatives, one block of rows at a time."""

import math
from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, uncounted
from biasvar.kernels.elementary import exp_minus
from biasvar.kernels.losses import (
    HUBER,
    LOG,
    Loss,
    loss_curvature,
    loss_slope,
    loss_value,
)
from biasvar.kernels.rows import RowSets
from biasvar.kernels.trees.grower import Trees
from biasvar.kernels.trees.prediction import BLOCK_ROWS, Grid, walk
from biasvar.kernels.trees.words import unsigned

_TARGET, _WEIGHT, _TOP, _TOTAL, _FIRST_OUTPUT = range(5)


class Scored(NamedTuple):
    """Some rows and the model's state on them."""

    rows: Ints
    raw: Floats  # Outputs × the rows of all sets.
    first: int  # Where these rows start in it.
    # Lines × rows: target, weight, top raw score, sum of exponentials, and then a line of slopes
    # and one of curvatures for each output.
    lines: Floats
    sums: Floats  # Blocks × (loss, then absolute slope and curvature for each output).


@helper
def start_scores(
    sets: RowSets, group: int, targets: Floats, weights: Floats, raw: Floats
) -> tuple[Scored, float]:
    """Return a set's state, given the raw predictions of all sets, and its total weight."""
    rows, total_weight = sets.rows[sets.starts[group] : sets.stops[group]], 0.0
    lines = np.empty((_FIRST_OUTPUT + 2 * len(raw), len(rows)), np.float64)
    for place in range(len(rows)):
        row = unsigned(rows[place])
        lines[_TARGET, place], lines[_WEIGHT, place] = targets[row, 0], weights[row]
        total_weight += weights[row]
    sums = np.empty(((len(rows) + BLOCK_ROWS - 1) // BLOCK_ROWS, 2 * len(raw) + 1), np.float64)
    return Scored(rows, raw, sets.offsets[group], lines, sums), total_weight


@uncounted
def slope_line(output: int) -> int:
    """Return the line of an output's slopes. Its curvatures are on the next."""
    return _FIRST_OUTPUT + 2 * output


@uncounted
def score_block(block: int, scored: Scored, loss: Loss, wants_value: bool) -> None:
    """Sum a block's loss, or else fill in its slopes and curvatures and sum those."""
    _, raw, first, lines, sums = scored
    start, stop = block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS
    # Unsigned places let every loop here vectorise.
    start, stop = unsigned(start), unsigned(stop if stop < lines.shape[1] else lines.shape[1])
    shift, n_scores = unsigned(first), len(raw) if len(raw) > 1 else 0
    for k in range(n_scores):
        for at in range(start, stop):
            top, score = lines[_TOP, at], raw[k, shift + at]
            lines[_TOP, at], lines[_TOTAL, at] = score if (k == 0) | (score > top) else top, 0.0
    for k in range(n_scores):
        for at in range(start, stop):
            lines[slope_line(k), at] = odds = exp_minus(lines[_TOP, at] - raw[k, shift + at])
            lines[_TOTAL, at] += odds
    total = 0.0
    for at in range(start, stop if wants_value else start):
        if n_scores:
            own = raw[int(lines[_TARGET, at]), shift + at]
            value = lines[_TOP, at] + math.log(lines[_TOTAL, at]) - own
        else:
            value = loss_value(loss, lines[_TARGET, at], raw[0, shift + at])
        total += lines[_WEIGHT, at] * value
    sums[block, 0] = total
    for k in range(0 if wants_value else len(raw)):
        slopes, curvatures = lines[slope_line(k)], lines[slope_line(k) + 1]
        targets, scores = lines[_TARGET], raw[k, first:]
        if n_scores:
            for at in range(start, stop):
                slopes[at] = slopes[at] / lines[_TOTAL, at] - (targets[at] == k)
        elif loss.kind == LOG:  # A loop vectorises only if its kind of loss is a constant.
            for at in range(start, stop):
                slopes[at] = loss_slope(Loss(LOG, 0.0), targets[at], scores[at])
        else:
            huber = Loss(HUBER, loss.epsilon if loss.kind == HUBER else np.inf)
            for at in range(start, stop):
                slopes[at] = loss_slope(huber, targets[at], scores[at])
        slope_sum = curvature_sum = 0.0
        for at in range(start, stop):
            weight, slope = lines[_WEIGHT, at], slopes[at]
            curvature = loss_curvature(loss, slope)
            if (loss.kind == HUBER) & (curvature == 0.0):
                # Newton's step is infinite on a straight line, so take the parabola that bounds it.
                curvature = slope / (scores[at] - targets[at])
            slopes[at], curvatures[at] = weight * slope, weight * curvature
            slope_sum += abs(weight * slope)
            curvature_sum += weight * curvature
        sums[block, 2 * k + 1], sums[block, 2 * k + 2] = slope_sum, curvature_sum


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
    start, reached = block * BLOCK_ROWS, work[2 * block]
    rows = held.rows[start : start + BLOCK_ROWS]
    for k in range(len(roots)):
        walk(X, rows, trees.nodes[roots[k] :], reached, work[2 * block + 1])
        for place in range(len(rows)):
            held.raw[k, held.first + start + place] += trees.values[roots[k] + ~reached[place], 0]
