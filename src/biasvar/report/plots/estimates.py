"""How a statistic varies between resamples or samples."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from biasvar.questions.result import Table, percent, show
from biasvar.report.plots.style import BIAS, INK, NOISE, VARIANCE, finish, interval_rows, text

if TYPE_CHECKING:
    from biasvar.questions.bootstrap import Bootstrap, SamplingDistribution

_MOST_ROWS = 20


def _histogram(ax: Axes, values: np.ndarray) -> None:
    values = values[np.isfinite(values)]
    distinct, counts = np.unique(values, return_counts=True)
    bins = int(np.clip(np.sqrt(len(values)), 10, 50))
    # A median or an accuracy takes few values, and even bins would hold uneven numbers of them.
    if len(distinct) <= 2 * bins and counts.max(initial=0) > 1:
        ax.vlines(distinct, 0, counts, color=NOISE, linewidth=3)
    else:
        ax.hist(values, bins, color=NOISE, edgecolor="white", linewidth=0.5)
    ax.set_ylim(0, 1.25 * ax.get_ylim()[1])
    ax.locator_params(axis="x", nbins=6)


def _component_names(result: "Bootstrap | SamplingDistribution") -> list[str]:
    table = next(part for part in result.summary().parts if isinstance(part, Table))
    return [row[0] for row in table.rows]


def resampled(result: "Bootstrap", ax: Axes) -> None:
    _histogram(ax, result.values.ravel())
    estimate, interval = np.ravel(result.estimate)[0], tuple(np.ravel(result.interval))
    if np.isfinite(interval).all():
        label = f"{percent(result.confidence)} interval {show(interval)}"
        ax.axvspan(*interval, color=VARIANCE, alpha=0.15, linewidth=0, zorder=0, label=label)
    ax.axvline(estimate, color=INK, label=f"estimate {show(estimate)}")
    finish(ax, "The estimate in each resample", text(_component_names(result)[0]), "resamples")


def intervals(result: "Bootstrap", ax: Axes) -> None:
    estimates, bounds = np.ravel(result.estimate), np.reshape(result.interval, (2, -1)).T
    shown = np.sort(np.argsort(-np.abs(estimates), kind="stable")[:_MOST_ROWS])
    names = np.array(_component_names(result))[shown]
    interval_rows(ax, names, estimates[shown], bounds[shown], [VARIANCE] * len(shown))
    if ax.dataLim.x0 < 0 < ax.dataLim.x1:
        ax.axvline(0, color=INK, linewidth=0.8)
    title = f"The {len(shown)} largest" if len(shown) < len(estimates) else "Each estimate"
    label = f"{text(result.statistic)}, with {percent(result.confidence)} intervals"
    finish(ax, title, label, grid="x")


def sampled(result: "SamplingDistribution", ax: Axes) -> None:
    """Draw the statistic, or the first of its components."""
    _histogram(ax, result.values.reshape(len(result.values), -1)[:, 0])
    mean = np.ravel(result.mean)[0]
    ax.axvline(mean, color=BIAS, label=f"mean {show(mean)}")
    name = text(_component_names(result)[0])
    finish(ax, f"Over samples of size {show(result.n)}", name, "samples")
