"""Intervals and paired tests for held-out scores: one formula for every plan.

If the rows' losses were independent, the variance of their mean would be σ²/n. But each row also
trains the models that predict other rows, which adds up to σ²/n_train (Nadeau and Bengio). They
measure σ² between the splits, with few degrees of freedom. Here it is measured between rows, which
is far more precise and works for one split too.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy import special

from biasvar._lazy import cached_property
from biasvar.engine.held_out import HeldOut
from biasvar.inputs import encode_labels
from biasvar.kernels.arrays import Floats, Ints

Interval = tuple[float, float]
UNBOUNDED: Interval = (-math.inf, math.inf)
_ROUNDING = 1e-12
# A margin for stable models, whose test would otherwise rest on normal losses.
_LEAST_UNSTABLE_SHARE = 0.2


def _variance_of_sum(terms: Floats, count: int) -> float:
    """Return the variance of a sum of `count` independent terms, which have been centred."""
    squares = float(np.einsum("i,i->", terms, terms))  # Not BLAS, whose sums depend on threads.
    return squares * count / (count - 1)


def _totals(labels: Ints, values: Floats) -> Floats:
    return np.bincount(labels, values).astype(np.float64, copy=False)


class Units(NamedTuple):
    """What is taken as independent: a row or a group. It has a test in each split that holds it."""

    number: int  # Of those that are tested with any weight.
    of_test: Ints | None  # Each test's unit, if some unit has several.
    split_starts: Ints | None  # Each split's first test, if some split has several.


@dataclass(frozen=True, eq=False)
class Estimate:
    """A held-out score, with each test's share of its error.

    For two scores from the same splits, `a - b` is their paired difference.
    """

    value: float
    influence: Floats  # For a mean, (the test's total − its weight × value) / total weight.
    units: Units
    held: HeldOut
    # A score that may be biased has a second reading, at value + doubt. Intervals cover both.
    doubt: float = 0.0

    def __sub__(self, other: "Estimate") -> "Estimate":
        value, doubt = self.value - other.value, self.doubt - other.doubt
        return replace(self, value=value, influence=self.influence - other.influence, doubt=doubt)

    def _unstable_share(self, of_tests: float, of_units: float) -> float:
        """Return how much of the variance between rows comes from chance in the fits.

        Only that part can count twice. Redrawing the folds swaps a known fraction of the training
        rows, so repeats measure it. Without them it is taken to be everything.
        """
        units, n_tests = self.units, len(self.influence)
        if not self.held.is_redrawn or units.split_starts is None:
            return 1.0
        repeats = len(self.held.rows) / self.held.n_rows
        companions = (np.diff(units.split_starts, append=n_tests) ** 2.0).sum() / n_tests - 1
        swapped = companions / (n_tests / repeats - 1)
        noise = (repeats * of_tests - of_units) / (repeats - 1)
        share = noise / (swapped * of_tests) if of_tests > 0 else 1.0
        return min(max(share, _LEAST_UNSTABLE_SHARE), 1.0)

    def _split_excess(self, of_tests: float) -> float:
        """Return the variance from splits that differ by more than their rows explain."""
        starts = self.units.split_starts
        if starts is None or len(starts) == 1:
            return 0.0
        between = _variance_of_sum(np.add.reduceat(self.influence, starts), len(starts))
        by_chance = of_tests * (1 + math.sqrt(2 / (len(starts) - 1)))  # One standard deviation up.
        return max(between - by_chance, 0.0)

    @cached_property
    def _spread(self) -> tuple[float, float]:
        """The standard error, and its degrees of freedom by Satterthwaite's rule."""
        count, of_test, _ = self.units
        if count < 2:
            return math.nan, math.nan
        of_units = of_tests = _variance_of_sum(self.influence, count)
        if of_test is not None:
            of_units = _variance_of_sum(_totals(of_test, self.influence), count)
        tests_per_trained = len(self.held.rows) / self.held.train_size
        variance = (
            of_units + self._unstable_share(of_tests, of_units) * of_tests * tests_per_trained
        )
        excess = self._split_excess(of_tests) * (1 + tests_per_trained)
        if not excess > 0:
            return math.sqrt(variance), count - 1
        share = excess / (variance + excess)
        freedom = 1 / ((1 - share) ** 2 / (count - 1) + share**2 / (self.held.n_splits - 1))
        return math.sqrt(variance + excess), min(freedom, count - 1)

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
            trials = (
                at_risk * self.units.number / (1 + self.held.n_rows_tested / self.held.train_size)
            )
        ends = _wilson(share, quantile**2 / trials) if trials else (0.0, 1.0)
        return [float(low + end * span) for end in ends]

    def _beyond(self, centre: float, reach: float, limit: float) -> list[float]:
        distance = centre - limit
        if not math.isfinite(limit) or distance == 0:
            return [centre - reach, centre + reach]
        # A mean loss is skewed, and its cube root is nearly normal. One split has fewer rows and
        # less margin in its variance, so it takes the logarithm, which leans further.
        steps = [-reach / abs(distance), reach / abs(distance)]
        if self.held.n_splits == 1:
            return [limit + distance * math.exp(min(step, 700)) for step in steps]
        roots = [max(1 + step / 3, 0.0) for step in steps]
        return [limit + distance * root * root * root for root in roots]


def _wilson(share: float, pull: float) -> Interval:
    """Return Wilson's interval for a proportion. `pull` is the squared quantile over the trials."""
    centre = share + pull / 2
    half = math.sqrt(pull * (share * (1 - share) + pull / 4))
    start, end = (centre - half) / (1 + pull), (centre + half) / (1 + pull)
    return min(max(start, 0.0), share), max(min(end, 1.0), share)


def linear_estimate(value: float, influence: Floats, held: HeldOut) -> Estimate:
    """Return the estimate of any score, given each entry's influence on it. They sum to 0."""
    starts, labels, count = held.offsets[:-1], held.rows, held.n_rows_tested
    if held.weights is not None or held.groups is not None:
        labels = labels if held.groups is None else held.groups
        count = int(np.count_nonzero(np.bincount(labels, held.weights)))
    of_test = None if held.tests_rows_once else labels
    if held.groups is not None:
        n_groups = int(labels.max()) + 1
        keys, tests = encode_labels("groups", held.split_of_each() * n_groups + labels)
        starts = keys.searchsorted(np.arange(held.n_splits) * n_groups)
        influence, of_test = _totals(tests, influence), keys % n_groups
    units = Units(count, of_test, starts if len(starts) < len(influence) else None)
    return Estimate(value, influence, units, held)


def mean_estimate(values: Floats, held: HeldOut) -> Estimate:
    """Return the weighted mean of one value, such as a loss, for each entry of `held`."""
    with np.errstate(invalid="ignore", over="ignore"):
        if held.weights is None:
            value = float(values.sum()) / len(values)
            influence = values - value
            influence /= len(values)
        else:
            total = held.weights.sum()
            value = float(np.einsum("i,i->", held.weights, values) / total)
            if not math.isfinite(value):  # A row of no weight may hold anything.
                values = np.where(held.weights > 0, values, 0.0)
                value = float((held.weights / total * values).sum())
            influence = values - value
            influence *= held.weights
            influence /= total
    return linear_estimate(value, influence, held)


def holm(p_values: Floats) -> Floats:
    """Adjust p-values so that the chance of any false alarm among them is bounded (Holm)."""
    order = np.argsort(p_values, kind="stable")
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1.0)
