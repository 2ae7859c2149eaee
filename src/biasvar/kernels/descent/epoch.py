"""One epoch of gradient descent on a linear model: the update that every fit shares.

The weights are not stored. Each column has a tally z of the steps that the loss has asked for, and
the penalty is applied as the weight is read:

    scheduled rates:  w = shrink × soft_threshold(z, Σ l1·η / shrink),  shrink = Π (1 - l2·η)
    Adagrad:          w = soft_threshold(z, Σ l1) / (√Σg² / rate + Σ l2)

So a step touches only the row's stored columns, and yet sparse rows give the same weights as dense
ones. And a weight stays at exactly 0 until its summed gradient outgrows its summed L1 penalty,
whereas a threshold applied step by step is undone by the noise of the next row.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.column_scales import ColumnScaler, scale_row
from biasvar.kernels.compiling import exact_helper, helper, inlined, uncounted
from biasvar.kernels.descent.scout import STRETCH
from biasvar.kernels.descent.visits import (
    adagrad_weight,
    add_multiple,
    read_adagrad,
    read_scheduled,
    read_tally,
    step_adagrad,
    step_and_read_tally,
    step_and_read_weight,
    step_weight,
)
from biasvar.kernels.descent.walk import Ahead, prefetch_span, walk
from biasvar.kernels.design import Design, column_at, row_span
from biasvar.kernels.lanes import padded, window
from biasvar.kernels.losses import Loss, loss_slope, loss_value
from biasvar.kernels.memory import prefetch
from biasvar.kernels.parallel import Team, stopped
from biasvar.kernels.penalties import Penalty, soft_threshold
from biasvar.kernels.steps import (
    LEAST_STIFFNESS,
    StepRule,
    adagrad_stiffness,
    learning_rate,
    over_stiffness,
)

# A state is one vector: these entries, then the tallies, then each weight's Adagrad stiffness.
STEPS, SHRINK, L1_SUM, L2_SUM, INTERCEPT, INTERCEPT_STIFFNESS = range(6)
HEADER = 8  # A whole cache line, which keeps the tallies aligned.

NO_CLASS = -1.0
_SMALLEST_SHRINK = 1e-100
_ROWS_AHEAD = 8
_LONG_ROW, _LONG_ROWS_AHEAD = 88, 4


class Method(NamedTuple):
    """What is minimised, and by what steps."""

    loss: Loss
    penalty: Penalty
    rule: StepRule
    batch_size: int
    fit_intercept: bool


class Targets(NamedTuple):
    """Values to predict, or class codes of which one is told from the rest."""

    values: Floats
    weights: Floats  # Empty if there are none.
    positive: float  # A class code, or NO_CLASS.
    positive_weight: float
    negative_weight: float


class Scratch(NamedTuple):
    """Room for one row and one batch."""

    row: Floats  # As descent sees it, if it is scaled or its step is put off.
    weights: Floats  # Adagrad's weights as last read, which saves dividing again.
    squares: Floats  # For fused steps, their squared stiffnesses and the last reciprocal roots.
    guesses: Floats
    gradient: Floats  # A batch's sum so far, by column. All 0 between batches.
    batch_values: Floats  # The finished sum, as a row.
    batch_columns: Any
    progress: Ints  # Its first item counts the rows that the epoch has finished.


@helper
def new_scratch(width: int) -> Scratch:
    room = np.zeros((6, padded(width + 1)))
    return Scratch(
        room[0],
        room[1],
        room[2],
        room[3],
        room[4],
        room[5],
        np.empty(width + 1, np.uint32),
        np.zeros(8, np.int64),
    )


@inlined
def target_and_weight(targets: Targets, row: int) -> tuple[float, float]:
    value = targets.values[np.uint64(row)]
    weight = targets.weights[np.uint64(row)] if len(targets.weights) else 1.0
    if targets.positive == NO_CLASS:
        return value, weight
    # Arithmetic, because a branch on a shuffled row's class is mispredicted half of the time.
    target = np.float64(value == targets.positive)
    class_weight = target * targets.positive_weight + (1.0 - target) * targets.negative_weight
    return target, weight * class_weight


@helper
def read_weights(state: Floats, adagrad: bool, out: Floats) -> None:
    """Write a state's weights to `out`, followed by its intercept."""
    width, l1_sum = len(out) - 1, state[L1_SUM]
    for column in range(width):
        tally = state[HEADER + column]
        if adagrad:
            stiffness = state[HEADER + padded(width) + column]
            out[column] = adagrad_weight(tally, stiffness, l1_sum, state[L2_SUM])
        else:
            out[column] = state[SHRINK] * soft_threshold(tally, l1_sum)
    out[width] = state[INTERCEPT]


