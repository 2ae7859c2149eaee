"""Finds the rows that overlapping sets have in common, so that each is read once."""

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import kernel
from biasvar.kernels.rows import RowSets, rows_of

_NODES_PER_SET = 3


@kernel
def find_atoms(
    sets: RowSets, first: int, n_rows: int, budget: int
) -> tuple[int, Ints, Ints, Floats]:
    """Group rows into atoms: rows that occur equally often in each of `sets[first:stop]`.

    Sets are added while there are at most `budget` atoms and a few for each set. Return `stop`,
    the rows atom after atom, each atom's bounds in those rows, and the counts, as sets × atoms.

    Each row walks down a tree, taking one step for each time that it occurs in a set.
    """
    node_of_row = np.zeros(n_rows, np.int32)
    largest = 0
    for index in range(first, len(sets.starts)):
        largest = max(largest, sets.stops[index] - sets.starts[index])
    capacity = budget + largest + _NODES_PER_SET * len(sets.starts) + 1
    parent = np.empty(capacity, np.int32)
    child = np.empty(capacity, np.int32)
    made_by = np.empty(capacity, np.int32)
    child[0], made_by[0] = 0, -1
    n_nodes, stop = 1, first
    while stop < len(sets.starts) and n_nodes <= budget + 1 + _NODES_PER_SET * (stop - first):
        for row in rows_of(sets, stop):
            node = node_of_row[row]
            if made_by[child[node]] != stop:
                child[node], parent[n_nodes] = n_nodes, node
                child[n_nodes], made_by[n_nodes] = 0, stop
                n_nodes += 1
            node_of_row[row] = child[node]
        stop += 1

    cursors = np.zeros(n_nodes, np.int64)
    for node in node_of_row:
        cursors[node] += 1
    bounds = np.zeros(n_nodes + 1, np.int64)
    counts = np.zeros((stop - first, n_nodes))
    n_atoms = 0
    for node in range(1, n_nodes):
        if cursors[node]:
            bounds[n_atoms + 1] = bounds[n_atoms] + cursors[node]
            cursors[node] = bounds[n_atoms]
            ancestor = node
            while ancestor:
                counts[made_by[ancestor] - first, n_atoms] += 1.0
                ancestor = parent[ancestor]
            n_atoms += 1
    cursors[0] = bounds[n_atoms]
    rows = np.empty(n_rows, np.int64)
    for row in range(n_rows):
        rows[cursors[node_of_row[row]]] = row
        cursors[node_of_row[row]] += 1
    return stop, rows, bounds[: n_atoms + 1], counts[:, :n_atoms]
