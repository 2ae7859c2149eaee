"""One epoch of gradient descent on a linear model: the update that every fit shares.

The weights are not stored. Each column has a tally z of the steps that the loss has asked for, and
the penalty is applied as the weight is read:

    scheduled rates:  w = shrink × soft_threshold(z, Σ l1·η / shrink),  shrink = Π (1 - l2·η)
    Adagrad:          w = soft_threshold(z, Σ l1) / (√Σg² / rate + Σ l2)

So a step touches only the row's stored columns, and yet sparse rows give the same weights as dense
ones. And a weight stays at exactly 0 until its summed gradient outgrows its summed L1 penalty,
whereas a threshold applied step by step is undone by the noise of the next row.
"""

from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, inlined, uncounted
from biasvar.kernels.descent.scaling import ColumnScaler, scale_row
from biasvar.kernels.descent.design import (
    Design,
    column_at,
    dot,
    prefetch_span,
    prefetch_values,
    row_span,
)
from biasvar.kernels.losses import Loss, loss_slope, loss_value
from biasvar.kernels.memory import prefetch
from biasvar.kernels.parallel import Team, stopped
from biasvar.kernels.penalties import Penalty, soft_threshold
from biasvar.kernels.steps import StepRule, adagrad_stiffness, learning_rate, over_stiffness

# A state is one vector: these entries, then the tallies, then each weight's Adagrad stiffness.
STEPS, SHRINK, L1_SUM, L2_SUM, INTERCEPT, INTERCEPT_STIFFNESS = range(6)
HEADER = 8  # A whole cache line, which keeps the tallies aligned.

NO_CLASS = -1.0
_SMALLEST_SHRINK = 1e-100
_ROWS_AHEAD = 8
_POLL_MASK = 1023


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

    scaled: Floats
    weights: Floats  # The weights that met the last row's values, under Adagrad.
    gradient: Floats  # A batch's gradient, as a row whose columns are `touched`.
    touched: Any
    places: Any  # Each touched column's place in that row.


@helper
def new_scratch(width: int) -> Scratch:
    reals, wholes = np.empty((3, width)), np.empty((2, width), np.uint32)
    return Scratch(reals[0], reals[1], reals[2], wholes[0], wholes[1])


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


@inlined
def _adagrad_weight(tally: float, stiffness: float, l1_sum: float, l2_sum: float) -> float:
    return over_stiffness(soft_threshold(tally, l1_sum), stiffness + l2_sum)


@helper
def read_weights(state: Floats, adagrad: bool, out: Floats) -> None:
    """Write a state's weights to `out`, followed by its intercept."""
    width, l1_sum = len(out) - 1, state[L1_SUM]
    for column in range(width):
        tally = state[HEADER + column]
        if adagrad:
            stiffness = state[HEADER + width + column]
            out[column] = _adagrad_weight(tally, stiffness, l1_sum, state[L2_SUM])
        else:
            out[column] = state[SHRINK] * soft_threshold(tally, l1_sum)
    out[width] = state[INTERCEPT]


@inlined
def _add_to_batch(
    scratch: Scratch, size: int, values: Floats, columns: Any, start: int, slope: float
) -> int:
    """Add slope × row to the batch's gradient, which has `size` values. Return its new size."""
    gradient = scratch.gradient
    if columns is None:
        for place in range(len(values)):
            gradient[place] = (gradient[place] if size else 0.0) + slope * values[place]
        return len(values)
    for place in range(len(values)):
        column = column_at(columns, start, place)
        own = scratch.places[column]
        # A place counts only if it points back to its column, so places never need clearing.
        if own >= size or scratch.touched[own] != column:
            own = np.uint32(size)
            scratch.places[column], scratch.touched[own], gradient[own] = own, column, 0.0
            size += 1
        gradient[own] += slope * values[place]
    return size


@inlined
def _step_column(columns: Any, start: int, place: int, scratch: Scratch, batched: bool) -> int:
    if columns is None:
        return place
    return scratch.touched[place] if batched else column_at(columns, start, place)


