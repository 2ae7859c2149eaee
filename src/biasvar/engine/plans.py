"""Plans: the training and test rows of each resample, generated as they are needed."""

import copy
import numbers
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sklearn import model_selection

from biasvar.engine.dataset import Dataset
from biasvar.engine.splits import Splits
from biasvar.inputs import as_seed, check_number
from biasvar.kernels.arrays import Ints
from biasvar.kernels.rows import RowSets, positions, row_sets, stack_sets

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


def make_plan(cv: Any, data: Dataset, random_state: Any = 0) -> Plan:
    """Return the plan that a question's `cv` argument names."""
    if isinstance(cv, Plan):
        return cv
    if isinstance(cv, str) and cv in ("loo", "alo"):
        if data.groups is not None:
            return from_splitter(model_selection.LeaveOneGroupOut(), data)
        return leave_one_out(data.n_rows, approximate=cv == "alo")
    if isinstance(cv, numbers.Integral):
        return k_fold(data, int(cv), as_seed(random_state))
    if isinstance(cv, numbers.Real):
        return holdout(data, float(cv), as_seed(random_state))
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            "cv must be a number of folds, a holdout fraction, 'loo', 'alo', a splitter or "
            f"pairs of training and test rows (or '.632+', for evaluate and compare), not {cv!r}."
        )
    plan = from_splitter(cv, data, as_seed(random_state))
    if data.groups is not None and data.groups.max() + 1 < data.n_rows:
        _check_keeps_groups(plan, data.groups)
    return plan


def _check_keeps_groups(plan: Plan, groups: Ints) -> None:
    """Most of scikit-learn's splitters accept groups and ignore them, which leaks."""
    for number, (train, test) in enumerate(plan.pairs()):
        is_shared = np.isin(groups[test], groups[train])
        if is_shared.any():
            raise ValueError(
                f"cv: split {number} tests row {test[is_shared.argmax()]} and trains on others of "
                "its group. Use a number of folds or a splitter such as GroupKFold, or leave out "
                "groups."
            )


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


def _plain_folds(n_rows: int, folds: int, seed: int | None, repeats: int = 1) -> Plan:
    """The splits of scikit-learn's `KFold` and `RepeatedKFold`; unshuffled if there is no seed."""
    if folds > n_rows:
        raise ValueError(f"cv asks for {folds} folds, but X has only {n_rows} rows.")
    sizes = n_rows // folds + (np.arange(folds) < n_rows % folds)
    stops = sizes.cumsum()

    def batches() -> Iterator[Splits]:
        random = None if seed is None else np.random.RandomState(seed)
        for _ in range(repeats):
            rows = np.arange(n_rows)
            if random is not None:
                fold_of_row = np.empty(n_rows, np.min_scalar_type(folds))
                fold_of_row[random.permutation(n_rows)] = np.repeat(np.arange(folds), sizes)
                rows = fold_of_row.argsort(kind="stable")
            yield Splits(n_rows, row_sets(rows, stops - sizes, stops))

    return Plan("folds", folds * repeats, batches)


def _stratified_folds(data: Dataset, folds: int, seed: int, repeats: int) -> Plan:
    """Deal each class's shuffled rows to the folds in turn."""
    if folds > data.n_rows:
        raise ValueError(f"cv asks for {folds} folds, but X has only {data.n_rows} rows.")

    def batches() -> Iterator[Splits]:
        random = np.random.default_rng(seed)
        for _ in range(repeats):
            order = random.permutation(data.n_rows)
            order = order[data.codes[order].astype(np.uint16).argsort(kind="stable")]
            yield Splits(data.n_rows, stack_sets([np.sort(order[f::folds]) for f in range(folds)]))

    return Plan("folds", folds * repeats, batches)


def _grouped_folds(data: Dataset, groups: Ints, folds: int, seed: int, repeats: int) -> Plan:
    """Deal shuffled groups to the folds, in order of their main class if there are classes."""
    n_groups = int(groups.max()) + 1
    if folds > n_groups:
        raise ValueError(f"cv asks for {folds} folds, but groups has only {n_groups} values.")
    sizes = np.bincount(groups)
    strata = np.zeros(n_groups) if data.classes is None else np.bincount(groups, data.codes) / sizes

    def batches() -> Iterator[Splits]:
        random = np.random.default_rng(seed)
        for _ in range(repeats):
            order = np.lexsort((random.permutation(n_groups), strata))
            fold_of_row = (order.argsort() % folds)[groups]
            tests = [np.flatnonzero(fold_of_row == fold) for fold in range(folds)]
            yield Splits(data.n_rows, stack_sets(tests))

    return Plan("folds", folds * repeats, batches)


def _warn_of_rare_class(data: Dataset, folds: int) -> None:
    counts = np.bincount(data.codes)
    if data.classes is not None and counts.min() < folds:
        rare = data.classes.tolist()[counts.argmin()]
        warnings.warn(
            f"Class {rare!r} has only {counts.min()} row(s), too few for each of the {folds} parts "
            "of the data to hold it. Gather more rows, or merge or drop that class.",
            stacklevel=2,
        )


