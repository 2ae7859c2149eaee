"""The loop over one dense or CSR row of a shuffled epoch, which also fetches later rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import inlined
from biasvar.kernels.design import column_at
from biasvar.kernels.lanes import LANES, lane_sum, load, load_some, zero_lanes
from biasvar.kernels.memory import prefetch

_GROUP = 4


class Ahead(NamedTuple):
    """Where in `values` the rows to prefetch begin. The two may be one; CSR uses the first."""

    values: Floats
    first: int
    second: int


@inlined
def _fetch(ahead: Ahead, place: int) -> None:
    prefetch(ahead.values, ahead.first + place)
    prefetch(ahead.values, ahead.second + place)


@inlined
def prefetch_span(starts: Any, row: int) -> None:
    """Start loading what `row_span` will read."""
    if starts is not None:
        prefetch(starts, row)


@inlined
def walk(
    visit: Callable[[Any, int, Any], Any],
    context: Any,
    values: Floats,
    columns: Any,
    start: int,
    ahead: Ahead,
) -> float:
    """Return the sum of `visit(context, column, value)` over a row.

    A dense row's values come as lanes, the last of them padded with zeros. Meanwhile as many values
    of later rows are prefetched. Shuffled rows would otherwise each wait for memory, and
    prefetching a row all at once stalls the arithmetic.
    """
    count, total = len(values), 0.0
    if columns is not None:
        grouped = count - count % _GROUP
        for first in range(0, grouped, _GROUP):
            prefetch(ahead.values, ahead.first + first)
            prefetch(columns, ahead.first + first)
            part = 0.0  # Groups are summed apart, so that each need not wait for the one before.
            for offset in range(_GROUP):
                place = first + offset
                value = load(values, place, part)
                part += visit(context, column_at(columns, start, place), value)
            total += part
        prefetch(ahead.values, ahead.first + count)
        prefetch(columns, ahead.first + count)
        for place in range(grouped, count):
            value = load(values, place, total)
            total += visit(context, column_at(columns, start, place), value)
        return total
    even = odd = zero_lanes()
    place = 0
    while place + 2 * LANES <= count:
        _fetch(ahead, place)
        even = even + visit(context, place, load(values, place, even))
        odd = odd + visit(context, place + LANES, load(values, place + LANES, odd))
        place += 2 * LANES
    _fetch(ahead, min(place, count - 1))
    _fetch(ahead, count - 1)
    even = even + odd
    while place < count:
        even = even + visit(context, place, load_some(values, place, count - place))
        place += LANES
    return lane_sum(even)
