"""Predictions of linear models on rows as they are stored, in one pass over X.

Each block of rows gets its scores, is checked for values that are not finite, and is turned into
labels or probabilities while it is in the cache. For fits about a centre, see `linear`.
"""

from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.compiling import helper, inlined, kernel, uncounted
from biasvar.kernels.design import Design, as_design
from biasvar.kernels.lanes import padded
from biasvar.kernels.losses import log_loss_terms, softmax_numerators
from biasvar.kernels.native import dot_rows
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.row_products import combine_rows, multiply_rows
from biasvar.kernels.rows import RowSets, rows_of
from biasvar.kernels.table import BLOCK_ROWS, Table, as_table, pack_rows
from biasvar.kernels.threads import run

# What is made of the scores. ONE_AGAINST_REST is for scores that are each class's own log odds.
SCORES, LABELS, PROBABILITIES, ONE_AGAINST_REST = range(4)
# How X is read: in place by rows or by columns, or as packed copies that BLAS multiplies.
_BY_ROW, _BY_COLUMN, _PACKED = range(3)

_MIN_PACKED_SCORES = 24
# Values of X in a block that is read once for every two scores.
_CACHED_VALUES = 2**14
_COLUMN_BLOCK_ROWS = 1024
_TASK_SECONDS, _MAX_TASKS = 1e-4, 32
_NO_DOUBLES, _NO_SINGLES = (Design(frozen([], kind), None, None, 0) for kind in ("f8", "f4"))


class _Source(NamedTuple):
    layout: int
    stored: Design  # Of the transpose, if X is read by column.
    singles: Any  # The same for float32, so that one kernel reads both types. None for CSR.
    table: Table
    block_rows: int


@inlined
def _start_from(levels: Floats, count: int, scores: Floats) -> None:
    for k in range(len(levels)):
        for i in range(padded(count)):
            scores[k, i] = levels[k]


@uncounted
def _add_products(
    layout: int,
    X: Any,
    columns: Any,
    first: int,
    count: int,
    numbers: Ints,
    coefs: Floats,
    scores: Floats,
) -> None:
    """Add the products of `count` rows from `first` on, unless X is None or has no values."""
    if X is not None and len(X.values):
        if layout == _BY_ROW:
            multiply_rows(X, columns, numbers[:count], coefs, scores)
        elif columns is None:
            later = Design(X.values[first:], None, None, X.width)
            combine_rows(later, None, numbers, coefs, count, scores)


@uncounted
def _write_labels(scores: Floats, winners: Floats, labels: Ints, out: Ints) -> None:
    """Write the label of each row's first top score, or of the sign of its only one."""
    tops, n_scores = scores[0], len(scores)
    for i in range(len(out)):
        winners[i] = n_scores == 1 and tops[i] > 0.0
    for k in range(1, n_scores):
        own = scores[k]
        for i in range(len(out)):
            # Arithmetic, because a store on a condition is slow on some processors.
            winners[i] = max(winners[i], float(k) * (own[i] > tops[i]))
            tops[i] = max(tops[i], own[i])
    for i in range(len(out)):
        out[i] = labels[np.uint32(winners[i])]


@uncounted
def _find_chances(kind: int, scores: Floats, count: int, chances: Floats) -> None:
    """Write classes × rows. `chances` has a spare row."""
    if len(scores) == 1:
        for i in range(count):
            chances[0, i] = -log_loss_terms(1.0, scores[0, i])[1]
            chances[1, i] = log_loss_terms(0.0, scores[0, i])[1]
        return
    for k in range(len(scores) if kind == ONE_AGAINST_REST else 0):
        for i in range(count):
            scores[k, i] = -log_loss_terms(1.0, scores[k, i])[0]
    sums = chances[len(scores)]
    softmax_numerators(scores, count, sums, chances)
    for k in range(len(scores)):
        for i in range(count):
            sums[i] = chances[k, i] + (sums[i] if k else 0.0)
    for k in range(len(scores)):
        for i in range(count):
            chances[k, i] /= sums[i]


@inlined
def _copy_out(block: Floats, count: int, out: Floats, first: int) -> None:
    for k in range(len(out)):
        target = out[k, first:]
        for i in range(count):
            target[i] = block[k, i]


@helper
def _predict_part(
    task: int,
    X: _Source,
    coefs: Floats,
    levels: Floats,
    chance_kind: Any,
    labels: Any,
    out: Any,
    checks: Floats,
) -> None:
    n, p, n_scores = X.table.n_rows, X.table.n_columns, len(coefs)
    start, stop = task * n // len(checks), (task + 1) * n // len(checks)
    step = max(min(X.block_rows, stop - start), 1)
    work = np.empty((2 * n_scores + 1, padded(step)))
    scores, chances = work[:n_scores], work[n_scores:]
    numbers = np.empty(p if X.layout == _BY_COLUMN else step, np.int64)
    block = np.zeros((step + 1 if X.layout == _PACKED else 0, p))  # The last row is no shift.
    check = 0.0
    for first in range(start, stop, step):
        count = min(step, stop - first)
        _start_from(levels, count, scores)
        lowest = 0 if X.layout == _BY_COLUMN else first
        for i in range(len(numbers)):
            numbers[i] = lowest + i
        if X.layout == _PACKED:
            pack_rows(X.table, numbers[:count], block[step], block)
            dot_rows(coefs, block[:count], 1.0, scores, scores.shape[1])
        else:
            _add_products(
                X.layout, X.stored, X.stored.columns, first, count, numbers, coefs, scores
            )
            _add_products(X.layout, X.singles, None, first, count, numbers, coefs, scores)
        for i in range(count):
            check += scores[0, i]  # Any value of X that is not finite shows here, even times 0.
        if labels is not None:
            _write_labels(scores, chances[0], labels, out[0, first : first + count])
        if chance_kind is not None:
            _find_chances(chance_kind, scores, count, chances)
        if labels is None:
            _copy_out(scores if chance_kind is None else chances, count, out, first)
    checks[task] = check


