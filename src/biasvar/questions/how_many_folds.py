"""How good is the error estimate itself, under each plan?"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from biasvar.engine.dataset import Dataset
from biasvar.engine.held_out import pool
from biasvar.engine.progress import progress, report_progress
from biasvar.engine.resampling import Resampler
from biasvar.engine.scorecard import Scorecard
from biasvar.engine.stacks import Stack
from biasvar.inputs import as_seed, check_number
from biasvar.kernels.arrays import Floats
from biasvar.kernels.threads import thread_limit
from biasvar.questions.population import (
    Population,
    drawing_threads,
    fast_generator,
    naming_rare_classes,
    stacked_plan,
)
from biasvar.questions.result import PlottedResult, Summary, Table, show
from biasvar.questions.runs import run_models

_DEFAULT_FOLDS = (2, 5, 10)
_DEFAULT_HOLDOUT = 0.3
# The true score is measured on fresh rows, enough that its noise is small beside an estimate's.
_MIN_TEST_ROWS = 2000
_TEST_ROWS_PER_ROW = 10


@dataclass(frozen=True, eq=False, repr=False)
class FoldStudy(PlottedResult):
    """How each plan's estimate strays from the true score. Arrays have one entry for each plan."""

    metric: str
    plans: tuple[str, ...]
    best: str  # The plan with the least `rmse`.
    true_score: float  # The mean of `true_scores`.
    bias: Floats  # The mean estimate less `true_score`.
    bias_standard_error: Floats
    variance: Floats  # Of the estimate, between data sets.
    rmse: Floats  # √(bias² + variance).
    coverage: Floats  # How often the 95% interval held that data set's true score.
    estimates: Floats  # Plans × rounds.
    true_scores: Floats  # For each round, that of the model fitted on all n rows.
    n: int
    rounds: int

    def summary(self) -> Summary:
        columns = (
            self.bias,
            np.sqrt(self.variance),
            self.rmse,
            map("{:.0%}".format, self.coverage),
        )
        rows = list(zip(self.plans, *columns, strict=True))
        return Summary(
            f"Estimates of a true {self.metric} of {show(self.true_score)}",
            [
                Table(["plan", "bias", "SD", "rmse", "interval covers"], rows),
                f"Over {show(self.rounds)} data sets of {show(self.n)} rows, {self.best} came "
                f"closest. Each bias has a standard error of up to "
                f"{show(self.bias_standard_error.max())}.",
            ],
        )


def _true_score(model: Any, data: Dataset, n: int, metric: str | None, seed: int) -> float:
    """Fit on the first n rows, and score the rest."""
    card, resampler = Scorecard.of(metric, data), Resampler([model], Stack.of(data, n), seed=seed)
    held, (pooled,) = pool(resampler, stacked_plan(n, 1, data.n_rows), card.responses)
    return float(card.pooled_scores(held.rows, pooled.predictions)[0])


def _estimates(
    resampler: Resampler, card: Scorecard, plans: Sequence[Any]
) -> Iterator[tuple[str, tuple[float, float, float]]]:
    """Yield each plan's name, with its estimate and the ends of its interval."""
    for cv in plans:
        (run,) = run_models(resampler, cv, card.responses)
        (estimate,) = run.estimates(card)
        interval = card.interval(card.metrics[0], estimate, run.pooled.predictions, 0.95)
        yield run.plan, (estimate.value, *interval)


def how_many_folds(
    model: Any,
    truth: Callable[[Any], Any],
    sample_X: Callable[[np.random.Generator, int], Any],
    *,
    n: int,
    noise: float = 0.0,
    rounds: int = 200,
    cv: Sequence[Any] | None = None,
    metric: str | None = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> FoldStudy:
    """Measure the bias and variance of the error estimate itself, under several plans.

    Each round draws a data set and runs every plan on it. Their estimates are held against the
    true score of the model fitted on all of its rows.

    Parameters
    ----------
    model, truth, sample_X, n, noise, n_jobs : as for `simulate`.
    rounds : the number of data sets.
    cv : a list of the plans to try, each as for `evaluate`. The default is a 30% holdout, 2, 5 and
        10 folds, and leave-one-out, which takes n fits a round if the model has no shortcut.
    metric : one name, as for `evaluate`.
    random_state : seeds the data, the splits, and any `random_state` of the model that is None.
    """
    check_number("n", n, at_least=2, whole=True)
    check_number("rounds", rounds, at_least=2, whole=True)
    if cv is None:
        cv = [_DEFAULT_HOLDOUT, *(folds for folds in _DEFAULT_FOLDS if folds < n), "loo"]
    if not isinstance(cv, list | tuple | range) or not cv:
        raise ValueError(f"cv must be a list of plans, such as [0.3, 5, 'loo'], not {cv!r}.")
    if not (metric is None or isinstance(metric, str)):
        raise ValueError(f"metric must be one name, not {metric!r}.")
    population = Population(truth, sample_X, noise, is_classifier(model))
    random = fast_generator(random_state)
    true_scores, found = np.empty(rounds), np.empty((rounds, len(cv), 3))
    n_rows = n + max(_MIN_TEST_ROWS, _TEST_ROWS_PER_ROW * n)
    for index, drawn in enumerate(
        population.data_sets(random, n_rows, rounds, drawing_threads(n_jobs))
    ):
        data, seed = drawn.take(np.arange(n)), as_seed(random)
        card = Scorecard.of(metric, data)
        with progress(None), thread_limit(n_jobs), naming_rare_classes(data, n, 1):
            true_scores[index] = _true_score(model, drawn, n, metric, seed)
            resampler = Resampler([model], data, n_jobs=n_jobs, seed=seed)
            names, found[index] = zip(*_estimates(resampler, card, cv), strict=True)
        report_progress(index + 1, rounds)

    estimates, lows, highs = found.T
    errors = estimates - true_scores
    bias, variance = errors.mean(axis=1), estimates.var(axis=1, ddof=1)
    rmse = np.sqrt(bias**2 + variance)
    return FoldStudy(
        metric=card.metrics[0].name,
        plans=names,
        best=names[np.where(np.isnan(rmse), np.inf, rmse).argmin()],
        true_score=float(true_scores.mean()),
        bias=bias,
        bias_standard_error=errors.std(axis=1, ddof=1) / np.sqrt(rounds),
        variance=variance,
        rmse=rmse,
        coverage=((lows <= true_scores) & (true_scores <= highs)).mean(axis=1),
        estimates=estimates,
        true_scores=true_scores,
        n=n,
        rounds=rounds,
    )
