"""Ridge on a sparse table that is costly to factorise, by conjugate gradients.

Reading a sparse row takes longer than its arithmetic, so several systems run in step, one in each
lane of a vector. The same code runs a single system on plain floats.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import issparse

from biasvar.kernels.arrays import Bools, Floats, frozen
from biasvar.kernels.compiling import exact_helper, helper, kernel
from biasvar.kernels.lanes import LANES, load, store, zero_lanes
from biasvar.kernels.offsets import find_offsets
from biasvar.kernels.parallel import Team, alone, for_each, stopped
from biasvar.kernels.scatter import SMALLEST_VARIANCE
from biasvar.kernels.threads import run

_TOLERANCE = 1e-11
_MAX_DIRECT_SIZE = 4000
# Iterating is tried where a direct solution takes this long, and as long as this many steps.
_MIN_DIRECT_SECONDS, _MIN_STEPS = 2e-3, 40
# Centring leaves rounding noise in a column's scatter, so it counts as at least this share.
_MIN_CENTRED_SHARE = 1e-8
_MIN_PART_VALUES, _MAX_PARTS = 20_000, 8
# On shorter rows, a second loop's mispredicted end costs more than its four sums save.
_LONG_ROW = 40
_TINY = float(np.finfo(np.float64).tiny)


class _Rows(NamedTuple):
    """CSR arrays. The positions are unsigned, so that indexing needs no test for a negative."""

    values: Floats
    columns: np.ndarray
    starts: np.ndarray


class _Systems(NamedTuple):
    y: Floats  # Targets × rows.
    weights: Floats  # Sets × rows.
    alphas: Floats
    has_intercept: bool
    max_steps: int
    n_parts: int  # Ranges of rows that threads share.


class _Group(NamedTuple):
    """Systems that run in step. The last axis of each array is theirs."""

    weights: Floats
    centre: Floats
    gains: Floats  # The preconditioner.
    units: Floats  # Weights that judge the residual as if every column had unit length.
    residual: Floats
    alpha: Floats
    goal: Floats


class SparseFits(NamedTuple):
    coefs: Floats  # Sets × fits × targets × columns.
    intercepts: Floats
    converged: Bools


def is_too_large(X: Any) -> bool:
    """Return whether X is sparse and beyond a direct solution."""
    return bool(issparse(X) and min(X.shape) > _MAX_DIRECT_SIZE)


def affordable_steps(X: Any, n_fits: int = 1, n_targets: int = 1) -> int:
    """Return how many steps each fit may take before a direct solution is quicker, or else 0."""
    if not issparse(X):
        return 0
    small, large = sorted(map(float, X.shape))
    if is_too_large(X):
        return 10 * int(small)
    products = min(
        X.nnz**2 / large * 1e-9 if X.shape[0] > small else np.inf, small**2 * large * 3e-11
    )
    direct = products + small * large * 2e-9 + n_fits * small**2 * (small + 1000) * 1e-11
    steps = direct / (-(-n_fits * n_targets // LANES) * (X.nnz * 2e-9 + (small + large) * 5e-9))
    return int(steps) if direct >= _MIN_DIRECT_SECONDS and steps >= _MIN_STEPS else 0


def has_tiny_values(X: Any) -> bool:
    """Return whether the square of some stored value underflows."""
    return bool(((X.data**2 < SMALLEST_VARIANCE) & (X.data != 0)).any())


@helper
def _sum_columns(
    part: int, X: _Rows, weights: Floats, y: Floats, level: float, sums: Floats
) -> None:
    """Sum w x, w x² and w x (y - level) for each column, over one range of rows."""
    own, n = sums[part], len(weights)
    for row in range(part * n // len(sums), (part + 1) * n // len(sums)):
        weight, gap = weights[row], y[row] - level
        if weight:
            for entry in range(X.starts[row], X.starts[row + 1]):
                column, value = X.columns[entry], X.values[entry]
                own[column, 0] += weight * value
                own[column, 1] += weight * value * value
                own[column, 2] += weight * value * gap


@helper
def _scaling_floor(scatters: Floats, n_rows: int) -> float:
    """Return the scatter below which the preconditioner leaves columns as they are.

    A wide table's rows are nearly orthogonal already, so only its heavy columns are scaled.
    """
    n_used, logs = 0, 0.0
    for scatter in scatters:
        n_used += scatter > 0.0
    if n_used <= n_rows:
        return 0.0
    for scatter in scatters:
        logs += math.log(scatter) if scatter > 0.0 else 0.0
    return 4.0 * math.exp(logs / n_used) * n_used / n_rows


@helper
def _prepare(
    team: Team, X: _Rows, systems: _Systems, number: int, lane: int, group: _Group
) -> float:
    """Put one system into a lane of the group, and return its target's mean."""
    n_fits, n_targets, p = len(systems.alphas), len(systems.y), len(group.centre)
    y, weights = systems.y[number % n_targets], systems.weights[number // (n_fits * n_targets)]
    alpha, n_rows, total, level = systems.alphas[number // n_targets % n_fits], 0, 0.0, 0.0
    for row in range(len(y)):
        group.weights[row, lane] = weights[row]
        n_rows += weights[row] > 0.0
        total += weights[row]
        level += weights[row] * y[row] * systems.has_intercept
    level /= total
    excess, spread = 0.0, 0.0
    for row in range(len(y)):
        excess += weights[row] * (y[row] - level)
        spread += weights[row] * (y[row] - level) ** 2 if weights[row] else 0.0
    sums, scatters = np.zeros((systems.n_parts, p, 3)), np.empty(p)
    for_each(team, _sum_columns, len(sums), (X, weights, y, level, sums))
    error = 0.0
    for j in range(p):
        first, second, cross = 0.0, 0.0, 0.0
        for own in range(len(sums)):
            first += sums[own, j, 0]
            second += sums[own, j, 1]
            cross += sums[own, j, 2]
        mean = first / total * systems.has_intercept
        scatters[j] = max(second - total * mean**2, _MIN_CENTRED_SHARE * second)
        unit, side = 1.0 / (scatters[j] + alpha) if second else 0.0, cross - mean * excess
        group.centre[j, lane], group.units[j, lane], group.residual[j, lane] = mean, unit, side
        error += unit * side**2 if second < math.inf else math.nan
    # With no penalty there is no preconditioner, as it would change which solution is the least.
    floor = _scaling_floor(scatters, n_rows) if alpha else 0.0
    for j in range(p):
        group.gains[j, lane] = 1.0 / (max(scatters[j], floor) + alpha) if alpha else 1.0
    group.alpha[lane] = alpha
    group.goal[lane] = _TOLERANCE**2 * max(error, _MIN_CENTRED_SHARE * spread)
    return level if error + spread < math.inf else math.nan


@exact_helper
def _term(X: _Rows, entry: Any, vector: Floats, width: int, zero: Any) -> Any:
    return X.values[np.uint64(entry)] * load(vector, X.columns[np.uint64(entry)] * width, zero)


@exact_helper  # Free to reorder, the compiler uses gather instructions, which are slower here.
def _multiply(
    part: int, X: _Rows, weights: Floats, vector: Floats, origin: Any, zero: Any, sums: Floats
) -> None:
    """Sum u x, and last u alone, for u = w (x·vector - origin), reading each row once."""
    (n, width), own, total = weights.shape, sums[part], zero
    has_long_rows = len(X.values) >= _LONG_ROW * n
    for j in range(len(own)):
        store(own, j * width, zero)
    for row in range(part * n // len(sums), (part + 1) * n // len(sums)):
        start, stop, pull = np.int64(X.starts[row]), np.int64(X.starts[row + 1]), zero - origin
        if has_long_rows:  # Four sums, so that no addition waits for the one before.
            second = third = fourth = zero
            while stop - start >= 4:
                pull = pull + _term(X, start, vector, width, zero)
                second = second + _term(X, start + 1, vector, width, zero)
                third = third + _term(X, start + 2, vector, width, zero)
                fourth = fourth + _term(X, start + 3, vector, width, zero)
                start += 4
            pull = (pull + second) + (third + fourth)
        for rest in range(start, stop):
            pull = pull + _term(X, rest, vector, width, zero)
        pull = pull * load(weights, row * width, zero)
        total = total + pull
        for entry in range(X.starts[row], X.starts[row + 1]):
            place = np.int64(X.columns[entry]) * width
            store(own, place, load(own, place, zero) + pull * X.values[entry])
    store(own, len(vector) * width, total)


@helper
def _iterate(
    team: Team, X: _Rows, systems: _Systems, group: _Group, zero: Any, coef: Floats
) -> Floats:
    """Add the solutions to `coef`. Return 1 for each lane that has not converged, and else 0."""
    (p, width), alpha = coef.shape, load(group.alpha, 0, zero)
    weights, centre, gains, units, residual = group[:5]
    direction, images = np.zeros((p, width)), np.zeros((systems.n_parts, p + 1, width))
    image, is_active, step, size = images[0], np.empty(width), zero, zero
    for count in range(systems.max_steps + 1):
        before, size, error = size, zero, zero
        for j in range(p):
            at = j * width
            store(coef, at, load(coef, at, zero) + step * load(direction, at, zero))
            left = load(residual, at, zero) - step * load(image, at, zero)
            store(residual, at, left)
            size = size + load(gains, at, zero) * left * left
            error = error + load(units, at, zero) * left * left
        store(is_active, 0, error)
        n_running = 0
        for lane in range(width):
            n_running += is_active[lane] > group.goal[lane]
            is_active[lane] = not is_active[lane] <= group.goal[lane]
        if n_running == 0 or count == systems.max_steps or stopped(team):
            break
        moving, origin, curvature = load(is_active, 0, zero) * size, zero, zero
        carried = moving / max(before, _TINY) if count else zero
        for j in range(p):
            at = j * width
            turned = load(gains, at, zero) * load(residual, at, zero)
            turned = turned + carried * load(direction, at, zero)
            store(direction, at, turned)
            origin = origin + load(centre, at, zero) * turned
        for_each(team, _multiply, len(images), (X, weights, direction, origin, zero, images))
        for part in range(1, len(images)):
            other = images[part]
            for j in range(p + 1):
                store(image, j * width, load(image, j * width, zero) + load(other, j * width, zero))
        pulled = load(image, p * width, zero)
        for j in range(p):
            at = j * width
            own = load(direction, at, zero)
            moved = load(image, at, zero) + alpha * own - pulled * load(centre, at, zero)
            store(image, at, moved)
            curvature = curvature + own * moved
        step = moving / max(curvature, _TINY)
    return is_active


@helper
def _solve_group(
    task: int, team: Team, X: _Rows, systems: _Systems, zero: Any, width: int, out: SparseFits
) -> None:
    (n_systems, p), first = out.coefs.shape, task * width
    vectors, scalars = np.zeros((5, p, width)), np.zeros((2, width))
    weights, coef = np.zeros((len(X.starts) - 1, width)), vectors[4]
    group = _Group(weights, vectors[0], vectors[1], vectors[2], vectors[3], scalars[0], scalars[1])
    for lane in range(min(width, n_systems - first)):
        out.intercepts[first + lane] = _prepare(team, X, systems, first + lane, lane, group)
    is_active = _iterate(team, X, systems, group, zero, coef)
    for lane in range(min(width, n_systems - first)):
        shift = 0.0
        for j in range(p):
            out.coefs[first + lane, j] = coef[j, lane]
            shift += group.centre[j, lane] * coef[j, lane]
        out.intercepts[first + lane] -= shift
        out.converged[first + lane] = not is_active[lane]


@kernel
def _solve_one(team: Team, X: _Rows, systems: _Systems, out: SparseFits) -> None:
    _solve_group(0, team, X, systems, 0.0, 1, out)


@kernel
def _solve_many(team: Team, X: _Rows, systems: _Systems, out: SparseFits) -> None:
    outer, inner = (alone(team), team) if systems.n_parts > 1 else (team, alone(team))
    count = -(-len(out.coefs) // LANES)
    for_each(outer, _solve_group, count, (inner, X, systems, zero_lanes(), LANES, out))


def solve_iteratively(
    X: Any, y: Floats, weights: Floats, alphas: Floats, has_intercept: bool, max_steps: int
) -> SparseFits:
    """Fit each set of row weights with each penalty. Overflow makes an intercept NaN."""
    p, shape = X.shape[1], (len(weights), len(alphas), y.shape[1])
    shift = find_offsets(X, weights.sum(axis=0)) if has_intercept else np.zeros(p)
    shifted = (
        type(X)((X.data - shift[X.indices], X.indices, X.indptr), X.shape) if shift.any() else X
    )
    # The sets share the shift only if it suits each, or held-out rows could cost it digits.
    if has_intercept and len(weights) > 1 and any(find_offsets(shifted, w).any() for w in weights):
        each = (solve_iteratively(X, y, w[None], alphas, True, max_steps) for w in weights)
        return SparseFits._make(map(np.concatenate, zip(*each, strict=True)))
    count, unsigned = math.prod(shape), f"u{X.indices.itemsize}"
    out = SparseFits(np.empty((count, p)), np.empty(count), np.zeros(count, bool))
    positions = (frozen(part.view(unsigned), unsigned) for part in (X.indices, X.indptr))
    # Each part clears and adds up sums of its own.
    room = X.nnz / (2 * (p * (1 if count == 1 else LANES) + _MIN_PART_VALUES))
    pairs = min(int(math.sqrt(room)), _MAX_PARTS // 2)
    n_parts = 2 * pairs if pairs and (count <= LANES or pairs > 1) else 1
    arrays = frozen(y.T), frozen(weights), frozen(alphas)
    systems = _Systems(*arrays, bool(has_intercept), max_steps, n_parts)
    solve, seconds = _solve_one if count == 1 else _solve_many, count * (X.nnz + 3 * p) * 1e-7
    run(solve, _Rows(frozen(shifted.data), *positions), systems, out, seconds=seconds)
    coefs, intercepts, converged = out
    intercepts -= np.einsum("ij,j->i", coefs, shift)
    return SparseFits(coefs.reshape(*shape, p), intercepts.reshape(shape), converged.reshape(shape))
