"""Metrics for predicted numbers."""

import math
from typing import Any, NamedTuple

import numpy as np

from biasvar.inputs import as_array, check_choice, check_finite, check_weights
from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.scores.errors import mean_plain_errors
from biasvar.kernels.scores.scope import block_scope, count_blocks
from biasvar.kernels.table import NO_WEIGHTS
from biasvar.metrics import families
from biasvar.metrics.arguments import as_rows, value_pair, warn_undefined

# The kernel is compiled for each of these when it meets it, which saves a converted copy.
_READ_AS_GIVEN = frozenset(map(np.dtype, (np.float64, np.float32, np.int64)))


class _Errors(NamedTuple):
    """Weighted means, one for each output."""

    squared: Floats
    absolute: Floats
    variance: Floats  # Of the target, if asked for.
    n_rows: int


def _plain_errors(truth: Any, guess: Any, weights: Any, with_variance: bool) -> _Errors | None:
    """Return None unless these are vectors of sound numbers, which one pass can sum."""
    vectors = [truth, guess] if weights is None else [truth, guess, weights]
    for each in vectors:
        is_vector = type(each) is np.ndarray and each.shape == truth.shape[:1]
        if not (is_vector and each.dtype in _READ_AS_GIVEN):
            return None
    arguments = (
        frozen(truth, truth.dtype),
        frozen(guess, guess.dtype),
        NO_WEIGHTS if weights is None else frozen(weights),
        np.empty((count_blocks(len(truth)), 5)),
    )
    squared, absolute, variance = families.launch(
        mean_plain_errors, *arguments, steps=len(truth) * len(vectors) / 6
    )
    if not math.isfinite(squared + (variance if with_variance else 0.0)):
        return None
    return _Errors(np.array([squared]), np.array([absolute]), np.array([variance]), len(truth))


def _errors(y_true: Any, y_pred: Any, sample_weight: Any, with_variance: bool = False) -> _Errors:
    truth, guess = as_rows("y_true", y_true), as_rows("y_pred", y_pred)
    if getattr(sample_weight, "shape", ()):
        sample_weight = as_array("sample_weight", sample_weight)
    errors = _plain_errors(truth, guess, sample_weight, with_variance)
    return errors or _any_errors(truth, guess, sample_weight, with_variance)


def _mean_errors(y_true: Any, y_pred: Any, sample_weight: Any, multioutput: Any) -> _Errors:
    """Like `_errors`. Outputs that are only to be averaged are read as one vector."""
    truth, guess = as_rows("y_true", y_true), as_rows("y_pred", y_pred)
    is_pooled = isinstance(multioutput, str) and multioutput == "uniform_average"
    is_table = type(truth) is type(guess) is np.ndarray and truth.shape == guess.shape
    if is_pooled and is_table and truth.ndim == 2 and sample_weight is None:
        order: Any = "F" if truth.flags.f_contiguous else "C"
        if errors := _plain_errors(truth.ravel(order), guess.ravel(order), None, False):
            return errors
    return _errors(truth, guess, sample_weight)


@np.errstate(all="ignore")
def _any_errors(y_true: Any, y_pred: Any, sample_weight: Any, with_variance: bool) -> _Errors:
    truth, guess = value_pair(y_true, y_pred)
    weights = check_weights(sample_weight, len(truth), "y_true")
    scope = block_scope(len(truth), weights)
    sums = families.error_sums(scope, truth, guess[None], with_spreads=with_variance)
    if not np.isfinite(sums.sizes.sum()) or (weights is not None and not weights.all()):
        check_finite("y_true", truth.squeeze(1) if truth.shape[1] == 1 else truth)
        check_finite("y_pred", guess.squeeze(1) if truth.shape[1] == 1 else guess)
    total, used = sums.totals.sum(), sums.totals > 0
    variance = np.empty(0)
    if with_variance:
        shares, gaps = sums.totals[used, None] / total, sums.means[used] - sums.means[used][0]
        between = shares * (gaps - (shares * gaps).sum(axis=0)) ** 2
        variance = sums.spreads[used].sum(axis=0) / total + between.sum(axis=0)
    squared, absolute = (each[0].sum(axis=0) / total for each in (sums.squares, sums.sizes))
    return _Errors(squared, absolute, variance, len(truth))


def _combine(values: Floats, multioutput: Any) -> Any:
    if multioutput is None or isinstance(multioutput, str):
        if multioutput in ("uniform_average", None):
            return sum(values.tolist()) / len(values)
        check_choice("multioutput", multioutput, ["raw_values", "uniform_average", None])
        return values
    shares = np.asarray(multioutput, np.float64)
    if shares.shape != values.shape or not np.isfinite(shares.sum()) or shares.sum() == 0:
        raise ValueError(f"multioutput must hold a weight for each of {len(values)} output(s).")
    return float(np.average(values, weights=shares))


def mean_squared_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: Any = "uniform_average"
) -> Any:
    """Return the weighted mean of (y_true − y_pred)².

    Both are vectors, or rows × outputs. `multioutput` is "uniform_average", "raw_values" for one
    value per output, or a weight for each output.
    """
    return _combine(_mean_errors(y_true, y_pred, sample_weight, multioutput).squared, multioutput)


def root_mean_squared_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: Any = "uniform_average"
) -> Any:
    """Return the root of `mean_squared_error`, taken for each output before they are averaged."""
    return _combine(np.sqrt(_errors(y_true, y_pred, sample_weight).squared), multioutput)


def mean_absolute_error(
    y_true: Any, y_pred: Any, *, sample_weight: Any = None, multioutput: Any = "uniform_average"
) -> Any:
    """Return the weighted mean of |y_true − y_pred|. Parameters are as in `mean_squared_error`."""
    return _combine(_mean_errors(y_true, y_pred, sample_weight, multioutput).absolute, multioutput)


def r2_score(
    y_true: Any,
    y_pred: Any,
    *,
    sample_weight: Any = None,
    multioutput: Any = "uniform_average",
    force_finite: bool = True,
) -> Any:
    """Return 1 − mean squared error / variance of y_true.

    A constant target scores 1 if predicted exactly and otherwise 0; without `force_finite`, NaN
    and −∞. `multioutput` is as in `mean_squared_error`, or "variance_weighted".
    """
    squared, _, variance, n_rows = _errors(y_true, y_pred, sample_weight, with_variance=True)
    if n_rows < 2:
        warn_undefined("R² is not defined for fewer than two rows.")
        return np.nan
    if isinstance(multioutput, str) and multioutput == "variance_weighted":
        multioutput = variance if variance.any() else None
    with np.errstate(all="ignore"):
        scores = families.explained(squared, variance) if force_finite else 1 - squared / variance
        return _combine(scores, multioutput)
