"""Each column's centre and scale, from a set of training rows."""

from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, inlined, kernel
from biasvar.kernels.design import Design, column_at, row_span
from biasvar.kernels.lanes import window
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.rows import RowSets, rows_of
from biasvar.kernels.scaler import scaler_divisors
from biasvar.kernels.vectors import add_row


class ColumnScaler(NamedTuple):
    """Descent sees (value - centre) × factor. With no columns, it sees the values as they are."""

    centres: Floats
    factors: Floats


@inlined
def scale_row(scaler: ColumnScaler, values: Floats, columns: Any, start: int, out: Floats) -> None:
    """Write a row's scaled values to the start of `out`."""
    for place in range(len(values)):
        column = column_at(columns, start, place)
        out[place] = (values[place] - scaler.centres[column]) * scaler.factors[column]


@helper
def _measure_set(
    index: int, X: Design, sets: RowSets, weights: Floats, centres: Floats, factors: Floats
) -> None:
    rows: Ints = rows_of(sets, index)
    means, squares, stored = np.zeros(X.width), np.zeros(X.width), np.zeros(X.width)
    total, is_dense = 0.0, X.columns is None
    for row in rows:
        weight = weights[row] if len(weights) else 1.0
        total += weight
        start, stop = row_span(X.starts, X.width, row)
        add_row(window(X.values, start, stop), X.columns, start, weight, means)
        for place in range(0 if is_dense else stop - start):
            stored[column_at(X.columns, start, place)] += weight
    for column in range(X.width):
        means[column] /= total
    for row in rows:
        weight = weights[row] if len(weights) else 1.0
        start, stop = row_span(X.starts, X.width, row)
        values = window(X.values, start, stop)
        for place in range(len(values)):
            column = column_at(X.columns, start, place)
            squares[column] += weight * (values[place] - means[column]) ** 2
    for column in range(X.width):
        mean, unstored = means[column], 0.0 if is_dense else total - stored[column]
        variance = (squares[column] + unstored * mean * mean) / total
        # Centring a column with unstored zeros would make every row dense.
        centres[index, column] = mean if unstored <= 0.0 else 0.0
        factors[index, column] = 1.0 / scaler_divisors(float(len(rows)), mean, variance)


@kernel
def measure_columns(
    team: Team, X: Design, sets: RowSets, weights: Floats, centres: Floats, factors: Floats
) -> None:
    """Fill in each set's weighted means and reciprocal standard deviations, as sets × columns.

    `weights` is empty if there are none.
    """
    for_each(team, _measure_set, len(sets.starts), (X, sets, weights, centres, factors))
