"""An exponential and a logarithm that vectorise, which calls to the C library cannot.

Each covers only the range that a log loss needs, and is right to a few units in the last place.
"""

import math

import numpy as np

from biasvar.kernels.compiling import inlined

_LOG_2 = math.log(2.0)
_EXP_TERMS = np.array([1.0 / math.factorial(power) for power in range(12, -1, -1)])
_ATANH_TERMS = np.array([2.0 / power for power in range(31, 0, -2)])


@inlined
def exp_minus(size: float) -> float:
    """Return exp(−size) for size ≥ 0, or about 1e-300 if that is more."""
    size = size if size < 690.0 else 690.0
    halvings = np.int32(size * (1.0 / _LOG_2) + 0.5)
    rest, series = halvings * _LOG_2 - size, 0.0
    for term in range(13):
        series = series * rest + _EXP_TERMS[term]
    return series * np.int64((1023 - halvings) << 52).view(np.float64)


@inlined
def log_one_plus(value: float) -> float:
    """Return log(1 + value) for a value from 0 to 1, as 2 atanh(value / (2 + value))."""
    ratio, series = value / (2.0 + value), 0.0
    for term in range(16):
        series = series * (ratio * ratio) + _ATANH_TERMS[term]
    return series * ratio
