"""The statistics that go by name."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from biasvar._lazy import cached_property
from biasvar.inputs import check_finite, check_weights
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.draws import counted_medians, draw_moments, sample_moments
from biasvar.kernels.rows import RowSets, flat_rows, rows_of, set_sizes
from biasvar.kernels.scores.scope import Scope, resample_scope, set_scope
from biasvar.metrics.arguments import as_numbers
from biasvar.metrics.by_name import read_predictions
from biasvar.metrics.families import error_sums, launch
from biasvar.metrics.left_out import (
    left_out_means,
    left_out_scores,
    left_out_variances,
    mend_heavy,
)
from biasvar.metrics.registry import Metric, score_sets
from biasvar.metrics.resampled import Reweighted, count_batches, reweighted
from biasvar.questions.statistics.base import Statistic, check_count, refuse_weights

MOMENTS = ("mean", "variance", "sample_variance")
_MOST_SWAPPED, _FEWEST_PARTITIONED = 6, 100


def _one_vector(name: str, arrays: Sequence[Any]) -> Floats:
    check_count(repr(name), arrays, "one vector")
    values = as_numbers("The data", arrays[0])
    if values.ndim != 1:
        raise ValueError(f"{name!r} takes one vector, not an array of shape {values.shape}.")
    return values


def _finite(values: Floats) -> Floats:
    check_finite("The data", values)
    return values


class Moment(Statistic):
    """The mean, or the variance with divisor N or N − 1."""

    def __init__(self, name: str, arrays: Sequence[Any], groups: Any, sample_weight: Any) -> None:
        self._unchecked = _one_vector(name, arrays)
        super().__init__(name, len(self._unchecked), groups)
        if name == "sample_variance":  # Its divisor depends on what the weights stand for.
            refuse_weights(repr(name), sample_weight)
        self.weights = check_weights(sample_weight, self.n_rows, "the data")

    @cached_property
    def values(self) -> Floats:
        return _finite(self._unchecked)

    def _from_variances(self, variances: Floats, size: Any) -> Floats:
        return variances * np.divide(size, size - 1) if self.name != "variance" else variances

    @np.errstate(all="ignore")
    def _on_scope(self, scope: Scope) -> Floats:
        sums = error_sums(scope, self.values[:, None])
        if self.name == "mean":
            return sums.means[:, 0]
        return self._from_variances(sums.spreads[:, 0] / sums.totals, sums.totals)

    def on_sets(self, sets: RowSets) -> Floats:
        return self._on_scope(set_scope(sets, self.weights))

    @np.errstate(all="ignore")
    def on_samples(self, size: int) -> Floats:
        moments = np.empty(self.n_rows // size)
        sample_moments(self._unchecked.reshape(-1, size), self.name != "mean", moments)
        if not math.isfinite(moments.sum()):  # This spares the values a pass of their own.
            check_finite("The data", self._unchecked)
        return moments if self.name == "mean" else self._from_variances(moments, size)

    def bootstrapped(self, rounds: int, seed: int) -> Floats:
        if self.groups is not None or self.weights is not None:
            return super().bootstrapped(rounds, seed)
        moments, mean = np.empty((rounds, 2)), float(self.values.mean())
        launch(draw_moments, seed, self.values, mean, moments, steps=rounds * self.n_rows)
        if self.name == "mean":
            return moments[:, 0]
        return self._from_variances(moments[:, 1], self.n_rows)

    @np.errstate(all="ignore")
    def left_out_rows(self) -> Floats:
        column, heavy = self.values[:, None], np.zeros(self.n_rows, bool)
        weights = np.ones(self.n_rows) if self.weights is None else self.weights
        if self.name == "mean":
            # Measured from one of its own values, a constant's means come out exact.
            origin = self.values[np.abs(self.values).argmin()]
            values = origin + left_out_means(column - origin, weights, heavy)[:, 0]
        else:
            variances = left_out_variances(column, weights, heavy)[:, 0]
            values = self._from_variances(variances, self.n_rows - 1)
        mend_heavy(values, heavy, lambda counts: self._on_scope(resample_scope(counts * weights)))
        return values


def _sorted_by_swaps(table: Floats) -> Floats:
    """Sort very short rows a pair of columns at a time, since NumPy's sort pays for every row."""
    columns = list(table.T)
    for a, b in itertools.combinations(range(len(columns)), 2):
        columns[a], columns[b] = (
            np.minimum(columns[a], columns[b]),
            np.maximum(columns[a], columns[b]),
        )
    return np.array(columns).T


