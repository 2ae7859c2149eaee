"""Scores that depend only on how rows are ranked.

A ranking lists a set's rows from the highest score down. Each step packs the row with two flags,
so that it can be walked again under other weights without sorting again.
"""

import math
import sys

from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.compiling import exact_kernel, kernel, uncounted
from biasvar.kernels.memory import prefetch
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.scores.scope import Scope, row_and_weight, task_sets

ROC_AUC, AVERAGE_PRECISION = range(2)
IS_POSITIVE, ENDS_TIE, ROW_SHIFT = 1, 2, 2
_HAS_NAN = -1  # In place of the first step.
_LOOK_AHEAD = 32
_LARGEST = sys.float_info.max


@uncounted
def _ranking_task(task: int, scope: Scope, is_positive: Bools, scores: Floats, order: Ints) -> None:
    model, first, last = task_sets(scope, task)
    for index in range(first, last):
        offset = scope.offsets[index]
        below, has_nan = math.nan, False
        for step in range(scope.stops[index] - scope.starts[index] - 1, -1, -1):
            if step >= _LOOK_AHEAD:
                ahead = order[model, offset + step - _LOOK_AHEAD]
                prefetch(scores, model * scores.shape[1] + offset + ahead)
                prefetch(is_positive, row_and_weight(scope, index, ahead)[0])
            place = order[model, offset + step]
            row, score = row_and_weight(scope, index, place)[0], scores[model, offset + place]
            flags = IS_POSITIVE * is_positive[row] + ENDS_TIE * (score != below)
            order[model, offset + step] = (row << ROW_SHIFT) + flags
            below, has_nan = score, has_nan | math.isnan(score)
        if has_nan:
            order[model, offset] = _HAS_NAN


@kernel
def pack_rankings(
    team: Team, scope: Scope, is_positive: Bools, scores: Floats, order: Ints
) -> None:
    """Turn `order`, each set's places by descending score, into rankings in place."""
    for_each(team, _ranking_task, len(scores) * scope.n_tasks, (scope, is_positive, scores, order))


@uncounted
def _area_task(task: int, scope: Scope, rankings: Ints, areas: Floats) -> None:
    model, first, last = task_sets(scope, task)
    for index in range(first, last):
        offset, size = scope.offsets[index], scope.stops[index] - scope.starts[index]
        weights = scope.weights[index * scope.are_resamples]
        hits = alarms = tied_hits = tied_alarms = right = wrong = precisions = 0.0
        for place in range(size if rankings[model, offset] != _HAS_NAN else 0):
            step = rankings[model, offset + place]
            weight = weights[step >> ROW_SHIFT] if weights.size else 1.0
            tied_hits += weight * (step & IS_POSITIVE)
            tied_alarms += weight * (~step & IS_POSITIVE)
            if step & ENDS_TIE:
                right += tied_alarms * (hits + 0.5 * tied_hits)
                wrong += tied_hits * (alarms + 0.5 * tied_alarms)
                hits += tied_hits
                alarms += tied_alarms
                precisions += tied_hits * (hits / (hits + alarms)) if hits > 0.0 else 0.0
                tied_hits = tied_alarms = 0.0
        areas[ROC_AUC, model, index] = right / (right + wrong)
        # With no positive row the average precision is 0, and with no row at all it is NaN.
        areas[AVERAGE_PRECISION, model, index] = precisions / (hits if hits > 0.0 else alarms)


@kernel
def ranking_areas(team: Team, scope: Scope, rankings: Ints, areas: Floats) -> None:
    """Fill in the ROC AUC and the average precision, as 2 × models × sets."""
    for_each(team, _area_task, len(rankings) * scope.n_tasks, (scope, rankings, areas))


@exact_kernel
def sum_to_thresholds(
    ranking: Ints, weights: Floats, hits: Floats, alarms: Floats, last_rows: Ints
) -> int:
    """Fill in each class's weight at or above each distinct score, and a row that has the score.

    Return the number of such thresholds. `weights` may be empty.
    """
    count, positive, negative = 0, 0.0, 0.0
    for step in ranking:
        weight = weights[step >> ROW_SHIFT] if weights.size else 1.0
        positive += weight * (step & IS_POSITIVE)
        negative += weight * (~step & IS_POSITIVE)
        hits[count], alarms[count], last_rows[count] = positive, negative, step >> ROW_SHIFT
        count += (step & ENDS_TIE) != 0
    return count


@kernel
def tag_scores(scores: Floats, mask: int, keys: Floats, key_bits: Ints) -> None:
    """Fill `keys` with the negated scores, whose last bits (`mask`) are replaced by their places.

    `key_bits` is the same memory. Sorting such keys is several times faster than an argsort.
    """
    for place in range(len(scores)):
        score = scores[place]
        keys[place] = -score if abs(score) < _LARGEST else -math.copysign(_LARGEST, score)
    for place in range(len(scores)):
        key_bits[place] = key_bits[place] & ~mask | place


@kernel
def untag_scores(scores: Floats, mask: int, key_bits: Ints, unsure: Ints) -> int:
    """Reduce sorted keys to their places. Return how many positions were listed in `unsure`.

    Those hold scores that differ only in the bits that were lost, and are still out of order.
    """
    n_unsure = run_start = 0
    run_bits, is_disordered = key_bits[0] & ~mask, False
    for position in range(len(scores) + 1):
        bits = key_bits[position] if position < len(scores) else ~run_bits
        if bits & ~mask != run_bits:
            if is_disordered:
                for member in range(run_start, position):
                    unsure[n_unsure] = member
                    n_unsure += 1
            run_start, run_bits, is_disordered = position, bits & ~mask, False
        elif position > run_start:
            is_disordered |= scores[bits & mask] > scores[key_bits[position - 1]]
        if position < len(scores):
            key_bits[position] = bits & mask
    return n_unsure
