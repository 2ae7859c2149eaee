"""The plans of scikit-learn's splitters.

The common ones are dealt here, to the same folds, because their own `split` takes longer than a
linear model's fits. Whatever they would refuse or warn of is left to them.
"""

import copy
import heapq
import numbers
from collections.abc import Iterator
from typing import Any

import numpy as np
import sklearn
from sklearn import model_selection

from biasvar.engine.dataset import Dataset
from biasvar.engine.folds import dealt_folds, plain_folds
from biasvar.engine.plans import BATCH_ROWS, Plan, batched, leave_one_out, listed
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Ints
from biasvar.kernels.labels import sets_by_label
from biasvar.kernels.rows import row_sets, rows_of, set_sizes
from biasvar.kernels.twister import shuffled, twister

_PLAIN = (model_selection.KFold, model_selection.RepeatedKFold)
_STRATIFIED = (model_selection.StratifiedKFold, model_selection.RepeatedStratifiedKFold)
# How `GroupKFold` orders groups of equal size.
_GROUP_SORT: Any = "quicksort" if sklearn.__version__.startswith("1.8.") else "stable"


def has_plain_classes(data: Dataset) -> bool:
    """Return whether y holds labels that scikit-learn would stratify by."""
    classes = data.classes
    return classes is not None and (classes.dtype.kind in "biuf" or isinstance(classes[0], str))


def _stratified(data: Dataset, folds: int, seed: int | None, repeats: int) -> Plan | None:
    members = sets_by_label(data.codes, data.n_classes)
    counts = set_sizes(members)
    if counts.min() < folds:
        return None
    # The classes, in order of appearance, are laid end to end and counted off by fold.
    order = members.rows[members.starts].argsort()
    bounds = np.append(0, counts[order].cumsum())
    shares = np.diff((bounds[:, None] - np.arange(folds) + folds - 1) // folds, axis=0)

    def deal() -> Iterator[Ints]:
        state = None if seed is None else twister(seed)
        for _ in range(repeats):
            fold_of_row = np.empty(data.n_rows, np.int64)
            for code, share in zip(order, shares, strict=True):
                own = np.arange(folds).repeat(share)
                fold_of_row[rows_of(members, code)] = own if state is None else shuffled(state, own)
            yield fold_of_row

    return dealt_folds(data.n_rows, folds, repeats, deal)


def _grouped(groups: Ints, folds: int, seed: int | None) -> Plan | None:
    sizes = np.bincount(groups)
    if len(sizes) < folds:
        return None
    fold_of_group = np.empty(len(sizes), np.int64)
    if seed is None:  # Each group, from the largest down, joins the fold that has fewest rows.
        order = sizes.argsort(kind=_GROUP_SORT)[::-1]
        loads, joined = [(0, fold) for fold in range(folds)], []
        for size in sizes[order].tolist():
            load, fold = loads[0]
            heapq.heapreplace(loads, (load + size, fold))
            joined.append(fold)
        fold_of_group[order] = joined
    else:
        for fold, (_, own) in enumerate(plain_folds(len(sizes), folds, seed).pairs()):
            fold_of_group[own] = fold
    return dealt_folds(len(groups), folds, 1, lambda: [fold_of_group[groups]])


def _time_ordered(cv: model_selection.TimeSeriesSplit, n_rows: int) -> Plan | None:
    """Store every set as a range of one list of rows, so that nested sets can share work."""
    rows = np.arange(n_rows)
    sides = list(zip(*cv.split(rows), strict=True))
    if not (sides and all(len(own) for side in sides for own in side)):
        return None
    train, test = (
        row_sets(rows, [own[0] for own in side], [own[-1] + 1 for own in side]) for side in sides
    )
    splits = Splits(n_rows, test, train)
    return Plan("listed", len(splits), lambda: [splits])


def _known_plan(cv: Any, data: Dataset, seed: int | None) -> Plan | None:
    kind = type(cv)
    if kind is model_selection.GroupKFold:
        return None if data.groups is None else _grouped(data.groups, cv.n_splits, seed)
    if data.group_labels is not None:
        return None
    if kind is model_selection.TimeSeriesSplit:
        return _time_ordered(cv, data.n_rows)
    if kind not in _PLAIN + _STRATIFIED:
        return None
    repeats = getattr(cv, "n_repeats", 1)
    folds = cv.cvargs["n_splits"] if hasattr(cv, "cvargs") else cv.n_splits
    if not (isinstance(folds, numbers.Integral) and int(folds) >= 2):
        return None
    if kind in _PLAIN:
        return plain_folds(data.n_rows, int(folds), seed, repeats)
    return _stratified(data, int(folds), seed, repeats) if has_plain_classes(data) else None


def is_repeatable(cv: Any) -> bool:
    """Return whether a splitter is sure to give the same splits again. Another library's is not."""
    seed = getattr(cv, "random_state", 0)
    is_seeded = isinstance(seed, numbers.Integral) and 0 <= int(seed) < 2**32
    is_own = type(cv).__module__.startswith("sklearn.")
    return is_own and (is_seeded or not getattr(cv, "shuffle", True))


def from_splitter(cv: Any, data: Dataset, seed: int | None = None) -> Plan:
    """Return the splits of a scikit-learn splitter or an iterable of pairs.

    A splitter that shuffles with no `random_state` of its own takes `seed`, if there is one.
    """
    if not hasattr(cv, "split"):
        return listed(cv, data.n_rows)
    if type(cv) is model_selection.LeaveOneOut:
        return leave_one_out(data.n_rows)
    own_seed = getattr(cv, "random_state", 0)
    shuffles = getattr(cv, "shuffle", True)
    if own_seed is None and shuffles and seed is not None:
        cv = copy.copy(cv)
        cv.random_state = own_seed = seed

    def pairs() -> Any:
        return cv.split(data.X, data.y, data.group_labels)

    if not is_repeatable(cv):
        return listed(pairs(), data.n_rows)
    if plan := _known_plan(cv, data, own_seed if shuffles else None):
        return plan
    n_splits = cv.get_n_splits(data.X, data.y, data.group_labels)
    if n_splits * data.n_rows <= BATCH_ROWS:  # Keeping these is cheaper than drawing them twice.
        return listed(pairs(), data.n_rows)
    return Plan("listed", n_splits, lambda: batched(pairs(), data.n_rows))
