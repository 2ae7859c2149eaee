"""The rule that turns a loss's parts into a verdict, and the verdict into words."""

import math
from typing import NamedTuple

# A part limits a model if it makes up this share of the loss or more.
THRESHOLD = 0.2
# Set on the benchmark's tuning problems. A part within this many standard errors of the threshold
# is too close to call, and the references overfit a little, so their correction goes too far.
_ERRORS = 0.5
_TRUSTED_CORRECTION, _DOUBTED_CORRECTION = 0.8, 0.1
# Bias is flagged only if the references remove this much of it in fact, with no correction.
_LEAST_SHOWN_BIAS = 0.1


class Evidence(NamedTuple):
    """Shares of the model's loss."""

    variance: float
    variance_error: float
    noise_bound: float  # The references' loss, which noise cannot exceed but by chance.
    noise_corrected: float
    noise_error: float


class Judgement(NamedTuple):
    """A flag is None where the data cannot tell."""

    noise: float  # A share of the loss, as is its range.
    noise_range: tuple[float, float]
    bias_limited: bool | None
    variance_limited: bool | None

    @property
    def verdict(self) -> str:
        return _VERDICTS.get((self.bias_limited, self.variance_limited), "inconclusive")

    @property
    def headline(self) -> str:
        return _HEADLINES[self.bias_limited, self.variance_limited]


_VERDICTS: dict[tuple[bool | None, bool | None], str] = {
    (True, True): "both",
    (True, False): "bias",
    (False, True): "variance",
    (False, False): "neither",
}
_BIAS = "it misses a pattern that other models find"
_VARIANCE = "its predictions depend heavily on which rows it was trained on"
_HEADLINES = {
    (True, True): f"The model is limited by both bias and variance: {_BIAS}, and {_VARIANCE}.",
    (True, False): f"The model is limited by bias: {_BIAS}.",
    (False, True): f"The model is limited by variance: {_VARIANCE}.",
    (False, False): "Neither bias nor variance stands out: most of the loss looks like noise.",
    (True, None): f"The model is limited by bias: {_BIAS}. Variance is too close to call.",
    (None, True): f"The model is limited by variance: {_VARIANCE}. Bias is too close to call.",
    (False, None): "No large bias was found. Variance is too close to call.",
    (None, False): "Variance is small. Whether bias limits the model is too close to call.",
    (None, None): "Both bias and variance are too close to call on this much data.",
}


def _flag(low: float, high: float) -> bool | None:
    return True if low >= THRESHOLD else False if high < THRESHOLD else None


def judge(evidence: Evidence) -> Judgement:
    """Flag each part that lies clearly on one side of the threshold."""
    variance, variance_error, bound, corrected, noise_error = evidence
    rest, correction = 1 - variance, bound - corrected

    def possible(share: float) -> float:
        return min(max(share, 0.0), rest)

    noise = bound - _TRUSTED_CORRECTION * correction
    doubt = _ERRORS * math.hypot(variance_error, noise_error) + _DOUBTED_CORRECTION * correction
    bias_limited = _flag(rest - possible(noise + doubt), rest - possible(noise - doubt))
    if bias_limited and rest - bound < _LEAST_SHOWN_BIAS:
        bias_limited = None
    margin = 2 * math.hypot(variance_error, noise_error)
    return Judgement(
        possible(noise),
        (max(possible(corrected) - margin, 0.0), min(possible(bound) + margin, 1.0)),
        bias_limited,
        _flag(variance - _ERRORS * variance_error, variance + _ERRORS * variance_error),
    )
