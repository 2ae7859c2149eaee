"""The loss that more data would bring."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from biasvar.inputs import check_number

FURTHEST = 4  # Times the rows at hand.
_NORMAL_90 = 1.645


class Forecast(NamedTuple):
    """An expected loss with its 90% interval."""

    estimate: float
    low: float
    high: float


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

    def fall(self, n: float) -> float:
        """Return how much lower the loss is expected to be with n training rows."""
        doublings = math.log2(n / self.size)
        variance = max(self.variance, 0.0)
        kept = min(max(variance / self.half_variance, 0.5), 1.0) if self.half_variance > 0 else 1.0
        rest, half_rest = self.loss - variance, self.half_loss - self.half_variance
        rest_kept = min(rest / half_rest, 1.0) if half_rest > 0 else 1.0
        steps = (1 - 0.7**doublings) * 0.7 / 0.3
        return self.loss - variance * kept**doublings - rest * rest_kept**steps

    def gain(self, start: float, n: float) -> Forecast:
        """Return the fall in loss between two training sizes."""
        fall = self.fall(n) - self.fall(max(start, self.size))
        return Forecast(fall, fall / 2, min(2 * fall, self.loss))

    def forecast(self, n: float) -> Forecast:
        check_number("n", n, at_least=math.floor(self.size))
        if n > FURTHEST * self.n_rows:
            raise ValueError(
                f"A forecast reaches {FURTHEST} times the data, or {FURTHEST * self.n_rows:,} "
                f"rows, and not {n:,}."
            )
        estimate = self.loss - self.fall(n)
        if estimate <= 0:
            return Forecast(0.0, 0.0, 0.0)
        doubt = math.hypot(self.standard_error / self.loss, 0.5 * math.log(self.loss / estimate))
        factor = math.exp(_NORMAL_90 * doubt)
        return Forecast(estimate, estimate / factor, estimate * factor)
