"""Measures each remedy's gain on the folds that scored the model itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from biasvar.engine.dataset import take_rows
from biasvar.engine.held_out import HeldOut
from biasvar.engine.intervals import mean_estimate
from biasvar.engine.refit import fit_rows
from biasvar.engine.selection import scores_of_choice
from biasvar.kernels.arrays import Floats
from biasvar.questions.front import Steps, behind, split_front, through_front
from biasvar.questions.remedies.candidates import Candidate, Candidates
from biasvar.questions.trial import Scored, Trial

# A smaller gain, as a share of the loss, is not worth a change.
_LEAST_GAIN = 0.01
_SAMPLED_ROWS = 2000
_WILDER = 1.5
# What a model raises when it cannot take these data or settings.
_REFUSALS = (ValueError, TypeError, ArithmeticError, MemoryError)


@dataclass(frozen=True, eq=False)
class Remedy:
    """A change, and the fall in held-out loss that it brought."""

    name: str
    change: str  # The setting that did best.
    treats: str  # "bias" or "variance".
    gain: float
    interval: tuple[float, float]
    helps: bool  # The interval lies above 0, and the gain is at least 1% of the loss.
    model: Any  # Ready to fit on the same X; None for more data.


class _Bench:
    """Fits candidates on the trial's splits. A front is fitted once a split, for them all."""

    def __init__(self, trial: Trial, front: Steps) -> None:
        self.trial, self.pairs = trial, list(trial.plan.pairs())
        self.tables = [through_front(front, trial, rows) for rows in self.pairs] if front else None

    def sample(self) -> Any:
        """Return some training rows as the candidates will see them."""
        train = self.pairs[0][0]
        places = np.arange(0, len(train), 1 + len(train) // _SAMPLED_ROWS)
        if self.tables is None:
            return take_rows(self.trial.data.X, train[places])
        return take_rows(self.tables[0], places)

    def losses(self, candidates: list[Candidate]) -> Floats:
        """Return candidates × held-out rows."""
        trial, tables = self.trial, self.tables if candidates[0].keeps_front else None
        settings = [[c.settings_for(train) for c in candidates] for train, _ in self.pairs]
        if tables is None and all(own == settings[0] for own in settings):
            models = list(map(Candidate.with_settings, candidates, settings[0]))
            return trial.cross_validate(trial.resampler(models)).losses
        losses = []
        for index, rows in enumerate(self.pairs):
            models = list(map(Candidate.with_settings, candidates, settings[index]))
            if tables is None:
                (predictions,) = trial.predict(trial.resampler(models), [rows])
            else:
                predictions = trial.predict_after(models, rows, tables[index])
            losses.append(trial.loss.of_rows(trial.targets[rows[1]], predictions))
        return np.concatenate(losses, axis=1)


def _those_that_fit(
    candidates: list[Candidate],
    losses_of: Callable[[list[Candidate]], Floats],
    failures: dict[str, str],
) -> list[tuple[Candidate, Floats]]:
    """Fit the candidates together, or one by one if any is refused."""
    try:
        return list(zip(candidates, losses_of(candidates), strict=True))
    except _REFUSALS as error:
        if len(candidates) > 1:
            return [fit for c in candidates for fit in _those_that_fit([c], losses_of, failures)]
        if not candidates[0].keeps_front:  # The user's augmenter, whose faults are theirs to see.
            raise
        failures[f"{candidates[0].remedy}: {candidates[0].change}"] = str(error).partition("\n")[0]
        return []


def _gain_of_choice(gains: Floats, held: HeldOut) -> tuple[float, tuple[float, float]]:
    """Return the gain from choosing the best of these, and its 95% interval."""
    each = [mean_estimate(own, held) for own in gains]
    winner = max(each, key=lambda estimate: estimate.value)
    # A loser with a few wild rows would be chosen whenever those are left out, and its failures
    # would then be charged to a winner that has none.
    gains = gains[[not own.standard_error > _WILDER * winner.standard_error for own in each]]
    if winner.units.number < 2:  # There is nothing to choose on but the group that is scored.
        return winner.value, winner.interval()
    if len(gains) > 1:
        units = held.rows if held.groups is None else held.groups
        gains = scores_of_choice(gains, weights=held.weights, groups=units)[None]
    estimate = mean_estimate(gains[0], held)
    return estimate.value, estimate.interval()


def remedy_with(loss: float, gain: float, interval: tuple[float, float], **fields: Any) -> Remedy:
    helps = bool(interval[0] > 0 and gain >= _LEAST_GAIN * loss)
    return Remedy(gain=gain, interval=interval, helps=helps, **fields)


def measure_remedies(
    model: Any,
    trial: Trial,
    own: Scored,
    loss: float,
    variance: float,
    augmenter: Any,
) -> tuple[list[Remedy], dict[str, str]]:
    """Return the remedies, best first, and why any candidate could not be fitted.

    `own` is the model's result on the trial's splits. Gains are scaled to its `loss` on all rows.
    """
    front, held = split_front(model)[0], own.held
    bench = _Bench(trial, front)
    train = bench.pairs[0][0]
    candidates = Candidates(model, trial, bench.sample(), len(train)).worth_trying(
        variance / loss,
        augmenter,
        lambda unfitted: fit_rows(unfitted, trial.data, train, trial.seed),
    )
    failures: dict[str, str] = {}
    scale, gains, remedies = loss / (own.estimate().value or loss), [], []
    for name in dict.fromkeys(candidate.remedy for candidate in candidates):
        fits = _those_that_fit([c for c in candidates if c.remedy == name], bench.losses, failures)
        if not fits:
            continue
        gains.append(scale * np.array([own.losses[0] - losses for _, losses in fits]))
        best = fits[np.average(gains[-1], axis=1, weights=held.weights).argmax()][0]
        fields = {"name": name, "change": best.change, "treats": best.treats}
        gain, interval = _gain_of_choice(gains[-1], held)
        whole = behind(front if best.keeps_front else [], best.model)
        remedies.append(remedy_with(loss, gain, interval, model=whole, **fields))
    remedies.sort(key=lambda remedy: -remedy.gain)
    if len(remedies) > 1:
        remedies = _corrected_for_ranking(
            remedies, _gain_of_choice(np.vstack(gains), held)[0], loss
        )
    return remedies, failures


def _corrected_for_ranking(remedies: list[Remedy], best_gain: float, loss: float) -> list[Remedy]:
    """Scale the gains down, so that the first is what choosing among all candidates is worth."""
    if remedies[0].gain <= max(best_gain, 0.0):
        return remedies
    optimism = 1 - max(best_gain, 0.0) / remedies[0].gain

    def lowered(remedy: Remedy) -> Remedy:
        excess, (low, high) = optimism * max(remedy.gain, 0.0), remedy.interval
        fields = {name: getattr(remedy, name) for name in ("name", "change", "treats", "model")}
        return remedy_with(loss, remedy.gain - excess, (low - excess, high - excess), **fields)

    return list(map(lowered, remedies))
