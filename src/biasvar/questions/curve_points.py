"""The points of a curve: training loss, held-out loss and disagreement on shares of the rows."""

import contextlib
from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from biasvar.engine.resampling import Resampler
from biasvar.kernels.arrays import Floats, Ints
from biasvar.questions.fewer_splits import Pair
from biasvar.questions.ring import stratified_ring
from biasvar.questions.trial import Trial, some_rows

_MOST_SCORED_TRAINING_ROWS = 20_000


class Point(NamedTuple):
    """Means over fits on one share of the training rows, with an entry for each model."""

    train: Floats
    validation: Floats
    disagreement: Floats  # 0 above a half, where there is no disjoint second fit.
    n_rows: float


def _point(trial: Trial, fits: list[tuple[Pair, Ints, Floats]], is_paired: bool) -> Point:
    """Each fit comes with its probe's test rows, which lead the rows that it predicted."""

    def mean(values: Floats, rows: Ints) -> Floats:
        weights = trial.data.weights
        return np.average(values, axis=-1, weights=None if weights is None else weights[rows])

    tested = np.concatenate([test for _, test, _ in fits])
    trained = np.concatenate([rows[len(test) :] for (_, rows), test, _ in fits])
    held_out = [fit[:, : len(test)] for _, test, fit in fits]
    own = np.concatenate([fit[:, len(test) :] for _, test, fit in fits], axis=1)
    targets, joined = trial.targets.take(tested, axis=0), np.concatenate(held_out, axis=1)
    validation = mean(trial.loss.of_rows(targets, joined), tested)
    disagreement = np.zeros_like(validation)
    if is_paired:
        partners = np.concatenate([held_out[index ^ 1] for index in range(len(fits))], axis=1)
        disagreement = mean(trial.loss.disagreement(targets, joined, partners), tested)
    train = mean(trial.loss.of_rows(trial.targets.take(trained, axis=0), own), trained)
    sizes = [len(rows) for (rows, _), _, _ in fits]
    return Point(train, validation, disagreement, trial.mean_size(sizes))


def fit_shares(trial: Trial, resampler: Resampler, shares: Sequence[float]) -> dict[float, Point]:
    """Fit nested parts of each probe's training set: two disjoint ones, for shares up to a half."""
    random, sampler = (np.random.default_rng([trial.seed, stream]) for stream in (2, 3))
    runs = [(start, share) for share in shares for start in (0.0, 0.5)[: 1 + (share <= 0.5)]]
    pairs, tests = [], []
    for train, test in trial.probes:
        ring = stratified_ring(trial.data, train, random) if min(shares) < 1 else None
        for start, share in runs:
            rows = ring.run(start, share) if ring and share < 1 else train
            scored = some_rows(rows, _MOST_SCORED_TRAINING_ROWS, sampler)
            pairs.append((rows, np.concatenate([test, scored])))
            tests.append(test)
    fits = list(zip(pairs, tests, trial.predict(resampler, pairs), strict=True))
    owners = [share for _, share in runs] * len(trial.probes)
    return {
        share: _point(trial, list(compress(fits, np.equal(owners, share))), share <= 0.5)
        for share in shares
    }


def fit_feasible_shares(
    trial: Trial, resampler: Resampler, shares: Sequence[float]
) -> dict[float, Point]:
    """Like `fit_shares`, less the smallest ones that fail: 20 neighbours need 20 rows."""
    for first in range(len(shares) - 1):
        with contextlib.suppress(ValueError):
            return fit_shares(trial, resampler, shares[first:])
    return fit_shares(trial, resampler, shares[-1:])