@inlined
def _finish_batch(X: Design, columns: Any, rows: Ints, scratch: Scratch) -> int:
    """Move the batch's gradient into a row, and return that row's length."""
    gradient, size = scratch.gradient, 0
    if columns is None:
        for column in range(X.width):
            scratch.batch_values[column], gradient[column] = gradient[column], 0.0
        return X.width
    for row in rows:
        start, stop = row_span(X.starts, X.width, row)
        for place in range(stop - start):
            column = column_at(columns, start, place)
            scratch.batch_columns[size], scratch.batch_values[size] = column, gradient[column]
            size += gradient[column] != 0.0
            gradient[column] = 0.0
    return size


@exact_helper
def _ratio(top: float, bottom: float) -> float:
    """Divide here and now. The compiler would otherwise move the division onto the slope's path."""
    return top / bottom


@inlined
def _if_sparse(columns: Any, other_columns: Any) -> Any:
    if columns is None:
        return columns  # A literal None would make the other case's type optional.
    return other_columns


@inlined
def _run_rows(
    X: Design,
    scaler: ColumnScaler,
    targets: Targets,
    order: Ints,
    method: Method,
    state: Floats,
    scratch: Scratch,
    adagrad: bool,
    plain: bool,
) -> float:
    """Step through some whole batches, and return their summed loss.

    On plain dense rows each step is put off, and taken in the walk that reads the next row.
    """
    loss, penalty, rule, batch_size, fit_intercept = method
    tallies, stiffnesses = state[HEADER : HEADER + X.width], state[HEADER + padded(X.width) :]
    steps, shrink, intercept = state[STEPS], state[SHRINK], state[INTERCEPT]
    l1_sum, l2_sum, intercept_stiffness = state[L1_SUM], state[L2_SUM], state[INTERCEPT_STIFFNESS]
    last, rate, over_rate = len(order) - 1, learning_rate(rule, steps), _ratio(1.0, rule.rate)
    lead = _LONG_ROWS_AHEAD if X.columns is None and X.width > _LONG_ROW else _ROWS_AHEAD
    total, batch_slope, batch_rows = 0.0, 0.0, 0
    is_fused, holder = plain and X.columns is None, (scratch.row, scaler)
    tally_step, weight_step = (tallies, 0.0), (0.0, 0.0, 0.0, max(l2_sum, LEAST_STIFFNESS))
    unfolded = (scratch.weights, scratch.squares, scratch.guesses)
    for column in range(X.width if is_fused and adagrad else 0):
        scratch.weights[column] = over_stiffness(tallies[column], stiffnesses[column], l2_sum)
        scratch.squares[column] = stiffnesses[column] * stiffnesses[column]

    for visit in range(len(order)):
        # A busy processor drops some prefetches, so each row is asked for from afar and from near.
        near = order[np.uint64(min(visit + lead, last))]
        far = order[np.uint64(min(visit + 2 * lead, last))]
        prefetch_span(X.starts, order[np.uint64(min(visit + 3 * lead, last))])
        prefetch(targets.values, far)
        prefetch(targets.values, near)
        if len(targets.weights):
            prefetch(targets.weights, far)
        near, far = row_span(X.starts, X.width, near)[0], row_span(X.starts, X.width, far)[0]

        ahead = Ahead(X.values, near, far if is_fused else near)
        start, stop = row_span(X.starts, X.width, order[visit])
        values, columns = window(X.values, start, stop), X.columns
        if not plain and len(scaler.factors):
            scale_row(scaler, values, columns, start, scratch.row)
            values = window(scratch.row, 0, len(values))
        row = (values, columns, start, ahead)
        if is_fused and adagrad:
            product = walk(step_and_read_weight, (holder, (unfolded, weight_step)), *row)
        elif is_fused:
            product = walk(step_and_read_tally, (holder, tally_step), *row)
        elif adagrad:
            reading = (tallies, stiffnesses, scratch.weights, l1_sum, l2_sum)
            product = walk(read_adagrad, reading, *row)
        elif plain:
            product = walk(read_tally, tallies, *row)
        else:
            product = walk(read_scheduled, (tallies, l1_sum), *row)
        raw = (product if adagrad else shrink * product) + intercept
        target, row_weight = target_and_weight(targets, order[visit])
        slope = row_weight * loss_slope(loss, target, raw)
        # Adding 0 × raw carries NaN and infinity past the losses that are flat for a large margin.
        total += row_weight * loss_value(loss, target, raw) + 0.0 * raw

        # The weights' gradient is factor × values.
        factor, ahead = slope, Ahead(X.values, far, far)
        if not plain and batch_size > 1:
            walk(add_multiple, (scratch.gradient, slope), values, columns, start, ahead)
            batch_slope, batch_rows = batch_slope + slope, batch_rows + 1
            if batch_rows < batch_size and visit < last:
                continue
            size = _finish_batch(X, X.columns, order[visit + 1 - batch_rows : visit + 1], scratch)
            values, start, factor = scratch.batch_values[:size], 0, 1.0 / batch_rows
            columns = _if_sparse(X.columns, scratch.batch_columns)
            slope, batch_slope, batch_rows = batch_slope * factor, 0.0, 0

        if adagrad:
            l1_sum, l2_sum = l1_sum + penalty.l1, l2_sum + penalty.l2
            weight_step = (factor, factor * over_rate, penalty.l2, max(l2_sum, LEAST_STIFFNESS))
            if not is_fused:
                stepping = (tallies, stiffnesses, scratch.weights, factor, factor * over_rate)
                walk(step_adagrad, stepping, values, columns, start, ahead)
            intercept_stiffness = adagrad_stiffness(intercept_stiffness, slope * over_rate)
            intercept_step = over_stiffness(slope, intercept_stiffness, 0.0)
        else:
            shrink *= max(1.0 - rate * penalty.l2, 0.0)
            if shrink < _SMALLEST_SHRINK:
                for column in range(X.width):
                    tallies[column] *= shrink
                l1_sum, shrink = l1_sum * shrink, 1.0
            unshrunk_rate = _ratio(rate, shrink)
            tally_step = (tallies, -factor * unshrunk_rate)
            if not is_fused:
                walk(add_multiple, tally_step, values, columns, start, ahead)
            l1_sum += penalty.l1 * unshrunk_rate
            intercept_step = rate * slope
            rate = learning_rate(rule, steps + 1.0)  # A step early, so that nothing waits for it.
        if fit_intercept:
            intercept -= intercept_step
        steps += 1.0

    held = (window(scratch.row, 0, X.width), None, 0, Ahead(X.values, 0, 0))
    if is_fused and adagrad:
        walk(step_weight, (unfolded, weight_step), *held)
        for column in range(X.width):
            stiffnesses[column] = math.sqrt(scratch.squares[column])
            tallies[column] = scratch.weights[column] * (stiffnesses[column] + l2_sum)
    elif is_fused:
        walk(add_multiple, tally_step, *held)
    state[STEPS], state[SHRINK], state[INTERCEPT] = steps, shrink, intercept
    state[L1_SUM], state[L2_SUM], state[INTERCEPT_STIFFNESS] = l1_sum, l2_sum, intercept_stiffness
    return total


