"""Whole descents, many at once: epochs, the stopping rule, and the verdict on where they ended."""

import math
from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.column_scales import ColumnScaler
from biasvar.kernels.compiling import helper, kernel, uncounted
from biasvar.kernels.descent.epoch import (
    NO_CLASS,
    STEPS,
    Method,
    Targets,
    new_scratch,
    read_weights,
    run_epoch,
    target_and_weight,
)
from biasvar.kernels.descent.scout import scout
from biasvar.kernels.design import Design, dot, row_span
from biasvar.kernels.lanes import padded
from biasvar.kernels.losses import Loss, loss_value
from biasvar.kernels.parallel import Team, alone, for_each, stopped
from biasvar.kernels.penalties import penalty_value
from biasvar.kernels.rows import RowSets, rows_of
from biasvar.kernels.steps import StepRule, learning_rate
from biasvar.kernels.streams import shuffle, stream

# How a descent stood at a checkpoint. From DIVERGED on, its weights are of no use.
UNFINISHED, SETTLED, BOUNCING, DIVERGED, OVERSHRUNK = range(5)

_SAMPLED_ROWS = 512
# From this many rows on, a shuffle takes longer than waking a thread for it.
_ROWS_SHUFFLED_ASIDE = 20_000
# Fewer values than this stay in the cache from one epoch to the next.
_SCOUTED_VALUES = 2**21
# scikit-learn's "adaptive" schedule.
_RATE_CUT = 5.0
_SMALLEST_RATE = 1e-6


class Stopping(NamedTuple):
    checkpoints: Ints  # Ascending epoch counts at which the weights are recorded.
    tol: float  # -inf never stops.
    patience: int
    adaptive: bool  # A stall cuts the learning rate, and ends the descent only at a tiny one.
    # The multiples of the loss of zero weights beyond which a descent is bouncing, and diverged.
    growth_limits: tuple[float, float]


class Resamples(NamedTuple):
    """What the descents on one resample share. Each array has a row for each resample."""

    train: RowSets
    validation: RowSets  # Empty sets, unless stopping early.
    seeds: Ints  # Below 0, rows are not shuffled.
    centres: Floats  # No columns, unless scaling.
    factors: Floats


class Descents(NamedTuple):
    """Each array has a row for each descent."""

    resamples: Ints
    rates: Floats
    classes: Floats  # The last three fields of `Targets`.
    states: Floats  # Updated in place.
    zero_losses: Floats  # The largest loss of zero weights on any rows so far. Updated in place.


class Records(NamedTuple):
    """Each array has a row for each descent."""

    weights: Floats  # Checkpoints × (columns, then the intercept), in the units of the data.
    statuses: Ints  # At each checkpoint.
    epochs: Ints
    losses: Floats  # After each epoch, as far as there is room.
    scores: Floats  # The same for the validation score.


@uncounted
def _assess(
    X: Design, targets: Targets, rows: Ints, stride: int, loss: Loss, weights: Floats
) -> tuple[float, float, float]:
    """Return the mean loss on every `stride`-th row, that of zero weights, and R² or accuracy."""
    own = zero = errors = total_weight = mean = squares = 0.0
    for visit in range(0, len(rows), stride):
        start, stop = row_span(X.starts, X.width, rows[visit])
        raw = dot(X.values[start:stop], X.columns, start, weights) + weights[-1]
        target, weight = target_and_weight(targets, rows[visit])
        own += weight * loss_value(loss, target, raw) + 0.0 * raw
        zero += weight * loss_value(loss, target, 0.0)
        weight = targets.weights[rows[visit]] if len(targets.weights) else 1.0
        total_weight += weight
        errors += weight * (target - (raw if targets.positive == NO_CLASS else raw > 0.0)) ** 2
        deviation = target - mean
        mean += deviation * weight / total_weight
        squares += weight * deviation * (target - mean)
    is_r2 = targets.positive == NO_CLASS and squares > 0.0
    count = (len(rows) + stride - 1) // stride
    return own / count, zero / count, 1.0 - errors / (squares if is_r2 else total_weight)


@uncounted
def _read_in_data_units(
    state: Floats, method: Method, scaler: ColumnScaler, weights: Floats
) -> float:
    """Write the weights and the intercept, and return the penalty on the scaled weights."""
    read_weights(state, method.rule.adagrad, weights)
    penalty = offset = 0.0
    for column in range(len(weights) - 1):
        penalty += penalty_value(method.penalty, weights[column])
    for column in range(len(scaler.factors)):
        weights[column] *= scaler.factors[column]
        offset += weights[column] * scaler.centres[column]
    weights[-1] -= offset
    return penalty


@uncounted
def _copy(source: Any, out: Any) -> None:
    for place in range(len(source)):
        out[place] = source[place]


@helper
def _padded_scaler(centres: Floats, factors: Floats) -> ColumnScaler:
    room = np.zeros((2, padded(len(factors))))
    _copy(centres, room[0])
    _copy(factors, room[1])
    return ColumnScaler(room[0, : len(factors)], room[1, : len(factors)])


