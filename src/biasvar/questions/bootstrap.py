"""How good is an estimate? Its bias and variance, by resampling or from a known population."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from biasvar.engine.progress import report_progress
from biasvar.inputs import as_seed, check_choice, check_fits, check_number
from biasvar.kernels.arrays import Floats
from biasvar.kernels.threads import thread_limit
from biasvar.kernels.user_statistic import SHAPE_CHANGED
from biasvar.questions.result import PlottedResult, Result, Summary, Table, percent
from biasvar.questions.statistics import make_statistic
from biasvar.questions.statistics.base import Statistic
from biasvar.questions.statistics.named import MOMENTS

# With this many blocks, BCa's acceleration adds less noise to an interval than 2,000 rounds do.
_MAX_JACKKNIFE_PASSES = 250
_SAMPLE_CELLS = 2**19
_METHODS = {"bca": "BCa", "percentile": "percentile"}


def _table(name: str, names: list[str] | None, columns: dict[str, Any]) -> Table:
    """Return a line for each component. A pair of arrays is an interval."""

    def cells(column: Any) -> list[Any]:
        if isinstance(column, tuple):
            return list(zip(*map(cells, column), strict=True))
        return np.ravel(column).tolist()

    shape = np.shape(next(iter(columns.values())))
    labels = names or [f"{name}{list(place) or ''}" for place in np.ndindex(shape)]
    return Table(["", *columns], list(zip(labels, *map(cells, columns.values()), strict=True)))


def _undefined_note(values: Floats) -> list[str]:
    count = np.count_nonzero(~np.isfinite(values.reshape(len(values), -1)).all(axis=1))
    return [f"The statistic is undefined in {count:,} rounds, which are left out."] * bool(count)


@dataclass(frozen=True, eq=False, repr=False)
class _Accuracy(Result):
    """Each figure is a number, or an array of the statistic's shape."""

    statistic: str
    names: list[str] | None  # Of a model's coefficients.
    estimate: Any
    bias: Any
    standard_error: Any
    interval: tuple[Any, Any]
    confidence: float
    values: Floats  # The statistic in each resample.

    def _figures(self, method: str) -> Table:
        columns = {
            "estimate": self.estimate,
            "bias": self.bias,
            "standard error": self.standard_error,
            f"{percent(self.confidence)} {method} interval": self.interval,
        }
        return _table(self.statistic, self.names, columns)


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap(_Accuracy, PlottedResult):
    """The result of `bootstrap`. `values` has NaN for rounds where the statistic is undefined."""

    method: str

    def summary(self) -> Summary:
        title = f"Bootstrap of the {self.statistic}, {len(self.values):,} rounds"
        return Summary(title, [self._figures(_METHODS[self.method]), *_undefined_note(self.values)])


@dataclass(frozen=True, eq=False, repr=False)
class Jackknife(_Accuracy):
    """The result of `jackknife`. `values` has the statistic without each row or group."""

    def summary(self) -> Summary:
        title = f"Jackknife of the {self.statistic}, {len(self.values):,} rounds"
        warning = "The jackknife is unreliable for a median at any sample size: use the bootstrap."
        return Summary(title, [self._figures("t"), *[warning] * (self.statistic == "median")])


@dataclass(frozen=True, eq=False, repr=False)
class SamplingDistribution(PlottedResult):
    """The result of `sampling_distribution`. `values` has the statistic of each sample."""

    statistic: str
    names: list[str] | None
    n: int
    mean: Any
    variance: Any
    values: Floats

    def summary(self) -> Summary:
        title = f"The {self.statistic} in {len(self.values):,} samples of size {self.n:,}"
        table = _table(self.statistic, self.names, {"mean": self.mean, "variance": self.variance})
        return Summary(title, [table, *_undefined_note(self.values)])


def _shaped(figures: Any, shape: tuple[int, ...]) -> Any:
    array = np.array(figures, np.float64).reshape(shape)
    array.flags.writeable = False
    return array if shape else float(array)


def _components(values: Floats) -> list[Floats]:
    """Return each component's values in the rounds where it is defined."""
    return [column[np.isfinite(column)] for column in values.reshape(len(values), -1).T]


