"""Which learning rate? Train a grid of them side by side, and judge their loss curves."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import sklearn
from sklearn import linear_model
from sklearn.pipeline import Pipeline

from biasvar.engine.dataset import Dataset, make_dataset, numeric_matrix
from biasvar.engine.descents import Trainer
from biasvar.engine.refit import fit_rows
from biasvar.estimators.sgd import SGDClassifier, SGDRegressor
from biasvar.estimators.sgd_settings import checked_settings
from biasvar.inputs import as_seed, check_finite, check_number
from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.descent.training import DIVERGED, Resamples
from biasvar.kernels.steps import StepRule
from biasvar.kernels.threads import thread_limit
from biasvar.questions.pipelines import last_step
from biasvar.questions.result import PlottedResult, Summary, Table, show

Verdict = Literal["too small", "good", "too large", "diverging"]

_DEFAULT_EPOCHS = 20
# Rungs of the ladder ..., 0.1, 0.3, 1, 3, ..., on which 1 is rung 0.
_FIRST_RUNGS = range(-10, 3)
_RUNGS_ADDED, _MOST_EXTENSIONS = 4, 12
# A good rate ends within these shares of the best loss and of the fall to it, together.
_LOSS_SHARE, _FALL_SHARE = 0.02, 0.002
_NAMESAKES = {linear_model.SGDRegressor: SGDRegressor, linear_model.SGDClassifier: SGDClassifier}


@dataclass(frozen=True, eq=False, repr=False)
class LearningRates(PlottedResult):
    """The training loss of each learning rate, in ascending order of rate.

    `losses` is rates × epochs, and NaN once a descent has overflowed. `start_loss` is the loss of
    zero weights. `model` is ready to fit at the `best` rate; both are None if no rate helped.
    """

    rates: Floats
    verdicts: tuple[Verdict, ...]
    losses: Floats
    start_loss: float
    best: float | None
    schedule: str
    model: Any

    def summary(self) -> Summary:
        ends = [loss if np.isfinite(loss) else "overflow" for loss in self.losses[:, -1]]
        rows = list(zip(self.rates, ends, self.verdicts, strict=True))
        if self.best is None:
            advice = "No rate lowered the loss. Try smaller rates, or pass standardize=True."
        else:
            advice = f"Use learning_rate={self.schedule!r} with eta0={self.best:g}."
            if self.best in (self.rates[0], self.rates[-1]):
                advice += " That is at the edge of the grid, so a better rate may lie beyond it."
        return Summary(
            f"Training loss after {self.losses.shape[1]} epochs, from {show(self.start_loss)}",
            [Table(["eta0", "loss", "verdict"], rows), advice],
        )


def _own_model(model: Any) -> Any:
    """Return a fresh biasvar SGD estimator with this model's parameters."""
    if isinstance(model, SGDRegressor | SGDClassifier):
        return sklearn.clone(model)
    if type(model) not in _NAMESAKES:
        raise TypeError(
            "learning_rates needs an SGDRegressor or SGDClassifier, alone or at the end of a "
            f"pipeline, not {type(model).__name__}."
        )
    own, defaults = _NAMESAKES[type(model)](), type(model)().get_params()
    changed = {name: v for name, v in model.get_params().items() if v != defaults[name]}
    unknown = sorted(changed.keys() - own.get_params().keys())
    if unknown:
        raise ValueError(f"learning_rates does not support the parameter {unknown[0]}.")
    return own.set_params(**changed)


def _numeric_data(model: Any, data: Dataset, seed: int) -> Dataset:
    """Return the data as the last step of the model sees them."""
    while isinstance(model, Pipeline):
        if len(model) > 1:
            front = Pipeline([*model.steps[:-1], (model.steps[-1][0], _Sink())])
            data = data.with_features(fit_rows(front, data, np.arange(data.n_rows), seed)[-1].X_)
        model = model[-1]
    matrix = numeric_matrix(data.X)
    if matrix is None or data.targets.shape[1] != 1:
        raise ValueError("X must be a table of numbers, and y a single column.")
    check_finite("X", matrix)
    return data.with_features(matrix)


class _Sink(sklearn.base.BaseEstimator):
    """Stands at the end of a pipeline, and keeps what reaches it."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> "_Sink":
        self.X_ = X
        return self


def _curves(trainer: Trainer, resamples: Resamples, rates: Floats) -> tuple[Floats, Floats]:
    """Return each rate's loss curve, and its last loss or infinity if it diverged."""
    records = trainer.run(resamples, trainer.descents(resamples, rates), with_curves=True)
    was_run = np.arange(records.losses.shape[1]) < records.epochs[:, None]
    losses = np.where(was_run & np.isfinite(records.losses), records.losses, np.nan)
    curves = (losses / trainer.n_outputs).reshape(len(rates), trainer.n_outputs, -1).sum(axis=1)
    failed = (records.statuses.reshape(len(rates), -1) >= DIVERGED).any(axis=1)
    return curves, np.where(failed, np.inf, curves[:, -1])


