"""Estimates a model's variance from one data set.

Fits on disjoint rows show the variance exactly, but only at half the size. Larger fits must share
rows, which hides a part of it. So each round fits halves that share no rows, halves that share two
thirds, and three-quarter sets that share two thirds: the halves tell how much the sharing hides.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from biasvar.engine.resampling import Resampler
from biasvar.kernels.arrays import Floats, Ints
from biasvar.questions.loss_terms import row_dots
from biasvar.questions.ring import chance_ring
from biasvar.questions.trial import Trial

# Each fit takes a run of a shuffled ring of the training rows: its start and length, in twelfths.
_HALVES = [(0, 6), (6, 6), (2, 6), (8, 6)]
_THREE_QUARTERS = [(0, 9), (3, 9), (6, 9)]
_DISJOINT_HALVES, _SHARING_HALVES = [(0, 1), (2, 3)], [(0, 2), (1, 3)]
_SHARING_THREE_QUARTERS = [(4, 5), (4, 6), (5, 6)]
_UNSHARED = 1 / 3
_LARGEST_SHARE = 0.99
_LEAST_SHARE_BETWEEN_ROWS = 2.0  # Over the root of the rows, as the error of that share is.


class Tallies(NamedTuple):
    """Weighted sums over held-out rows. The last axis of each is the round."""

    weight: Floats
    half_loss: Floats
    disjoint: Floats  # Disagreement between halves that share no rows.
    half_sharing: Floats  # The same for halves that share two thirds of their rows.
    large_loss: Floats
    large_sharing: Floats
    same_mistake: Floats  # For the 0-1 loss: disjoint halves give the same wrong label.


def _tallies(trial: Trial, tests: list[Ints], fits: list[Floats]) -> Floats:
    """Return tallies × models × rounds. Each fit has the test rows of one round after another."""
    loss, rows, sizes = trial.loss, np.concatenate(tests), list(map(len, tests))
    targets = trial.targets.take(rows, axis=0)

    def mean_total(each: Iterable[Floats]) -> Floats:
        return np.mean([trial.totals(values, rows, sizes) for values in each], axis=0)

    def between(pairs: list[tuple[int, int]]) -> Floats:
        return mean_total(loss.disagreement(targets, fits[a], fits[b]) for a, b in pairs)

    half_loss = mean_total(loss.of_rows(targets, fit) for fit in fits[: len(_HALVES)])
    same_mistake = np.zeros_like(half_loss)
    if loss.name == "zero_one":
        agreed = (fits[a] * fits[b] for a, b in _DISJOINT_HALVES)
        same_mistake = mean_total(row_dots(labels, 1 - targets) for labels in agreed)
    tallies = Tallies(
        weight=np.broadcast_to(trial.totals(np.ones(len(rows)), rows, sizes), half_loss.shape),
        half_loss=half_loss,
        disjoint=between(_DISJOINT_HALVES),
        half_sharing=between(_SHARING_HALVES),
        large_loss=mean_total(loss.of_rows(targets, fit) for fit in fits[len(_HALVES) :]),
        large_sharing=between(_SHARING_THREE_QUARTERS),
        same_mistake=same_mistake,
    )
    return np.array(tallies)


def ratio(part: Floats | float, whole: Floats | float, otherwise: float = 0.0) -> Floats:
    """Return part / whole, or `otherwise` where the whole is not above 0."""
    out = np.full(np.broadcast(part, whole).shape, otherwise)
    return np.divide(part, whole, out=out, where=np.greater(whole, 0))


def _odds(part: Floats, whole: Floats) -> Floats:
    share = np.minimum(ratio(part, whole), _LARGEST_SHARE)
    return share / (1 - share)


def _share_at(sums: Tallies, size: float) -> Floats:
    """Return variance / loss at a size, given as a share of the training rows.

    For ridge regression, sharing rows scales the odds of this share by the part not shared,
    whatever the size. Unstable models lose less, so the scale is measured on the halves.
    """
    half_odds = _odds(sums.disjoint, sums.half_loss)
    shown = ratio(_odds(sums.half_sharing, sums.half_loss), half_odds, _UNSHARED)
    large_odds = _odds(sums.large_sharing, sums.large_loss) / np.clip(shown, 0.9 * _UNSHARED, 1)
    half, large = half_odds / (1 + half_odds), large_odds / (1 + large_odds)
    steps = np.log(size / 0.75) / np.log(1.5)
    step = ratio(large, half, 1.0)
    # Least squares has the fastest steady fall, in proportion to the rows.
    step = np.clip(step, 1 / 1.5, 1.5) if steps > 0 else np.maximum(step, 1e-9)
    return np.minimum(large * step**steps, _LARGEST_SHARE)


def net_variance(
    error: float, variance_of_being_right: float, same_mistake: float, n_rows: float
) -> float:
    """Return the error rate less that of the vote over all training sets.

    A row's chance of being got right is taken to follow the beta distribution with the measured
    mean and variance. `same_mistake` is the chance that two wrong fits give the same label.
    """
    if variance_of_being_right <= 0 or not 0 < error < 1:
        return 0.0
    # If all rows seemed alike, an error rate just under a half by luck would win every vote.
    least_share = min(_LEAST_SHARE_BETWEEN_ROWS / math.sqrt(n_rows), _LARGEST_SHARE)
    between_rows = max(1 - variance_of_being_right / (error * (1 - error)), least_share)
    concentration = max(1 / between_rows - 1, 1e-12)
    wins_vote = same_mistake / (1 + same_mistake)
    return error - float(betainc((1 - error) * concentration, error * concentration, wins_vote))


class Spread(NamedTuple):
    """How far one model's fits disagree. Sizes are numbers of training rows."""

    tallies: Tallies
    pool_size: float
    is_net: bool

    @property
    def sums(self) -> Tallies:
        return Tallies(*np.sum(self.tallies, axis=-1))

    def from_disagreement(self, loss: float, disagreement: float) -> float:
        """Return the variance, given the loss and the disagreement of independent fits."""
        if not self.is_net:
            return float(min(disagreement, loss))
        both_wrong = self.sums.half_loss - self.sums.disjoint
        same_mistake = float(ratio(self.sums.same_mistake, both_wrong, 1.0))
        return net_variance(loss, disagreement, same_mistake, self.pool_size)

    def variance(self, loss: float, size: float) -> float:
        """Return the variance at a size of half the pool or more, given the loss there."""
        share = float(_share_at(self.sums, size / self.pool_size))
        return self.from_disagreement(loss, loss * share)

    def standard_error(self, loss: float, size: float) -> float:
        """Return the jackknife standard error of `variance` over rounds."""
        rounds = np.array(self.tallies)
        without = Tallies(*(rounds.sum(axis=1, keepdims=True) - rounds))
        shares = _share_at(without, size / self.pool_size)
        variances = [self.from_disagreement(loss, loss * share) for share in shares]
        return float(np.std(variances) * np.sqrt(len(variances) - 1))


def measure_spread(trial: Trial, resampler: Resampler) -> list[Spread]:
    """Make the extra fits inside the training sets, and return each model's spread."""
    random, runs = np.random.default_rng([trial.seed, 1]), _HALVES + _THREE_QUARTERS
    # Every probe gets as many rounds, so that losses at different sizes can be compared.
    probes = trial.probes * -(-trial.rounds // len(trial.probes))
    pairs = []
    for train, test in probes:
        ring = chance_ring(trial.data, train, random)
        pairs += [(ring.run(start / 12, length / 12), test) for start, length in runs]
    each = trial.predict(resampler, pairs)
    fits = [np.concatenate(each[run :: len(runs)], axis=1) for run in range(len(runs))]
    tallies = _tallies(trial, [test for _, test in probes], fits)
    is_net = trial.loss.name == "zero_one"
    return [Spread(Tallies(*own), trial.pool_size, is_net) for own in tallies.swapaxes(0, 1)]
