"""A weighted elastic net on more columns than a Gram matrix could hold.

Descent runs on a working set: the columns in use, and those that are closest to entering. A scan
of all columns then either proves the result or enlarges the set. While the set is small it has a
Gram matrix, and beyond that each step updates the residual.
"""

from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, inlined, uncounted
from biasvar.kernels.design import Design, column_at, dot, row_span
from biasvar.kernels.lasso.coordinate import (
    AMBIGUOUS,
    CLOSE,
    EXACT,
    UNFINISHED,
    Quadratic,
    best_coefficient,
    is_tied,
    minimise,
    new_quadratic,
)
from biasvar.kernels.parallel import Team, for_each, stopped
from biasvar.kernels.row_products import multiply_rows
from biasvar.kernels.vectors import add_scaled, set_scaled

# Columns whose pull is this share of their threshold join early, which saves scans.
_NEARLY = 0.93
_MIN_NEWCOMERS = 32
# Columns in a Gram matrix: always, and at most.
_PASSING_GRAM, _SMALL_GRAM, _MAX_GRAM = 64, 200, 1528
_MAX_PLAIN_SWEEPS = 300
_TILE_NEWCOMERS, _TILE_MEMBERS = 16, 8
_PART_VALUES, _MAX_PARTS = 2**17, 16


class Regression(NamedTuple):
    """½ Σ weight × residual² plus the penalty. Centring keeps the intercept at its best value.

    The multinomial loss gives each row several scores. Coefficients, weights and residuals are then
    stored score after score, and scores k and l are joined by weights[k] × (δₖₗ − chances[l]).
    """

    XT: Design  # The transpose: one row for each column.
    n_columns: int
    chances: Floats  # Scores × rows, or no rows of it if there is one score.
    weights: Floats
    residuals: Floats  # Each times its weight.
    spare: Floats  # Room for some newcomers' weighted columns.
    products: Floats  # Room for their products with some members, for each task.
    means: Floats  # All 0 without centring.
    norms: Floats  # Σ weight × (x − mean)², or 0 for a constant column.
    coef: Floats
    pull: Floats  # Each column's product with `residuals`, at the last scan.
    l1: Floats
    l2: Floats
    members: Ints  # The working set, which is also the order of `inner`'s coordinates.
    is_member: Ints
    sizes: Ints  # Of the working set, and of the part of it that is in the Gram matrix.
    inner: Quadratic
    is_passing: bool  # Whether it is one of many Newton steps, which would each need a Gram matrix.


@helper
def new_regression(
    XT: Design, n_columns: int, n_scores: int, positive: bool, is_passing: bool
) -> Regression:
    """Return a problem of zeros."""
    size = n_scores * n_columns
    capacity = min(size, _MAX_GRAM)
    rows, columns = np.zeros((2, n_scores * XT.width)), np.zeros((6, size))
    return Regression(
        XT,
        n_columns,
        np.zeros((n_scores if n_scores > 1 else 0, XT.width)),
        rows[0],
        rows[1],
        np.empty((_TILE_NEWCOMERS, n_scores * XT.width)),
        np.zeros((_MAX_PARTS, _TILE_NEWCOMERS, _TILE_MEMBERS)),
        columns[0],
        columns[1],
        columns[2],
        columns[3],
        columns[4],
        columns[5],
        np.zeros(size, np.int64),
        np.zeros(size, np.int64),
        np.zeros(2, np.int64),
        new_quadratic(np.empty((capacity, capacity)), positive),
        is_passing,
    )


@inlined
def _locate(problem: Regression, j: int) -> tuple[int, int, int]:
    """Return where a coefficient's column begins and ends, and its score."""
    score = j // problem.n_columns if len(problem.chances) else 0
    start, stop = row_span(problem.XT.starts, problem.XT.width, j - score * problem.n_columns)
    return start, stop, score


@inlined
def _product(problem: Regression, j: int, vector: Floats) -> float:
    XT, (start, stop, score) = problem.XT, _locate(problem, j)
    return dot(XT.values[start:stop], XT.columns, start, vector[score * XT.width :])


@uncounted
def _add_weighted(problem: Regression, j: int, factor: float, target: Floats) -> None:
    XT, (start, stop, score) = problem.XT, _locate(problem, j)
    values, weights = XT.values[start:stop], problem.weights[score * XT.width :]
    own = target[score * XT.width :]
    for place in range(len(values)):
        row = column_at(XT.columns, start, place)
        own[row] += factor * (weights[row] * values[place])
    for k in range(len(problem.chances)):
        other, chances = target[k * XT.width :], problem.chances[k]
        for place in range(len(values)):
            row = column_at(XT.columns, start, place)
            other[row] -= factor * (weights[row] * values[place]) * chances[row]


