"""Scores of many models on each split of a plan."""

from collections.abc import Sequence

import numpy as np

from biasvar.engine.plans import Plan
from biasvar.engine.progress import report_progress
from biasvar.engine.resampling import Resampler
from biasvar.engine.routes import Family
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.rows import RowSets, row_sets, set_sizes
from biasvar.metrics.registry import Metric, score_sets, score_squared_errors


def _scores_from_moments(
    family: Family, splits: Splits, metrics: Sequence[Metric], with_train: bool
) -> Floats | None:
    """Score without predicting, if the learner can and if that saves passes over X."""
    is_shared = with_train or len(family.members) > 2 or not splits.listed_train
    is_worthwhile = is_shared and splits.test.offsets[-1] > 16 * len(splits)
    if not (family.learner and is_worthwhile and all(m.from_squared_errors for m in metrics)):
        return None
    sides = family.learner.squared_errors(splits, with_train)
    if sides is None:
        return None
    sizes = [set_sizes(splits.test), *([splits.train_sizes] if with_train else [])]
    pairs = zip(sides, sizes, strict=True)
    return np.array([score_squared_errors(metrics, *sums, counts) for sums, counts in pairs])


def _sides(joined: RowSets, test_sizes: Ints) -> RowSets:
    """Cut each set into its test rows and the training rows that follow them."""
    bounds = np.column_stack([joined.starts, joined.starts + test_sizes, joined.stops])
    return row_sets(joined.rows, bounds[:, :2].ravel(), bounds[:, 1:].ravel())


def split_scores(
    resampler: Resampler,
    plan: Plan,
    metrics: Sequence[Metric],
    *,
    with_train: bool = False,
    weighted: bool = True,
    positive: int = 1,
) -> Floats:
    """Return scores as sides (test, then train) × metrics × models × splits.

    Unless `weighted`, the data's weights apply to the fits alone.
    """
    data, n_sides, first = resampler.data, 1 + with_train, 0
    scores = np.empty((n_sides, len(metrics), len(resampler.models), plan.n_splits))
    responses = list(dict.fromkeys(metric.response for metric in metrics))
    weights = data.weights if weighted else None

    def score_batch(family: Family, splits: Splits) -> None:
        if weights is data.weights:
            found = _scores_from_moments(family, splits, metrics, with_train)
            if found is not None:
                scores[:, :, family.members, first : first + len(splits)] = found
                report_progress(first + len(splits), plan.n_splits)
                return
        for outcome in resampler.batch_outcomes(family, plan, first, splits, responses, with_train):
            sets, count = outcome.splits.test, len(outcome.splits)
            if with_train:
                sets = _sides(sets, set_sizes(splits.test)[outcome.first - first :][:count])
            found = score_sets(
                metrics, data.targets, outcome.predictions, sets, weights, data.n_classes, positive
            )
            found = found.reshape(len(metrics), -1, count, n_sides).transpose(3, 0, 1, 2)
            scores[:, :, family.members, outcome.first : outcome.first + count] = found

    with resampler.running():
        for splits in resampler.batches(plan):
            for family in resampler.families:
                score_batch(family, splits)
            first += len(splits)
    return scores
