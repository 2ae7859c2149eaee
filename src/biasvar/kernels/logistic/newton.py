"""Logistic regression with an L2 penalty or none.

Each round measures the curvature, and then takes L-BFGS steps that start from it, for about as
long as measuring it took. The curvature is the Hessian, or a cheaper form for as long as the
Hessian is not worth its cost. Steps from a cheaper form read a float32 copy of a dense X at first,
but only X itself can end a fit.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import helper, kernel, uncounted
from biasvar.kernels.logistic.curvature import (
    MIN_PIVOT,
    divide,
    factorise,
    fill_shared_gram,
    sample_hessian,
)
from biasvar.kernels.logistic.likelihood import (
    Labelled,
    Point,
    Sample,
    evaluate,
    expand,
)
from biasvar.kernels.logistic.search import (
    AMBIGUOUS,
    CONVERGED,
    NEGLIGIBLE,
    SEPARATED,
    STEADY,
    STILL,
    UNFINISHED,
    Fits,
    Schedule,
    Search,
    copy_bends,
    drift,
    line_search,
    new_search,
    objective,
    take_last_step,
)
from biasvar.kernels.logistic.single_steps import new_track, search_track, start_track
from biasvar.kernels.logistic.sketch import new_sketch, total_bend, weigh_sketch
from biasvar.kernels.parallel import Team, alone, for_each, stopped
from biasvar.kernels.rows import RowSets, rows_of
from biasvar.kernels.vectors import add_scaled, inner, set_scaled

_MEMORY = 10
_FAST_DRIFT = 20.0
_SAMPLED_ROUNDS = 3
# A step cut to less than this share shows a poor curvature.
_SHORT_STEP = 0.05
# Beside a sketch, a past step is forgotten once the total curvature has changed by this factor.
_STALE = 2.0
# Steps in float32 go no further than this share of the first decrement.
_SINGLE_TOL = 1e-5
# The curvature along the parameters themselves is seldom more than this multiple of the objective.
_SCALE_BEND = 30.0


class Anchor(NamedTuple):
    """The likelihood at a common start, on parts of the rows. Fit i has all the parts but part i.

    The arrays are filled in here, and end with the total. If they are empty there are no parts.
    """

    parts: RowSets
    bends: Floats
    sums: Floats
    hessians: Floats


@uncounted
def _find_direction(
    search: Search,
    curvature: Floats,
    is_factor: bool,
    gradient: Floats,
    past: Floats,
    count: int,
    bend: float,
) -> None:
    """The two loops of L-BFGS. Rows of `past` are steps and gradient changes in turn, then room.

    After a step comes its product with the change, and after a change the total `bend` at the time.
    """
    direction, size, shares = search.direction, len(search.theta), past[2 * _MEMORY]
    oldest = max(0, count - _MEMORY)
    for age in range(oldest, 0 if is_factor else count - 1):
        if not bend / _STALE < past[2 * (age % _MEMORY) + 1, size] < bend * _STALE:
            oldest = age + 1
    set_scaled(direction, -1.0, gradient)
    for age in range(count - 1, oldest - 1, -1):
        slot = age % _MEMORY
        step, change = past[2 * slot], past[2 * slot + 1]
        shares[slot] = inner(direction, step) / step[size]
        add_scaled(direction, -shares[slot], change)
    divide(curvature, is_factor, direction)
    if count:
        slot = (count - 1) % _MEMORY
        set_scaled(search.trial, 1.0, past[2 * slot + 1])
        divide(curvature, is_factor, search.trial)
        scale = past[2 * slot, size] / inner(search.trial, past[2 * slot + 1])
        set_scaled(direction, scale, direction)
    for age in range(oldest, count):
        slot = age % _MEMORY
        step, change = past[2 * slot], past[2 * slot + 1]
        add_scaled(direction, shares[slot] - inner(direction, change) / step[size], step)


@uncounted
def _remember(
    search: Search, length: float, gradient: Floats, step: Floats, change: Floats
) -> bool:
    """Update the gradient, and record the step. Return whether it curves upwards, as it should."""
    product = 0.0
    for j in range(len(gradient)):
        slope = search.point.sums[j] + search.l2[j] * search.theta[j]
        step[j], change[j], gradient[j] = length * search.direction[j], slope - gradient[j], slope
        product += step[j] * change[j]
    step[len(gradient)] = product
    return product > 0.0


@uncounted
def _is_level(search: Search, gradient: Floats, tol: float) -> bool:
    """Look for a slope that a cheap curvature can hide: along a column, or along `theta` itself."""
    for j in range(len(gradient)):
        if abs(gradient[j]) > tol * search.total_weight:
            return False
    slope, bend = inner(gradient, search.theta), _SCALE_BEND * objective(search, search.theta)
    return slope * slope <= tol * tol * search.total_weight * bend


@uncounted
def _leave_out_part(anchor: Anchor, index: int, search: Search, hessian: Floats) -> None:
    copy_bends(search.sample.rows, anchor.bends, search.point.bends)
    for i in range(len(hessian) + 1):
        search.point.sums[i] = anchor.sums[-1, i] - anchor.sums[index, i]
        for j in range(len(hessian) if i < len(hessian) else 0):
            hessian[i, j] = anchor.hessians[-1, i, j] - anchor.hessians[index, i, j]


@helper
def _fit(
    task: int,
    offset: int,
    team: Team,
    data: Labelled,
    singles: Any,
    fits: Fits,
    schedule: Schedule,
    anchor: Anchor,
) -> None:
    index = offset + task
    search = new_search(data, fits, index)
    is_single, bend = False, 0.0
    if singles is not None:
        track = new_track(singles, data, search)
        is_single = len(singles) > 0 and start_track(team, search, track)
    sample, point, size = search.sample, search.point, len(search.theta)
    past, gradient = np.zeros((2 * _MEMORY + 1, size + _MEMORY)), np.empty(size)
    width, has_gram = data.X.width + 1, schedule.gram_stride > 0
    curvature, whole = np.empty((width if has_gram else 2, width)), np.empty((0, 0))
    first, is_separated, ending, count = 0.0, False, UNFINISHED, 0
    may_sample = True
    for number in range(schedule.max_rounds):
        fits.rounds[index], is_hessian = number + 1, number >= schedule.cheap_rounds
        is_anchored = number == 0 and len(anchor.sums) > 0
        if number == schedule.cheap_rounds:
            curvature = np.empty((size, size))
        if (is_single and is_hessian) or (number == 0 and not (is_anchored or is_single)):
            is_single = False
            evaluate(team, data, sample, search.theta, point)
        stride = schedule.stride if is_hessian else schedule.gram_stride
        if not may_sample or number >= schedule.cheap_rounds + _SAMPLED_ROUNDS:
            stride = 1
        if is_anchored:
            whole = anchor.hessians[-1]
            _leave_out_part(anchor, index, search, curvature)
        elif is_hessian:
            sample_hessian(team, data, sample, point.bends, stride, curvature)
        elif has_gram:
            fill_shared_gram(team, data, search, stride, curvature)
        else:
            curvature = new_sketch(team, data, search)
        if is_hessian:
            pivot = factorise(data, search.l2, curvature, whole)
            if schedule.is_guarded and number == 0 and not pivot > MIN_PIVOT:
                ending = AMBIGUOUS
                break
            copy_bends(sample.rows, point.bends, search.old_bends)
        if is_hessian or count == 0:  # Past steps still know more than a cheap curvature does.
            _remember(search, 0.0, gradient, past[0], past[1])
            count = 0
        opening, previous = 0.0, 0.0
        steps = schedule.steps if is_hessian else schedule.cheap_steps
        for step in range(steps + 1):
            if not (is_hessian or has_gram):
                bend = total_bend(data, search, sample.rows)
                weigh_sketch(curvature, search.l2, bend)
            _find_direction(search, curvature, is_hessian or has_gram, gradient, past, count, bend)
            promise = -inner(gradient, search.direction)
            decrement = math.sqrt(abs(promise) / search.total_weight)
            first, opening = first or decrement, opening or decrement
            # The step in hand will be taken too. Near a common start, its gain is predictable.
            rate = min(max(decrement / previous, 0.05), 1.0) if is_anchored and step else 1.0
            is_small = rate * decrement <= schedule.tol * min(first, 1.0)
            if is_small and not is_hessian and not schedule.is_rough:
                is_small = _is_level(search, gradient, schedule.tol)
            is_last, previous = step == steps, decrement
            needs_proof = is_hessian and not schedule.is_rough
            is_done = decrement <= NEGLIGIBLE or (is_small and not needs_proof)
            if needs_proof and step and (is_small or is_last):
                change = drift(search)
                # On the tail the decrement falls slowly, so a quick fall excuses more change.
                allowed = STEADY if decrement > 0.01 * opening else _FAST_DRIFT
                is_done = is_done or change <= (allowed if is_small else STILL)
                # The objective has stopped falling, yet some rows keep gaining confidence.
                is_running_off = opening < 1e-4 and change > STEADY
                is_separated = is_running_off or (is_separated and opening < 1e-3)
            if is_single and (is_done or decrement <= _SINGLE_TOL * first):
                is_single = False
                evaluate(team, data, sample, search.theta, point)
                for j in range(size):
                    gradient[j] = point.sums[j] + search.l2[j] * search.theta[j]
                continue
            if is_done:
                take_last_step(team, data, search, promise)
                ending = CONVERGED
            if is_done or is_last or stopped(team):
                break
            length = 0.0 if is_single else line_search(team, data, search, promise)
            if singles is not None and is_single:
                length = search_track(team, search, track)
            if length == 0.0:
                is_single = False
                evaluate(team, data, sample, search.theta, point)
                count = 0
                break
            if stride > 1 and length < _SHORT_STEP:
                # The sample missed rows that matter, and steps from it would only seem small.
                may_sample, count, first = False, 0, 0.0
                break
            slot = 2 * (count % _MEMORY)
            is_convex = _remember(search, length, gradient, past[slot], past[slot + 1])
            past[slot + 1, size] = bend
            count = count + 1 if is_convex else 0
        if ending == CONVERGED or stopped(team) or not math.isfinite(first):
            break
    is_perfect = point.sums[size] < 1e-6 * search.total_weight
    is_unbounded = search.l2[0] == 0.0 and (is_separated or is_perfect)
    fits.endings[index] = SEPARATED if is_unbounded and ending != AMBIGUOUS else ending


@helper
def _expand_part(index: int, team: Team, data: Labelled, fits: Fits, anchor: Anchor) -> None:
    sample = Sample(rows_of(anchor.parts, index), fits.weights, fits.class_weights[0])
    point = Point(anchor.sums[index], anchor.bends)
    expand(team, data, sample, fits.thetas[0], point, anchor.hessians[index])


@kernel
def fit_smooth(
    team: Team, data: Labelled, singles: Any, fits: Fits, schedule: Schedule, anchor: Anchor
) -> None:
    """Minimise each fit's loss plus Σ l2ⱼθⱼ²/2.

    `singles` comes from `as_singles`. It is empty if it is not to be used, and None for sparse X.
    """
    sums, hessians, count = anchor.sums, anchor.hessians, len(fits.thetas)
    for_each(team, _expand_part, len(sums) - 1, (alone(team), data, fits, anchor))
    for part in range(len(sums) - 1):
        for i in range(sums.shape[1]):
            sums[-1, i] += sums[part, i]
            for j in range(hessians.shape[1] if i < hessians.shape[1] else 0):
                hessians[-1, i, j] += hessians[part, i, j]
    apart = count - (count % team.size == 1)  # All threads share a fit that would be left over.
    for offset, tasks, within in ((0, apart, alone(team)), (apart, count - apart, team)):
        for_each(team, _fit, tasks, (offset, within, data, singles, fits, schedule, anchor))