@uncounted
def run_epoch(
    team: Team,
    X: Design,
    scaler: ColumnScaler,
    targets: Targets,
    order: Ints,
    method: Method,
    state: Floats,
    scratch: Scratch,
) -> float:
    """Step through the rows in this order, and return their mean loss, each before its step.

    The scaler's storage must be padded to lanes with zeros.
    """
    has_l1 = method.penalty.l1 > 0.0 or state[L1_SUM] > 0.0
    is_plain = method.batch_size == 1 and not has_l1
    is_plain = is_plain and (X.columns is None or len(scaler.factors) == 0)
    block, total = max(STRETCH // method.batch_size, 1) * method.batch_size, 0.0
    for first in range(0, len(order), block):
        if stopped(team):
            break
        rows, scratch.progress[0] = order[first : first + block], first
        # Constant flags give the two commonest cases their own copies of the loop, without the
        # branches and live values of the other options.
        if is_plain and method.rule.adagrad:
            total += _run_rows(X, scaler, targets, rows, method, state, scratch, True, True)
        elif is_plain:
            total += _run_rows(X, scaler, targets, rows, method, state, scratch, False, True)
        else:
            adagrad = method.rule.adagrad
            total += _run_rows(X, scaler, targets, rows, method, state, scratch, adagrad, False)
    scratch.progress[0] = len(order)
    return total / len(order)


@helper
def state_size(n_features: int, adagrad: bool) -> int:
    return HEADER + padded(n_features) * (2 if adagrad else 1)


@helper
def descent_state(n_features: int, adagrad: bool) -> Floats:
    """Return the state of a descent that starts with every weight at 0."""
    state = np.zeros(state_size(n_features, adagrad))
    state[SHRINK] = 1.0
    return state


def start_from(state: Floats, weights: Floats, intercept: float) -> None:
    """Move a new state to these weights."""
    state[HEADER : HEADER + len(weights)], state[INTERCEPT] = weights, intercept
    stiffnesses = state[HEADER + padded(len(weights)) :][: len(weights)]
    if len(stiffnesses):
        # Adagrad reads a weight as tally / stiffness, so only a weight of 0 can start with none.
        stiffnesses[:] = weights != 0.0