@inlined
def _count_parts(problem: Regression) -> int:
    """Return how many tasks a pass over the columns is worth."""
    return min(1 + len(problem.XT.values) // _PART_VALUES, _MAX_PARTS)


@inlined
def _part(problem: Regression, part: int) -> range:
    size, count = len(problem.coef), _count_parts(problem)
    return range(part * size // count, (part + 1) * size // count)


@uncounted
def _measure_part(part: int, problem: Regression, total_weight: float, is_centred: bool) -> None:
    XT = problem.XT
    for j in _part(problem, part):
        mean = _product(problem, j, problem.weights) / total_weight if is_centred else 0.0
        start, stop, score = _locate(problem, j)
        values, weights = XT.values[start:stop], problem.weights[score * XT.width :]
        norm = stored = 0.0
        for place in range(len(values)):
            row = column_at(XT.columns, start, place)
            weight = weights[row]
            if len(problem.chances):
                weight *= 1.0 - problem.chances[score, row]
            gap = values[place] - mean if weight else 0.0  # A row of weight 0 may be corrupt.
            norm += weight * gap * gap
            stored += weight
        norm += (total_weight - stored) * mean * mean
        problem.means[j] = mean
        problem.norms[j] = norm if norm > 1e-13 * total_weight * mean * mean else 0.0


@uncounted
def measure(team: Team, problem: Regression, total_weight: float, is_centred: bool) -> None:
    """Find the means and norms, after `weights` has changed."""
    for_each(team, _measure_part, _count_parts(problem), (problem, total_weight, is_centred))


@uncounted
def _scan_part(part: int, problem: Regression) -> None:
    for j in _part(problem, part):
        problem.pull[j] = _product(problem, j, problem.residuals) if problem.norms[j] else 0.0


@uncounted
def scan(team: Team, problem: Regression) -> None:
    """Find every column's pull."""
    for_each(team, _scan_part, _count_parts(problem), (problem,))


@uncounted
def shift_residuals(problem: Regression, members: Ints, coef: Floats) -> None:
    """Give these columns new coefficients."""
    level = 0.0
    for i in range(len(members)):
        j = members[i]
        if coef[i] != problem.coef[j]:
            _add_weighted(problem, j, problem.coef[j] - coef[i], problem.residuals)
            level += (coef[i] - problem.coef[j]) * problem.means[j]
            problem.coef[j] = coef[i]
    add_scaled(problem.residuals, level, problem.weights)


@uncounted
def reset_members(problem: Regression) -> None:
    """Shrink the working set to the columns in use, and forget its Gram matrix."""
    size = 0
    for j in range(len(problem.coef)):
        problem.is_member[j] = problem.coef[j] != 0.0
        problem.members[size] = j
        size += problem.is_member[j]
    problem.sizes[0], problem.sizes[1], problem.inner.n_members[0] = size, 0, 0


@inlined
def _urgency(problem: Regression, j: int) -> float:
    """Return an outsider's pull as a share of its threshold."""
    pull = problem.pull[j] if problem.inner.positive else abs(problem.pull[j])
    return 0.0 if problem.is_member[j] or pull <= 0.0 else min(pull / problem.l1[j], 1e30)


@uncounted
def _count_above(problem: Regression, bar: float) -> int:
    count = 0
    for j in range(len(problem.coef)):
        count += _urgency(problem, j) > bar
    return count


@uncounted
def _admit(problem: Regression) -> None:
    """Add the most urgent outsiders: at most about as many as are in use."""
    in_use, capacity = 0, len(problem.inner.coef)
    for i in range(problem.sizes[0]):
        in_use += problem.coef[problem.members[i]] != 0.0
    room = max(in_use, _MIN_NEWCOMERS)
    bar, count = _NEARLY, _count_above(problem, _NEARLY)
    if problem.sizes[0] + min(count, room) > capacity > 1.5 * in_use:
        reset_members(problem)
        room, count = min(room, capacity - in_use), _count_above(problem, bar)
    factor = 16.0
    while count > room and factor > 1.001:
        higher = _count_above(problem, bar * factor)
        if 2 * higher >= room:
            bar, count = bar * factor, higher
        else:
            factor = np.sqrt(factor)
    for j in range(len(problem.coef)):
        if _urgency(problem, j) > bar:
            problem.members[problem.sizes[0]], problem.is_member[j] = j, 1
            problem.sizes[0] += 1


@uncounted
def _gram_part(part: int, n_parts: int, problem: Regression, first: int, stop: int) -> None:
    """Multiply the newcomers from `first` to `stop` by a share of the members before them."""
    gram, products, vectors = (
        problem.inner.gram,
        problem.products[part],
        problem.spare[: stop - first],
    )
    has_scores = len(problem.chances) > 0
    for left in range(part * _TILE_MEMBERS, stop, n_parts * _TILE_MEMBERS):
        members = problem.members[left : min(left + _TILE_MEMBERS, stop)]
        for i in range(len(vectors)):
            for k in range(len(members)):
                products[i, k] = _product(problem, members[k], vectors[i]) if has_scores else 0.0
        if not has_scores:
            multiply_rows(problem.XT, problem.XT.columns, members, vectors, products)
        for i in range(first, stop):
            for k in range(left, min(left + len(members), i)):
                gram[i, k] = gram[k, i] = products[i - first, k - left]


@uncounted
def _extend_gram(team: Team, problem: Regression) -> None:
    """Add the newcomers, a few at a time, so that each column that is read serves several."""
    size, length = problem.sizes[0], len(problem.XT.values) // problem.n_columns
    for first in range(problem.sizes[1], size, _TILE_NEWCOMERS):
        stop = min(first + _TILE_NEWCOMERS, size)
        for i in range(first, stop):
            j, weighted = problem.members[i], problem.spare[i - first]
            set_scaled(weighted, -problem.means[j], problem.weights)
            _add_weighted(problem, j, 1.0, weighted)
            problem.inner.gram[i, i] = problem.norms[j]
        n_parts = min(1 + (stop - first) * stop * length // (2 * _PART_VALUES), _MAX_PARTS)
        for_each(team, _gram_part, n_parts, (n_parts, problem, first, stop))
    problem.sizes[1] = size


@uncounted
def _descend_on_gram(
    team: Team, problem: Regression, enough: float, max_sweeps: int
) -> tuple[int, int]:
    inner, members, size = problem.inner, problem.members, problem.sizes[0]
    _extend_gram(team, problem)
    for i in range(size):
        j = members[i]
        if inner.l2[i] != problem.l2[j]:
            inner.n_members[0] = 0
        inner.coef[i], inner.pull[i] = problem.coef[j], problem.pull[j]
        inner.l1[i], inner.l2[i] = problem.l1[j], problem.l2[j]
    result = minimise(team, inner, size, enough, max_sweeps)
    shift_residuals(problem, members[:size], inner.coef)
    return result


@uncounted
def _descend_on_residuals(
    team: Team, problem: Regression, total_weight: float, enough: float, max_sweeps: int
) -> tuple[int, int]:
    # Centring would make each update dense, so the intercept's change is applied at the end.
    level, sweeps, ending, is_thorough = 0.0, 0, UNFINISHED, True
    while sweeps < max_sweeps and ending == UNFINISHED and not stopped(team):
        gain = 0.0
        for j in problem.members[: problem.sizes[0]]:
            old, norm = problem.coef[j], problem.norms[j]
            if old == 0.0 and not is_thorough:
                continue
            pull = _product(problem, j, problem.residuals)
            pull += level * total_weight * problem.means[j]
            l1, l2 = problem.l1[j], problem.l2[j]
            new = best_coefficient(old, pull, norm, l1, l2, problem.inner.positive)
            if new != old:
                _add_weighted(problem, j, old - new, problem.residuals)
                level += (new - old) * problem.means[j]
                gain += norm * (new - old) * (new - old)
                problem.coef[j] = new
        sweeps += 1
        ending = CLOSE if is_thorough and gain <= enough else UNFINISHED
        is_thorough = gain <= enough or sweeps % 5 == 0
    add_scaled(problem.residuals, level, problem.weights)
    return sweeps, ending


@inlined
def _plain_sweeps(problem: Regression) -> int:
    """Return how many sweeps on the residuals to try before building a Gram matrix."""
    size, length = problem.sizes[0], 1.0 + len(problem.XT.values) / problem.n_columns
    length *= max(len(problem.chances), 1)
    # With few rows the columns are nearly dependent, and plain sweeps crawl.
    is_short = problem.XT.columns is None and problem.XT.width <= _MAX_GRAM and size <= 3.0 * length
    is_small = size <= _PASSING_GRAM if problem.is_passing else is_short or size <= _SMALL_GRAM
    if is_small or problem.sizes[1] > max(_SMALL_GRAM, 3.0 * length):
        return 0
    return min(int(size / 4.0 + size * size / (12.0 * length)), _MAX_PLAIN_SWEEPS)


@uncounted
def descend(
    team: Team, problem: Regression, total_weight: float, enough: float, max_sweeps: int
) -> tuple[int, int]:
    """Like `minimise`. `pull` must be up to date, and is left so."""
    used = 0
    while True:
        _admit(problem)
        # While many columns wait outside, there is no point in finishing.
        is_rough = _count_above(problem, 1.0) > 0
        bar = max(enough, 1e4 * enough * is_rough)
        fits = problem.sizes[0] <= len(problem.inner.coef)
        limit = min(max_sweeps, _plain_sweeps(problem)) if fits else max_sweeps
        if used >= max_sweeps:
            return used, UNFINISHED
        if fits and used >= limit:
            sweeps, ending = _descend_on_gram(team, problem, bar, max_sweeps - used)
        else:
            sweeps, ending = _descend_on_residuals(team, problem, total_weight, bar, limit - used)
        used += sweeps
        scan(team, problem)
        if ending == UNFINISHED and (used >= max_sweeps or stopped(team)):
            break
        is_settled = ending != UNFINISHED and not (ending == CLOSE and is_rough)
        if is_settled and _count_above(problem, 1.0 + 1e-11) == 0:
            break
    for j in range(len(problem.coef) if ending == EXACT else 0):
        if is_tied(problem.coef[j], problem.pull[j], problem.l1[j], problem.l2[j]):
            return used, AMBIGUOUS
    return used, ending
