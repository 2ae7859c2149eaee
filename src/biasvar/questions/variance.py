"""Estimates a model's variance from one data set.

Fits on disjoint rows show the variance exactly, but only at half the size. Larger fits must share
rows, which hides a part of it. So each round fits halves that share no rows, halves that share two
thirds, and three-quarter sets that share two thirds: the halves tell how much the sharing hides.
"""

import itertools
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from biasvar.engine.dataset import Dataset
from biasvar.engine.plans import shuffled_order
from biasvar.engine.resampling import Resampler
from biasvar.kernels.arrays import Floats, Ints
from biasvar.questions.loss_terms import row_products
from biasvar.questions.trial import Trial

# Each fit takes a run of a shuffled ring of the training rows: its start and length, in twelfths.
_HALVES = [(0, 6), (6, 6), (2, 6), (8, 6)]
_THREE_QUARTERS = [(0, 9), (3, 9), (6, 9)]
_DISJOINT_HALVES, _SHARING_HALVES = [(0, 1), (2, 3)], [(0, 2), (1, 3)]
_SHARING_THREE_QUARTERS = [(4, 5), (4, 6), (5, 6)]
_UNSHARED = 1 / 3
_FEWEST_UNITS = 4
_LARGEST_SHARE = 0.99


class Tallies(NamedTuple):
    """Weighted sums over held-out rows. The last axis of each is the round."""

    weight: Floats
    half_loss: Floats
    disjoint: Floats  # Disagreement between halves that share no rows.
    half_sharing: Floats  # The same for halves that share two thirds of their rows.
    large_loss: Floats
    large_sharing: Floats
    same_mistake: Floats  # For the 0-1 loss: disjoint halves give the same wrong label.


class Ring:
    """Training rows in shuffled order, which can be cut without breaking up a group."""

    def __init__(self, data: Dataset, order: Ints) -> None:
        self.data, self.order = data, order
        self.cuts = np.arange(len(order) + 1)
        if data.groups is not None:
            self.cuts = np.flatnonzero(np.diff(data.groups[self.order], prepend=-1, append=-1))
        self.units = len(self.cuts) - 1
        if self.units < _FEWEST_UNITS:
            raise ValueError(
                f"Measuring variance needs at least {_FEWEST_UNITS} "
                f"{'rows' if data.groups is None else 'groups'} in each training set, and one "
                f"has {self.units}."
            )

    def run(self, start: float, length: float) -> Ints:
        """Return the ascending rows of a stretch of the ring, given as shares of the whole."""
        first = round(start * self.units + 1e-6)
        stop = max(first + 1, round((start + length) * self.units + 1e-6))
        wrapped = self.order[: self.cuts[max(stop - self.units, 0)]]
        stretch = self.order[self.cuts[first] : self.cuts[min(stop, self.units)]]
        rows = np.sort(np.concatenate([stretch, wrapped]))
        if self.data.classes is not None and np.ptp(self.data.codes[rows]) == 0:
            counts = np.bincount(self.data.codes)
            raise ValueError(
                f"Class {self.data.classes.tolist()[counts.argmin()]!r}, with {counts.min()} "
                f"row(s), is too rare: a training set of {len(rows)} rows holds only one class."
            )
        return rows


def _chance_order(data: Dataset, rows: Ints, random: np.random.Generator) -> Ints:
    """Shuffle rows. Chance in the classes' shares is variance too, so only rare ones are spread."""
    if data.classes is None or data.groups is not None:
        return shuffled_order(data, rows, random)
    order = random.permutation(rows)
    codes, sixth = data.codes[order], len(rows) / 6
    # Every run holds one of these two stretches whole.
    cores = (codes[int(start * sixth) + 1 : int((start + 2) * sixth)] for start in (1, 4))
    n_classes = np.count_nonzero(np.bincount(codes))
    is_even = all(np.count_nonzero(np.bincount(core)) == n_classes for core in cores)
    return order if is_even else shuffled_order(data, rows, random)


def _tally(trial: Trial, rows: Ints, fits: list[Floats]) -> Floats:
    loss, targets = trial.loss, trial.targets[rows]
    losses = [trial.total(loss.of_rows(targets, fit), rows) for fit in fits]

    def between(pairs: list[tuple[int, int]]) -> Floats:
        each = [loss.disagreement(targets, fits[a], fits[b]) for a, b in pairs]
        return trial.total(np.mean(each, axis=0), rows)

    same_mistake = np.zeros_like(losses[0])
    if loss.name == "zero_one":
        each = [row_products(fits[a] * fits[b], 1 - targets) for a, b in _DISJOINT_HALVES]
        same_mistake = trial.total(np.mean(each, axis=0), rows)
    tallies = Tallies(
        weight=np.full_like(losses[0], trial.data.row_weights[rows].sum()),
        half_loss=np.mean(losses[: len(_HALVES)], axis=0),
        disjoint=between(_DISJOINT_HALVES),
        half_sharing=between(_SHARING_HALVES),
        large_loss=np.mean(losses[len(_HALVES) :], axis=0),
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


def net_variance(error: float, variance_of_being_right: float, same_mistake: float) -> float:
    """Return the error rate less that of the vote over all training sets.

    A row's chance of being got right is taken to follow the beta distribution with the measured
    mean and variance. `same_mistake` is the chance that two wrong fits give the same label.
    """
    between_rows = error * (1 - error) - variance_of_being_right
    if variance_of_being_right <= 0 or not 0 < error < 1:
        return 0.0
    concentration = variance_of_being_right / max(between_rows, 1e-9)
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
        return net_variance(loss, disagreement, same_mistake)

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
        ring = Ring(trial.data, _chance_order(trial.data, train, random))
        pairs += [(ring.run(start / 12, length / 12), test) for start, length in runs]
    fits = iter(trial.predict(resampler, pairs))
    rounds = [_tally(trial, test, list(itertools.islice(fits, len(runs)))) for _, test in probes]
    is_net = trial.loss.name == "zero_one"
    return [
        Spread(Tallies(*own), trial.pool_size, is_net) for own in np.transpose(rounds, (2, 1, 0))
    ]