def _start_loss(trainer: Trainer, resamples: Resamples) -> float:
    """Return the loss of zero weights: that of one epoch at a rate of 0."""
    method, stopping = trainer.settings.method, trainer.settings.stopping
    still = trainer.settings._replace(
        method=method._replace(rule=StepRule(0.0)),
        stopping=stopping._replace(checkpoints=frozen([1], np.int64)),
    )
    return float(_curves(Trainer(trainer.data, still), resamples, np.zeros(1))[0][0, 0])


def _ladder(rungs: range) -> Floats:
    return np.array([float(f"{3 if rung % 2 else 1}e{rung // 2}") for rung in rungs])


def _search(
    trainer: Trainer, resamples: Resamples, start_loss: float
) -> tuple[Floats, Floats, Floats]:
    """Return rates, curves and last losses, from a ladder extended until the best is inside it."""
    rungs = _FIRST_RUNGS
    curves, ends = _curves(trainer, resamples, _ladder(rungs))
    for _ in range(_MOST_EXTENSIONS):
        best = int(ends.argmin()) if ends.min() < start_loss else 0
        if 0 < best < len(ends) - 1:
            break
        edge = rungs.stop if best else rungs.start - _RUNGS_ADDED
        more_curves, more_ends = _curves(
            trainer, resamples, _ladder(range(edge, edge + _RUNGS_ADDED))
        )
        place = [len(ends) if best else 0] * _RUNGS_ADDED
        curves, ends = np.insert(curves, place, more_curves, 0), np.insert(ends, place, more_ends)
        rungs = range(min(rungs.start, edge), max(rungs.stop, edge + _RUNGS_ADDED))
    return _ladder(rungs), curves, ends


def _verdicts(ends: Floats, start_loss: float) -> tuple[Verdict, ...]:
    best, lowest = ends.argmin(), ends.min()
    good_enough = lowest * (1 + _LOSS_SHARE - _FALL_SHARE) + _FALL_SHARE * start_loss

    def verdict(place: int) -> Verdict:
        if lowest <= start_loss and ends[place] <= good_enough:
            return "good"
        if lowest <= start_loss and place < best:
            return "too small"
        return "too large" if ends[place] <= start_loss else "diverging"

    return tuple(map(verdict, range(len(ends))))


def learning_rates(
    model: Any,
    X: Any,
    y: Any,
    *,
    rates: Any = None,
    epochs: int | None = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> LearningRates:
    """Train a model at many learning rates in parallel, and say which are good.

    Parameters
    ----------
    model : An `SGDRegressor` or `SGDClassifier`, alone or at the end of a pipeline. The schedule
        "optimal" has no rate to choose, so "invscaling" takes its place.
    X, y, sample_weight : As for `fit`.
    rates : The values of `eta0` to try. None tries 1e-5, 3e-5, ..., 10, and goes on in either
        direction until the best is not at an end.
    epochs : How long each rate trains, with no early stop. None means 20, or `max_iter` if less.
    n_jobs : The most threads to use. None means all.
    random_state : Seeds the order of the rows, which all rates share, if the model has no seed.
    """
    own = _own_model(last_step(model))
    schedule = "invscaling" if own.learning_rate == "optimal" else own.learning_rate
    own.set_params(learning_rate=schedule, tol=None, early_stopping=False)
    if epochs is None:
        check_number("max_iter", own.max_iter, at_least=1, whole=True)
        epochs = min(own.max_iter, _DEFAULT_EPOCHS)
    check_number("epochs", epochs, at_least=1, whole=True)
    if rates is not None:
        rates = np.unique(np.asarray(rates, np.float64))
        if not (len(rates) and rates[0] > 0 and np.isfinite(rates[-1])):
            raise ValueError(f"rates must be finite numbers above 0, not {rates.tolist()}.")
    seed = as_seed(random_state if own.random_state is None else own.random_state)
    data = make_dataset(X, y, classify=isinstance(own, SGDClassifier), sample_weight=sample_weight)
    data = _numeric_data(model, data, seed)

    with thread_limit(n_jobs):
        trainer = Trainer(data, checked_settings(own, data, [epochs]))
        resamples = trainer.whole(seed)
        start_loss = _start_loss(trainer, resamples)
        if rates is None:
            rates, curves, ends = _search(trainer, resamples, start_loss)
        else:
            curves, ends = _curves(trainer, resamples, rates)
    best = ready = None
    if ends.min() <= start_loss:
        best, ready = float(rates[ends.argmin()]), sklearn.clone(model)
        last_step(ready).set_params(learning_rate=schedule, eta0=best)
    verdicts = _verdicts(ends, start_loss)
    return LearningRates(rates, verdicts, curves, start_loss, best, schedule, ready)
