"""Scores of predicted classes. Classes are whole numbers from 0, stored as floats or integers.

Every score here is an average of F-beta scores: precision has beta 0 and recall beta ∞, accuracy
is micro-averaged recall, and balanced accuracy is the mean of the recalls that are defined.
"""

import math

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, inlined, kernel
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.scores.scope import Scope, row_at, task_sets, weight_of

# The columns of a table of tallies, which has one row per class.
HITS, PREDICTED, ACTUAL, SEEN = range(4)
N_TALLIES = 4
BINARY, MICRO, MACRO, WEIGHTED = range(4)


@helper
def _tally(
    scope: Scope, index: int, actual: np.ndarray, predicted: np.ndarray, tallies: Floats
) -> None:
    for label in range(len(tallies)):
        for column in range(N_TALLIES):
            tallies[label, column] = 0.0
    start, offset = scope.starts[index], scope.offsets[index]
    for step in range(scope.stops[index] - start):
        row = row_at(scope, start + step)
        weight = weight_of(scope, index, row)
        truth, guess = np.uint32(actual[row]), np.uint32(predicted[offset + step])
        tallies[truth, HITS] += weight * (truth == guess)
        tallies[guess, PREDICTED] += weight
        tallies[truth, ACTUAL] += weight
        tallies[truth, SEEN] = tallies[guess, SEEN] = 1.0
    if scope.are_resamples:
        for label in range(len(tallies)):
            tallies[label, SEEN] = tallies[label, PREDICTED] + tallies[label, ACTUAL] > 0.0


@inlined
def f_score(hits: float, predicted: float, actual: float, beta: float, fill: float) -> float:
    """Return (1 + β²)·hits / (β²·actual + predicted), or `fill` where that is 0/0."""
    if beta == math.inf:
        return hits / actual if actual > 0.0 else fill
    below = beta * beta * actual + predicted
    return (1.0 + beta * beta) * hits / below if below > 0.0 else fill


@helper
def average_f_score(
    tallies: Floats, beta: float, average: int, fill: float, positive: int
) -> float:
    """Average over the classes seen. If `fill` is NaN, undefined scores are left out."""
    hits = predicted = actual = plain = weighted = support = 0.0
    n_others = n_defined = 0
    for label in range(len(tallies)):
        if tallies[label, SEEN] > 0.0 and average == BINARY and label != positive:
            n_others += 1
        elif tallies[label, SEEN] > 0.0:
            size = tallies[label, ACTUAL]
            hits += tallies[label, HITS]
            predicted += tallies[label, PREDICTED]
            actual += size
            score = f_score(tallies[label, HITS], tallies[label, PREDICTED], size, beta, fill)
            if not math.isnan(score):
                n_defined += 1
                plain += score
                weighted += score * size
                support += size
    if average in (BINARY, MICRO):
        return f_score(hits, predicted, actual, beta, fill) if n_others < 2 else math.nan
    return weighted / support if average == WEIGHTED and support > 0.0 else plain / n_defined


@helper
def _score_task(
    task: int,
    scope: Scope,
    actual: Floats,
    predicted: Floats,
    n_classes: int,
    positive: int,
    recipes: Floats,
    scores: Floats,
) -> None:
    model, first, last = task_sets(scope, task)
    tallies = np.empty((n_classes, N_TALLIES))
    for index in range(first, last):
        _tally(scope, index, actual, predicted[model], tallies)
        total = 0.0
        for label in range(n_classes):
            total += tallies[label, ACTUAL]
        for which in range(len(recipes)):
            beta, average, fill = recipes[which, 0], int(recipes[which, 1]), recipes[which, 2]
            score = average_f_score(tallies, beta, average, fill, positive)
            scores[which, model, index] = score if total > 0.0 else math.nan


@kernel
def score_classes(
    team: Team,
    scope: Scope,
    actual: Floats,
    predicted: Floats,
    n_classes: int,
    positive: int,
    recipes: Floats,
    scores: Floats,
) -> None:
    """Fill in recipes × models × sets. A recipe is a row of beta, average and fill."""
    arguments = (scope, actual, predicted, n_classes, positive, recipes, scores)
    for_each(team, _score_task, len(predicted) * scope.n_tasks, arguments)
