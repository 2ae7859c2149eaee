"""`sweep`: loss and variance against the training size, or against a parameter."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from biasvar.engine.copies import variants
from biasvar.engine.refit import fit_rows
from biasvar.engine.resampling import Resampler
from biasvar.inputs import check_number
from biasvar.kernels.arrays import Floats
from biasvar.kernels.threads import thread_limit
from biasvar.questions.curve_points import fit_feasible_shares, fit_shares
from biasvar.questions.forecast import FURTHEST, Forecast, Trend
from biasvar.questions.pipelines import column_names, last_step
from biasvar.questions.result import PlottedResult, Summary, Table
from biasvar.questions.trial import Scored, Trial, make_trial
from biasvar.questions.variance import Spread, measure_spread, ratio

_DEFAULT_SHARES = (1 / 16, 1 / 8, 1 / 4, 3 / 8, 1 / 2, 3 / 4, 1.0)
_FEWEST_DEFAULT_ROWS = 8
_PENALTIES = np.logspace(-4, 4, 9).tolist()
_DEFAULT_VALUES: dict[str, Sequence[Any]] = {
    "alpha": _PENALTIES,
    "C": _PENALTIES,
    "degree": (1, 2, 3, 4),
    "max_depth": (1, 2, 3, 4, 6, 8, 12, 16),
    "max_leaf_nodes": (2, 4, 8, 16, 32, 64, 128),
    "min_samples_leaf": (1, 2, 4, 8, 16, 32, 64),
    "n_estimators": (1, 3, 10, 30, 100),
    "n_neighbors": (1, 2, 3, 5, 8, 13, 21),
}


@dataclass(frozen=True, eq=False, repr=False)
class Sweep(PlottedResult):
    """A curve: each array has one entry for each of `values`."""

    over: str
    values: np.ndarray
    best: Any  # The value with the lowest validation loss, as it was given.
    train: Floats
    validation: Floats
    variance: Floats
    bias2_plus_noise: Floats
    standard_error: Floats  # Of `validation`.
    loss_name: str
    n_rows: int
    coefficients: Floats | None = None  # Values × coefficients, for a linear model's parameter.
    coefficient_names: tuple[str, ...] | None = None
    _trend: Trend | None = None

    def forecast(self, n: float) -> Forecast:
        """Return the loss expected with n training rows, and a 90% interval.

        n runs from the size of cross-validation's training sets to 4 times the rows of X.
        """
        if self._trend is None:
            raise ValueError(f"A forecast needs over='train_size', not over={self.over!r}.")
        return self._trend.forecast(n)

    def summary(self) -> Summary:
        header = (self.over, "training", "validation", "variance", "bias² + noise")
        values = ["None" if value is None else value for value in self.values.tolist()]
        columns = (values, self.train, self.validation, self.variance, self.bias2_plus_noise)
        table = Table(header, list(zip(*columns, strict=True)))
        title = f"The {self.loss_name} against {self.over}"
        if self._trend is None:
            return Summary(title, [table, f"Validation loss is lowest at {self.best!r}."])
        sizes = (2 * self.n_rows, FURTHEST * self.n_rows)
        ahead = [(n, self.forecast(n).estimate, self.forecast(n)[1:]) for n in sizes]
        return Summary(title, [table, Table(("rows", "forecast", "90% interval"), ahead)])


def learning_curve_of(
    trial: Trial,
    resampler: Resampler,
    held_out: Scored,
    spread: Spread,
    shares: Sequence[float],
    *,
    skip_failures: bool,
) -> Sweep:
    """Return one model's curve over shares of the training rows."""
    estimate = held_out.estimate()
    loss, size = estimate.value, held_out.train_size
    fit = fit_feasible_shares if skip_failures else fit_shares
    points = fit(trial, resampler, sorted({*shares, 1.0}))
    shares = [share for share in shares if share in points]

    def size_of(share: float) -> int:
        is_exact = trial.data.groups is None  # Whole groups can only come near a share.
        return round(share * trial.pool_size if is_exact else points[share].n_rows)

    sizes = np.array([size_of(share) if share < 1 else size for share in shares])
    train, probed, apart = np.transpose([points[share][:3] for share in shares])[0]
    # The probes may be only some of the splits, so the curve is scaled to meet the loss on all.
    scale = float(ratio(loss, points[1.0].validation[0], 1.0))
    validation = probed * scale
    variance = np.array(
        [
            spread.from_disagreement(own, between * scale)
            if share <= 0.5
            else spread.variance(own, n)
            for share, n, own, between in zip(shares, sizes, validation, apart, strict=True)
        ]
    )
    error, sums = estimate.standard_error, spread.sums
    half_loss, half_apart = np.array([sums.half_loss, sums.disjoint]) * scale / sums.weight
    trend = Trend(
        n_rows=trial.data.n_rows,
        size=size,
        loss=loss,
        standard_error=error,
        variance=spread.variance(loss, size),
        half_loss=float(half_loss),
        half_variance=spread.from_disagreement(float(half_loss), float(half_apart)),
    )
    return Sweep(
        over="train_size",
        values=sizes,
        best=int(sizes[validation.argmin()]),
        train=train,
        validation=validation,
        variance=variance,
        bias2_plus_noise=validation - variance,
        standard_error=validation * ratio(error, loss),
        loss_name=trial.loss.title,
        n_rows=trial.data.n_rows,
        _trend=trend,
    )


