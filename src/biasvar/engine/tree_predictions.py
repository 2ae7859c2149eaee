"""Hands rows to the kernel that walks them through trees."""

import math

import numpy as np

from biasvar.kernels import threads
from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.rows import RowSets, set_sizes
from biasvar.kernels.trees.grower import Trees
from biasvar.kernels.trees.prediction import BLOCK_ROWS, Grid, add_trees

# A smaller block of rows would not repay its own walk through the trees.
_LEAST_BLOCK = 128


def as_grid(X: np.ndarray) -> Grid:
    """View a matrix as trees read it. Neither C nor Fortran order is copied, nor is float32."""
    (n_rows, width), dtype = X.shape, np.float32 if X.dtype == np.float32 else np.float64
    if abs(X.strides[0]) < abs(X.strides[1]):
        return Grid(frozen(X.T, dtype).ravel(), 1, n_rows, width)
    return Grid(frozen(X, dtype).ravel(), width, 1, width)


def add_predictions(X: Grid, sets: RowSets, trees: Trees, out: Floats) -> None:
    """Add each group's trees to the lines of `out` that belong to its set of rows."""
    # A model that was loaded read-only would compile the kernel again.
    trees = Trees._make(part if part.flags.writeable else np.array(part) for part in trees)
    depth = math.log2(len(trees.nodes) / trees.roots.size + 2)
    seconds = 3e-9 * len(out) * trees.roots.shape[1] * depth
    block = min(BLOCK_ROWS, max(_LEAST_BLOCK, -(-len(out) // 8)))
    n_blocks = -(-int(set_sizes(sets).max()) // block)
    threads.run(add_trees, X, sets, trees, block, n_blocks, out, seconds=seconds, uses_blas=False)
