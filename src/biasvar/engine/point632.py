"""The .632+ bootstrap (Efron and Tibshirani): a blend of the training and out-of-bag scores."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from biasvar.engine import plans
from biasvar.engine.dataset import Dataset
from biasvar.engine.held_out import HeldOut
from biasvar.engine.intervals import Estimate
from biasvar.engine.learner import Predictions
from biasvar.engine.scorecard import Scorecard
from biasvar.kernels.arrays import Floats, frozen

_IN_BAG = 0.632
# Large data needs fewer rounds and fewer mismatched pairs, since each already averages many rows.
_ROW_BUDGET, _PAIR_BUDGET = 10**6, 250_000
_MIN_ROUNDS, _MAX_ROUNDS = 25, 200


def bootstrap_plan(data: Dataset, seed: int) -> plans.Plan:
    rounds = min(max(_ROW_BUDGET // data.n_rows, _MIN_ROUNDS), _MAX_ROUNDS)
    return plans.bootstrap(data, rounds, seed)


def training_plan(data: Dataset) -> plans.Plan:
    """Train and test on every row."""
    rows = np.arange(data.n_rows)
    return plans.listed([(rows, rows)], data.n_rows)


def _no_information_scores(card: Scorecard, fitted: Predictions) -> Floats:
    """Score targets against the predictions of other rows: all pairs, if there are few enough."""
    data, n_rows = card.data, card.data.n_rows
    order = np.random.default_rng(0).permutation(n_rows)
    n_shifts = min(max(_PAIR_BUDGET // n_rows, 1), n_rows)
    rows = np.tile(np.arange(n_rows), n_shifts)
    partners = sliding_window_view(np.tile(order, 2), n_rows)[
        n_rows : n_rows - n_shifts : -1
    ].ravel()
    mismatched = {name: fitted[name].take(partners, axis=0) for name in card.responses}
    if data.weights is None:
        return card.pooled_scores(rows, mismatched)
    weights = frozen(data.weights[rows] * data.weights[partners])
    pairs = replace(data, targets=frozen(data.targets[rows]), weights=weights)
    return replace(card, data=pairs).pooled_scores(np.arange(len(rows)), mismatched)


def blend(training: float, out_of_bag: float, no_information: float) -> float:
    """Return the .632+ loss. The more a model overfits, the more the out-of-bag loss counts."""
    capped = min(out_of_bag, no_information)
    overfit = (capped - training) / (no_information - training) if capped > training else 0.0
    extra = (1 - _IN_BAG) * _IN_BAG * overfit / (1 - (1 - _IN_BAG) * overfit)
    return (1 - _IN_BAG) * training + _IN_BAG * out_of_bag + extra * (capped - training)


def blended_estimates(
    card: Scorecard, held: HeldOut, out_of_bag: Predictions, fitted: Predictions
) -> Sequence[Estimate]:
    """Return each metric's .632+ score, given the predictions of a fit to every row.

    The blend flatters a model that memorises its rows, by an amount that more rows do not shrink.
    So the out-of-bag score is kept as a second reading, which the interval covers too.
    """
    # Each row counts the same, however many rounds left it out.
    weights = frozen(card.data.row_weights / np.maximum(held.times_tested, 1))
    held = replace(held, weights=frozen(weights[held.rows]))
    scores = zip(
        card.metrics,
        card.with_weights(weights).estimates(held, out_of_bag),
        card.pooled_scores(np.arange(held.n_rows), fitted).tolist(),
        _no_information_scores(card, fitted).tolist(),
        strict=True,
    )
    estimates = []
    for metric, estimate, training, chance in scores:
        sign = -1.0 if metric.greater_is_better else 1.0
        value = sign * blend(sign * training, sign * estimate.value, sign * chance)
        doubt = estimate.value - value if math.isfinite(value) else 0.0
        estimates.append(replace(estimate, value=value, doubt=doubt))
    return estimates
