"""The log loss of a linear model on some rows, with its gradient and Hessian.

Parameters are one flat vector: for each score, a weight for each column and then the intercept.
Two classes have one score, and more have one each. Rows are summed in chunks that depend on the
data alone, so the number of threads changes nothing.
"""

from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, inlined, kernel, uncounted
from biasvar.kernels.design import Design, row_span
from biasvar.kernels.lanes import LANES, padded
from biasvar.kernels.logistic.blocks import binary_losses, multinomial_losses
from biasvar.kernels.native import cython
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.row_products import combine_rows, multiply_rows
from biasvar.kernels.table import Table
from biasvar.kernels.vectors import add_row, add_scaled, set_scaled

# A block's rows are read for the scores and again for the gradient, so they should stay in cache.
_BLOCK_VALUES, _MIN_BLOCK_ROWS, _MAX_BLOCK_ROWS = 2048, 8, 128
_SPARSE_BLOCK_ROWS = 256
MAX_CHUNKS = 8


class Labelled(NamedTuple):
    """The data that every fit shares."""

    X: Design
    table: Table  # The same matrix, for the moment kernel.
    codes: Ints
    n_scores: int
    bias: float  # The value of the intercept's column: 1, or 0 if there is none.
    chunk_rows: int  # Fewer rows than this are not worth a thread.


class Sample(NamedTuple):
    """The rows of one fit."""

    rows: Ints
    weights: Floats  # By row number.
    class_weights: Floats


class Point(NamedTuple):
    """The likelihood at some parameters."""

    sums: Floats  # The gradient, and then the loss.
    # Row number × score: what the Hessian is made of. That is p(1 − p) for two classes, and the
    # probabilities for more.
    bends: Floats


@inlined
def row_weight(data: Labelled, sample: Sample, row: Any) -> float:
    return sample.weights[row] * sample.class_weights[np.uint64(data.codes[row])]


@inlined
def count_chunks(data: Labelled, sample: Sample, most: int) -> int:
    count = len(sample.rows) // data.chunk_rows
    return max(1, min(count - count % 2, most))


@uncounted
def _sum_block(
    data: Labelled,
    sample: Sample,
    rows: Ints,
    coefs: Floats,
    work: Floats,
    gradient: Floats,
    all_bends: Floats,
) -> float:
    """Add to the gradient, write the rows' bends, and return their loss."""
    X, n_scores, count = data.X, data.n_scores, len(rows)
    weights, codes = work[0, :count], work[1]
    scores, bends = work[2 : 2 + n_scores], work[2 + n_scores :]
    for k in range(n_scores):
        for i in range(padded(count)):
            scores[k, i] = coefs[k, X.width]
    multiply_rows(X, X.columns, rows, coefs, scores)
    for i in range(count):
        row = np.uint64(rows[i])
        weights[i], codes[i] = row_weight(data, sample, row), data.codes[row]
        if weights[i] == 0.0:  # Such a row may be corrupt.
            for k in range(n_scores):
                scores[k, i] = 0.0
    if n_scores == 1:
        loss = binary_losses(weights, codes, scores[0], bends[0])
    else:
        loss = multinomial_losses(weights, codes, scores, bends)
    combine_rows(X, X.columns, rows, scores, X.width, gradient)
    for k in range(n_scores):
        total = 0.0
        for i in range(count):
            total += scores[k, i]
        gradient[k, -1] += data.bias * total
        for i in range(count):
            all_bends[np.uint64(rows[i]), k] = bends[k, i]
    return loss