@kernel
def _predict(
    team: Team,
    X: _Source,
    coefs: Floats,
    levels: Floats,
    chance_kind: Any,
    labels: Any,
    out: Any,
    n_tasks: int,
) -> bool:
    checks, total = np.zeros(n_tasks), 0.0
    for_each(team, _predict_part, n_tasks, (X, coefs, levels, chance_kind, labels, out, checks))
    for check in checks:
        total += check
    return bool(np.isfinite(total))


def _unread(X: Any) -> Table:
    """Return a table that has only a shape, since finding addresses takes time."""
    return Table(0, int(X.shape[0]), int(X.shape[1]), 0, 0, 0, 0, 0, 0)


def _source(X: Any, n_scores: int) -> _Source:
    if not isinstance(X, np.ndarray):
        return _Source(_BY_ROW, as_design(X), None, _unread(X), BLOCK_ROWS)
    (n, p), flags = X.shape, X.flags
    if n_scores >= _MIN_PACKED_SCORES or not flags.forc:
        layout, values, width = _PACKED, X[:0], p
        block_rows = min(max(_CACHED_VALUES * n_scores // p, 8), BLOCK_ROWS)
    elif flags.f_contiguous:
        layout, values, width, block_rows = _BY_COLUMN, X.T, n, _COLUMN_BLOCK_ROWS
    else:
        layout, values, width = _BY_ROW, X, p
        block_rows = min(padded(_CACHED_VALUES // p + 1), BLOCK_ROWS)
    own = Design(frozen(values, X.dtype).reshape(-1), None, None, width)
    designs = (own, _NO_SINGLES) if X.itemsize == 8 else (_NO_DOUBLES, own)
    return _Source(layout, *designs, as_table(X) if layout == _PACKED else _unread(X), block_rows)


def _seconds(n_rows: int, values_per_row: float, n_scores: int) -> float:
    return n_rows * (values_per_row + 4.0) * (n_scores + 4.0) * 6e-11


def predict_rows(
    X: Any, coefs: Floats, levels: Floats, kind: int = SCORES, labels: Ints | None = None
) -> tuple[np.ndarray, bool]:
    """Return rows × outputs, made from `X @ coefs.T + levels`, and False if X may not be finite.

    X is a float array of any layout, or CSR. Pass `labels` if and only if the kind is LABELS.
    """
    (n, p), n_scores = X.shape, len(coefs)
    seconds = _seconds(n, p if isinstance(X, np.ndarray) else 3 * X.nnz / n, n_scores)
    n_tasks = min(1 + int(seconds / _TASK_SECONDS), _MAX_TASKS, 2 + n // BLOCK_ROWS)
    n_tasks = max(n_tasks - n_tasks % 2, 1)
    if kind == LABELS:
        out = np.empty((1, n), np.int64)
    else:
        out = np.empty((n_scores if kind == SCORES else max(n_scores, 2), n))
    source = _source(X, n_scores)
    chance_kind = None if kind in (SCORES, LABELS) else kind  # None spares compiling that code.
    arguments = source, frozen(coefs), frozen(levels), chance_kind, labels, out, n_tasks
    return out.T, run(_predict, *arguments, seconds=seconds, uses_blas=source.layout == _PACKED)


def linear_predictions(X: Any, coefs: Floats, intercepts: Any) -> Floats:
    """Return `X @ coefs.T + intercepts` in float64, for a float array of any layout or CSR."""
    return predict_rows(X, coefs, np.zeros(len(coefs)) + intercepts)[0]


@helper
def _score_set(
    index: int, X: Design, sets: RowSets, coefs: Floats, levels: Floats, out: Floats
) -> None:
    rows, scores = rows_of(sets, index), np.empty((len(out), BLOCK_ROWS))
    for first in range(0, len(rows), BLOCK_ROWS):
        block = rows[first : first + BLOCK_ROWS]
        _start_from(levels[index], len(block), scores)
        multiply_rows(X, X.columns, block, coefs[index], scores)
        _copy_out(scores, len(block), out, sets.offsets[index] + first)


@kernel
def _raw_scores(
    team: Team, X: Design, sets: RowSets, coefs: Floats, levels: Floats, out: Floats
) -> None:
    for_each(team, _score_set, len(sets.starts), (X, sets, coefs, levels, out))


def raw_scores(X: Design, sets: RowSets, coefs: Floats, levels: Floats) -> Floats:
    """Return models × rows (set after set) × scores.

    `coefs` is sets × models × scores × columns, and `levels` lacks the last axis.
    """
    count, n_models, n_scores = levels.shape
    out = np.empty((n_models * n_scores, sets.offsets[-1]))
    per_row = X.width if X.starts is None else 3 * len(X.values) / len(X.starts)
    fits = frozen(coefs.reshape(count, len(out), -1)), frozen(levels.reshape(count, -1))
    seconds = _seconds(out.shape[1], per_row, len(out))
    run(_raw_scores, X, sets, *fits, out, seconds=seconds, uses_blas=False)
    return out.reshape(n_models, n_scores, -1).swapaxes(1, 2)