def k_fold(data: Dataset, folds: int, seed: int, repeats: int = 1) -> Plan:
    """Shuffled folds: stratified for classes, and keeping groups whole. One batch per repeat."""
    check_number("cv", folds, at_least=2, whole=True)
    if data.classes is not None:
        _warn_of_rare_class(data, folds)
    if data.groups is not None:
        return _grouped_folds(data, data.groups, folds, seed, repeats)
    if data.classes is not None:
        return _stratified_folds(data, folds, seed, repeats)
    return _plain_folds(data.n_rows, folds, seed, repeats)


def holdout(data: Dataset, fraction: float, seed: int) -> Plan:
    """Hold out a share of the rows, or of the groups. Classes keep their proportions."""
    check_number("cv, as a holdout fraction,", fraction, above=0, below=1)
    rows = np.arange(data.n_rows)
    if data.classes is not None:
        _warn_of_rare_class(data, 2)
    if data.groups is None and data.classes is not None:
        order = shuffled_order(data, rows, np.random.default_rng(seed))
        n_train = data.n_rows - int(np.ceil(fraction * data.n_rows))
        pair = np.sort(order[:n_train]), np.sort(order[n_train:])
    else:
        name = "ShuffleSplit" if data.groups is None else "GroupShuffleSplit"
        splitter = getattr(model_selection, name)(1, test_size=fraction, random_state=seed)
        pair = next(splitter.split(rows, None, data.groups))
    return Plan("holdout", 1, listed([pair], data.n_rows).batches)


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


def draw_bootstrap(data: Dataset, rows: Ints, random: np.random.Generator) -> Ints:
    """Draw from `rows` with replacement; whole groups at a time if there are groups."""
    if data.groups is None:
        return rows[random.integers(len(rows), size=len(rows))]
    rows = rows[data.groups[rows].argsort(kind="stable")]
    _, starts, sizes = np.unique(data.groups[rows], return_index=True, return_counts=True)
    drawn = random.integers(len(starts), size=len(starts))
    return rows[positions(starts[drawn], sizes[drawn])]


def bootstrap(data: Dataset, rounds: int, seed: int) -> Plan:
    """Train on rows drawn with replacement, and test on the rest. Some row is always left out."""
    check_number("rounds", rounds, at_least=1, whole=True)
    if data.n_rows < 2 or (data.groups is not None and not data.groups.any()):
        raise ValueError("A bootstrap needs at least 2 rows, from at least 2 groups if grouped.")

    def pairs() -> Iterator[Pair]:
        random, rows, made = np.random.default_rng(seed), np.arange(data.n_rows), 0
        while made < rounds:
            train = draw_bootstrap(data, rows, random)
            test = np.flatnonzero(np.bincount(train, minlength=data.n_rows) == 0)
            if len(test):
                made += 1
                yield train, test

    return Plan("bootstrap", rounds, lambda: batched(pairs(), data.n_rows))


def nested_subsets(
    pairs: Callable[[], Iterable[Pair]], n_pairs: int, sizes: Sequence[int] | Ints, n_rows: int
) -> Plan:
    """For each pair in turn, train on its first `size` training rows for each size in turn."""

    def batches() -> Iterator[Splits]:
        for splits in batched(pairs(), n_rows, keep_train=True):
            each = np.repeat(np.arange(len(splits)), len(sizes))
            full = splits.select(each)
            stops = np.minimum(full.train.starts + np.tile(sizes, len(splits)), full.train.stops)
            yield Splits(n_rows, full.test, row_sets(full.train.rows, full.train.starts, stops))

    return Plan("subsets", n_pairs * len(sizes), batches)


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


def batched(pairs: Iterable[Pair], n_rows: int, *, keep_train: bool = False) -> Iterator[Splits]:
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
        is_listed = keep_train or not _is_complement(train, test, n_rows)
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


def from_splitter(cv: Any, data: Dataset, seed: int | None = None) -> Plan:
    """Return the splits of a scikit-learn splitter or an iterable of pairs.

    A splitter that shuffles with no `random_state` of its own takes `seed`, if there is one.
    """
    if not hasattr(cv, "split"):
        return listed(cv, data.n_rows)
    if type(cv) is model_selection.LeaveOneOut:
        return leave_one_out(data.n_rows)
    own_seed = getattr(cv, "random_state", 0)
    if own_seed is None and getattr(cv, "shuffle", True):
        if seed is None:
            return listed(cv.split(data.X, data.y, data.group_labels), data.n_rows)
        cv = copy.copy(cv)
        cv.random_state = own_seed = seed
    is_repeatable = own_seed is None or isinstance(own_seed, numbers.Integral)
    if type(cv) is model_selection.KFold and is_repeatable:
        return _plain_folds(data.n_rows, cv.n_splits, own_seed)
    if type(cv) is model_selection.RepeatedKFold and is_repeatable:
        folds = cv.get_n_splits() // cv.n_repeats
        return _plain_folds(data.n_rows, folds, own_seed, cv.n_repeats)
    # Another library's splitter may draw different splits each time, so its splits are kept.
    groups = data.group_labels
    if not (is_repeatable and type(cv).__module__.startswith("sklearn.")):
        return listed(cv.split(data.X, data.y, groups), data.n_rows)
    n_splits = cv.get_n_splits(data.X, data.y, groups)
    if n_splits * data.n_rows <= BATCH_ROWS:  # Keeping these is cheaper than drawing them twice.
        return listed(cv.split(data.X, data.y, groups), data.n_rows)
    return Plan("listed", n_splits, lambda: batched(cv.split(data.X, data.y, groups), data.n_rows))
