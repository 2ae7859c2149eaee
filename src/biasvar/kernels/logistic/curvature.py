"""The curvature that L-BFGS starts from, in three forms of rising cost.

A diagonal makes the columns' units harmless. A Gram matrix that all scores share does the same for
their correlations, and the Hessian also for the links between classes.
"""

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import helper, inlined, uncounted
from biasvar.kernels.design import column_at, row_span
from biasvar.kernels.lanes import window
from biasvar.kernels.logistic.likelihood import Labelled, Sample, fill_hessian, row_weight
from biasvar.kernels.logistic.search import Search
from biasvar.kernels.native import fortran
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.vectors import set_scaled

# With a smaller share of a column left unexplained by the others, a start could outlast the fit.
MIN_PIVOT = 1e-8
_DAMPING = 1e-12


@helper
def factorise(data: Labelled, l2: Floats, hessian: Floats, whole: Floats) -> float:
    """Add the penalty and factorise in place. Return the least pivot, as a share of its terms.

    `whole` is the Hessian from which this one was found by subtraction, or empty.
    """
    size, width = len(hessian), data.X.width + 1
    diagonal, info = np.empty(size), np.empty(1, np.int32)
    for j in range(size):
        diagonal[j] = hessian[j, j] + l2[j] if hessian[j, j] + l2[j] > 0.0 else 1.0
    if data.n_scores > 1:
        diagonal[width - 1] *= 2.0  # Shifting all intercepts alike changes nothing: this pins one.
    damping = _DAMPING
    while damping < 1e3:
        for i in range(size):
            # An undamped intercept takes all of a constant column's part.
            is_spared = i % width == width - 1 and damping == _DAMPING
            hessian[i, i] = diagonal[i] * (1.0 if is_spared else 1.0 + damping)
            for j in range(i if damping > _DAMPING else 0):
                hessian[i, j] = hessian[j, i]
        fortran("dpotrf", ("U", size, hessian, size, info))
        if info[0] == 0:
            break
        damping *= 100.0
    least = 1.0 if damping == _DAMPING else 0.0
    for j in range(size):
        if data.bias or j % width < width - 1:
            scale = max(diagonal[j], whole[j, j] if len(whole) else 0.0)
            is_free = l2[j] == 0.0 and diagonal[j] == 1.0
            least = min(least, 0.0 if is_free else hessian[j, j] * hessian[j, j] / scale)
    return least


@inlined
def _average_bend(bends: Floats, row: int) -> float:
    n_scores, total = bends.shape[1], 0.0
    if n_scores == 1:
        return float(bends[row, 0])
    for k in range(n_scores):
        total += bends[row, k] * (1.0 - bends[row, k])
    return total / (n_scores - 1)


@uncounted
def _sum_powers(part: int, data: Labelled, search: Search, parts: Floats) -> None:
    X, rows, (sums, squares) = data.X, search.sample.rows, (parts[part, 0], parts[part, 1])
    for row in rows[part * len(rows) // len(parts) : (part + 1) * len(rows) // len(parts)]:
        bend = _average_bend(search.point.bends, row) * row_weight(data, search.sample, row)
        sums[X.width] += bend
        start, stop = row_span(X.starts, X.width, row)
        values = window(X.values, start, stop)
        for place in range(len(values)):
            column = column_at(X.columns, start, place)
            sums[column] += bend * values[place]
            squares[column] += bend * values[place] * values[place]


@helper
def fill_diagonal(team: Team, data: Labelled, search: Search, out: Floats) -> None:
    """Write the columns' means and the curvature around them, as an average over the scores."""
    X, means, diagonal = data.X, out[0], out[1]
    parts = np.zeros((2, 2, X.width + 16))  # The spare room keeps threads off each other's lines.
    for_each(team, _sum_powers, 2, (data, search, parts))
    total = parts[0, 0, X.width] + parts[1, 0, X.width] + 1e-300
    for j in range(X.width):
        means[j] = (parts[0, 0, j] + parts[1, 0, j]) * data.bias / total
        diagonal[j] = parts[0, 1, j] + parts[1, 1, j]
        spread = max(diagonal[j] - total * means[j] * means[j], MIN_PIVOT * diagonal[j])
        diagonal[j] = spread + search.l2[j] if spread + search.l2[j] > 0.0 else 1.0
    diagonal[X.width] = total


@uncounted
def divide(curvature: Floats, is_factor: bool, vector: Floats) -> None:
    """Multiply by the inverse of a factor (of all scores, or of each), or of a diagonal."""
    size, p = len(vector), curvature.shape[1] - 1
    if is_factor:
        for first in range(0, size, p + 1):
            fortran("dtrsv", ("U", "T", "N", p + 1, curvature, p + 1, vector[first:], 1))
            fortran("dtrsv", ("U", "N", "N", p + 1, curvature, p + 1, vector[first:], 1))
        return
    means, diagonal = curvature[0], curvature[1]
    for first in range(0, size, p + 1):
        part = vector[first : first + p + 1]
        level, shift = part[p], 0.0
        for j in range(p):
            part[j] = (part[j] - means[j] * level) / diagonal[j]
            shift += means[j] * part[j]
        part[p] = level / diagonal[p] - shift


@helper
def sample_hessian(
    team: Team, data: Labelled, sample: Sample, bends: Floats, stride: int, out: Floats
) -> None:
    """Estimate the Hessian from every `stride`-th row."""
    rows, weights, class_weights = sample
    chosen = np.empty(len(rows) // stride if stride > 1 else 0, np.int64)
    for i in range(len(chosen)):
        chosen[i] = rows[i * stride]
    fill_hessian(
        team, data, Sample(rows if stride == 1 else chosen, weights, class_weights), bends, out
    )
    for i in range(len(out)):
        set_scaled(out[i], float(stride), out[i])


@helper
def fill_shared_gram(team: Team, data: Labelled, search: Search, stride: int, out: Floats) -> None:
    """Write the factorised Hessian of one score that has the average curvature."""
    single = Labelled(data.X, data.table, data.codes, 1, data.bias, data.chunk_rows)
    bends = np.empty((len(data.codes), 1))
    for row in search.sample.rows:
        bends[row, 0] = _average_bend(search.point.bends, row)
    sample_hessian(team, single, search.sample, bends, stride, out)
    factorise(single, search.l2, out, out[:0])