def _usable_components(name: str, values: Floats) -> list[Floats]:
    components = _components(values)
    if min(map(len, components), default=0) < 2:
        raise ValueError(f"The {name} is undefined in nearly every one of {len(values):,} rounds.")
    return components


def _checked_estimate(bound: Statistic) -> Floats:
    if bound.n_units < 2:
        raise ValueError("Resampling needs at least 2 rows, from at least 2 groups if grouped.")
    if not np.isfinite(bound.estimate).all():
        raise ValueError(f"The {bound.name} is undefined on these data: it is {bound.estimate}.")
    return bound.estimate


def _acceleration(left_out: Floats) -> float:
    """Return a sixth of the skewness of the statistic, judged from its jackknife values."""
    if len(left_out) < 2 or np.ptp(left_out) == 0:
        return 0.0
    gaps = (left_out[0] - left_out) / np.ptp(left_out)  # Scaled so that cubes cannot overflow.
    gaps -= gaps.mean()
    squares = gaps * gaps
    return float((squares * gaps).sum() / (6 * squares.sum() ** 1.5))


def _bca_levels(levels: Floats, gaps: Floats, left_out: Floats) -> Floats:
    """Move the levels of a percentile interval to allow for bias and skew (Efron, 1987)."""
    # A resample that equals the estimate counts half, whichever way it was rounded.
    signs = np.sign(gaps) * (np.abs(gaps) > 1e-9 * gaps.std())
    margin = 0.5 / len(gaps)
    offset = special.ndtri(np.clip(0.5 - 0.5 * signs.mean(), margin, 1 - margin))
    shifted = offset + special.ndtri(levels)
    stretch = np.maximum(1 - _acceleration(left_out) * shifted, np.finfo(np.float32).tiny)
    return special.ndtr(offset + shifted / stretch)