@helper
def _sum_chunk(
    chunk: int, data: Labelled, sample: Sample, coefs: Floats, parts: Floats, bends: Floats
) -> None:
    per_row = len(data.X.values) // len(data.codes) + 1
    step = padded(min(max(_BLOCK_VALUES // per_row, _MIN_BLOCK_ROWS), _MAX_BLOCK_ROWS))
    step = step if data.X.columns is None else _SPARSE_BLOCK_ROWS
    work, width = np.empty((2 * data.n_scores + 5, step)), data.X.width
    gradient = np.zeros((data.n_scores, padded(width) + LANES))  # The last is the intercept's.
    count, loss = len(sample.rows), 0.0
    last = (chunk + 1) * count // len(parts)
    for first in range(chunk * count // len(parts), last, step):
        rows = sample.rows[first : min(first + step, last)]
        loss += _sum_block(data, sample, rows, coefs, work, gradient, bends)
    for k in range(data.n_scores):
        own = parts[chunk, k * (width + 1) :]
        set_scaled(own[:width], 1.0, gradient[k])
        own[width] = gradient[k, -1]
    parts[chunk, -1] = loss


@helper
def evaluate(team: Team, data: Labelled, sample: Sample, theta: Floats, out: Point) -> None:
    """Sum the loss and its gradient."""
    parts = np.empty((count_chunks(data, sample, MAX_CHUNKS), len(theta) + 1))
    coefs = theta.reshape(data.n_scores, data.X.width + 1)
    for_each(team, _sum_chunk, len(parts), (data, sample, coefs, parts, out.bends))
    set_scaled(out.sums, 1.0, parts[0])
    for chunk in range(1, len(parts)):
        add_scaled(out.sums, 1.0, parts[chunk])


@inlined
def _class_pair(pair: int) -> tuple[int, int]:
    """Number the pairs (1, 0), (2, 0), (2, 1), (3, 0)..."""
    high = 1
    while pair >= high:
        pair -= high
        high += 1
    return high, pair


@helper
def _weighted_gram(data: Labelled, columns: Any, rows: Ints, weights: Floats, out: Floats) -> None:
    """Write the lower triangle of Σ w zzᵀ, for z = (x, bias), to a flat square of zeros."""
    X, p = data.X, data.X.width
    if columns is None:
        moments = np.zeros((p + 2, p))
        mean, offset = moments[p], moments[p + 1]
        total = cython(
            "accumulate_moments",
            (data.table, None, rows, len(rows), weights, mean, offset, moments),
        )
        for i in range(p):
            mean[i] += offset[i]
            for j in range(i + 1):
                out[i * (p + 1) + j] = moments[i, j] + total * mean[i] * mean[j]
            out[p * (p + 1) + i] = data.bias * total * mean[i]
        out[p * (p + 2)] = data.bias * total
    if columns is not None:
        for row in rows:
            start, stop = row_span(X.starts, p, row)
            for place in range(start, stop):
                line = out[np.int64(columns[place]) * (p + 1) :]
                factor = weights[row] * X.values[place]
                add_row(X.values[start : place + 1], columns, start, factor, line)
            bias = data.bias * weights[row]
            add_row(X.values[start:stop], columns, start, bias, out[p * (p + 1) :])
            out[p * (p + 2)] += bias


@helper
def _gram_chunk(
    task: int, data: Labelled, sample: Sample, bends: Floats, n_chunks: int, grams: Floats
) -> None:
    chunk, count = task % n_chunks, len(sample.rows)
    high, low = _class_pair(task // n_chunks)
    rows = sample.rows[chunk * count // n_chunks : (chunk + 1) * count // n_chunks]
    weights = np.empty(len(bends))
    for row in rows:
        other = bends[row, high] if data.n_scores > 1 else 1.0
        weights[row] = row_weight(data, sample, row) * bends[row, low] * other
    _weighted_gram(data, data.X.columns, rows, weights, grams[task])


@helper
def fill_hessian(team: Team, data: Labelled, sample: Sample, bends: Floats, out: Floats) -> None:
    """Write the whole symmetric Hessian.

    With many classes it is the sum, over pairs k and l, of (eₖ − eₗ)(eₖ − eₗ)ᵀ ⊗ Σ w pₖpₗ zzᵀ.
    """
    width, n_pairs = data.X.width + 1, max(1, data.n_scores * (data.n_scores - 1) // 2)
    n_chunks = count_chunks(data, sample, 2 if n_pairs > 1 or width > 256 else MAX_CHUNKS)
    n_chunks = n_chunks if n_pairs < MAX_CHUNKS else 1
    grams = np.zeros((n_pairs * n_chunks, width * width))
    for_each(team, _gram_chunk, len(grams), (data, sample, bends, n_chunks, grams))
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, j] = 0.0
    for task in range(len(grams)):
        high, low = _class_pair(task // n_chunks)
        high, low = high * width, low * width
        for i in range(width):
            for j in range(width):
                value = grams[task, max(i, j) * width + min(i, j)]
                out[low + i, low + j] += value
                if data.n_scores > 1:
                    out[high + i, high + j] += value
                    out[high + i, low + j] -= value
                    out[low + i, high + j] -= value


@helper
def expand(
    team: Team, data: Labelled, sample: Sample, theta: Floats, point: Point, hessian: Floats
) -> None:
    """Find the loss, its gradient and its Hessian."""
    evaluate(team, data, sample, theta, point)
    fill_hessian(team, data, sample, point.bends, hessian)


@kernel
def expand_at(
    team: Team, data: Labelled, sample: Sample, theta: Floats, point: Point, hessian: Floats
) -> None:
    """`expand`, for calls from Python."""
    expand(team, data, sample, theta, point, hessian)
