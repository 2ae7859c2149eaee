"""The four passes over predictions. Each yields every metric of its family, for all sets."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import numpy as np

from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.scores.classes import empty_tallies, score_classes, tally_blocks
from biasvar.kernels.scores.errors import sum_errors, sum_output_errors
from biasvar.kernels.scores.probabilities import sum_probability_losses
from biasvar.kernels.scores.ranks import pack_rankings, ranking_areas, tag_scores, untag_scores
from biasvar.kernels.scores.scope import Scope, count_blocks
from biasvar.kernels.table import NO_WEIGHTS
from biasvar.kernels.threads import run

_STEP_SECONDS = 1.5e-9
_TAGGED_SORT_ROWS = 1000
_NOTHING = np.empty((0, 0, 0))

Answer = TypeVar("Answer")


def launch(kernel: Callable[..., Answer], *args: Any, steps: float) -> Answer:
    """Run a kernel that takes a team. These use no BLAS, so a short one needs no preparation."""
    return run(kernel, *args, seconds=steps * _STEP_SECONDS, uses_blas=False)


class ErrorSums(NamedTuple):
    squares: Floats  # Models × sets × outputs.
    sizes: Floats  # The same for absolute errors.
    totals: Floats  # Each set's weight.
    means: Floats  # Sets × outputs, if asked for.
    spreads: Floats  # Squares around those means.


def error_sums(
    scope: Scope,
    targets: Floats,
    predicted: Floats = _NOTHING,
    *,
    with_spreads: bool = True,
) -> ErrorSums:
    """Return the weighted sums behind the regression metrics."""
    n_models, shape = len(predicted), (len(scope.starts), targets.shape[1])
    squares = np.empty((n_models + with_spreads, *shape))
    sizes = np.empty_like(squares)
    totals, means = np.empty(shape[0]), np.empty(shape if with_spreads else (0, 0))
    arguments = (scope, frozen(targets), frozen(predicted), squares, sizes, totals, means)
    kernel = sum_errors if shape[1] == 1 else sum_output_errors
    launch(kernel, *arguments, steps=scope.n_reads * len(squares) * shape[1] ** 0.5)
    return ErrorSums(squares[:n_models], sizes[:n_models], totals, means, squares[-1])


def explained(squares: Floats, spread: Floats) -> Floats:
    """Return R² per output. For a constant target it is 1 if there is no error, and else 0."""
    if spread.all():
        return 1.0 - squares / spread
    constant_rule = np.where(np.isnan(squares), np.nan, squares == 0)
    return np.where(spread == 0, constant_rule, 1.0 - squares / np.where(spread == 0, 1.0, spread))


def class_tallies(actual: Ints, predicted: Ints, weights: Floats | None, n_classes: int) -> Floats:
    """Return the tallies of all rows, as classes × kinds."""
    tables = empty_tallies(
        min(count_blocks(len(actual)), 1 + len(actual) // n_classes // 32), n_classes
    )
    arguments = (actual, predicted, NO_WEIGHTS if weights is None else weights, tables)
    launch(tally_blocks, *arguments, steps=len(actual))
    return (tables[0] if len(tables) == 1 else tables.sum(axis=0))[:n_classes]


def class_scores(
    scope: Scope,
    actual: Floats,
    predicted: Floats,
    n_classes: int,
    positive: int,
    recipes: Sequence[Sequence[float]],
) -> Floats:
    """Return recipes × models × sets, given predicted classes as models × rows."""
    scores = np.empty((len(recipes), len(predicted), len(scope.starts)))
    scratch = empty_tallies(len(predicted) * scope.n_tasks, n_classes)
    arguments = (scope, frozen(actual), frozen(predicted), int(positive), frozen(recipes))
    steps = 2 * len(predicted) * scope.n_reads + scores.size * n_classes
    launch(score_classes, *arguments, scratch, scores, steps=steps)
    return scores


def probability_sums(scope: Scope, actual: Floats, chances: Floats, floor: float) -> Floats:
    """Return sums of log loss (if `floor` is above 0), squared error and weight."""
    sums = np.empty((3, len(chances), len(scope.starts)))
    arguments = (scope, frozen(actual), frozen(chances), float(floor), sums)
    launch(sum_probability_losses, *arguments, steps=len(chances) * scope.n_reads * 4)
    return sums


def _sort_by_tags(scores: Floats, order: Ints) -> None:
    """Fill `order` with the places of the scores, from the highest down."""
    mask, keys = (1 << len(scores).bit_length()) - 1, order.view(np.float64)
    tag_scores(scores, mask, keys, order)
    keys.sort()
    unsure = np.empty(len(scores), np.int64)
    unsure = unsure[: untag_scores(scores, mask, order, unsure)]
    places = order[unsure]
    order[unsure] = places[np.argsort(-scores[places])]


def rank_rows(scope: Scope, is_positive: Bools, scores: Floats) -> Ints:
    """Return the rankings of scores given as models × rows. The sets must not share predictions."""
    scores, order = frozen(scores), np.zeros(scores.shape, np.int64)
    sizes = scope.stops - scope.starts
    # Sets of one size that follow each other are sorted as one table.
    changes = (sizes[1:] != sizes[:-1]).nonzero()[0] + 1
    for first, last in pairwise([0, *changes, len(sizes)]):
        size, start, stop = sizes[first], scope.offsets[first], scope.offsets[last]
        if size >= _TAGGED_SORT_ROWS:
            for model, index in np.ndindex(len(scores), last - first):
                part = slice(start + index * size, start + (index + 1) * size)
                _sort_by_tags(scores[model, part], order[model, part])
        elif size > 1:
            negated = -scores[:, start:stop].reshape(-1, size)
            order[:, start:stop] = negated.argsort().reshape(len(scores), -1)
    launch(pack_rankings, scope, frozen(is_positive, np.bool_), scores, order, steps=scores.size)
    return frozen(order, np.int64)


def areas_under(scope: Scope, rankings: Ints) -> Floats:
    """Return the ROC AUC and the average precision, as 2 × models × sets."""
    areas = np.empty((2, len(rankings), len(scope.starts)))
    launch(ranking_areas, scope, rankings, areas, steps=len(rankings) * scope.n_reads)
    return areas
