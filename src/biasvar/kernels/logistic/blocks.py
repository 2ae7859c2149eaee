"""The three stages of a pass over a block of rows: scores, their losses, and the gradient.

`scores` is scores × rows, so that each stage runs along the rows and vectorises. That makes these
the block forms of the log loss and the softmax in `losses`, at a fraction of their time.
"""

import math
from typing import Any

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import inlined, uncounted
from biasvar.kernels.descent.design import Design, dot, row_span
from biasvar.kernels.elementary import exp_minus, log_one_plus
from biasvar.kernels.vectors import add_row


@inlined
def row_score(X: Design, row: int, coef: Floats) -> float:
    start, stop = row_span(X.starts, X.width, row)
    return dot(X.values[start:stop], X.columns, start, coef) + coef[X.width]


@inlined
def _four_rows(X: Design, rows: Ints, i: int) -> tuple[Floats, Floats, Floats, Floats]:
    values, p = X.values, X.width
    a, b, c, d = rows[i] * p, rows[i + 1] * p, rows[i + 2] * p, rows[i + 3] * p
    return values[a:], values[b:], values[c:], values[d:]


@uncounted
def find_scores(X: Design, columns: Any, rows: Ints, coef: Floats, scores: Floats) -> None:
    """Write one score for each row. Dense rows go four at a time, to share the loads of `coef`."""
    done = len(rows) - len(rows) % 4 if columns is None else 0
    for i in range(0, done, 4):
        a, b, c, d = _four_rows(X, rows, i)
        first = second = third = fourth = coef[X.width]
        for j in range(X.width):
            first += a[j] * coef[j]
            second += b[j] * coef[j]
            third += c[j] * coef[j]
            fourth += d[j] * coef[j]
        scores[i], scores[i + 1], scores[i + 2], scores[i + 3] = first, second, third, fourth
    for i in range(done, len(rows)):
        scores[i] = row_score(X, rows[i], coef)


@uncounted
def add_gradient(X: Design, columns: Any, rows: Ints, slopes: Floats, gradient: Floats) -> None:
    """Add each row times its slope."""
    done = len(rows) - len(rows) % 4 if columns is None else 0
    for i in range(0, done, 4):
        a, b, c, d = _four_rows(X, rows, i)
        first, second, third, fourth = slopes[i], slopes[i + 1], slopes[i + 2], slopes[i + 3]
        for j in range(X.width):
            gradient[j] += first * a[j] + second * b[j] + third * c[j] + fourth * d[j]
    for i in range(done, len(rows)):
        start, stop = row_span(X.starts, X.width, rows[i])
        add_row(X.values[start:stop], X.columns, start, slopes[i], gradient)


@uncounted
def binary_losses(weights: Floats, codes: Floats, scores: Floats, bends: Floats) -> float:
    """Return the summed loss. Replace each score by its weighted slope, and write p(1 − p)."""
    total = 0.0
    for i in range(len(weights)):
        sign = 2.0 * codes[i] - 1.0
        margin = sign * scores[i]
        small = exp_minus(abs(margin))
        large = 1.0 / (1.0 + small)
        total += weights[i] * (log_one_plus(small) - (0.0 if margin > 0.0 else margin))
        scores[i] = -weights[i] * sign * large * (small if margin > 0.0 else 1.0)
        bends[i] = small * large * large
    return total


@uncounted
def multinomial_losses(weights: Floats, codes: Floats, scores: Floats, bends: Floats) -> float:
    """Like `binary_losses`, with probabilities for bends. `bends` has two spare rows."""
    n_scores, count, total = len(scores), len(weights), 0.0
    tops, sums = bends[n_scores], bends[n_scores + 1]
    for i in range(count):
        tops[i], sums[i] = scores[0, i], 0.0
    for k in range(1, n_scores):
        for i in range(count):
            tops[i] = scores[k, i] if scores[k, i] > tops[i] else tops[i]
    for k in range(n_scores):
        own, shares = scores[k], bends[k]
        for i in range(count):
            shares[i] = exp_minus(tops[i] - own[i])
            # The true class stays out, since p − 1 would lose the digits of a confident row.
            sums[i] += shares[i] * (codes[i] != k)
    for i in range(count):
        code = int(codes[i])
        whole = sums[i] + bends[code, i]
        total += weights[i] * (math.log(whole) + tops[i] - scores[code, i])
        tops[i] = 1.0 / whole
    for k in range(n_scores):
        own, shares = scores[k], bends[k]
        for i in range(count):
            own[i] = weights[i] * tops[i] * (-sums[i] if codes[i] == k else shares[i])
            shares[i] *= tops[i]
    return total
