"""What all tree models need: sorted training rows, room for nodes, and predictions."""

import math
import numbers
import weakref
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.inputs import check_fits
from biasvar.kernels import threads
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.rows import RowSets, flat_rows, positions, repeat_set, row_sets, set_sizes
from biasvar.kernels.trees.columns import Samples, rank_entries
from biasvar.kernels.trees.grower import LIMITS, NODE, UNLIMITED, Trees
from biasvar.kernels.trees.prediction import BLOCK_ROWS, add_trees

# Work is cut into chunks whose arrays take about this much memory.
CHUNK_BYTES = 2**26
# Sorting a row costs about as much as skipping this many in a column that is sorted already.
_SORT_COST = 12
_SORTED_AT_ONCE = 2**16

_sorted_columns: "weakref.WeakKeyDictionary[Dataset, Ints]" = weakref.WeakKeyDictionary()


class Shape(NamedTuple):
    """The limits on a tree, as its estimator's parameters give them. Floats are shares."""

    max_depth: int | None
    max_leaf_nodes: int | None
    min_samples_leaf: float
    max_features: int
    min_samples_split: float = 2
    min_weight_fraction_leaf: float = 0.0
    min_gain: float = 0.0

    def limits(self, sizes: Ints) -> np.ndarray:
        """Return the limits for training sets of these sizes."""

        def as_count(limit: float) -> Any:
            return limit if isinstance(limit, numbers.Integral) else np.ceil(limit * sizes)

        limits = np.empty(len(sizes), LIMITS)
        limits["max_depth"] = self.max_depth or UNLIMITED
        limits["max_leaves"] = self.max_leaf_nodes or UNLIMITED
        limits["min_leaf"] = as_count(self.min_samples_leaf)
        limits["min_split"] = np.maximum(as_count(self.min_samples_split), 2 * limits["min_leaf"])
        limits["max_features"] = self.max_features
        limits["min_weight_share"] = self.min_weight_fraction_leaf
        limits["min_gain_share"] = self.min_gain
        return limits

    def most_leaves(self, size: int) -> int:
        """Return a bound on the leaves of a tree with up to this many training rows."""
        is_count = isinstance(self.min_samples_leaf, numbers.Integral)
        by_rows = int(size // self.min_samples_leaf) if is_count else size
        by_depth = 2 ** min(self.max_depth or 62, 62)
        return max(1, min(by_rows, by_depth, self.max_leaf_nodes or size))


def all_rows(n_rows: int) -> RowSets:
    """Return the one set that holds every row."""
    return repeat_set(np.arange(n_rows), 1)


def weighted_rows(sets: RowSets, weights: Floats | None) -> RowSets:
    """Return the sets without their rows of weight 0, which must not move a threshold."""
    if weights is None or weights.all():
        return sets
    rows = flat_rows(sets)
    is_kept = weights[rows] > 0
    bounds = np.concatenate([[0], is_kept.cumsum()])[sets.offsets]
    return row_sets(rows[is_kept], bounds[:-1], bounds[1:])


def _sort_lines(values: Floats) -> Ints:
    """Return the entries of each line. Overwrites missing values."""
    np.fmin(values, np.inf, out=values)  # NaN would turn off NumPy's fast sort.
    # Sorting words is several times faster than `argsort`. Each is a value's leading bits, in a
    # form that orders negative values too, followed by its row.
    bits, size = values.view(np.int64), values.shape[1]
    row_mask = (1 << size.bit_length()) - 1
    order = bits >> 63
    order &= 2**63 - 1
    order ^= bits
    order &= ~row_mask
    order |= np.arange(size)
    order.sort()
    order &= row_mask
    values = values.take(order + np.arange(0, values.size, size)[:, None], mode="clip")
    # Values that differ only in the bits that were dropped may still be out of order.
    for line in np.flatnonzero((values[:, 1:] < values[:, :-1]).any(axis=1)):
        mended = values[line].argsort(kind="stable")
        values[line], order[line] = values[line, mended], order[line, mended]
    rank_entries(values, order)
    return order


def _sort_spans(X: Floats, starts: Ints, sizes: Ints) -> Ints:
    """Sort every column within each of these spans of rows, which cover X."""
    entries = np.empty(X.shape[::-1], np.int64)
    if len(starts) == 1:
        step = max(1, _SORTED_AT_ONCE // len(X))

        def sort(first: int) -> None:
            entries[first : first + step] = _sort_lines(X[:, first : first + step].T.copy())

        firsts = range(0, len(entries), step)
        # NumPy's sort releases the GIL. A pool starts no thread until it is given work.
        with ThreadPoolExecutor(threads.available_threads()) as pool:
            list((pool.map if len(firsts) > 1 else map)(sort, firsts))
    else:
        for size in np.unique(sizes):
            rows = starts[sizes == size, None] + np.arange(size)
            lines = X.T.take(rows, axis=1).reshape(-1, size)
            entries[:, rows] = _sort_lines(lines).reshape(-1, *rows.shape)
    return frozen(entries, np.int64)


def sorted_samples(
    data: Dataset, X: Floats, targets: Floats, weights: Floats, sets: RowSets, uses: int = 1
) -> Samples:
    """Return training sets with their columns sorted. Each set will be read `uses` times.

    X is sorted once for each data set. Sets that are a small part of it are sorted by themselves.
    """
    sizes = set_sizes(sets)
    if sizes.mean() * (_SORT_COST + 2 * uses) < uses * len(X):
        rows, starts, stops = flat_rows(sets), sets.offsets[:-1], sets.offsets[1:]
        X, targets, weights = frozen(X[rows]), frozen(targets[rows]), frozen(weights[rows])
        sets, entries = row_sets(np.arange(len(rows)), starts, stops), _sort_spans(X, starts, sizes)
        spans = np.column_stack([starts, stops])
    else:
        if data not in _sorted_columns:
            _sorted_columns[data] = _sort_spans(X, np.array([0]), np.array([len(X)]))
        entries, spans = _sorted_columns[data], np.full((len(sizes), 2), [0, len(X)])
    return Samples(X, targets, weights, sets, entries, frozen(spans, np.int64))


def runs(count: int, step: int) -> Iterator[slice]:
    """Cut `count` items into runs of `step`."""
    return (slice(start, min(start + step, count)) for start in range(0, count, step))


def chunks(count: int, bytes_each: float, least: int = 1) -> Iterator[slice]:
    """Cut `count` items into runs that fit the memory budget, in multiples of `least`."""
    return runs(count, least * max(1, int(CHUNK_BYTES // (least * bytes_each))))


def node_bytes(leaves: int, width: int) -> int:
    """Return the memory of a tree with this many leaves and columns of values."""
    return (2 * leaves - 1) * (NODE.itemsize + 8 * width)


def empty_trees(groups: int, count: int, leaves: int, width: int) -> Trees:
    """Return room for groups of `count` trees."""
    check_fits(
        f"{groups * count:,} trees of up to {leaves:,} leaves",
        float(groups * count) * node_bytes(leaves, width),
        "Limit max_leaf_nodes or max_depth, or grow fewer trees.",
    )
    room = 2 * leaves - 1
    roots = np.arange(groups * count).reshape(groups, count) * room
    nodes, values = np.zeros(roots.size * room, NODE), np.zeros((roots.size * room, width))
    return Trees(nodes, values, roots, np.zeros_like(roots))


def some_trees(trees: Trees, chosen: slice) -> Trees:
    """Return the same range of trees from each group, without copying nodes."""
    return trees._replace(roots=trees.roots[:, chosen].copy(), sizes=trees.sizes[:, chosen].copy())


def each_tree(trees: Trees) -> Iterator[Trees]:
    """Yield a copy of every tree, by itself."""
    for root, size in zip(trees.roots.flat, trees.sizes.flat, strict=True):
        own = slice(root, root + size)
        yield Trees(
            trees.nodes[own].copy(), trees.values[own].copy(), np.array([[0]]), np.array([[size]])
        )


def packed(trees: Trees) -> Trees:
    """Return all the grown trees as one group, with no unused room."""
    used = positions(trees.roots.ravel(), trees.sizes.ravel())
    sizes = trees.sizes[trees.sizes > 0][None]
    nodes, values = trees.nodes.take(used), trees.values.take(used, axis=0)
    return Trees(nodes, values, sizes.cumsum(1) - sizes, sizes)


def joined(parts: list[Trees]) -> Trees:
    """Return packed groups of trees as one."""
    if len(parts) == 1:
        return parts[0]
    nodes, values, _, part_sizes = zip(*parts, strict=True)
    sizes = np.concatenate(part_sizes, axis=1)
    # NumPy copies records one field at a time, but bytes all at once.
    all_nodes = np.concatenate([part.view(np.uint8) for part in nodes]).view(NODE)
    return Trees(all_nodes, np.concatenate(values), sizes.cumsum(1) - sizes, sizes)


def add_predictions(X: Floats, sets: RowSets, trees: Trees, out: Floats) -> None:
    """Add each group's trees to the lines of `out` that belong to its set of rows."""
    sizes = set_sizes(sets)
    counts = -(-sizes // BLOCK_ROWS)
    groups = np.repeat(np.arange(len(sizes)), counts)
    starts = positions(np.zeros_like(counts), counts) * BLOCK_ROWS
    blocks = np.column_stack([groups, starts, np.minimum(starts + BLOCK_ROWS, sizes[groups])])
    # A model that was loaded read-only would compile the kernel again.
    trees = Trees._make(part if part.flags.writeable else np.array(part) for part in trees)
    depth = math.log2(trees.sizes.max(initial=0) + 2)
    seconds = 2e-9 * len(out) * trees.roots.shape[1] * depth
    threads.run(add_trees, X, sets, trees, blocks, out, seconds=seconds)
