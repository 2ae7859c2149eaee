"""Intervals and paired tests for held-out scores: one formula for every plan.

Over J splits, the variance of a score is σ²·(1/J + n_test/n_train) (Nadeau and Bengio), where σ²
is the variance of one split's score. The second term allows for training sets that overlap. Nadeau
and Bengio measure σ² between the splits, with J − 1 degrees of freedom. Here it is measured between
rows, which is far more precise and works for one split too, and raised where the splits differ by
more than their rows explain.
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
_ROUNDING = 1e-12


def _sum_of_squares(values: Floats) -> float:
    return float(np.einsum("i,i->", values, values))  # Not BLAS, whose sums depend on threads.


@dataclass(frozen=True, eq=False)
class Estimate:
    """A held-out score, with each unit's share of its error. `a - b` is a paired difference.

    A unit is a row or a group, within one split. Both sides of a difference must come from the
    same splits.
    """

    value: float
    influence: Floats  # For a mean, (unit's total − its weight × value) / total weight.
    split_starts: Ints | None  # Each split's first unit, if splits hold several units.
    held: HeldOut
    independent_units: int
    # A score that may be biased has a second reading, at value + doubt. Intervals cover both.
    doubt: float = 0.0

    def __sub__(self, other: "Estimate") -> "Estimate":
        value, doubt = self.value - other.value, self.doubt - other.doubt
        return replace(self, value=value, influence=self.influence - other.influence, doubt=doubt)

    @property
    def inflation(self) -> float:
        """The variance, as a multiple of what it would be if all predictions were independent."""
        held, n_tests = self.held, len(self.held.rows)
        distinct_train = min(held.train_size, held.n_rows - n_tests / held.n_splits)
        # Chance in the fits counts twice, since a row is both trained on and tested. Redrawing the
        # folds brings no new rows, so no plan is more precise than leave-one-out.
        return max(1.0 + n_tests / max(distinct_train, 1.0), 2.0 * n_tests / held.n_rows)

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
            between = _sum_of_squares(totals) * (1 + 1 / split_freedom)
            by_chance = within * (1 + math.sqrt(2 / split_freedom))  # One standard deviation up.
            excess = max(between - by_chance, 0.0)
        share = excess / (within + excess) if excess > 0 else 0.0
        freedom = 1.0 / ((1.0 - share) ** 2 / row_freedom + share**2 / split_freedom)
        return math.sqrt((within + excess) * self.inflation), min(freedom, row_freedom)

    @property
    def standard_error(self) -> float:
        return self._spread[0]

    def p_value(self) -> float:
        """Return the two-sided p-value for a true value of 0."""
        error, freedom = self._spread
        low, high = sorted([self.value, self.value + self.doubt])
        distance = max(low, -high, 0.0)
        if error == 0.0:
            return float(distance == 0.0)
        return float(2.0 * special.stdtr(freedom, -distance / error))

    def interval(
        self, confidence: float = 0.95, limits: Interval = UNBOUNDED, at_risk: float = 1.0
    ) -> Interval:
        """Return an interval that respects the `limits` of the score.

        It is symmetric with no limits, Wilson's between two, and leans away from a single one.
        `at_risk` is the share of the rows that could have spoiled a score that lies on a limit.
        """
        error, freedom = self._spread
        if not math.isfinite(self.value + error):
            return math.nan, math.nan
        quantile = float(special.stdtrit(freedom, 0.5 + confidence / 2))
        ends: list[float] = []
        for centre in {self.value, self.value + self.doubt}:
            if math.isfinite(limits[1] - limits[0]):
                ends += self._between(centre, quantile, limits, at_risk)
            else:
                ends += self._beyond(centre, quantile * error, min(limits, key=abs))
        return min(ends), max(ends)

    def _between(
        self, centre: float, quantile: float, limits: Interval, at_risk: float
    ) -> list[float]:
        low, span = limits[0], limits[1] - limits[0]
        share, error = min(max((centre - low) / span, 0.0), 1.0), self.standard_error / span
        if 0 < share < 1 and error > _ROUNDING:
            trials = share * (1 - share) / error**2
        else:
            tests_per_row = len(self.held.rows) / np.count_nonzero(self.held.times_tested)
            trials = at_risk * self.independent_units * tests_per_row / self.inflation
        ends = _wilson(share, quantile**2 / trials) if trials else (0.0, 1.0)
        return [float(low + end * span) for end in ends]

    def _beyond(self, centre: float, reach: float, limit: float) -> list[float]:
        distance = centre - limit
        if not math.isfinite(limit) or distance == 0:
            return [centre - reach, centre + reach]
        # A mean loss is skewed, and its cube root is nearly normal. One split has fewer rows and
        # less margin in its variance, so it takes the logarithm, which leans further.
        steps = np.array([-reach, reach]) / abs(distance)
        is_single = self.held.n_splits == 1
        factors = np.exp(steps.clip(max=700)) if is_single else (1 + steps / 3).clip(min=0) ** 3
        return (limit + distance * factors).tolist()


def _wilson(share: float, pull: float) -> Interval:
    """Return Wilson's interval for a proportion. `pull` is the squared quantile over the trials."""
    centre = share + pull / 2
    half = math.sqrt(pull * (share * (1 - share) + pull / 4))
    start, end = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
    return min(max(start, 0.0), share), max(min(end, 1.0), share)


def _count_independent(held: HeldOut) -> int:
    """Return the number of different groups, or else rows, that are tested with any weight."""
    if held.groups is None and held.weights is None and held.tests_rows_once:
        return len(held.rows)
    labels = held.rows if held.groups is None else held.groups
    return int(np.count_nonzero(np.bincount(labels, held.weights)))


def linear_estimate(value: float, influence: Floats, held: HeldOut) -> Estimate:
    """Return the estimate of any score, given each entry's influence on it. They sum to 0."""
    starts = held.offsets[:-1]
    if held.groups is not None:
        n_groups = int(held.groups.max()) + 1
        keys, units = np.unique(held.split_of_each() * n_groups + held.groups, return_inverse=True)
        starts = keys.searchsorted(np.arange(held.n_splits) * n_groups)
        influence = np.bincount(units, influence)
    split_starts = starts if len(starts) < len(influence) else None
    return Estimate(value, influence, split_starts, held, _count_independent(held))


def mean_estimate(values: Floats, held: HeldOut) -> Estimate:
    """Return the weighted mean of one value, such as a loss, for each entry of `held`."""
    with np.errstate(invalid="ignore", over="ignore"):
        if held.weights is None:
            value = float(values.mean())
            influence = values - value
            influence /= len(values)
        else:
            shares = held.weights / held.weights.sum()
            values = np.where(shares > 0, values, 0.0)  # A row of no weight may hold anything.
            value = float((shares * values).sum())
            influence = shares * (values - value)
    return linear_estimate(value, influence, held)


def holm(p_values: Floats) -> Floats:
    """Adjust p-values so that the chance of any false alarm among them is bounded (Holm)."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)