@uncounted
def _epoch_or_help(task: int, epoch: Any, loss: Floats, shuffling: Any, is_scouted: bool) -> None:
    """An epoch cannot be shared out, but a spare thread can draw the next order and fetch rows."""
    team, X, scaler, targets, order, method, state, scratch = epoch
    if task == 0:
        loss[0] = run_epoch(team, X, scaler, targets, order, method, state, scratch)
        return
    is_wanted, next_order, random = shuffling
    if is_wanted:
        _copy(order, next_order)
        random[0] = shuffle(random[0], next_order)
    if is_scouted:
        loss[1] = scout(team, X, X.columns, order, scratch.progress)


@helper
def _descend(
    index: int,
    team: Team,
    X: Design,
    y: Floats,
    row_weights: Floats,
    shared: Method,
    stopping: Stopping,
    resamples: Resamples,
    descents: Descents,
    records: Records,
) -> None:
    resample, classes = descents.resamples[index], descents.classes[index]
    targets = Targets(y, row_weights, classes[0], classes[1], classes[2])
    scaler = _padded_scaler(resamples.centres[resample], resamples.factors[resample])
    train, validation = rows_of(resamples.train, resample), rows_of(resamples.validation, resample)
    # A private state, since neighbouring descents would fight over a cache line at every step.
    state, order, next_order = (
        descents.states[index].copy(),
        train.copy(),
        np.empty(len(train), np.int64),
    )
    scratch = new_scratch(X.width)
    seed, rate = resamples.seeds[resample], descents.rates[index]
    # The second item of `epoch_loss` takes what the scout reads.
    random, epoch_loss = np.empty(1, np.uint64), np.empty(2)
    random[0] = stream(seed, int(state[STEPS]))
    is_full_batch = shared.batch_size >= len(train)
    shuffles = seed >= 0 and not is_full_batch
    if shuffles:
        random[0] = shuffle(random[0], order)
    is_scouted = len(X.values) >= _SCOUTED_VALUES
    has_spare = shuffles and len(descents.rates) == 1
    has_spare = has_spare and (is_scouted or len(train) >= _ROWS_SHUFFLED_ASIDE)
    crew = team if has_spare else alone(team)
    weights = np.empty(X.width + 1)
    penalty = _read_in_data_units(state, shared, scaler, weights)
    status, epoch, stalls, best, rule = UNFINISHED, 0, 0, math.inf, shared.rule

    for checkpoint in range(len(stopping.checkpoints)):
        while status == UNFINISHED and epoch < stopping.checkpoints[checkpoint]:
            if stopped(team):
                return
            rule = StepRule(rate, rule.power, rule.delay, rule.adagrad)
            method = Method(
                shared.loss, shared.penalty, rule, shared.batch_size, shared.fit_intercept
            )
            work = (team, X, scaler, targets, order, method, state, scratch)
            shuffling = (shuffles and epoch + 1 < stopping.checkpoints[-1], next_order, random)
            scratch.progress[0] = 0
            for_each(crew, _epoch_or_help, 2, (work, epoch_loss, shuffling, is_scouted))
            if shuffles:
                order, next_order = next_order, order
            # A full batch's loss is that of the weights before its step, and so is its penalty.
            earlier_penalty, penalty = penalty, _read_in_data_units(state, method, scaler, weights)
            loss = epoch_loss[0] + (earlier_penalty if is_full_batch else penalty)
            watched = loss
            if len(validation):
                watched = -_assess(X, targets, validation, 1, shared.loss, weights)[2]
            if epoch < records.losses.shape[1]:
                records.losses[index, epoch], records.scores[index, epoch] = loss, -watched
            epoch += 1
            stalls = stalls + 1 if watched > best - stopping.tol else 0
            best = min(best, watched)
            if not math.isfinite(loss + penalty):
                status = DIVERGED
            elif stalls >= stopping.patience and stopping.adaptive and rate > _SMALLEST_RATE:
                rate, stalls = rate / _RATE_CUT, 0
            elif stalls >= stopping.patience:
                status = SETTLED

        # An epoch's own loss comes before its last steps, so the weights are judged afresh:
        # on a sample of the rows, and on all of them if they fail there.
        verdict, stride = DIVERGED, max(len(train) // _SAMPLED_ROWS, 1)
        while status != DIVERGED and verdict != status and stride > 0:
            own, zero, _ = _assess(X, targets, train, stride, shared.loss, weights)
            if stride > 1:  # The sample may miss a rare row that has run away; the epoch did not.
                own = max(own, epoch_loss[0])
            zero = max(zero, descents.zero_losses[index])
            verdict = BOUNCING if own <= stopping.growth_limits[1] * zero else DIVERGED
            if own <= stopping.growth_limits[0] * zero:
                verdict = status
            if checkpoint == len(stopping.checkpoints) - 1:
                descents.zero_losses[index] = zero
            stride = 1 if stride > 1 else 0
        if not rule.adagrad and learning_rate(rule, state[STEPS] - 1.0) * shared.penalty.l2 > 1.0:
            verdict = OVERSHRUNK
        records.statuses[index, checkpoint] = verdict
        _copy(weights, records.weights[index, checkpoint])

    records.epochs[index] = epoch
    _copy(state, descents.states[index])


@kernel
def train(
    team: Team,
    X: Design,
    y: Floats,
    row_weights: Floats,
    method: Method,
    stopping: Stopping,
    resamples: Resamples,
    descents: Descents,
    records: Records,
) -> None:
    """Run every descent, each at its own rate, and fill in the records."""
    arguments = (team, X, y, row_weights, method, stopping, resamples, descents, records)
    for_each(team, _descend, len(descents.rates), arguments)
