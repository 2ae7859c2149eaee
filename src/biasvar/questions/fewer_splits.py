"""Stands a few splits in for a whole plan, where fitting on all of its splits would cost too much.

A split that tests a handful of rows is too noisy to compare fits on, so such splits are merged. A
merged split trains only on rows that all of its parts train on, so it leaks nothing that the plan
keeps apart, be it groups or the future.
"""

import math

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.plans import Plan
from biasvar.kernels.arrays import Ints
from biasvar.kernels.rows import set_sizes

Pair = tuple[Ints, Ints]

_ENOUGH_TESTED_ROWS, _MOST_COMPARED_SPLITS = 10_000, 10
# Merging stops before a training set falls below this share of its size.
_LEAST_TRAINING_KEPT = 0.85


def splits_to_compare_on(plan: Plan, n_rows: int) -> int:
    """Return how many of a plan's splits test enough rows to compare models on."""
    sizes = set_sizes(next(iter(plan.batches())).test)
    needed = math.ceil(min(_ENOUGH_TESTED_ROWS, n_rows) * len(sizes) / sizes.sum())
    return min(needed, _MOST_COMPARED_SPLITS)


def _merged(kept: Pair, added: Pair, first_size: int) -> Pair:
    train = kept[0][np.isin(kept[0], added[0], kind="table")]
    if len(train) < _LEAST_TRAINING_KEPT * first_size:
        return kept
    return train, np.union1d(kept[1], added[1])


def fewer_splits(plan: Plan, data: Dataset, count: int) -> list[Pair]:
    """Return up to `count` splits, less any rows of no weight.

    Folds are alike, so the first ones serve. Other splits may grow or move in time, so they are
    taken at even steps.
    """
    count, has_weight = min(count, plan.n_splits), data.row_weights > 0
    are_folds = next(iter(plan.batches())).listed_train is None
    enough = 0.9 * min(_ENOUGH_TESTED_ROWS, data.n_rows) / _MOST_COMPARED_SPLITS
    chosen: dict[int, Pair] = {}
    first_sizes: dict[int, int] = {}
    usable = ((index, pair) for index, pair in enumerate(plan.pairs()) if has_weight[pair[1]].any())
    for turn, (index, pair) in enumerate(usable):
        place = turn % count if are_folds else math.ceil((index + 1) * count / plan.n_splits - 1.5)
        if place not in chosen:
            chosen[place], first_sizes[place] = pair, len(pair[0])
        elif len(chosen[place][1]) < enough:
            chosen[place] = _merged(chosen[place], pair, first_sizes[place])
        if count - 1 in chosen and all(len(test) >= enough for _, test in chosen.values()):
            break
    if len(chosen) > 1:  # The splits before the first step serve only if no others have weight.
        chosen.pop(-1, None)
    if data.weights is None:
        return list(chosen.values())
    pairs = [(train[has_weight[train]], test[has_weight[test]]) for train, test in chosen.values()]
    if not all(len(train) for train, _ in pairs):
        raise ValueError("sample_weight is zero in every training row of a split.")
    return pairs
