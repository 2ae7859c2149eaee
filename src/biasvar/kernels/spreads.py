"""How far each row's scores move per unit of gradient: the zᵀH⁻¹z of approximate leave-one-out."""

from typing import Any

import numpy as np

from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.native import dot_rows
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.ranges import pack_range
from biasvar.kernels.table import BLOCK_ROWS, Table, as_table
from biasvar.kernels.threads import run

_TASK_ROWS = 8 * BLOCK_ROWS
# Smaller eigenvalues of a matrix with a unit diagonal are rounding error.
_NULL_EIGENVALUE = 1e-12


def inverse_root(hessian: Floats) -> Floats:
    """Return R with RᵀR = H⁻¹, from H's lower triangle and without its singular directions."""
    diagonal = hessian.diagonal()
    units = 1.0 / np.sqrt(np.where(diagonal > 0.0, diagonal, np.inf))
    values, vectors = np.linalg.eigh(hessian * units * units[:, None])
    kept = values > _NULL_EIGENVALUE
    return (vectors[:, kept] / np.sqrt(values[kept])).T * units


@helper
def _spread_task(
    task: int, X: Table, centre: Floats, maps: Floats, images: Floats, spreads: Floats
) -> None:
    n_scores, p, n_images = spreads.shape[1], X.n_columns, images.shape[1]
    rank = (len(maps) - n_images) // n_scores
    block, mapped = np.empty((BLOCK_ROWS, p + 1)), np.empty((BLOCK_ROWS, len(maps)))
    for start in range(task * _TASK_ROWS, min((task + 1) * _TASK_ROWS, X.n_rows), BLOCK_ROWS):
        count = min(BLOCK_ROWS, X.n_rows - start)
        for i in range(count):
            block[i, p] = 1.0
        pack_range(X, start, count, centre, block)
        dot_rows(block[:count], maps, 0.0, mapped, len(maps))
        for i in range(count):
            for k in range(n_images):
                images[start + i, k] = mapped[i, n_scores * rank + k]
            for k in range(n_scores):
                for other in range(k + 1):
                    first, second, total = mapped[i, k * rank :], mapped[i, other * rank :], 0.0
                    for j in range(rank):
                        total += first[j] * second[j]
                    spreads[start + i, k, other] = spreads[start + i, other, k] = total


@kernel
def _fill_spreads(
    team: Team, X: Table, centre: Floats, maps: Floats, images: Floats, spreads: Floats
) -> None:
    count = (X.n_rows + _TASK_ROWS - 1) // _TASK_ROWS
    for_each(team, _spread_task, count, (X, centre, maps, images, spreads))


def row_spreads(X: Any, centre: Floats, roots: Floats, vectors: Floats) -> tuple[Floats, Floats]:
    """Return (Rₖz)·(Rₗz) as rows × scores × scores, and v·z as rows × vectors.

    Here z = (x − centre, 1), and `roots` is scores × rank × the length of z.
    """
    n, n_scores = X.shape[0], len(roots)
    maps = frozen(np.concatenate([*roots, vectors]))
    images, spreads = np.empty((n, len(vectors))), np.empty((n, n_scores, n_scores))
    seconds = n * maps.size * 6e-11
    run(_fill_spreads, as_table(X), frozen(centre), maps, images, spreads, seconds=seconds)
    return spreads, images