def _row_medians(table: Floats) -> Floats:
    """`np.median` partitions at two places and for NaN, which takes several times as long."""
    size = table.shape[1]
    if size < _FEWEST_PARTITIONED:
        ordered = _sorted_by_swaps(table) if size <= _MOST_SWAPPED else np.sort(table, axis=1)
        lower = ordered[:, (size - 1) // 2]
    else:
        ordered = np.partition(table, size // 2, axis=1)
        lower = ordered[:, : (size + 1) // 2].max(axis=1)
    return 0.5 * lower + 0.5 * ordered[:, size // 2]


class Median(Statistic):
    def __init__(self, arrays: Sequence[Any], groups: Any, sample_weight: Any) -> None:
        self.values = _finite(_one_vector("median", arrays))
        super().__init__("median", len(self.values), groups)
        refuse_weights("'median'", sample_weight)

    @cached_property
    def _order(self) -> Ints:
        return self.values.argsort()

    def on_sets(self, sets: RowSets) -> Floats:
        sizes = set_sizes(sets)
        if np.ptp(sizes) == 0:
            return _row_medians(self.values[flat_rows(sets)].reshape(len(sizes), -1))
        return np.array([np.median(self.values[rows_of(sets, i)]) for i in range(len(sizes))])

    def on_samples(self, size: int) -> Floats:
        return _row_medians(self.values.reshape(-1, size))

    def bootstrapped(self, rounds: int, seed: int) -> Floats:
        medians = []
        for counts in count_batches(self.n_rows, rounds, seed, self.groups):
            medians.append(np.empty(len(counts)))
            arguments = (self.values, self._order, frozen(counts), medians[-1])
            launch(counted_medians, *arguments, steps=counts.size)
        return np.concatenate(medians)

    def left_out_rows(self) -> Floats:
        ranks, values = np.arange(self.n_rows), np.zeros(self.n_rows)
        for middle in ((self.n_rows - 2) // 2, (self.n_rows - 1) // 2):
            # Leaving out a row at or below the middle moves the middle up by one.
            values[self._order] += 0.5 * self.values[self._order[middle + (ranks <= middle)]]
        return values


class Score(Statistic):
    """A metric of fixed predictions."""

    def __init__(
        self, metric: Metric, arrays: Sequence[Any], groups: Any, sample_weight: Any, pos_label: Any
    ) -> None:
        check_count(repr(metric.name), arrays, "the true values", "the predictions")
        targets, prediction, n_classes = read_predictions(metric, arrays[0], arrays[1], pos_label)
        super().__init__(metric.name, len(targets), groups)
        self.metric, self.targets, self.prediction = metric, targets, prediction[None]
        self.n_classes = n_classes
        self.weights = check_weights(sample_weight, self.n_rows, "y_true")
        self.cells_per_row = prediction.shape[1]

    @property
    def _arguments(self) -> tuple[Metric, Floats, Floats, Floats | None, int]:
        return self.metric, self.targets, self.prediction, self.weights, self.n_classes

    def on_sets(self, sets: RowSets) -> Floats:
        metric, targets, prediction, weights, n_classes = self._arguments
        predictions = {metric.response: prediction.take(flat_rows(sets), axis=1)}
        return score_sets([metric], targets, predictions, sets, weights, n_classes)[0, 0]

    @cached_property
    def _of_counts(self) -> Reweighted:
        return reweighted(*self._arguments)

    @cached_property
    def estimate(self) -> Floats:
        # As in the resamples, a label that occurs only in rows of weight 0 does not count.
        return self._of_counts(np.ones((1, self.n_rows)))[0, 0]

    def bootstrapped(self, rounds: int, seed: int) -> Floats:
        drawn = count_batches(self.n_rows, rounds, seed, self.groups)
        return np.concatenate([self._of_counts(counts)[0] for counts in drawn])

    def left_out_rows(self) -> Floats:
        return left_out_scores(*self._arguments)
