"""The loss that more data would bring.

Each doubling of the rows is taken to cut the variance as the last one did. It cuts bias² + noise
by less each time, since the noise in it stays.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from biasvar.inputs import check_number

FURTHEST = 4  # Times the rows at hand.
_NORMAL_90, _NORMAL_95 = 1.645, 1.96
# These were set on the benchmark's tuning problems.
_FADING = 0.7  # Each doubling's effect on bias² + noise, as a share of the one before.
_LEAST_VARIANCE_KEPT, _LEAST_REST_KEPT = 0.5, 0.6
_DOUBTED_FALL, _LEAST_DOUBT = 0.5, 0.02
_DOUBT_FROM_LOSS, _DOUBT_FROM_VARIANCE = 0.04, 0.02


class Forecast(NamedTuple):
    """An expected loss with its 90% interval."""

    estimate: float
    low: float
    high: float


def _kept(now: float, before: float, least: float) -> float:
    return min(max(now / before, least), 1.0) if before > 0 else 1.0


@dataclass(frozen=True)
class Trend:
    """The loss and its variance at the training size, and at half of that."""

    n_rows: int
    size: float
    loss: float
    standard_error: float
    variance: float
    half_loss: float
    half_variance: float

    def _expected(self, n: float) -> float:
        doublings = max(math.log2(n / self.size), 0.0)
        variance, half_variance = max(self.variance, 0.0), max(self.half_variance, 0.0)
        rest, half_rest = self.loss - variance, self.half_loss - half_variance
        faded = _FADING * (1 - _FADING**doublings) / (1 - _FADING)
        return (
            variance * _kept(variance, half_variance, _LEAST_VARIANCE_KEPT) ** doublings
            + rest * _kept(rest, half_rest, _LEAST_REST_KEPT) ** faded
        )

    def gain_from_doubling(self) -> tuple[float, tuple[float, float]]:
        """Return the fall in loss from twice the rows at hand, and a 95% interval.

        A gain is more often far above its forecast than far below, so the interval is symmetric
        in its square root.
        """
        gain = self._expected(self.n_rows) - self._expected(2 * self.n_rows)
        doubt = _DOUBT_FROM_LOSS * self.standard_error + _DOUBT_FROM_VARIANCE * abs(self.variance)
        root, reach = math.sqrt(max(gain, 0.0)), _NORMAL_95 * math.sqrt(doubt)
        return gain, ((root - reach) * abs(root - reach), min((root + reach) ** 2, self.loss))

    def forecast(self, n: float) -> Forecast:
        check_number("n", n, at_least=self.size)
        if n > FURTHEST * self.n_rows:
            raise ValueError(
                f"A forecast reaches {FURTHEST} times the data, or {FURTHEST * self.n_rows:,} "
                f"rows, and not {n:,}."
            )
        estimate = self._expected(n)
        if estimate <= 0:
            return Forecast(0.0, 0.0, 0.0)
        fall = math.log(self.loss / estimate)
        doubt = math.hypot(self.standard_error / self.loss, _DOUBTED_FALL * fall, _LEAST_DOUBT)
        factor = math.exp(_NORMAL_90 * doubt)
        return Forecast(estimate, estimate / factor, estimate * factor)
