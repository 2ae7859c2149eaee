"""Plans: the training and test rows of each resample, generated as they are needed."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.splits import Splits
from biasvar.inputs import check_number
from biasvar.kernels.arrays import Ints
from biasvar.kernels.labels import sets_by_label
from biasvar.kernels.rows import RowSets, flat_rows, positions, row_sets, select_sets, stack_sets

# Row numbers that one batch may hold, unless a single split needs more.
BATCH_ROWS = 2**22

Pair = tuple[Any, Any]


@dataclass(frozen=True, eq=False)
class Plan:
    """A repeatable sequence of splits: every call of `batches` yields the same ones."""

    kind: Literal["folds", "holdout", "loo", "alo", "bootstrap", "subsets", "listed"]
    n_splits: int
    batches: Callable[[], Iterable[Splits]]

    def pairs(self) -> Iterator[tuple[Ints, Ints]]:
        """Yield each split's training and test rows."""
        for splits in self.batches():
            for index in range(len(splits)):
                yield splits.train_rows(index), splits.test_rows(index)


def leave_one_out(n_rows: int, *, approximate: bool = False) -> Plan:
    if n_rows < 2:
        raise ValueError(f"Leave-one-out needs at least 2 rows, and X has {n_rows}.")

    def batches() -> Iterator[Splits]:
        bounds = np.arange(n_rows + 1)
        bounds.flags.writeable = False
        yield Splits(n_rows, RowSets(bounds[:-1], bounds[:-1], bounds[1:], bounds))

    return Plan("alo" if approximate else "loo", n_rows, batches)


def leave_out_each(rows: Ints, n_rows: int) -> Plan:
    """Leave out only these rows, one at a time."""
    bounds = np.arange(len(rows) + 1)
    splits = Splits(n_rows, row_sets(rows, bounds[:-1], bounds[1:]))
    return Plan("listed", len(rows), lambda: [splits])


def shuffled_order(data: Dataset, rows: Ints, random: np.random.Generator) -> Ints:
    """Shuffle rows so that every prefix is a fair subset: stratified, or made of whole groups."""
    rows = random.permutation(rows)
    if data.groups is not None:
        return rows[random.permutation(data.n_rows)[data.groups[rows]].argsort(kind="stable")]
    if data.classes is None:
        return rows
    codes = data.codes[rows]
    counts = np.bincount(codes)
    rank_in_class = np.empty(len(rows))
    rank_in_class[codes.argsort(kind="stable")] = positions(np.zeros_like(counts), counts)
    # Every class starts at 0, so the shortest prefixes already hold them all.
    return rows[(rank_in_class / counts[codes]).argsort(kind="stable")]


def hold_out(data: Dataset, fraction: float, seed: int) -> tuple[Ints, Ints]:
    """Return the rows to train on and a share to hold out, both ascending and both fair subsets."""
    order = shuffled_order(data, np.arange(data.n_rows), np.random.default_rng(seed))
    n_train = data.n_rows - int(np.ceil(fraction * data.n_rows))
    return np.sort(order[:n_train]), np.sort(order[n_train:])


def bootstrap(data: Dataset, rounds: int, seed: int) -> Plan:
    """Train on rows, or whole groups, drawn with replacement. Test on the rest, never none."""
    check_number("rounds", rounds, at_least=1, whole=True)
    if data.n_rows < 2 or (data.groups is not None and not data.groups.any()):
        raise ValueError("A bootstrap needs at least 2 rows, from at least 2 groups if grouped.")

    def pairs() -> Iterator[Pair]:
        random, made = np.random.default_rng(seed), 0
        count = data.n_rows if data.groups is None else int(data.groups.max()) + 1
        groups = None if data.groups is None else sets_by_label(data.groups, count)
        while made < rounds:
            drawn = random.integers(count, size=count)
            train = drawn if groups is None else flat_rows(select_sets(groups, drawn))
            test = np.flatnonzero(np.bincount(train, minlength=data.n_rows) == 0)
            if len(test):
                made += 1
                yield train, test

    return Plan("bootstrap", rounds, lambda: batched(pairs(), data.n_rows))


