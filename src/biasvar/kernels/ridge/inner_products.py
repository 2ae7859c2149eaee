"""The inner products of a wide table's rows, centred and scaled as some of those rows ask."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.native import fortran
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.ranges import pack_range
from biasvar.kernels.scaler import scaler_divisors
from biasvar.kernels.table import BLOCK_ROWS, Table, as_table
from biasvar.kernels.threads import run

_PARTS, _BAND_ROWS = 2, 32
# Below this share of stored values, SciPy's sparse product is the quicker.
_MIN_DENSITY = 0.02


class InnerProducts(NamedTuple):
    products: Floats  # Sets × rows × rows.
    centres: Floats  # Sets × columns: the weighted means, or zeros where they are not taken off.


@helper
def _standardise(values: Floats, weights: Floats, total: float, centre: bool, scale: bool) -> float:
    """Centre and scale one column in place, and return what was taken off it."""
    mean, squares = 0.0, 0.0
    for i in range(len(values)):
        mean += weights[i] * values[i]
    mean /= total
    for i in range(len(values) if scale else 0):
        squares += weights[i] * (values[i] - mean) ** 2 if weights[i] else 0.0
    unit = 1.0 / scaler_divisors(total, mean, squares / total)
    shift = mean if centre else 0.0
    for i in range(len(values)):
        values[i] = (values[i] - shift) * unit
    return shift


@helper
def _sum_part(
    task: int, columns: Table, weights: Floats, centre: bool, scale: bool, out: InnerProducts
) -> None:
    (index, part), n, p = divmod(task, _PARTS), columns.n_columns, columns.n_rows
    block, zeros, total = np.empty((BLOCK_ROWS, n)), np.zeros(n), weights[index].sum()
    # The blocks are of one size, since even a short one costs a pass over the sums.
    per_part = -(-p // (_PARTS * BLOCK_ROWS))
    for number in range(part * per_part, (part + 1) * per_part):
        start = number * p // (_PARTS * per_part)
        count = (number + 1) * p // (_PARTS * per_part) - start
        pack_range(columns, start, count, zeros, block)
        for j in range(count if centre or scale else 0):
            out.centres[index, start + j] = _standardise(
                block[j], weights[index], total, centre, scale
            )
        fortran("dsyrk", ("U", "N", n, count, 1.0, block, n, 1.0, out.products[task], n))


@helper
def _join_parts(task: int, n_bands: int, sums: Floats) -> None:
    """Leave one band of the symmetric sum, and its mirror image, in a set's first part."""
    index, band = divmod(task, n_bands)
    first, second = sums[_PARTS * index], sums[_PARTS * index + 1]
    top, bottom = band * _BAND_ROWS, min((band + 1) * _BAND_ROWS, len(first))
    for i in range(top, bottom):
        for j in range(i + 1):
            first[i, j] += second[i, j]
    for j in range(bottom):
        for i in range(max(top, j + 1), bottom):
            first[j, i] = first[i, j]


@kernel
def _sum_products(
    team: Team, columns: Table, weights: Floats, centre: bool, scale: bool, out: InnerProducts
) -> None:
    for_each(team, _sum_part, len(out.products), (columns, weights, centre, scale, out))
    n_bands = (columns.n_columns + _BAND_ROWS - 1) // _BAND_ROWS
    for_each(team, _join_parts, len(weights) * n_bands, (n_bands, out.products))


def inner_products(X: Any, weights: Floats, *, centre: bool, scale: bool = False) -> InnerProducts:
    """Return ZZᵀ for each set of row weights, where Z is X behind a scaler fitted with them.

    A very sparse X is left as it is, and so cannot be scaled.
    """
    (n, p), n_sets = X.shape, len(weights)
    if sparse.issparse(X) and X.nnz < _MIN_DENSITY * n * p:
        return InnerProducts((X @ X.T).toarray()[None], weights @ X / weights.sum() * centre)
    columns = X.T.tocsr() if sparse.issparse(X) else X.T
    out = InnerProducts(np.zeros((n_sets * _PARTS, n, n)), np.zeros((n_sets, p)))
    inputs = as_table(columns), frozen(weights), bool(centre), bool(scale)
    run(_sum_products, *inputs, out, seconds=n_sets * n * (n + 60) * p * 3e-11)
    return InnerProducts(out.products[::_PARTS], out.centres)
