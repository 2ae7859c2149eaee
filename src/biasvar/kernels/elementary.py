"""An exponential and a logarithm that vectorise, which calls to the C library cannot.

Each covers only the range that a log loss needs, and is right to a few units in the last place.
"""

import math

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import inlined

_LOG_2 = math.log(2.0)
_EXP_TERMS = np.array([1.0 / math.factorial(power) for power in range(14)])
_ATANH_TERMS = np.array([2.0 / power for power in range(1, 32, 2)])
# Subtracting a whole number from this leaves a float's biased exponent in the last bits.
_EXPONENT_BIAS = 2.0**52 + 1023.0
_DIGIT_BITS, _BITS_OF_ONE = 2**52 - 1, 1023 << 52


@inlined
def _cubic(terms: Floats, first: int, x: float) -> float:
    """Return four terms of a series. Series go by fours, which need not wait for each other."""
    low, high = terms[first] + x * terms[first + 1], terms[first + 2] + x * terms[first + 3]
    return low + (x * x) * high


@inlined
def exp_minus(size: float) -> float:
    """Return exp(−size) for size ≥ 0, or 0 if that is below 1e-308."""
    size = 709.0 if size > 709.0 else size
    halvings = np.rint(size * (1.0 / _LOG_2))
    x = halvings * _LOG_2 - size
    fourth = (x * x) * (x * x)
    high = _cubic(_EXP_TERMS, 8, x) + fourth * (_EXP_TERMS[12] + x * _EXP_TERMS[13])
    series = _cubic(_EXP_TERMS, 0, x) + fourth * (_cubic(_EXP_TERMS, 4, x) + fourth * high)
    exponent = np.float64(_EXPONENT_BIAS - halvings).view(np.int64)
    return series * np.int64(exponent << 52).view(np.float64)


@inlined
def log_one_plus(value: float) -> float:
    """Return log(1 + value) for a value from 0 to 1, as 2 atanh(value / (2 + value))."""
    ratio = value / (2.0 + value)
    x = ratio * ratio
    fourth = (x * x) * (x * x)
    high = _cubic(_ATANH_TERMS, 8, x) + fourth * _cubic(_ATANH_TERMS, 12, x)
    series = _cubic(_ATANH_TERMS, 0, x) + fourth * (_cubic(_ATANH_TERMS, 4, x) + fourth * high)
    return series * ratio


@inlined
def log_above_one(value: float) -> float:
    """Return log(value) for a value of at least 1, from its exponent and its digits."""
    bits = np.float64(value).view(np.int64)
    digits = np.int64((bits & _DIGIT_BITS) | _BITS_OF_ONE).view(np.float64)
    doublings = np.int32(bits >> 52) - 1023
    return np.int32(doublings) * _LOG_2 + log_one_plus(digits - 1.0)
