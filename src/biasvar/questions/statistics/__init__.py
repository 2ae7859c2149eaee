"""What `bootstrap`, `jackknife` and `sampling_distribution` accept as a statistic."""

from collections.abc import Sequence
from typing import Any

from biasvar.metrics.registry import METRICS
from biasvar.questions.statistics.base import Statistic
from biasvar.questions.statistics.coefficients import Coefficients
from biasvar.questions.statistics.functions import Function
from biasvar.questions.statistics.named import MOMENTS, Median, Moment, Score


def make_statistic(
    statistic: Any,
    arrays: Sequence[Any],
    groups: Any,
    sample_weight: Any,
    pos_label: Any,
    n_jobs: int | None,
    seed: int,
) -> Statistic:
    """Bind a name, a function or a model to its data."""
    if not arrays:
        raise ValueError("Pass the data after the statistic, as one or more arrays.")
    if isinstance(statistic, str) and statistic in METRICS:
        return Score(METRICS[statistic], arrays, groups, sample_weight, pos_label)
    if pos_label is not None:
        raise ValueError("pos_label applies only when the statistic is the name of a metric.")
    if isinstance(statistic, str) and statistic in MOMENTS:
        return Moment(statistic, arrays, groups, sample_weight)
    if isinstance(statistic, str) and statistic == "median":
        return Median(arrays, groups, sample_weight)
    if hasattr(statistic, "fit"):
        return Coefficients(statistic, arrays, groups, sample_weight, n_jobs, seed)
    if callable(statistic):
        return Function(statistic, arrays, groups, sample_weight)
    names = ", ".join([*MOMENTS, "median", *METRICS])
    raise ValueError(f"statistic must be a function, a model or one of {names}; not {statistic!r}.")
