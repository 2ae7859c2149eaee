"""The cheapest curvature: a diagonal, the columns' means, and any strong factors that they share.

The rows of a sketch are the means, the spreads that the factors leave, the inverse diagonal, each
factor's loadings, and each factor's correction to the inverse. Spreads and loadings are for a total
curvature of 1, so that the sketch can follow that total as the fit gains confidence.
"""

import math

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, inlined, uncounted
from biasvar.kernels.design import column_at, row_span
from biasvar.kernels.lanes import padded, window
from biasvar.kernels.logistic.likelihood import Labelled, row_weight
from biasvar.kernels.logistic.search import Search
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.row_products import combine_rows, multiply_rows
from biasvar.kernels.vectors import add_row, add_scaled, inner, set_scaled

_MEANS, _SPREADS, _INVERSE, _LOADINGS = range(4)
_FACTORS = 4
# Factors are looked for in this many rows, and are strong at this many times what noise gives.
_SCOUTED_ROWS, _STRONG = 32, 3.0
_BLOCK_ROWS = 8
# The least spread, as a share of the column's mean square. Less than this may be rounding.
_MIN_SPREAD = 1e-8


@inlined
def average_bend(bends: Floats, row: int) -> float:
    n_scores, total = bends.shape[1], 0.0
    if n_scores == 1:
        return float(bends[np.uint64(row), 0])
    for k in range(n_scores):
        total += bends[np.uint64(row), k] * (1.0 - bends[np.uint64(row), k])
    return total / (n_scores - 1)


@inlined
def _row_bend(data: Labelled, search: Search, row: int) -> float:
    return average_bend(search.point.bends, row) * row_weight(data, search.sample, np.uint64(row))


@uncounted
def total_bend(data: Labelled, search: Search, rows: Ints) -> float:
    """Return the rows' summed curvature, as an average over the scores."""
    total = 1e-300
    for row in rows:
        total += _row_bend(data, search, row)
    return total


