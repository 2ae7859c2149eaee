"""What `walk` does at each column of a row: read a weight, step it, or both.

A value is one float or lanes of them. `epoch` says how tallies and stiffnesses make weights.
"""

import math
from typing import Any

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import inlined
from biasvar.kernels.lanes import LANES, any_above, load, store
from biasvar.kernels.penalties import soft_threshold
from biasvar.kernels.steps import adagrad_stiffness, over_stiffness

# A relative error whose fifth power is lost in rounding.
_CLOSE_GUESS = 1e-3


@inlined
def adagrad_weight(tally: float, stiffness: float, l1_sum: float, l2_sum: float) -> float:
    return over_stiffness(soft_threshold(tally, l1_sum), stiffness, l2_sum)


@inlined
def read_tally(tallies: Floats, column: int, value: Any) -> Any:
    return value * load(tallies, column, value)


@inlined
def read_scheduled(context: Any, column: int, value: Any) -> Any:
    tallies, l1_sum = context
    return value * soft_threshold(load(tallies, column, value), l1_sum)


@inlined
def read_adagrad(context: Any, column: int, value: Any) -> Any:
    tallies, stiffnesses, weights, l1_sum, l2_sum = context
    tally, stiffness = load(tallies, column, value), load(stiffnesses, column, value)
    weight = adagrad_weight(tally, stiffness, l1_sum, l2_sum)
    store(weights, column, weight)
    return value * weight


@inlined
def add_multiple(context: Any, column: int, value: Any) -> Any:
    sums, factor = context
    store(sums, column, load(sums, column, value) + factor * value)
    return value


@inlined
def step_adagrad(context: Any, column: int, value: Any) -> Any:
    tallies, stiffnesses, weights, factor, factor_over_rate = context
    before = load(stiffnesses, column, value)
    after = adagrad_stiffness(before, factor_over_rate * value)
    store(stiffnesses, column, after)
    # The second term keeps the weight where it was, although its divisor has grown.
    tally = load(tallies, column, value) - factor * value
    store(tallies, column, tally + (after - before) * load(weights, column, value))
    return value


@inlined
def _swap_row(holder: Any, column: int, value: Any) -> tuple[Any, Any]:
    """Return the last row's value and this row's, scaled, which is held in its place."""
    held, scaler = holder
    if len(scaler.factors):
        value = (value - load(scaler.centres, column, value)) * load(scaler.factors, column, value)
    last = load(held, column, value)
    store(held, column, value)
    return last, value


@inlined
def step_and_read_tally(context: Any, column: int, value: Any) -> Any:
    """Take the last row's step, and read the weight for this row."""
    holder, stepping = context
    last, value = _swap_row(holder, column, value)
    add_multiple(stepping, column, last)
    return read_tally(stepping[0], column, value)


@inlined
def _root_from_guess(square: Any, guess: Any) -> tuple[Any, Any]:
    """Return a square root and its reciprocal: by a series, if the guess at the latter is close."""
    root = square * guess
    error = 1.0 - root * guess
    if any_above(error * error, _CLOSE_GUESS * _CLOSE_GUESS):
        root = math.sqrt(square)
        return root, 1.0 / root
    series = (0.5 + 0.375 * error) + (error * error) * (0.3125 + 0.2734375 * error)
    return root + (root * error) * series, guess + (guess * error) * series


@inlined
def step_weight(context: Any, column: int, value: Any) -> Any:
    """`step_adagrad` with no L1 penalty, on the weight itself and its squared stiffness."""
    (weights, squares, guesses), (factor, factor_over_rate, l2, l2_sum) = context
    square = load(squares, column, value) + (factor_over_rate * value) * (factor_over_rate * value)
    store(squares, column, square)
    # The divider limits the speed, so every other group of lanes finds its roots by multiplying.
    if column & LANES:
        stiffness, guess = _root_from_guess(square, load(guesses, column, value))
        store(guesses, column, guess)
    else:
        stiffness = math.sqrt(square)
    weight = load(weights, column, value)
    weight = weight - (factor * value + l2 * weight) / (stiffness + l2_sum)
    store(weights, column, weight)
    return weight


@inlined
def step_and_read_weight(context: Any, column: int, value: Any) -> Any:
    """The same as `step_and_read_tally`, for `step_weight`."""
    holder, stepping = context
    last, value = _swap_row(holder, column, value)
    return value * step_weight(stepping, column, last)
