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
def column_moments(X: Design, rows: Ints, weights: Floats) -> tuple[Floats, Floats, Floats]:
    """Return each column's mean and variance over these rows, and the weight of unstored zeros.

    `weights` is empty if there are none. NaN in a dense column is passed over.
    """
    means, squares, seen = np.zeros(X.width), np.zeros(X.width), np.zeros(X.width)
    total, is_dense = 0.0, X.columns is None
    for row in rows:
        weight = weights[row] if len(weights) else 1.0
        total += weight
        start, stop = row_span(X.starts, X.width, row)
        values = window(X.values, start, stop if weight else start)
        for place in range(len(values)):
            column, is_known = column_at(X.columns, start, place), not np.isnan(values[place])
            means[column] += weight * values[place] if is_known else 0.0
            seen[column] += weight if is_known else 0.0
    for column in range(X.width):
        means[column] /= seen[column] if is_dense else total
    for row in rows:
        weight = weights[row] if len(weights) else 1.0
        start, stop = row_span(X.starts, X.width, row)
        values = window(X.values, start, stop if weight else start)
        for place in range(len(values)):
            column = column_at(X.columns, start, place)
            square = weight * (values[place] - means[column]) ** 2
            squares[column] += 0.0 if np.isnan(values[place]) else square
    unstored = np.zeros(X.width)
    for column in range(X.width):
        unstored[column] = 0.0 if is_dense else total - seen[column]
        squares[column] += unstored[column] * means[column] * means[column]
        squares[column] /= seen[column] if is_dense else total
    return means, squares, unstored


@helper
def _measure_set(
    index: int, X: Design, sets: RowSets, weights: Floats, centres: Floats, factors: Floats
) -> None:
    rows = rows_of(sets, index)
    means, variances, unstored = column_moments(X, rows, weights)
    for j in range(X.width):
        # Centring a column with unstored zeros would make every row dense.
        centres[index, j] = means[j] if unstored[j] <= 0.0 else 0.0
        factors[index, j] = 1.0 / scaler_divisors(float(len(rows)), means[j], variances[j])


@kernel
def measure_columns(
    team: Team, X: Design, sets: RowSets, weights: Floats, centres: Floats, factors: Floats
) -> None:
    """Fill in each set's weighted means and reciprocal standard deviations, as sets × columns.

    `weights` is empty if there are none.
    """
    for_each(team, _measure_set, len(sets.starts), (X, sets, weights, centres, factors))
