"""The score of the best of several models, without the optimism of having chosen it.

This is bootstrap bias-corrected cross-validation (BBC-CV): choose on a resample of the held-out
scores, and score that choice on the part that the resample left out. Nothing is refitted.
"""

import copy
import itertools
from typing import Any

import numpy as np
from sklearn import model_selection

from biasvar.inputs import count_rows, encode_labels
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.threads import single_blas_thread

_ROUNDS = 1000
_MAX_BLOCKS = 100
# What these splitters do is known without running them again, which could use up random numbers.
_NEVER_OVERLAP = (
    model_selection.GroupKFold,
    model_selection.KFold,
    model_selection.LeaveOneOut,
    model_selection.StratifiedGroupKFold,
    model_selection.StratifiedKFold,
)
_REPEATED = (model_selection.RepeatedKFold, model_selection.RepeatedStratifiedKFold)
_INDEPENDENT = (
    model_selection.ShuffleSplit,
    model_selection.StratifiedShuffleSplit,
    model_selection.GroupShuffleSplit,
)


def first_within(means: Floats, margin: float) -> Ints:
    """Return the first model, along the first axis, whose mean is within `margin` of the best."""
    return np.argmax(means >= means.max(axis=0) - margin, axis=0)


def scores_of_choice(
    scores: Floats,
    *,
    weights: Floats | None = None,
    groups: Ints | None = None,
    margin: float = 0.0,
) -> Floats:
    """Return each unit's score under the model that is chosen without that unit.

    `scores` is models × units (rows or folds, none tested twice), and greater is better. The mean
    of the result is the corrected score of the winner. With a `margin`, the winner is the first
    model within that distance of the best. Models with a score that is not finite never win.
    """
    scores = scores[np.isfinite(scores).all(axis=1)]
    n_models, n_units = scores.shape
    labels = np.arange(n_units) if groups is None else encode_labels("groups", groups)[1]
    n_blocks = min(int(labels.max()) + 1, _MAX_BLOCKS)
    if n_models == 0 or n_blocks < 2:
        return np.full(n_units, np.nan)
    blocks = labels % n_blocks
    weights = np.ones(n_units) if weights is None else weights
    totals = np.array([np.bincount(blocks, weights * own) for own in scores])
    draws = np.random.default_rng(0).integers(n_blocks, size=(_ROUNDS, n_blocks))
    draws += n_blocks * np.arange(_ROUNDS)[:, None]
    counts = np.bincount(draws.ravel(), minlength=draws.size).reshape(draws.shape).astype(float)
    drawn_weights = np.einsum("rb,b->r", counts, np.bincount(blocks, weights))
    with single_blas_thread:
        means = totals @ counts.T / np.where(drawn_weights > 0, drawn_weights, 1.0)
    rounds, left_out = np.nonzero(counts == 0)
    wins = np.bincount(
        first_within(means, margin)[rounds] * n_blocks + left_out, minlength=totals.size
    ).reshape(totals.shape)
    shares = wins / wins.sum(axis=0)
    return (shares[:, blocks] * scores).sum(axis=0)


def _run_starts(cv: Any, X: Any, y: Any, groups: Any) -> list[int]:
    """Return the splits that test a row which has been tested since the last such split."""
    starts, tested = [0], np.zeros(count_rows(X), bool)
    pairs = copy.deepcopy(cv).split(X, y, groups) if hasattr(cv, "split") else cv
    for index, (_, test) in enumerate(pairs):
        if tested[test].any():
            starts.append(index)
            tested[:] = False
        tested[test] = True
    return starts


def disjoint_runs(cv: Any, n_splits: int, X: Any, y: Any, groups: Any) -> list[slice]:
    """Cut scikit-learn's `cv` into runs of splits that share no test rows, such as its repeats.

    Return none if some split would stand alone, since no other could then choose for it.
    """
    if isinstance(cv, _INDEPENDENT):
        return []
    if cv is None or np.isscalar(cv) or type(cv) in _NEVER_OVERLAP:
        starts = [0]
    elif type(cv) in _REPEATED:
        starts = list(range(0, n_splits, n_splits // cv.n_repeats))
    else:
        starts = _run_starts(cv, X, y, groups)
    runs = list(itertools.starmap(slice, itertools.pairwise([*starts, n_splits])))
    return runs if all(run.stop - run.start > 1 for run in runs) else []
