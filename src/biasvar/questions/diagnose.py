"""`diagnose`: why a model is wrong, and what would help."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from biasvar.engine.intervals import mean_estimate
from biasvar.kernels.threads import thread_limit
from biasvar.questions.forecast import Forecast
from biasvar.questions.front import behind, encoded_once, split_front
from biasvar.questions.loss_terms import choose_loss
from biasvar.questions.references.noise import Panel, References
from biasvar.questions.remedies.measure import Remedy, measure_remedies, remedy_with
from biasvar.questions.result import PlottedResult, Summary, Table, parts_table, show
from biasvar.questions.sweep import Sweep, learning_curve_of, usable_shares
from biasvar.questions.trial import Scored, Trial, make_trial
from biasvar.questions.variance import measure_spread
from biasvar.questions.verdict import Evidence, judge

_CURVE_SHARES = (1 / 8, 1 / 4, 1 / 2, 1.0)
# A loss below this share of the targets' mean square is rounding error.
_ROUNDING = 1e-26


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis(PlottedResult):
    """`loss = bias2 + variance + noise`, for fits on `train_size` rows."""

    verdict: str  # "bias", "variance", "both", "neither" or "inconclusive".
    headline: str  # The verdict in words.
    advice: str
    loss: float
    interval: tuple[float, float]  # 95%, for the loss.
    bias2: float
    variance: float
    noise: float
    noise_range: tuple[float, float]
    bias_limited: bool | None  # None if it is too close to call. The other flag may still be sure.
    variance_limited: bool | None
    remedies: tuple[Remedy, ...]  # Best first.
    failed_remedies: Mapping[str, str]  # Candidates that could not be fitted, with the reason.
    references: Mapping[str, float]  # Each reference model's held-out loss.
    curve: Sweep
    train_loss: float
    train_size: int
    loss_name: str
    route: str

    def forecast(self, n: float) -> Forecast:
        """Return the loss expected with n training rows, up to 4 times the rows of X."""
        return self.curve.forecast(n)

    def summary(self) -> Summary:
        parts = {"bias²": self.bias2, "variance": self.variance, "noise": self.noise}
        rows = [
            (r.name, r.change, r.gain, r.interval, "yes" if r.helps else "no")
            for r in self.remedies
        ]
        remedies = Table(("remedy", "best setting", "gain", "interval", "helps"), rows)
        return Summary(
            f"Verdict: {self.verdict}",
            [
                self.headline,
                self.advice,
                f"Held-out {self.loss_name}: {show(self.loss)} (95% interval "
                f"{show(self.interval)}), for fits on {show(self.train_size)} rows.",
                parts_table(parts, self.loss),
                f"Noise ({show(self.noise_range)}) is estimated from the best mix of this model "
                "and reference models, less its overfitting. If they all miss a pattern, the true "
                "noise is lower and the bias higher.",
                *[remedies] * bool(rows),
            ],
        )


def _advice(remedies: list[Remedy], loss: float) -> str:
    helpful = [remedy for remedy in remedies if remedy.helps]
    if not helpful:
        return "No remedy that was tried gave a clear gain. New or cleaner columns might."
    best, share = helpful[0], f"{helpful[0].gain / loss:.0%}"
    if best.model is None:
        return f"Gather more data: twice the rows should lower the loss by about {share}."
    return f"Try {best.name} ({best.change}): it lowered the held-out loss by {share}."


def _more_data(curve: Sweep, loss: float) -> Remedy:
    assert curve._trend is not None
    rows = 2 * curve.n_rows
    gain, interval = curve._trend.gain_from_doubling()
    change = f"{rows:,} rows (a forecast)"
    return remedy_with(
        loss, gain, interval, name="more data", change=change, treats="variance", model=None
    )


def _evidence(panel: Panel | None, own: Scored, variance: float, variance_error: float) -> Evidence:
    """Set the references beside the model. The variance and its error are shares of its loss."""
    loss = own.estimate().value
    if panel is None or loss == 0:
        return Evidence(variance, variance_error, 1 - variance, 1 - variance, math.inf)
    noise = panel.noise(own.predictions[0])
    bound, corrected = (mean_estimate(values, own.held).value / loss for values in noise)
    error = mean_estimate(noise.corrected - corrected * own.losses[0], own.held).standard_error
    error = math.inf if math.isnan(error) else error / loss  # One held-out group shows no spread.
    return Evidence(variance, variance_error, bound, corrected, error)


def _diagnose(model: Any, trial: Trial, references: References, augmenter: Any) -> Diagnosis:
    fitted, trial = encoded_once(model, trial) if augmenter is None else (model, trial)
    resampler, short = trial.resampler([fitted]), trial.shortened()
    scored = trial.cross_validate(resampler)
    own = short.part_of(scored) or short.cross_validate(resampler)
    (spread,) = measure_spread(trial, resampler)
    shares = usable_shares(trial, _CURVE_SHARES)
    curve = learning_curve_of(trial, resampler, scored, spread, shares, skip_failures=True)
    panel = references.panel(model, trial.loss)
    estimate, variance = scored.estimate(), float(curve.variance[-1])
    loss = estimate.value
    remedies: list[Remedy] = []
    failures: dict[str, str] = {}
    evidence = Evidence(0.0, 0.0, 1.0, 1.0, 0.0)
    if loss > _ROUNDING * np.square(trial.targets[trial.data.row_weights > 0]).mean():
        error = spread.standard_error(loss, scored.train_size)
        evidence = _evidence(panel, own, variance / loss, error / loss)
        remedies, failures = measure_remedies(fitted, short, own, loss, variance, augmenter)
        if fitted is not model:
            front = split_front(model)[0]
            remedies = [replace(r, model=behind(front, r.model)) for r in remedies]
        remedies = sorted([*remedies, _more_data(curve, loss)], key=lambda remedy: -remedy.gain)
    judgement, scale = judge(evidence), loss / (own.estimate().value or 1.0)
    noise = min(judgement.noise * loss, loss - variance)
    return Diagnosis(
        verdict=judgement.verdict,
        headline=judgement.headline,
        advice=_advice(remedies, loss),
        loss=loss,
        interval=estimate.interval(limits=(0, 1 if trial.loss.name == "zero_one" else math.inf)),
        bias2=loss - variance - noise,
        variance=variance,
        noise=noise,
        noise_range=(judgement.noise_range[0] * loss, judgement.noise_range[1] * loss),
        bias_limited=judgement.bias_limited,
        variance_limited=judgement.variance_limited,
        remedies=tuple(remedies),
        failed_remedies=failures,
        references={
            name: value * scale for name, value in (panel.scores() if panel else {}).items()
        },
        curve=curve,
        train_loss=float(curve.train[-1]),
        train_size=scored.train_size,
        loss_name=trial.loss.title,
        route=scored.route,
    )


def diagnose(
    model: Any,
    X: Any,
    y: Any,
    *,
    augmenter: Any = None,
    loss: str | None = None,
    cv: Any = 5,
    rounds: int | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Diagnosis:
    """Say whether bias or variance limits a model, and measure what would help.

    Variance comes from refits on parts of the data, and noise from reference models. Bias² is the
    rest. Remedies are fitted on the same folds as the model, and ranked by their gain.

    Parameters
    ----------
    augmenter : `augmenter(X, y, rng)`, as `Augmented` takes it, to be tried as one more remedy.

    The other parameters are those of `decompose`.
    """
    trial = make_trial(model, X, y, loss, cv, rounds, groups, sample_weight, n_jobs, random_state)
    with thread_limit(n_jobs):
        return _diagnose(model, trial, References(trial), augmenter)


def diagnose_each(
    models: Mapping[str, Any],
    X: Any,
    y: Any,
    *,
    loss: str | None = None,
    cv: Any = 5,
    groups: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Iterator[tuple[str, Diagnosis]]:
    """Yield each model's name and what `diagnose` would return, fitting the references once."""
    if len({is_classifier(model) for model in models.values()}) != 1:
        raise ValueError("models must hold only classifiers or only regressors, and at least one.")
    first = next(iter(models.values()))
    trial = make_trial(first, X, y, loss, cv, None, groups, None, n_jobs, random_state)
    references = References(trial)
    for name, model in models.items():
        own = replace(trial, loss=choose_loss(loss, model, trial.data.classes))
        with thread_limit(n_jobs):
            diagnosis = _diagnose(model, own, references, None)
        yield name, diagnosis