def batch_runs(costs: Ints, least: int) -> Iterator[slice]:
    """Cut a sequence into runs that cost about one batch, of at least `least` items."""
    totals, start = costs.cumsum(), 0
    while start < len(costs):
        budget = totals[start] - costs[start] + BATCH_ROWS
        stop = max(start + least, int(totals.searchsorted(budget, "right")))
        yield slice(start, stop)
        start = stop


def nested_subsets(plan: Plan, sizes: Sequence[int] | Ints) -> Plan:
    """For each split in turn, train on its first `size` training rows for each size in turn."""

    def batches() -> Iterator[Splits]:
        for splits in plan.batches():
            for run in batch_runs(splits.train_sizes, 1):
                own = splits.select(run)
                each = np.arange(len(own)).repeat(len(sizes))
                starts = own.train.starts[each]
                stops = np.minimum(starts + np.tile(sizes, len(own)), own.train.stops[each])
                train = row_sets(own.train.rows, starts, stops)
                yield Splits(own.n_rows, select_sets(own.test, each), train)

    return Plan("subsets", plan.n_splits * len(sizes), batches)


def _checked_rows(rows: Any, n_rows: int, place: str) -> Ints:
    rows = np.asarray(rows)
    if rows.dtype == bool and rows.shape == (n_rows,):
        rows = np.flatnonzero(rows)
    if rows.size == 0:
        raise ValueError(f"cv: {place} has no rows.")
    if rows.ndim != 1 or rows.dtype.kind not in "iu":
        raise ValueError(f"cv: {place} must be a vector of row positions, not {rows.dtype}.")
    low, high = rows.min(), rows.max()
    if low < -n_rows or high >= n_rows:
        raise ValueError(
            f"cv: {place} names row {high if high >= n_rows else low}, but X has rows 0 to "
            f"{n_rows - 1}. Splits use positions, not a frame's labels."
        )
    rows = rows.astype(np.int64, copy=False)
    return rows % n_rows if low < 0 else rows


def _is_complement(train: Ints, test: Ints, n_rows: int) -> bool:
    if len(train) + len(test) != n_rows:
        return False
    outside = np.ones(n_rows, bool)
    outside[test] = False
    return np.array_equal(np.flatnonzero(outside), train)


def batched(pairs: Iterable[Pair], n_rows: int) -> Iterator[Splits]:
    """Check pairs of training and test rows, and gather them into batches of bounded size."""
    trains: list[Ints] = []
    tests: list[Ints] = []
    held = 0
    for number, pair in enumerate(pairs):
        try:
            train, test = pair
        except (TypeError, ValueError):
            raise ValueError(
                f"cv: item {number} is not a pair of training and test rows. Pass one split as "
                "[(train, test)], and fold numbers as PredefinedSplit(numbers)."
            ) from None
        train = _checked_rows(train, n_rows, f"the training set of split {number}")
        test = _checked_rows(test, n_rows, f"the test set of split {number}")
        is_listed = not _is_complement(train, test, n_rows)
        # A batch ends with each round of folds, whose test sets then share one pass over X.
        is_full = held >= (BATCH_ROWS if trains else n_rows)
        if tests and (is_full or is_listed != bool(trains)):
            yield Splits(n_rows, stack_sets(tests), stack_sets(trains) if trains else None)
            trains, tests, held = [], [], 0
        trains += [train] * is_listed
        tests.append(test)
        held += len(test) + len(train) * is_listed
    if not tests:
        raise ValueError("cv gave no splits.")
    yield Splits(n_rows, stack_sets(tests), stack_sets(trains) if trains else None)


def listed(pairs: Iterable[Pair], n_rows: int) -> Plan:
    """Check and keep the given pairs of training and test rows."""
    batches = list(batched(pairs, n_rows))
    return Plan("listed", sum(map(len, batches)), lambda: batches)
