"""Descent on a user's own function. One loop serves Python functions and Numba's."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import exact_kernel, uncached
from biasvar.kernels.steps import StepRule, adagrad_stiffness, learning_rate, over_stiffness
from biasvar.kernels.vectors import inner, set_scaled

Field = Callable[[Floats], Floats]
# Of each point: for the path, the gradient and the function, which may change their arguments.
COPIES = 3


def _on_vectors(function: Callable[[Any], Any], is_scalar: bool) -> Field:
    """Wrap a function so that it takes and returns vectors."""
    if is_scalar:
        return lambda x: np.asarray(function(x[0]), np.float64).ravel()
    return lambda x: np.asarray(function(x), np.float64).ravel()


def as_number(field: Field) -> Callable[[Floats], Any]:
    """Wrap a field of one value so that it returns that value."""
    return lambda x: field(x)[0]


@exact_kernel
def _move(
    slope: Floats,
    points: Floats,
    step: int,
    done: int,
    rate: float,
    power: float,
    stiffnesses: Floats,
) -> float:
    """Write the copies of the next point, and return the slope's length.

    NumPy would need five calls for this. The rule comes in parts, since a tuple is slow to pass.
    """
    scheduled = learning_rate(StepRule(rate, power, 1.0, False), float(done + step))
    old, new = points[0, step], points[0, step + 1]
    if len(stiffnesses):
        for j in range(len(slope)):
            stiffnesses[j] = adagrad_stiffness(stiffnesses[j], slope[j] / rate)
            new[j] = old[j] - over_stiffness(slope[j], stiffnesses[j], 0.0)
    else:
        for j in range(len(slope)):
            new[j] = old[j] - scheduled * slope[j]
    for copy in range(1, COPIES):
        set_scaled(points[copy, step + 1], 1.0, new)
    return math.sqrt(inner(slope, slope))


def follow(
    function: Callable[[Floats], Any],
    gradient: Field,
    newton_step: Any,
    rule: StepRule,
    done: int,
    limits: tuple[float, float],
    stiffnesses: Floats,
    points: Floats,
    losses: Floats,
) -> int:
    """Fill `points` and `losses` on from their first entries, and return the steps taken.

    `done` steps came before. It stops early when the gradient's length leaves the open range
    `limits`, or the loss is not finite. `newton_step(x, gradient)` may be None, and `stiffnesses`
    is empty except for Adagrad.
    """
    path, for_gradient, for_function = points[0], points[1], points[2]
    slope, (low, high), rate, power = np.empty(path.shape[1]), limits, rule.rate, rule.power
    size, loss = len(slope), losses[0]
    for step in range(len(path) - 1):
        values = gradient(for_gradient[step])
        if len(values) != size:
            raise ValueError("gradient must return one number for each coordinate.")
        slope[:] = values
        length = _move(slope, points, step, done, rate, power, stiffnesses)
        if not (low < length < high and math.isfinite(loss)):
            return step
        if newton_step is not None:
            slope[:] = newton_step(path[step], slope)
            _move(slope, points, step, done, rate, power, stiffnesses)
        losses[step + 1] = loss = function(for_function[step + 1])
    return len(path) - 1


@functools.lru_cache(maxsize=16)
def compiled_follow(function: Any, gradient: Any, is_scalar: bool) -> Callable[..., int]:
    """Return `follow`, compiled, with two Numba functions and no Newton step already given."""
    height, slope = (uncached(_on_vectors(each, is_scalar)) for each in (function, gradient))
    return functools.partial(uncached(follow), uncached(as_number(height)), slope, None)