def bootstrap(
    statistic: Any,
    *arrays: Any,
    rounds: int = 2000,
    confidence: float = 0.95,
    method: str = "bca",
    groups: Any = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Bootstrap:
    """Estimate a statistic's bias, standard error and interval by drawing rows with replacement.

    Parameters
    ----------
    statistic : "mean", "variance" (divisor N), "sample_variance" or "median" of one vector; the
        name of a metric of y_true and predictions; a linear model, for its coefficients on X and y;
        or a function that returns a number or an array. A Numba function runs compiled.
    arrays : the data. Their rows are paired: each resample takes the same rows of all of them.
    rounds : the number of resamples.
    confidence : the share of data sets on which the interval should hold the true value.
    method : "bca" corrects the "percentile" interval for bias and skew.
    groups : rows with the same label are drawn together.
    sample_weight : for "mean", "variance", metrics and models. Weights follow their rows.
    pos_label : the positive class of a metric, if not the one that its function assumes.
    n_jobs : caps the threads, and is joblib's when a model is refitted.
    random_state : the same seed draws the same resamples for any statistic.
    """
    check_number("rounds", rounds, at_least=2, whole=True)
    check_number("confidence", confidence, above=0, below=1)
    check_choice("method", method, _METHODS)
    rounds, seed = int(rounds), as_seed(random_state)
    with thread_limit(n_jobs):
        bound = make_statistic(statistic, arrays, groups, sample_weight, pos_label, n_jobs, seed)
        estimate = _checked_estimate(bound)
        check_fits(f"{rounds:,} rounds", 32.0 * rounds * estimate.size, "Lower rounds.")
        values = bound.bootstrapped(rounds, seed)
        components = _usable_components(bound.name, values)
        left_out = (
            _components(bound.left_out(_MAX_JACKKNIFE_PASSES, seed)) if method == "bca" else []
        )
    tails, figures = 0.5 + np.array([-0.5, 0.5]) * confidence, []
    for place, (own, centre) in enumerate(zip(components, estimate.flat, strict=True)):
        gaps = own - centre
        levels = _bca_levels(tails, gaps, left_out[place]) if left_out else tails
        figures.append([centre, gaps.mean(), gaps.std(ddof=1), *np.quantile(own, levels)])
    centre, bias, error, low, high = (_shaped(row, estimate.shape) for row in np.transpose(figures))
    return Bootstrap(
        bound.name, bound.names, centre, bias, error, (low, high), confidence, values, method
    )


def jackknife(
    statistic: Any,
    *arrays: Any,
    confidence: float = 0.95,
    groups: Any = None,
    sample_weight: Any = None,
    pos_label: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> Jackknife:
    """Estimate a smooth statistic's bias and standard error by leaving out each row in turn.

    The parameters are those of `bootstrap`. With `groups`, whole groups are left out, and
    `random_state` seeds a model that has no seed. The interval is the estimate ± t standard errors.
    """
    check_number("confidence", confidence, above=0, below=1)
    seed = as_seed(random_state)
    with thread_limit(n_jobs):
        bound = make_statistic(statistic, arrays, groups, sample_weight, pos_label, n_jobs, seed)
        estimate, values = _checked_estimate(bound), bound.left_out()
    if not np.isfinite(values).all():
        unit = "row" if groups is None else "group"
        place = np.argwhere(~np.isfinite(values))[0, 0]
        raise ValueError(f"The {bound.name} is undefined without {unit} {place} (counting from 0).")
    gaps, others = values - estimate, len(values) - 1
    error = np.sqrt(others * gaps.var(axis=0))
    reach = special.stdtrit(others, 0.5 + 0.5 * confidence) * error
    figures = estimate, others * gaps.mean(axis=0), error, estimate - reach, estimate + reach
    centre, bias, error, low, high = (_shaped(figure, estimate.shape) for figure in figures)
    return Jackknife(bound.name, bound.names, centre, bias, error, (low, high), confidence, values)


def _stacked_samples(drawn: Any, shape: tuple[int, int]) -> Sequence[np.ndarray]:
    """Check what `sample` returned, and put the samples one after another."""
    arrays = [np.asarray(array) for array in (drawn if isinstance(drawn, tuple) else [drawn])]
    for array in arrays:
        if array.shape[:2] != shape:
            raise ValueError(
                f"sample(rng, {shape}) must return an array, or a tuple of arrays, whose shape "
                f"begins with {shape}, not {array.shape}."
            )
    return [array.reshape(math.prod(shape), *array.shape[2:]) for array in arrays]


def sampling_distribution(
    statistic: Any,
    sample: Callable[[np.random.Generator, tuple[int, int]], Any],
    *,
    n: int,
    rounds: int = 10_000,
    pos_label: Any = None,
    n_jobs: int | None = None,
    random_state: Any = 0,
) -> SamplingDistribution:
    """Draw `rounds` samples of size `n` from a known population, and return a statistic of each.

    `sample(rng, shape)` draws several samples at once, with `shape` as (samples, n). It returns an
    array that begins with that shape, or a tuple of them for a statistic of paired arrays. The
    other parameters are those of `bootstrap`.
    """
    check_number("n", n, at_least=1, whole=True)
    check_number("rounds", rounds, at_least=2, whole=True)
    check_fits(f"{rounds:,} samples of size {n:,}", 32.0 * (rounds + n), "Lower rounds or n.")
    seed, n = as_seed(random_state), int(n)
    random = np.random.default_rng(seed)
    # These take one vector. Other batches start small, until the width of a row is known.
    is_narrow = isinstance(statistic, str) and statistic in (*MOMENTS, "median")
    parts, done, size = [], 0, _SAMPLE_CELLS // (n if is_narrow else 256 * n)
    with thread_limit(n_jobs):
        while done < rounds:
            count = min(max(size, 1), int(rounds) - done)
            arrays = _stacked_samples(sample(random, (count, n)), (count, n))
            bound = make_statistic(statistic, arrays, None, None, pos_label, n_jobs, seed)
            parts.append(bound.on_samples(n))
            name, names, cells = bound.name, bound.names, sum(array.size for array in arrays)
            del arrays, bound  # The next batch then reuses their memory, which is in the cache.
            if parts[-1].shape[1:] != parts[0].shape[1:]:
                raise ValueError(SHAPE_CHANGED)
            size = _SAMPLE_CELLS * count // cells
            report_progress(done := done + count, rounds)
    values = np.concatenate(parts)
    figures = [(own.mean(), own.var(ddof=1)) for own in _usable_components(name, values)]
    mean, variance = (_shaped(row, values.shape[1:]) for row in np.transpose(figures))
    return SamplingDistribution(name, names, n, mean, variance, values)
