"""Descent on a user's own function. One loop serves Python functions and Numba's."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import uncached
from biasvar.kernels.steps import StepRule, adagrad_stiffness, learning_rate, over_stiffness

Field = Callable[[Floats], Floats]


def on_vectors(function: Callable[[Any], Any], is_scalar: bool) -> Field:
    """Wrap a function so that it takes and returns vectors, and cannot change its argument."""
    if is_scalar:
        return lambda x: np.asarray(function(x[0]), np.float64).ravel()
    return lambda x: np.asarray(function(x.copy()), np.float64).ravel()


def follow(
    function: Field,
    gradient: Field,
    newton_step: Any,
    rule: StepRule,
    done: int,
    limits: tuple[float, float],
    stiffnesses: Floats,
    path: Floats,
    losses: Floats,
) -> int:
    """Fill `path` and `losses` on from their first entries, and return the steps taken.

    `done` steps came before. It stops early when the gradient's length leaves the open range
    `limits`, or the loss is not finite. `newton_step(x, gradient)` may be None.
    """
    for step in range(len(path) - 1):
        x = path[step]
        slope = gradient(x)
        if len(slope) != len(x):
            raise ValueError("gradient must return one number for each coordinate.")
        length = math.sqrt(slope.dot(slope))
        if not (limits[0] < length < limits[1] and math.isfinite(losses[step])):
            return step
        if newton_step is not None:
            slope = newton_step(x, slope)
        if rule.adagrad:
            for j in range(len(x)):
                stiffnesses[j] = adagrad_stiffness(stiffnesses[j], slope[j] / rule.rate)
            move = over_stiffness(slope, stiffnesses, 0.0)
        else:
            move = learning_rate(rule, float(done + step)) * slope
        losses[step + 1] = function(np.subtract(x, move, path[step + 1]))[0]
    return len(path) - 1


@functools.lru_cache(maxsize=16)
def compiled_follow(function: Any, gradient: Any, is_scalar: bool) -> Callable[..., int]:
    """Return `follow`, compiled, with two Numba functions and no Newton step already given."""
    height, slope = (uncached(on_vectors(each, is_scalar)) for each in (function, gradient))
    return functools.partial(uncached(follow), height, slope, None)
