"""Scores that depend only on how rows are ranked.

A ranking lists a set's rows from the highest score down. Each step packs the row with two flags,
so that it can be walked again under other weights without sorting again.
"""

import math

from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.scores.scope import Scope, row_at, task_sets, weight_of

ROC_AUC, AVERAGE_PRECISION = range(2)
IS_POSITIVE, ENDS_TIE, ROW_SHIFT = 1, 2, 2


@helper
def _ranking_task(task: int, scope: Scope, is_positive: Bools, scores: Floats, order: Ints) -> None:
    model, first, last = task_sets(scope, task)
    for index in range(first, last):
        start, offset = scope.starts[index], scope.offsets[index]
        below = math.nan
        for step in range(scope.stops[index] - start - 1, -1, -1):
            place = order[model, offset + step]
            row, score = row_at(scope, start + place), scores[model, offset + place]
            flags = IS_POSITIVE * is_positive[row] + ENDS_TIE * (score != below)
            order[model, offset + step] = (row << ROW_SHIFT) + flags
            below = score


@kernel
def pack_rankings(
    team: Team, scope: Scope, is_positive: Bools, scores: Floats, order: Ints
) -> None:
    """Turn `order`, each set's places by descending score, into rankings in place."""
    for_each(team, _ranking_task, len(scores) * scope.n_tasks, (scope, is_positive, scores, order))


@helper
def _area_task(task: int, scope: Scope, rankings: Ints, areas: Floats) -> None:
    model, first, last = task_sets(scope, task)
    for index in range(first, last):
        offset = scope.offsets[index]
        hits = alarms = tied_hits = tied_alarms = pairs = precisions = 0.0
        for step in rankings[model, offset : offset + scope.stops[index] - scope.starts[index]]:
            weight = weight_of(scope, index, step >> ROW_SHIFT)
            gain = weight * (step & IS_POSITIVE)
            tied_hits += gain
            tied_alarms += weight * (~step & IS_POSITIVE)
            if step & ENDS_TIE:
                pairs += tied_alarms * (hits + 0.5 * tied_hits)
                hits += tied_hits
                alarms += tied_alarms
                precisions += tied_hits * hits / (hits + alarms) if hits > 0.0 else 0.0
                tied_hits = tied_alarms = 0.0
        areas[ROC_AUC, model, index] = min(pairs / (hits * alarms), 1.0)
        areas[AVERAGE_PRECISION, model, index] = precisions / hits if hits > 0.0 else 0.0 / alarms


@kernel
def ranking_areas(team: Team, scope: Scope, rankings: Ints, areas: Floats) -> None:
    """Fill in the ROC AUC and the average precision, as 2 × models × sets."""
    for_each(team, _area_task, len(rankings) * scope.n_tasks, (scope, rankings, areas))
