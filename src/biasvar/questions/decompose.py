"""`decompose`: how much of a model's held-out loss is variance."""

from dataclasses import dataclass
from typing import Any

from biasvar.questions.result import PlottedResult, Summary, parts_table, show
from biasvar.questions.trial import make_trial
from biasvar.questions.variance import measure_spread


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition(PlottedResult):
    """`loss = variance + bias2_plus_noise`, for fits on `train_size` rows."""

    loss: float
    variance: float
    bias2_plus_noise: float
    variance_standard_error: float  # Over the rounds of extra fits, on this data set.
    train_size: int
    loss_name: str
    route: str

    def summary(self) -> Summary:
        parts = {"variance": self.variance, "bias² + noise": self.bias2_plus_noise}
        return Summary(
            f"Held-out {self.loss_name}: {show(self.loss)}",
            [
                parts_table(parts, self.loss),
                f"For fits on {show(self.train_size)} rows. Refitting one model cannot tell bias "
                "from noise; diagnose() does so with reference models.",
            ],
        )


def decompose(
    model: Any,
    X: Any,
    y: Any,
    *,
    loss: str | None = None,
    cv: Any = 10,
    rounds: int | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Decomposition:
    """Split a model's cross-validated loss into variance and the rest, bias² + noise.

    Parameters
    ----------
    model : any scikit-learn regressor, classifier or pipeline. It is left unfitted.
    X, y : anything that the model can be fitted on.
    loss : "squared" (the Brier score for classifiers), "log" or "zero_one". The default is
        "squared", or "zero_one" for a classifier that gives no probabilities. The 0-1 loss has
        a net variance, which is negative where variation mends more errors than it makes.
    cv : a number of folds, a holdout fraction, "loo", "alo", a splitter or pairs of rows.
    rounds : the least number of rounds of seven extra fits, on parts of a training set, from
        which the variance is measured. The default falls from 20 on small data to 3 on large.
    groups : a label for each row. Rows of one group stay together in every split and part.
    sample_weight : weights the fits and the loss.
    n_jobs : cap on threads, and joblib's number of jobs for models that are refitted.
    random_state : seeds the splits, and each `random_state` of the model that is None.
    """
    trial = make_trial(model, X, y, loss, cv, rounds, groups, sample_weight, n_jobs, random_state)
    resampler = trial.resampler([model])
    held_out = trial.cross_validate(resampler)
    (spread,) = measure_spread(trial, resampler)
    total, size = held_out.estimate().value, held_out.train_size
    variance = spread.variance(total, size)
    return Decomposition(
        loss=total,
        variance=variance,
        bias2_plus_noise=total - variance,
        variance_standard_error=spread.standard_error(total, size),
        train_size=size,
        loss_name=trial.loss.title,
        route=held_out.route,
    )
