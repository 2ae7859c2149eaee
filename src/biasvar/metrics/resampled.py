"""A metric of fixed predictions under resampling. A resample is a count for each row."""

from collections.abc import Callable, Iterator

import numpy as np

from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.draws import draw_counts
from biasvar.kernels.scores.scope import resample_scope, whole_scope
from biasvar.kernels.threads import single_blas_thread
from biasvar.metrics import families
from biasvar.metrics.mean_areas import mean_area, rank_each_class
from biasvar.metrics.registry import (
    AREAS,
    MEAN_AREAS,
    Metric,
    Truth,
    rank_classes,
    row_values,
    score_scope,
)

_BATCH_CELLS = 2**19
_MIN_BATCH = 4

Reweighted = Callable[[Floats], Floats]


def batches(n_sets: int, cells_per_set: int, most: int = _BATCH_CELLS) -> Iterator[range]:
    """Cut a run of resamples into batches that stay in the processor's cache."""
    size = min(max(_MIN_BATCH, _BATCH_CELLS // cells_per_set), most)
    return (range(first, min(first + size, n_sets)) for first in range(0, n_sets, size))


def count_batches(n_rows: int, rounds: int, seed: int, groups: Ints | None) -> Iterator[Floats]:
    """Yield how often each row is drawn, as rounds × rows. Each batch overwrites the last."""
    n_units = n_rows if groups is None else int(groups.max()) + 1
    store = np.empty((len(next(batches(rounds, n_rows))), n_units))
    for batch in batches(rounds, n_rows):
        counts = store[: len(batch)]
        families.launch(draw_counts, int(seed), batch.start, counts, steps=counts.size)
        yield counts if groups is None else counts.take(groups, axis=1)


def _reweighted_means(values: Floats) -> Reweighted:
    columns = np.column_stack([values.T, np.ones(values.shape[1])])

    @single_blas_thread
    def means(weights: Floats) -> Floats:
        sums = weights @ columns
        with np.errstate(invalid="ignore"):
            return (sums[:, :-1] / sums[:, -1:]).T

    return means


def reweighted(
    metric: Metric,
    targets: Floats,
    prediction: Floats,
    weights: Floats | None,
    n_classes: int,
    positive: int = 1,
) -> Reweighted:
    """Return a function from counts (sets × rows) to scores (models × sets).

    `prediction` is models × rows × columns. Work that serves every set, such as sorting, is done
    once, here.
    """
    prediction = frozen(prediction)
    truth = Truth(whole_scope(len(targets), None), targets, n_classes, positive)

    def rescore(scaled: Floats) -> Floats:
        resampled = truth._replace(scope=resample_scope(scaled))
        return score_scope([metric], resampled, {metric.response: prediction})[0]

    def rewalk(scaled: Floats) -> Floats:
        return families.areas_under(resample_scope(scaled), rankings)[AREAS[metric.name]]

    def rewalk_each(scaled: Floats) -> Floats:
        return mean_area(metric.name, resample_scope(scaled), targets, each_class)

    score: Reweighted = rescore
    if metric.name in AREAS and n_classes == 2:
        rankings, score = rank_classes(truth, prediction), rewalk
    elif metric.name in MEAN_AREAS:
        each_class = rank_each_class(truth.scope, targets, prediction, n_classes)
        score = rewalk_each
    elif metric.is_mean:
        values = row_values(metric, targets, prediction)
        if np.isfinite(values).all():  # Otherwise a row that is not drawn would add 0 × ∞.
            score = _reweighted_means(values)
    return score if weights is None else lambda counts: score(counts * weights)
