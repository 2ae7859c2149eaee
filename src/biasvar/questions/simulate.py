"""`simulate`: the exact parts of a model's loss, when the truth is known."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import logsumexp
from sklearn.base import is_classifier

from biasvar.engine.resampling import Resampler
from biasvar.engine.stacks import Stack
from biasvar.inputs import as_seed, check_number, count_rows
from biasvar.kernels.arrays import Floats
from biasvar.questions.loss_terms import SplitLoss, choose_loss, clipped_log, row_dots
from biasvar.questions.population import (
    Population,
    drawing_threads,
    fast_generator,
    naming_rare_classes,
    stacked_plan,
    with_columns,
)
from biasvar.questions.result import PlottedResult, Summary, parts_table, show

_KEPT_FITS = 50


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(PlottedResult):
    """`loss = bias2 + variance + noise`, on average and at each test point.

    Predictions are a vector for one output, or for class 1 of two; otherwise they have columns.
    """

    loss: float
    bias2: float
    variance: float
    noise: float
    loss_name: str
    train_size: int
    rounds: int
    X_test: Any
    truth: Floats
    mean_prediction: Floats  # For the log loss the geometric mean; for the 0-1 loss the vote.
    predictions: Floats  # Those of the first 50 fits, one row for each.
    point_loss: Floats
    point_bias2: Floats
    point_variance: Floats
    point_noise: Floats

    @property
    def bias2_plus_noise(self) -> float:
        return self.bias2 + self.noise

    def summary(self) -> Summary:
        parts = {"bias²": self.bias2, "variance": self.variance, "noise": self.noise}
        return Summary(
            f"Expected {self.loss_name}: {show(self.loss)}",
            [
                parts_table(parts, self.loss),
                f"From {show(self.rounds)} fits, each on {show(self.train_size)} fresh rows.",
            ],
        )


class _Fits:
    """Running sums over fits, at each test point."""

    def __init__(self, loss: SplitLoss, truth: Floats) -> None:
        self.loss, self.truth, self.count = loss, truth, 0
        self.kept = np.empty((0, *truth.shape))
        self.total, self.squares = np.zeros_like(truth), np.zeros(len(truth))
        self.losses = np.zeros(len(truth))

    def add(self, predictions: Floats) -> None:
        self.count += len(predictions)
        self.kept = np.concatenate([self.kept, predictions[: _KEPT_FITS - len(self.kept)]])
        self.losses += self.loss.of_rows(self.truth, predictions).sum(axis=0)
        if self.loss.name == "squared":
            # Measured from the first fit, so that a large bias costs the variance no digits.
            predictions = predictions - self.kept[0]
            self.squares += self.loss.square(predictions).sum(axis=0)
        elif self.loss.name == "log":
            predictions = clipped_log(predictions)
        self.total += predictions.sum(axis=0)

    def terms(self, noise_sd: float) -> tuple[Floats, Floats, Floats, Floats, Floats]:
        """Return the centre of the fits, and the loss, bias², variance and noise."""
        loss, truth, mean = self.loss, self.truth, self.total / self.count
        mean_loss = self.losses / self.count
        if loss.name == "squared":
            centre = self.kept[0] + mean
            variance = (self.squares - self.count * loss.square(mean)) / (self.count - 1)
            bias2 = loss.square(centre - truth) - variance / self.count
            spread = loss.square(np.sqrt(truth * (1 - truth))) if loss.n_classes else noise_sd**2
            noise = np.zeros(len(truth)) + spread
            return centre, mean_loss + noise, bias2, variance, noise
        if loss.name == "log":
            variance = -logsumexp(mean, axis=1)
            log_centre = mean + variance[:, None]
            noise = loss.of_rows(truth, truth)
            bias2 = -row_dots(truth, log_centre) - noise
            return np.exp(log_centre), mean_loss, bias2, variance, noise
        centre, noise = loss.one_hot(mean.argmax(axis=1)), 1 - truth.max(axis=1)
        bias2 = loss.of_rows(truth, centre) - noise
        return centre, mean_loss, bias2, row_dots(truth, centre - mean), noise


def simulate(
    model: Any,
    truth: Callable[[Any], Any],
    sample_X: Callable[[np.random.Generator, int], Any],
    *,
    n: int,
    noise: float = 0.0,
    rounds: int = 1000,
    loss: str | None = None,
    X_test: Any = 1000,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Simulation:
    """Fit a model on many fresh data sets, and split its loss into bias², variance and noise.

    Parameters
    ----------
    model : any scikit-learn regressor, classifier or pipeline. It is left unfitted.
    truth : `truth(X)` gives the mean target of each row. For a classifier it gives the
        probability of class 1, or a column of probabilities for each class.
    sample_X : `sample_X(rng, n)` draws n rows with a NumPy `Generator`. A vector is one column.
    n : rows in each training set.
    noise : SD of the Gaussian noise that is added to a regression target.
    rounds : number of training sets.
    loss : "squared" (the Brier score for classifiers), "log" or "zero_one". The default is
        "squared", or "zero_one" for a classifier that gives no probabilities.
    X_test : the points at which the fits are compared, or how many to draw.
    n_jobs : cap on threads, and joblib's number of jobs for models that are refitted. If it is
        given, `sample_X` and `truth` are called from that many threads, each with its own `rng`.
    random_state : seeds the data, and each `random_state` of the model that is None.
    """
    check_number("n", n, at_least=1, whole=True)
    check_number("rounds", rounds, at_least=2, whole=True)
    population = Population(truth, sample_X, noise, is_classifier(model))
    random = fast_generator(random_state)
    if np.isscalar(X_test):
        check_number("X_test", X_test, at_least=1, whole=True)
        X_test = population.features(random, X_test)  # type: ignore[arg-type]
    X_test = with_columns(X_test)
    if 0 in X_test.shape:
        raise ValueError(f"X_test has no {'columns' if count_rows(X_test) else 'rows'}.")
    expected = population.expected(X_test)
    split = choose_loss(loss, model, np.arange(expected.shape[1]) if population.classify else None)

    def batches() -> Iterator[Floats]:
        for data, count in population.stacks(random, n, rounds, X_test, drawing_threads(n_jobs)):
            resampler = Resampler([model], Stack.of(data, n), n_jobs=n_jobs, seed=as_seed(random))
            plan = stacked_plan(n, count, data.n_rows)
            with naming_rare_classes(data, n, count):
                for outcome in resampler.outcomes(plan, [split.response]):
                    yield split.columns(outcome.predictions[split.response][0])

    fits = _Fits(split, expected)
    for predictions in batches():
        fits.add(predictions.reshape(-1, *expected.shape))
    centre, point_loss, bias2, variance, point_noise = fits.terms(noise)
    shown: Any = -1 if expected.shape[1] == 1 or split.n_classes == 2 else slice(None)
    return Simulation(
        loss=float(point_loss.mean()),
        bias2=float(bias2.mean()),
        variance=float(variance.mean()),
        noise=float(point_noise.mean()),
        loss_name=split.title,
        train_size=n,
        rounds=rounds,
        X_test=X_test,
        truth=expected[..., shown],
        mean_prediction=centre[..., shown],
        predictions=fits.kept[..., shown],
        point_loss=point_loss,
        point_bias2=bias2,
        point_variance=variance,
        point_noise=point_noise,
    )
