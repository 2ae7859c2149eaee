"""What scikit-learn's `StandardScaler` divides by."""

from typing import Any

import numpy as np

from biasvar.kernels.compiling import helper

_EPSILON = float(np.finfo(np.float64).eps)


@helper
def scaler_divisors(weight: Any, mean: Any, variance: Any) -> Any:
    """Return the standard deviation, or 1 for a constant column. It takes numbers or arrays."""
    noise = weight * _EPSILON
    varies = variance > noise * variance + (noise * mean) ** 2
    return np.sqrt(variance * varies + (1.0 - varies))
