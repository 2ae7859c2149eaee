"""Ridge on many reweightings of one table at once, by conjugate gradients.

Moments cost n p² for each resample. When resamples resemble the whole table, as bootstraps do, the
whole table's factor is so good a preconditioner that a dozen steps of n p each reach every digit.
"""

from collections.abc import Callable

import numpy as np

from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.native import dot_rows, fortran
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.ranges import pack_range
from biasvar.kernels.table import BLOCK_ROWS, Table
from biasvar.kernels.threads import run

_TASKS = 16
_MAX_STEPS = 30
_RESIDUAL = 2e-11
# The probe's entries are standard normal, so it misses a singular direction about once in 10⁵.
_PROBE_RESIDUAL, _PROBE_ERROR = 1e-6, 1e-5


@helper
def _has_weight(weights: Floats, start: int, count: int) -> bool:
    for own in weights:
        for weight in own[start : start + count]:
            if weight != 0.0:
                return True
    return False


@helper
def _product_task(
    task: int, X: Table, centre: Floats, weights: Floats, vectors: Floats, power: int, out: Floats
) -> None:
    p, (m, size), per_set = X.n_columns, vectors.shape, out.shape[1] // len(weights)
    block, pulls = np.ones((BLOCK_ROWS, size)), np.empty((out.shape[1], BLOCK_ROWS))
    stop = (task + 1) * X.n_rows // len(out)
    for start in range(task * X.n_rows // len(out), stop, BLOCK_ROWS):
        count = min(BLOCK_ROWS, stop - start)
        if not _has_weight(weights, start, count):
            continue
        pack_range(X, start, count, centre, block)
        for i in range(count if power == 2 else 0):
            for j in range(p):
                block[i, j] *= block[i, j]
        if m:
            dot_rows(vectors, block[:count], 0.0, pulls, BLOCK_ROWS)
        for v in range(len(pulls)):
            pull, weight = pulls[v], weights[v // per_set, start:]
            for i in range(count):
                pull[i] = weight[i] * pull[i] if m else weight[i]
        n, sums = len(pulls), out[task]
        fortran(
            "dgemm",
            ("N", "N", size, n, count, 1.0, block, size, pulls, BLOCK_ROWS, 1.0, sums, size),
        )


@kernel
def _products(
    team: Team, X: Table, centre: Floats, weights: Floats, vectors: Floats, power: int, out: Floats
) -> None:
    for_each(team, _product_task, len(out), (X, centre, weights, vectors, power, out))


class Reweighted:
    """Products with Z = (X - centre, 1) under several sets of row weights."""

    def __init__(self, X: Table, centre: Floats, weights: Floats) -> None:
        self._X, self._centre, self._weights = X, frozen(centre), frozen(weights)

    def _run(self, weights: Floats, vectors: Floats, power: int) -> Floats:
        n_tasks = min(_TASKS, -(-self._X.n_rows // (2 * BLOCK_ROWS)))
        out = np.zeros((n_tasks, max(len(weights), len(vectors)), self._X.n_columns + 1))
        inputs = self._X, self._centre, frozen(weights), frozen(vectors), power
        run(_products, *inputs, out, seconds=out[0].size * self._X.n_rows * 1e-10)
        return out.sum(axis=0)

    def sums(self, values: Floats | float = 1.0, power: int = 1) -> Floats:
        """Return Σ w × value × z^power for each set."""
        return self._run(self._weights * values, np.empty((0, self._X.n_columns + 1)), power)

    def gram_times(self, vectors: Floats) -> Floats:
        """Return ZᵀWZ v, for vectors as sets × any number × columns."""
        flat = vectors.reshape(-1, vectors.shape[2])
        return self._run(self._weights, flat, 1).reshape(vectors.shape)

    def solve(self, sides: Floats, penalties: Floats, whitener: Floats) -> Floats | None:
        """Solve (ZᵀWZ + diag(penalty)) v = side for each set's sides, or return None.

        `whitener` is T with TᵀT near every system's inverse. A small residual proves nothing if a
        system is singular, so each first has to recover a known random solution.
        """

        def times(vectors: Floats, matrix: Floats) -> Floats:
            return (vectors.reshape(-1, len(matrix)) @ matrix).reshape(vectors.shape)

        def system_times(whitened: Floats) -> Floats:
            vectors = times(whitened, whitener)
            return times(self.gram_times(vectors) + penalties[:, None] * vectors, whitener.T)

        probe = np.random.default_rng(0).standard_normal(len(whitener)) * whitener.any(axis=1)
        probe_sides = system_times(np.tile(probe, (len(sides), 1, 1)))
        found = _conjugate_gradients(system_times, probe_sides, _PROBE_RESIDUAL)
        if found is None or not np.abs(found - probe).max() <= _PROBE_ERROR:
            return None
        found = _conjugate_gradients(system_times, times(sides, whitener.T), _RESIDUAL)
        return None if found is None else times(found, whitener)


def _conjugate_gradients(
    system_times: Callable[[Floats], Floats], sides: Floats, tolerance: float
) -> Floats | None:
    """Solve many systems in step, or return None if any is slow to converge."""
    solution, residual, direction = np.zeros_like(sides), sides.copy(), sides
    size = (residual**2).sum(axis=2, keepdims=True)
    goal = size * tolerance**2
    for _ in range(_MAX_STEPS):
        image, is_active = system_times(direction), size > goal
        step = np.where(is_active, size / (direction * image).sum(axis=2, keepdims=True), 0.0)
        solution += step * direction
        residual -= step * image
        previous, size = size, (residual**2).sum(axis=2, keepdims=True)
        if (size <= goal).all():
            return solution
        direction = residual + np.where(is_active, size / previous, 0.0) * direction
    return None