@inlined
def _half(rows: Ints, part: int) -> range:
    return range(part * len(rows) // 2, (part + 1) * len(rows) // 2)


@uncounted
def _sum_powers(part: int, data: Labelled, search: Search, parts: Floats) -> None:
    X, rows, (sums, squares) = data.X, search.sample.rows, (parts[part, 0], parts[part, 1])
    for i in _half(rows, part):
        bend, (start, stop) = _row_bend(data, search, rows[i]), row_span(X.starts, X.width, rows[i])
        values = window(X.values, start, stop)
        for place in range(len(values)):
            column = column_at(X.columns, start, place)
            sums[column] += bend * values[place]
            squares[column] += bend * values[place] * values[place]


@helper
def _sum_images(
    part: int,
    data: Labelled,
    search: Search,
    rows: Ints,
    means: Floats,
    probes: Floats,
    out: Floats,
) -> None:
    """Add the product of the rows' centred Gram matrix with each probe."""
    X, own, scores = data.X, _half(rows, part), np.empty((_FACTORS, _BLOCK_ROWS))
    levels, totals = np.empty(_FACTORS), np.zeros(_FACTORS)
    for k in range(_FACTORS):
        levels[k] = -inner(probes[k], means)
    for first in range(own.start, own.stop, _BLOCK_ROWS):
        block = rows[first : min(first + _BLOCK_ROWS, own.stop)]
        for k in range(_FACTORS):
            for i in range(_BLOCK_ROWS):
                scores[k, i] = levels[k]
        multiply_rows(X, X.columns, block, probes, scores)
        for i in range(len(block)):
            bend = _row_bend(data, search, block[i])
            for k in range(_FACTORS):
                scores[k, i] = bend * scores[k, i] if bend else 0.0  # Such a row may be corrupt.
                totals[k] += scores[k, i]
        combine_rows(X, X.columns, block, scores, X.width, out[part])
    for k in range(_FACTORS):
        add_scaled(out[part, k, : X.width], -totals[k], means)


@helper
def _refine_loadings(team: Team, data: Labelled, search: Search, rows: Ints, out: Floats) -> float:
    """Take a step of the power method, in Nyström's form. Return the strongest factor's size."""
    p, total, strongest = data.X.width, total_bend(data, search, rows), 0.0
    probes, images = np.empty((_FACTORS, p)), np.zeros((2, _FACTORS, padded(p)))
    loadings, inverse = out[_LOADINGS:], out[_INVERSE]
    for k in range(_FACTORS):
        for j in range(p):
            probes[k, j] = loadings[k, j] * inverse[j]
    for_each(team, _sum_images, 2, (data, search, rows, out[_MEANS], probes, images))
    for k in range(_FACTORS):
        own = loadings[k, :p]
        set_scaled(own, 1.0 / total, images[0, k])
        add_scaled(own, 1.0 / total, images[1, k])
        whole = inner(own, probes[k])
        for earlier in range(k):
            add_scaled(own, -inner(probes[k], loadings[earlier]), loadings[earlier])
        rest, size = inner(own, probes[k]), 0.0
        for j in range(p):
            own[j] = own[j] / math.sqrt(rest) if rest > 1e-12 * whole > 0.0 else 0.0
            size += own[j] * own[j] * inverse[j]
        strongest = max(strongest, size)
    return strongest


@helper
def _find_factors(team: Team, data: Labelled, search: Search, total: float, out: Floats) -> bool:
    """Fill in the loadings, from a few rows as the first guesses. Return whether any is strong."""
    X, rows, p = data.X, search.sample.rows, data.X.width
    scouts = np.empty(_SCOUTED_ROWS + _FACTORS, np.int64)
    for i in range(len(scouts)):
        scouts[i] = rows[i * len(rows) // len(scouts)]
    for k in range(_FACTORS):
        row, own = scouts[_SCOUTED_ROWS + k], out[_LOADINGS + k, :p]
        start, stop = row_span(X.starts, p, row)
        if _row_bend(data, search, row):
            set_scaled(own, -1.0, out[_MEANS])
            add_row(window(X.values, start, stop), X.columns, start, 1.0, own)
    # The top eigenvalue of independent columns, after Marchenko and Pastur.
    noise = (1.0 + math.sqrt(inner(out[_SPREADS, :p], out[_INVERSE]) * total / _SCOUTED_ROWS)) ** 2
    size = total * _refine_loadings(team, data, search, scouts[:_SCOUTED_ROWS], out)
    if not size > _STRONG * noise:
        return False
    return math.isfinite(_refine_loadings(team, data, search, rows, out))


@helper
def new_sketch(team: Team, data: Labelled, search: Search) -> Floats:
    """Measure the curvature at `point`. `weigh_sketch` must follow."""
    p, total = data.X.width, total_bend(data, search, search.sample.rows)
    parts = np.zeros((2, 2, p + 16))  # The spare room keeps threads off each other's lines.
    for_each(team, _sum_powers, 2, (data, search, parts))
    out, floors = np.zeros((_LOADINGS + 2 * _FACTORS, p + 1)), parts[0, 1]
    means, spreads = out[_MEANS], out[_SPREADS]
    for j in range(p):
        means[j] = (parts[0, 0, j] + parts[1, 0, j]) * data.bias / total
        square = (parts[0, 1, j] + parts[1, 1, j]) / total
        floors[j] = _MIN_SPREAD * square
        spreads[j] = max(square - means[j] * means[j], floors[j])
    weigh_sketch(out[:_LOADINGS], search.l2, total)
    if not _find_factors(team, data, search, total, out):
        return out[:_LOADINGS]
    for k in range(_LOADINGS, _LOADINGS + _FACTORS):
        for j in range(p):
            spreads[j] = max(spreads[j] - out[k, j] * out[k, j], floors[j])
    return out


@uncounted
def weigh_sketch(sketch: Floats, l2: Floats, total: float) -> None:
    """Find the inverse for this total curvature, one factor at a time (Sherman and Morrison)."""
    p, n_factors = sketch.shape[1] - 1, (len(sketch) - _LOADINGS) // 2
    inverse, corrections = sketch[_INVERSE], sketch[_LOADINGS + n_factors :]
    for j in range(p):
        diagonal = total * sketch[_SPREADS, j] + l2[j]
        inverse[j] = 1.0 / diagonal if diagonal > 0.0 else 1.0
    inverse[p] = 1.0 / total
    for k in range(n_factors):
        own, loadings = corrections[k, :p], sketch[_LOADINGS + k, :p]
        for j in range(p):
            own[j] = loadings[j] * inverse[j]
        for earlier in range(k):
            add_scaled(own, -inner(loadings, corrections[earlier]), corrections[earlier])
        set_scaled(own, 1.0 / math.sqrt(1.0 / total + abs(inner(own, loadings))), own)


@uncounted
def divide_by_sketch(sketch: Floats, vector: Floats) -> None:
    """Multiply one score's vector by the inverse."""
    p, n_factors = sketch.shape[1] - 1, (len(sketch) - _LOADINGS) // 2
    coefs, level = vector[:p], vector[p]
    add_scaled(coefs, -level, sketch[_MEANS])
    corrections = sketch[_LOADINGS + n_factors :]
    for k in range(n_factors):
        corrections[k, p] = inner(coefs, corrections[k])  # That place is otherwise unused.
    for j in range(p):
        coefs[j] *= sketch[_INVERSE, j]
    for k in range(n_factors):
        add_scaled(coefs, -corrections[k, p], corrections[k])
    vector[p] = level * sketch[_INVERSE, p] - inner(coefs, sketch[_MEANS])
