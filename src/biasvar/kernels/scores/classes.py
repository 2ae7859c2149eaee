"""Scores of predicted classes, which are numbered from 0.

Every score here is an average of F-beta scores: precision has beta 0 and recall beta ∞, accuracy
is micro-averaged recall, and balanced accuracy is the mean of the recalls that are defined.
"""

import math

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import inlined, kernel, uncounted
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.scores.scope import Scope, row_and_weight, task_sets

# The columns of a table of tallies, which has one row per class.
HITS, PREDICTED, ACTUAL, SEEN = range(4)
N_TALLIES = 4
# These keep the tables of different threads from sharing a cache line.
SPARE_ROWS = 4
BINARY, MICRO, MACRO, WEIGHTED = range(4)


@inlined
def _count(tallies: Floats, truth: np.uint32, guess: np.uint32, weight: float) -> None:
    tallies[truth, HITS] += weight * (truth == guess)
    tallies[guess, PREDICTED] += weight
    tallies[truth, ACTUAL] += weight
    tallies[truth, SEEN] = tallies[guess, SEEN] = 1.0


@inlined
def f_score(hits: float, predicted: float, actual: float, beta: float, fill: float) -> float:
    """Return (1 + β²)·hits / (β²·actual + predicted), or `fill` where that is 0/0."""
    if beta == math.inf:
        return hits / actual if actual > 0.0 else fill
    below = beta * beta * actual + predicted
    return (1.0 + beta * beta) * hits / below if below > 0.0 else fill


@uncounted
def average_tallies(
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


@kernel
def average_f_score(
    tallies: Floats, beta: float, average: int, fill: float, positive: int
) -> float:
    """Return `average_tallies`, for callers in Python."""
    return average_tallies(tallies, beta, average, fill, positive)


@kernel
def each_f_score(tallies: Floats, beta: float, fill: float, scores: Floats) -> None:
    """Fill in each class's own score."""
    for label in range(len(tallies)):
        hits, predicted = tallies[label, HITS], tallies[label, PREDICTED]
        scores[label] = f_score(hits, predicted, tallies[label, ACTUAL], beta, fill)


@uncounted
def _score_task(
    task: int,
    scope: Scope,
    actual: Floats,
    predicted: Floats,
    positive: int,
    recipes: Floats,
    scratch: Floats,
    scores: Floats,
) -> None:
    model, first, last = task_sets(scope, task)
    tallies = scratch[task]
    n_classes = tallies.shape[0] - SPARE_ROWS
    for index in range(first, last):
        for label in range(n_classes):
            for column in range(N_TALLIES):
                tallies[label, column] = 0.0
        total, offset = 0.0, scope.offsets[index]
        for step in range(scope.stops[index] - scope.starts[index]):
            row, weight = row_and_weight(scope, index, step)
            guess = predicted[model, offset + step]
            if not 0.0 <= guess < n_classes:  # A fit that failed predicts NaN.
                total = 0.0
                break
            _count(tallies, np.uint32(actual[row]), np.uint32(guess), weight)
            total += weight
        if scope.are_resamples:
            for label in range(n_classes):
                tallies[label, SEEN] = tallies[label, PREDICTED] + tallies[label, ACTUAL]
        for which in range(recipes.shape[0]):
            beta, average, fill = recipes[which, 0], int(recipes[which, 1]), recipes[which, 2]
            score = average_tallies(tallies, beta, average, fill, positive)
            scores[which, model, index] = score if total > 0.0 else math.nan


@kernel
def score_classes(
    team: Team,
    scope: Scope,
    actual: Floats,
    predicted: Floats,
    positive: int,
    recipes: Floats,
    scratch: Floats,
    scores: Floats,
) -> None:
    """Fill in recipes × models × sets. A recipe is a row of beta, average and fill.

    `scratch` comes from `empty_tallies`, with one table for each model and task.
    """
    arguments = (scope, actual, predicted, positive, recipes, scratch, scores)
    for_each(team, _score_task, scratch.shape[0], arguments)


def empty_tallies(n_tables: int, n_classes: int) -> Floats:
    """Return tables of zeros, each followed by spare rows."""
    return np.zeros((n_tables, n_classes + SPARE_ROWS, N_TALLIES))


@uncounted
def _tally_task(block: int, actual: Ints, predicted: Ints, weights: Floats, tables: Floats) -> None:
    length = -(-len(actual) // len(tables))
    start, tallies = block * length, tables[block]
    truth, guess, weight = actual[start : start + length], predicted[start:], weights[start:]
    if len(tallies) == 2 + SPARE_ROWS:
        # Sums vectorise, and do not wait on each other as counts in memory do.
        n_true = n_guessed = n_both = 0
        neither = alarms = misses = hits = 0.0
        for row in range(len(truth)):
            n_true += truth[row]
            n_guessed += guess[row]
            n_both += truth[row] & guess[row]
        for row in range(len(truth) if len(weights) else 0):
            cell = 2 * truth[row] + guess[row]
            neither += weight[row] * (cell == 0)
            alarms += weight[row] * (cell == 1)
            misses += weight[row] * (cell == 2)
            hits += weight[row] * (cell == 3)
        n_neither = len(truth) - n_true - n_guessed + n_both
        for cell, size in enumerate((n_neither, n_guessed - n_both, n_true - n_both, n_both)):
            if size:
                amount = (neither, alarms, misses, hits)[cell] if len(weights) else float(size)
                _count(tallies, np.uint32(cell >> 1), np.uint32(cell & 1), amount)
        return
    for row in range(len(truth)):
        amount = weight[row] if len(weights) else 1.0
        _count(tallies, np.uint32(truth[row]), np.uint32(guess[row]), amount)


@kernel
def tally_blocks(
    team: Team, actual: Ints, predicted: Ints, weights: Floats, tables: Floats
) -> None:
    """Share the rows among the tables from `empty_tallies`. `weights` may be empty."""
    for_each(team, _tally_task, len(tables), (actual, predicted, weights, tables))


@kernel
def label_bits(labels: Ints) -> int:
    """Return the bitwise OR: negative if any label is, and otherwise no less than the largest."""
    bits = 0
    for row in range(len(labels)):
        bits |= labels[row]
    return bits
