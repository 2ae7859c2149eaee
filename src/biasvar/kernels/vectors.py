"""Vector arithmetic as plain loops, which compile faster than array expressions do."""

from typing import Any

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import inlined, uncounted
from biasvar.kernels.design import column_at


@uncounted
def inner(first: Floats, second: Floats) -> float:
    """Return the inner product, over the length of the first vector."""
    total = 0.0
    for i in range(len(first)):
        total += first[i] * second[i]
    return total


@uncounted
def add_scaled(target: Floats, factor: float, source: Floats) -> None:
    """Add `factor × source`, over the length of the target."""
    for i in range(len(target)):
        target[i] += factor * source[i]


@uncounted
def set_scaled(target: Floats, factor: float, source: Floats) -> None:
    """Write `factor × source`, over the length of the target."""
    for i in range(len(target)):
        target[i] = factor * source[i]


@inlined
def add_row(values: Floats, columns: Any, start: int, factor: float, target: Floats) -> None:
    """Add a multiple of a dense or sparse row."""
    for place in range(len(values)):
        target[column_at(columns, start, place)] += factor * values[place]
