"""The curvature that L-BFGS starts from, in three forms of rising cost.

A sketch makes the columns' units harmless. A Gram matrix that all scores share does the same for
all their correlations, and the Hessian also for the links between classes.
"""

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import helper, uncounted
from biasvar.kernels.logistic.likelihood import Labelled, Sample, fill_hessian
from biasvar.kernels.logistic.search import Search
from biasvar.kernels.logistic.sketch import average_bend, divide_by_sketch
from biasvar.kernels.native import fortran
from biasvar.kernels.parallel import Team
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


@uncounted
def divide(curvature: Floats, is_factor: bool, vector: Floats) -> None:
    """Multiply by the inverse of a factor (of all scores, or of each), or of a sketch."""
    width = curvature.shape[1]
    for first in range(0, len(vector), width):
        part = vector[first : first + width]
        if is_factor:
            fortran("dtrsv", ("U", "T", "N", width, curvature, width, part, 1))
            fortran("dtrsv", ("U", "N", "N", width, curvature, width, part, 1))
        else:
            divide_by_sketch(curvature, part)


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
        bends[row, 0] = average_bend(search.point.bends, row)
    sample_hessian(team, single, search.sample, bends, stride, out)
    factorise(single, search.l2, out, out[:0])