def usable_shares(trial: Trial, shares: Sequence[float]) -> list[float]:
    """Return those of the shares that leave enough rows to be worth fitting."""
    return [s for s in shares if s >= 0.5 or s * trial.pool_size >= _FEWEST_DEFAULT_ROWS]


def _given_shares(values: Sequence[Any], trial: Trial, size: int) -> list[float]:
    if np.asarray(values).dtype.kind == "f":
        for value in values:
            check_number("A training size, as a fraction,", value, above=0, at_most=1)
        return [float(value) for value in values]
    for value in values:
        check_number("A training size", value, at_least=1, at_most=size, whole=True)
    return [1.0 if value == size else min(value / trial.pool_size, 1.0) for value in values]


def _full_name(model: Any, name: str) -> str:
    """Return a parameter's name in `set_params`. A step's name may be left out if it is clear."""
    known = model.get_params()
    matches = [name] if name in known else [key for key in known if key.endswith(f"__{name}")]
    if len(matches) != 1:
        raise ValueError(
            f"over must be 'train_size' or name one parameter of {type(model).__name__}, not "
            f"{name!r}. Choose from: {', '.join(matches or known)}."
        )
    return matches[0]


def _coefficient_paths(trial: Trial, models: list[Any]) -> tuple[Any, Any]:
    """Return the coefficients of a fit on all rows for each model, if they line up, and names."""
    paths: list[Floats] = []
    for model in models:
        with thread_limit(trial.n_jobs):
            fitted = fit_rows(model, trial.data, np.arange(trial.data.n_rows), trial.seed)
        path = np.atleast_2d(getattr(last_step(fitted), "coef_", np.empty((0, 0))))
        if len(path) != 1 or (paths and path.size != paths[0].size):
            return None, None
        paths.append(path[0])
    return np.array(paths), tuple(column_names(fitted, len(paths[0])))


def _trade_off_curve(trial: Trial, model: Any, over: str, values: Sequence[Any] | None) -> Sweep:
    name = _full_name(model, over)
    values = _DEFAULT_VALUES.get(name.rpartition("__")[2]) if values is None else values
    if values is None:
        raise ValueError(f"There are no default values for {over!r}: pass values=[...].")
    models = variants(model, ({name: value} for value in values))
    resampler = trial.resampler(models)
    held_out, spreads = trial.cross_validate(resampler), measure_spread(trial, resampler)
    estimates = [held_out.estimate(index) for index in range(len(models))]
    validation = np.array([estimate.value for estimate in estimates])
    each = zip(spreads, validation, strict=True)
    variance = np.array([spread.variance(loss, held_out.train_size) for spread, loss in each])
    coefficients, names = _coefficient_paths(trial, models)
    are_numbers = all(isinstance(value, int | float | np.number) for value in values)
    return Sweep(
        over=over,
        values=np.array(values) if are_numbers else np.fromiter(values, object),
        best=values[int(validation.argmin())],
        train=fit_shares(trial, resampler, [1.0])[1.0].train,
        validation=validation,
        variance=variance,
        bias2_plus_noise=validation - variance,
        standard_error=np.array([estimate.standard_error for estimate in estimates]),
        loss_name=trial.loss.title,
        n_rows=trial.data.n_rows,
        coefficients=coefficients,
        coefficient_names=names,
    )


def sweep(
    model: Any,
    X: Any,
    y: Any,
    *,
    over: str = "train_size",
    values: Any = None,
    loss: str | None = None,
    cv: Any = 5,
    rounds: int | None = None,
    groups: Any = None,
    sample_weight: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Sweep:
    """Trace training loss, validation loss and variance against the data's size or a parameter.

    Parameters
    ----------
    over : "train_size" for the learning curve, or a parameter's name for the trade-off curve.
        In a pipeline, the step's name may be left out if only one step has that parameter.
    values : the parameter's values; common parameters have defaults. Training sizes are whole
        numbers of rows, or fractions of a training set. Subsets are shuffled and stratified.

    The other parameters are those of `decompose`.
    """
    trial = make_trial(model, X, y, loss, cv, rounds, groups, sample_weight, n_jobs, random_state)
    if values is not None:
        values = values.tolist() if isinstance(values, np.ndarray) else values
        values = list(values) if np.iterable(values) and not isinstance(values, str) else values
        if not (isinstance(values, list) and values):
            raise ValueError(f"values must be a sequence of at least one value, not {values!r}.")
    if over != "train_size":
        return _trade_off_curve(trial, model, over, values)
    resampler = trial.resampler([model])
    held_out = trial.cross_validate(resampler)
    if values is None:
        shares = usable_shares(trial, _DEFAULT_SHARES)
    else:
        shares = _given_shares(values, trial, held_out.train_size)
    (spread,) = measure_spread(trial, resampler)
    return learning_curve_of(
        trial, resampler, held_out, spread, shares, skip_failures=values is None
    )