@inlined
def _weight_slot(columns: Any, place: int, column: int, batched: bool) -> int:
    """Where Adagrad keeps a weight between reading and stepping: a division takes longer."""
    if columns is None:
        return place
    return column if batched else place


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
    """Step through the rows in this order, and return their mean loss, each before its step."""
    loss, penalty, rule, batch_size, fit_intercept = method
    columns, width, last = X.columns, X.width, len(order) - 1
    tallies, stiffnesses = state[HEADER : HEADER + width], state[HEADER + width :]
    steps, shrink, intercept = state[STEPS], state[SHRINK], state[INTERCEPT]
    l1_sum, l2_sum = state[L1_SUM], state[L2_SUM]
    batched, over_rate = batch_size > 1, 1.0 / rule.rate
    total, batch_slope, batch_rows, gradient_size = 0.0, 0.0, 0, 0

    for visit in range(len(order)):
        if visit & _POLL_MASK == _POLL_MASK and stopped(team):
            break
        prefetch_span(X.starts, order[np.uint64(min(visit + 2 * _ROWS_AHEAD, last))])
        coming = order[np.uint64(min(visit + _ROWS_AHEAD, last))]
        start, stop = row_span(X.starts, width, coming)
        prefetch_values(X.values, columns, start, stop)
        prefetch(targets.values, coming)
        if len(targets.weights):
            prefetch(targets.weights, coming)

        start, stop = row_span(X.starts, width, order[visit])
        values = X.values[start:stop]
        if len(scaler.factors):
            scale_row(scaler, values, columns, start, scratch.scaled)
            values = scratch.scaled[: len(values)]

        product = 0.0
        if rule.adagrad:
            for place in range(len(values)):
                column = column_at(columns, start, place)
                weight = _adagrad_weight(tallies[column], stiffnesses[column], l1_sum, l2_sum)
                scratch.weights[_weight_slot(columns, place, column, batched)] = weight
                product += values[place] * weight
        elif l1_sum > 0.0:
            for place in range(len(values)):
                tally = tallies[column_at(columns, start, place)]
                product += values[place] * soft_threshold(tally, l1_sum)
        else:
            product = dot(values, columns, start, tallies)
        raw = shrink * product + intercept
        target, row_weight = target_and_weight(targets, order[visit])
        slope = row_weight * loss_slope(loss, target, raw)
        # Adding 0 × raw carries NaN and infinity past the losses that are flat for a large margin.
        total += row_weight * loss_value(loss, target, raw) + 0.0 * raw

        factor = slope  # The gradient of the weights is factor × values.
        if batched:
            gradient_size = _add_to_batch(scratch, gradient_size, values, columns, start, slope)
            batch_slope, batch_rows = batch_slope + slope, batch_rows + 1
            if batch_rows < batch_size and visit < last:
                continue
            values, factor = scratch.gradient[:gradient_size], 1.0 / batch_rows
            slope = batch_slope * factor
            batch_slope, batch_rows, gradient_size = 0.0, 0, 0

        if rule.adagrad:
            for place in range(len(values) if factor != 0.0 else 0):
                column = _step_column(columns, start, place, scratch, batched)
                gradient, before = factor * values[place], stiffnesses[column]
                after = stiffnesses[column] = adagrad_stiffness(before, gradient * over_rate)
                weight = scratch.weights[_weight_slot(columns, place, column, batched)]
                tallies[column] += (after - before) * weight - gradient
            l1_sum, l2_sum = l1_sum + penalty.l1, l2_sum + penalty.l2
            stiffness = adagrad_stiffness(state[INTERCEPT_STIFFNESS], slope * over_rate)
            state[INTERCEPT_STIFFNESS] = stiffness
            intercept_step = over_stiffness(slope, stiffness)
        else:
            rate = learning_rate(rule, steps)
            shrink *= max(1.0 - rate * penalty.l2, 0.0)
            if shrink < _SMALLEST_SHRINK:
                for column in range(width):
                    tallies[column] *= shrink
                l1_sum, shrink = l1_sum * shrink, 1.0
            unshrunk_rate = rate / shrink
            step = factor * unshrunk_rate
            for place in range(len(values) if factor != 0.0 else 0):
                column = _step_column(columns, start, place, scratch, batched)
                tallies[column] -= step * values[place]
            l1_sum += penalty.l1 * unshrunk_rate
            intercept_step = rate * slope
        if fit_intercept:
            intercept -= intercept_step
        steps += 1.0

    state[STEPS], state[SHRINK], state[INTERCEPT] = steps, shrink, intercept
    state[L1_SUM], state[L2_SUM] = l1_sum, l2_sum
    return total / len(order)


@helper
def descent_state(n_features: int, adagrad: bool) -> Floats:
    """Return the state of a descent that starts with every weight at 0."""
    state = np.zeros(HEADER + n_features * (2 if adagrad else 1))
    state[SHRINK] = 1.0
    return state


def start_from(state: Floats, weights: Floats, intercept: float) -> None:
    """Move a new state to these weights."""
    state[HEADER : HEADER + len(weights)], state[INTERCEPT] = weights, intercept
    stiffnesses = state[HEADER + len(weights) :]
    if len(stiffnesses):
        # Adagrad reads a weight as tally / stiffness, so only a weight of 0 can start with none.
        stiffnesses[:] = weights != 0.0
