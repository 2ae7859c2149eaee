"""Fits the references on each split. Everything that they learn comes from its training rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from biasvar.engine.dataset import numeric_matrix
from biasvar.estimators.boosting import (
    HistGradientBoostingClassifier,
    HistGradientBoostingRegressor,
)
from biasvar.estimators.encoding import FoldEncoder, TableLayout
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.threads import single_blas_thread
from biasvar.questions.fewer_splits import Pair
from biasvar.questions.front import Steps, through_front
from biasvar.questions.loss_terms import SplitLoss
from biasvar.questions.references.smoothers import predict_by_kernel, ridge_slopes
from biasvar.questions.references.terms import predict_by_terms
from biasvar.questions.trial import Trial, some_rows

_BOOSTING_ROUNDS = (20, 60, 150)
NAMES = (
    "mean",
    "ridge",
    "selected terms",
    "Gaussian process",
    *["boosting"] * len(_BOOSTING_ROUNDS),
)

LEAST_SQUARES, _BOOSTED = slice(1, 4), slice(4, None)

_MOST_BOOSTED_ROWS = 100_000
_MOST_SOLVED_ROWS = 20_000
_MOST_RIDGE_COLUMNS = 500
_MOST_CURVED_COLUMNS = 100
# With fewer rows for each column, ridge's own prediction is too overfitted to serve as a column.
_ROWS_PER_INDEXED_COLUMN = 8


class ReferenceFits(NamedTuple):
    """References × held-out rows, split after split, × columns."""

    held_out: Floats
    seen: Floats  # From a fit that trained on the row, if the next split did; else as `held_out`.


def _table_view(trial: Trial, front: Steps) -> Callable[[Pair], Any] | None:
    """Return what turns a split into numbers: its training rows, then its test rows."""
    X, matrix, steps = trial.data.X, trial.data.matrix, []
    if matrix is None and len(getattr(X, "shape", ())) == 2:
        layout = TableLayout.of(X)
        matrix, steps = layout.encode(X), layout.fold_steps()
    elif matrix is None:  # Documents, say, which only the model's own first steps can read.
        return (lambda rows: numeric_matrix(through_front(front, trial, rows))) if front else None
    elif not sparse.issparse(matrix):
        gapped = tuple(np.flatnonzero(np.isnan(matrix.sum(axis=0))).tolist())
        steps = [FoldEncoder(gapped)] if gapped else []

    def view(rows: Pair) -> Any:
        table = matrix[np.concatenate(rows)].astype(np.float64, copy=False)
        for step in steps:
            table = step.fit(table[: len(rows[0])]).transform(table)
        return table

    return view


def _strongest_columns(table: Any, targets: Floats, weights: Floats, most: int) -> Ints:
    """Return the columns that are most correlated with centred targets, in their own order."""
    if table.shape[1] <= most:
        return np.arange(table.shape[1])
    squares = table.multiply(table) if sparse.issparse(table) else table**2
    spread = squares.T @ weights - (table.T @ weights) ** 2 / weights.sum()
    strength = np.square(table.T @ (targets * weights[:, None])).sum(axis=1)
    return np.sort(np.argsort(-strength / np.where(spread > 0, spread, np.inf))[:most])


def _standardised(table: Floats, weights: Floats) -> Floats:
    """Centre and scale by the leading rows, which have these weights. Drop constant columns."""
    table = np.nan_to_num(table - table[0], copy=False, posinf=0.0, neginf=0.0)
    shares = weights / weights.sum()
    table -= shares @ table[: len(shares)]
    spread = np.sqrt(shares @ table[: len(shares)] ** 2)
    return table[:, spread > 0] / spread[spread > 0]


def tree_sizes(n_rows: int) -> dict[str, int]:
    """Return the settings of boosted trees that suit this many training rows."""
    return {
        "max_leaf_nodes": int(np.clip(np.sqrt(n_rows) / 4, 4, 31)),
        "min_samples_leaf": int(np.clip(n_rows // 40, 4, 20)),
    }


def _boosters(loss: SplitLoss, n_rows: int) -> list[Any]:
    kind = HistGradientBoostingClassifier if loss.n_classes else HistGradientBoostingRegressor
    settings: dict[str, Any] = {
        **tree_sizes(n_rows),
        "l2_regularization": 1.0,
        "max_bins": 63 if n_rows < 2000 else 255,
        "early_stopping": False,
    }
    return [kind(max_iter=rounds, **settings) for rounds in _BOOSTING_ROUNDS]


@single_blas_thread
def _fit_split(trial: Trial, table: Any, rows: Pair) -> Floats:
    """Return references × test rows × columns."""
    n_train, solved = len(rows[0]), rows[0][:_MOST_SOLVED_ROWS]
    weights = trial.data.row_weights[solved] / trial.data.row_weights[solved].mean()
    mean = np.average(trial.targets[solved], axis=0, weights=weights)
    fits = np.tile(mean, (len(NAMES), len(rows[1]), 1))
    # Classes sum to 1, so one direction of their targets is empty. It is left out.
    centred = trial.targets[solved] - mean
    variances, directions = np.linalg.eigh((centred.T * weights) @ centred / len(solved))
    directions = directions[:, variances > 1e-12 * variances.max()]
    if table is None or not directions.size or not np.ptp(centred, axis=0).any():
        return fits
    scale, n = np.sqrt(variances.sum() / directions.shape[1]), len(solved)
    targets = centred @ directions / scale
    table = table[:, _strongest_columns(table[:n], targets, weights, _MOST_RIDGE_COLUMNS)]
    table = _standardised(table.toarray() if sparse.issparse(table) else table, weights)
    if not table.size:
        return fits
    index = table @ ridge_slopes(table[:n], targets, weights)
    has_index = 1 < table.shape[1] <= n / _ROWS_PER_INDEXED_COLUMN
    table = table[:, _strongest_columns(table[:n], targets, weights, _MOST_CURVED_COLUMNS)]
    if has_index:  # A curve along ridge's direction is then as easy to learn as along a column.
        table = np.hstack([table, _standardised(index, weights)])
    terms, useful = predict_by_terms(table[:n], targets, weights, table[n_train:])
    kernel = predict_by_kernel(table[:n], targets, weights, table[n_train:], useful)
    fits[LEAST_SQUARES] += np.array([index[n_train:], terms, kernel]) @ directions.T * scale
    fits[_BOOSTED] = _boosted(trial, table, rows)
    return fits


def _boosted(trial: Trial, table: Floats, rows: Pair) -> Floats:
    boosters, data = _boosters(trial.loss, len(rows[0])), trial.data
    if data.weights is not None:  # Their penalty assumes training weights of mean 1.
        weights = frozen(data.weights / data.weights[rows[0]].mean())
        trial = replace(trial, data=replace(data, weights=weights))
    if trial.loss.n_classes or trial.targets.shape[1] == 1:
        return trial.predict_after(boosters, rows, table)
    outputs = (trial.of_output(output) for output in range(trial.targets.shape[1]))
    return np.concatenate([one.predict_after(boosters, rows, table) for one in outputs], axis=-1)


def fit_references(trial: Trial, front: Steps) -> ReferenceFits | None:
    """Return the references' predictions, or None if X cannot be turned into a table."""
    view = _table_view(trial, front)
    if view is None:
        return None
    trial = replace(trial, loss=replace(trial.loss, name="squared"))
    random = np.random.default_rng([trial.seed, 4])
    pairs, held_out, seen = list(trial.plan.pairs()), [], []
    for index, (train, test) in enumerate(pairs):
        train = random.permutation(some_rows(train, _MOST_BOOSTED_ROWS, random))
        earlier = pairs[index - 1][1]
        was_seen = np.isin(earlier, train[:_MOST_SOLVED_ROWS], kind="table")
        rows = train, np.concatenate([test, earlier[was_seen]])
        fits = _fit_split(trial, view(rows), rows)
        held_out.append(fits[:, : len(test)])
        seen.append((was_seen, fits[:, len(test) :]))
    filled = [fits.copy() for fits in held_out]
    for index, (was_seen, fits) in enumerate(seen):
        filled[index - 1][:, was_seen] = fits
    return ReferenceFits(np.concatenate(held_out, axis=1), np.concatenate(filled, axis=1))
