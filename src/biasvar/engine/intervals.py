"""Intervals and paired tests for held-out scores: one formula for every plan.

Over J splits, the variance of a score is σ²·(1/J + n_test/n_train) (Nadeau and Bengio), where σ²
is the variance of one split's score. The second term allows for training sets that overlap. Nadeau
and Bengio measure σ² between the splits, with J − 1 degrees of freedom. Here it is measured between
rows, which is far more precise and works for one split too, and raised to the figure between splits
where that is larger.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import special

from biasvar.engine.held_out import HeldOut
from biasvar.kernels.arrays import Floats, Ints

Interval = tuple[float, float]
UNBOUNDED: Interval = (-math.inf, math.inf)


def _sum_of_squares(values: Floats) -> float:
    return float(np.einsum("i,i->", values, values))  # Not BLAS, whose sums depend on threads.


@dataclass(frozen=True, eq=False)
class Estimate:
    """A held-out score, with each unit's share of its error. `a - b` is a paired difference.

    A unit is a row, a group or a block of rows, within one split. Two estimates can be subtracted
    if they come from the same splits and the same metric.
    """

    value: float
    influence: Floats  # For a mean, (unit's total − its weight × value) / total weight.
    split_starts: Ints | None  # Each split's first unit, if splits hold several units.
    held: HeldOut
    independent_units: int
    is_difference: bool = False

    def __sub__(self, other: "Estimate") -> "Estimate":
        value, influence = self.value - other.value, self.influence - other.influence
        return replace(self, value=value, influence=influence, is_difference=True)

    @property
    def inflation(self) -> float:
        """The variance, as a multiple of what it would be if all predictions were independent."""
        held, n_tests = self.held, len(self.held.rows)
        distinct_train = min(held.train_size, held.n_rows - n_tests / held.n_splits)
        inflation = 1.0 + n_tests / max(distinct_train, 1.0)
        # A difference between like models is mostly chance in the fits, which counts twice (a row
        # is both trained on and tested) however often the folds are redrawn.
        return max(inflation, 2.0 * n_tests / held.n_rows) if self.is_difference else inflation

    @cached_property
    def _spread(self) -> tuple[float, float]:
        """The standard error, and its degrees of freedom by Satterthwaite's rule."""
        n_units, row_freedom = len(self.influence), self.independent_units - 1
        if row_freedom < 1:
            return math.nan, math.nan
        within = _sum_of_squares(self.influence) * n_units / (n_units - 1)
        excess, split_freedom = 0.0, 1
        if self.split_starts is not None and len(self.split_starts) > 1:
            split_freedom = len(self.split_starts) - 1
            totals = np.add.reduceat(self.influence, self.split_starts)
            excess = max(_sum_of_squares(totals) * (1 + 1 / split_freedom) - within, 0.0)
        share = excess / (within + excess) if excess > 0 else 0.0
        freedom = 1.0 / ((1.0 - share) ** 2 / row_freedom + share**2 / split_freedom)
        return math.sqrt((within + excess) * self.inflation), min(freedom, row_freedom)

    @property
    def standard_error(self) -> float:
        return self._spread[0]

    def p_value(self) -> float:
        """Return the two-sided p-value for a true value of 0."""
        error, freedom = self._spread
        if error == 0.0:
            return float(self.value == 0.0)
        return float(2.0 * special.stdtr(freedom, -abs(self.value) / error))

    def interval(
        self, confidence: float = 0.95, limits: Interval = UNBOUNDED, trials: float | None = None
    ) -> Interval:
        """Return an interval that respects the `limits` of the score.

        It is symmetric with no limits, symmetric in the logarithm of the distance to one limit,
        and Wilson's between two. `trials` is the number of chances that a perfect score had to
        fail, if that is less than the number of units.
        """
        error, freedom = self._spread
        quantile = float(special.stdtrit(freedom, 0.5 + confidence / 2))
        low, high = limits
        if not math.isfinite(self.value + error):
            return math.nan, math.nan
        if math.isfinite(high - low):
            share = min(max((self.value - low) / (high - low), 0.0), 1.0)
            if 0 < share < 1 and error > 1e-12:
                trials = share * (1 - share) / (error / (high - low)) ** 2
            else:
                tests_per_unit = len(self.held.rows) / np.count_nonzero(self.held.times_tested)
                trials = (trials or self.independent_units) * tests_per_unit / self.inflation
            start, end = _wilson(share, quantile**2 / trials)
            return low + start * (high - low), low + end * (high - low)
        limit = low if math.isfinite(low) else high
        if not math.isfinite(limit) or self.value == limit:
            return self.value - quantile * error, self.value + quantile * error
        distance = self.value - limit
        factor = math.exp(min(quantile * error / abs(distance), 700.0))
        start, end = sorted([limit + distance / factor, limit + distance * factor])
        return start, end


def _wilson(share: float, pull: float) -> Interval:
    """Return Wilson's interval for a proportion. `pull` is the squared quantile over the trials."""
    centre = share + pull / 2
    half = math.sqrt(pull * (share * (1 - share) + pull / 4))
    start, end = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
    return min(max(start, 0.0), share), max(min(end, 1.0), share)


def group_units(held: HeldOut) -> tuple[Ints, Ints]:
    """Return each entry's unit, numbered split after split, and each split's first unit."""
    assert held.groups is not None
    n_groups = int(held.groups.max()) + 1
    keys, units = np.unique(held.split_of_each() * n_groups + held.groups, return_inverse=True)
    return units, keys.searchsorted(np.arange(held.n_splits) * n_groups)


def count_independent(held: HeldOut) -> int:
    """Return the number of different groups, or else rows, that are tested with any weight."""
    if held.groups is None and held.weights is None and len(held.rows) <= held.n_rows:
        return len(held.rows)
    labels = held.rows if held.groups is None else held.groups
    return int(np.count_nonzero(np.bincount(labels, held.weights)))


def mean_estimate(values: Floats, held: HeldOut) -> Estimate:
    """Return the weighted mean of one value, such as a loss, for each entry of `held`."""
    if held.weights is None:
        value = float(values.mean())
        influence = values - value
        influence /= len(values)
    else:
        shares = held.weights / held.weights.sum()
        values = np.where(shares > 0, values, 0.0)  # A row of no weight may hold anything.
        value = float((shares * values).sum())
        influence = shares * (values - value)
    starts = held.offsets[:-1]
    if held.groups is not None:
        units, starts = group_units(held)
        influence = np.bincount(units, influence)
    has_many_units = len(starts) < len(influence)
    return Estimate(
        value, influence, starts if has_many_units else None, held, count_independent(held)
    )


def holm(p_values: Floats) -> Floats:
    """Adjust p-values so that the chance of any false alarm among them is bounded (Holm)."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)
