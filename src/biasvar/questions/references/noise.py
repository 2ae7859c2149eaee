"""Estimates the noise from the best mixture of the references."""

from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, special

from biasvar._lazy import cached_property
from biasvar.kernels.arrays import Floats
from biasvar.kernels.threads import single_blas_thread
from biasvar.questions.front import split_front
from biasvar.questions.loss_terms import SplitLoss, row_dots
from biasvar.questions.references.fits import LEAST_SQUARES, NAMES, ReferenceFits, fit_references
from biasvar.questions.trial import Trial


class Noise(NamedTuple):
    """Two views of the noise, as one value for each held-out row."""

    mixture: Floats  # The best mixture's loss, which counts that mixture's own error as noise.
    corrected: Floats  # The same, less what the mixture's fit to its training rows shows of that.


def _linked(fits: Floats, targets: Floats, weights: Floats) -> Floats:
    """Pass class scores (held out, then seen) through the softmax that suits the held-out ones."""
    scores = fits - np.average(fits[0], axis=0, weights=weights)
    log_shares = np.log(np.average(targets, axis=0, weights=weights) + 1e-9)

    def surprise(settings: Floats) -> tuple[float, Floats]:
        logs = special.log_softmax(settings[0] * scores[0] + settings[1:] + log_shares, axis=1)
        excess = (np.exp(logs) - targets) * weights[:, None]
        # A weak penalty keeps the settings finite when the classes can be separated.
        value = float(1e-3 * settings @ settings - weights @ row_dots(targets, logs))
        return value, 2e-3 * settings + np.append(np.vdot(excess, scores[0]), excess.sum(axis=0))

    start = np.append(3.0, np.zeros(len(log_shares)))
    bounds = [(0, None)] + [(None, None)] * len(log_shares)
    best = optimize.minimize(surprise, start, jac=True, bounds=bounds, tol=1e-5).x
    return special.softmax(best[0] * scores + best[1:] + log_shares, axis=-1)


def _as_probabilities(scores: Floats) -> Floats:
    scores = np.maximum(scores, 1e-4)
    return scores / scores.sum(axis=-1, keepdims=True)


def _mixing_weights(fits: Floats, targets: Floats, weights: Floats) -> Floats:
    """Return the weights, from 0 up and summing to 1, that give the least squared error."""
    errors = ((fits - targets) * np.sqrt(weights)[:, None]).reshape(len(fits), -1)
    gram = errors @ errors.T
    if not gram.diagonal().all():
        return np.eye(len(fits))[gram.diagonal().argmin()]
    sizes = np.sqrt(gram.diagonal() / gram.diagonal().min())
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes) / gram.diagonal().min())
    system = np.vstack([(vectors * np.sqrt(np.maximum(values, 1e-12))).T, 1 / sizes])
    amounts = optimize.nnls(system, np.eye(len(system))[-1], maxiter=1000)[0] / sizes
    return amounts / amounts.sum()


class Panel:
    """The references' predictions for some held-out rows."""

    @single_blas_thread
    def __init__(
        self, fits: ReferenceFits, loss: SplitLoss, targets: Floats, weights: Floats
    ) -> None:
        self.loss, self.targets, self.weights = loss, targets, weights / weights.mean()
        both = np.stack(fits, axis=1)
        if loss.n_classes:
            linked = [_linked(own, targets, self.weights) for own in both[LEAST_SQUARES]]
            both = _as_probabilities(np.concatenate([both, linked]))
        self.held_out, self.seen = both[:, 0], both[:, 1]

    def _losses(self, predictions: Floats) -> Floats:
        if self.loss.name == "zero_one":
            predictions = self.loss.one_hot(predictions.argmax(axis=-1))
        return self.loss.of_rows(self.targets, predictions)

    def scores(self) -> dict[str, float]:
        """Return the held-out loss of each kind of reference, at its best setting.

        The softmax is fitted to held-out rows, so it is part of the mixture and of no reference.
        """
        losses = np.average(self._losses(self.held_out[: len(NAMES)]), axis=1, weights=self.weights)
        return {name: float(losses[np.equal(NAMES, name)].min()) for name in NAMES}

    @single_blas_thread
    def noise(self, own: Floats) -> Noise:
        """Return the noise, with the diagnosed model's `own` predictions in the mixture.

        If a prediction is the posterior mean, its held-out error times its error on the same row
        once trained on has the noise as its expectation. That ratio corrects the mixture's loss.
        """
        amounts = _mixing_weights(self.held_out, self.targets, self.weights)
        unseen, seen = (
            np.tensordot(amounts, fits, 1) - self.targets for fits in (self.held_out, self.seen)
        )
        whole = self.weights @ row_dots(unseen, unseen)
        kept = np.clip(self.weights @ row_dots(unseen, seen) / whole, 0, 1) if whole else 1.0
        members = np.concatenate([self.held_out, own[None]])
        amounts = _mixing_weights(members, self.targets, self.weights)
        losses = self._losses(np.tensordot(amounts, members, 1))
        # An error rate moves with the square root of a squared error, or slower.
        return Noise(losses, losses * (kept if self.loss.name == "squared" else np.sqrt(kept)))


class References:
    """Fits the references on a trial's first splits when first needed, for any number of models."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    @cached_property
    def _short(self) -> Trial:
        return self.trial.shortened()

    @cached_property
    def _on_table(self) -> ReferenceFits | None:
        return fit_references(self._short, [])

    def panel(self, model: Any, loss: SplitLoss) -> Panel | None:
        """Return None if X is no table, and the model has no first steps that make it one."""
        short = self._short
        fits = self._on_table or fit_references(short, split_front(model)[0])
        if fits is None:
            return None
        rows = np.concatenate([test for _, test in short.plan.pairs()])
        return Panel(fits, loss, short.targets[rows], short.data.row_weights[rows])
