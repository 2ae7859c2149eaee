"""What a question's `cv` argument can name, and the plan for each."""

import numbers
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn import model_selection

from biasvar.engine.dataset import Dataset
from biasvar.engine.folds import k_fold, warn_of_rare_class
from biasvar.engine.plans import Plan, hold_out, leave_one_out, listed
from biasvar.engine.splitters import from_splitter
from biasvar.inputs import as_seed, check_number
from biasvar.kernels.arrays import Ints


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
        return _holdout(data, float(cv), as_seed(random_state))
    if isinstance(cv, str | type) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise ValueError(
            "cv must be a number of folds, a holdout fraction, 'loo', 'alo', a splitter or "
            f"pairs of training and test rows (or '.632+', for evaluate and compare), not {cv!r}."
        )
    # Such a splitter would warn that groups are ignored, which here they are not.
    is_blind = type(cv).__module__.startswith("sklearn.") and "Group" not in type(cv).__name__
    seen = replace(data, group_labels=None) if is_blind and data.groups is not None else data
    plan = from_splitter(cv, seen, as_seed(random_state))
    if data.groups is not None and type(cv) is not model_selection.GroupKFold:
        _check_keeps_groups(plan, data.groups)
    return plan


def _check_keeps_groups(plan: Plan, groups: Ints) -> None:
    """Most of scikit-learn's splitters accept groups and ignore them, which leaks."""
    n_groups = int(groups.max()) + 1
    if n_groups == len(groups):
        return
    for number, (train, test) in enumerate(plan.pairs()):
        is_trained_on = np.zeros(n_groups, bool)
        is_trained_on[groups[train]] = True
        is_shared = is_trained_on[groups[test]]
        if is_shared.any():
            raise ValueError(
                f"cv: split {number} tests row {test[is_shared.argmax()]} and trains on others of "
                "its group. Use a number of folds or a splitter such as GroupKFold, or leave out "
                "groups."
            )


def _holdout(data: Dataset, fraction: float, seed: int) -> Plan:
    """Hold out a share of the rows, or of the groups. Classes keep their proportions."""
    check_number("cv, as a holdout fraction,", fraction, above=0, below=1)
    rows = np.arange(data.n_rows)
    warn_of_rare_class(data, 2)
    if data.groups is None and data.classes is not None:
        pair = hold_out(data, fraction, seed)
    else:
        name = "ShuffleSplit" if data.groups is None else "GroupShuffleSplit"
        splitter = getattr(model_selection, name)(1, test_size=fraction, random_state=seed)
        pair = next(splitter.split(rows, None, data.groups))
    return Plan("holdout", 1, listed([pair], data.n_rows).batches)
