"""Losses and coefficients against the training size or a parameter."""

import numbers
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from biasvar.questions.forecast import FURTHEST
from biasvar.report.plots.style import (
    BIAS,
    FAINT,
    GOOD,
    INK,
    NOISE,
    VARIANCE,
    finish,
    legend,
    log_ticks,
    text,
)

if TYPE_CHECKING:
    from biasvar.questions.diagnose import Diagnosis
    from biasvar.questions.sweep import Sweep

_NAMED_COEFFICIENTS = 8
# A loss this many times the best one runs off the top, so that the rest stays readable.
_TALLEST = 6


def _places(ax: Axes, values: np.ndarray) -> np.ndarray:
    """Set up the horizontal axis for a sweep's values, and return where each one lies."""
    listed = values.tolist()
    if all(isinstance(v, numbers.Real) and not isinstance(v, bool) for v in listed):
        places = np.array(listed, float)
        is_wide = np.ptp(places) > 20 * np.diff(np.unique(places)).min(initial=np.inf)
        if is_wide and places.max() > 20 * places.min() > 0:
            ax.set_xscale("log")
            log_ticks(ax.xaxis, places)
        elif values.dtype.kind == "i":
            ax.locator_params(axis="x", integer=True)
        if (places.min() > 0 or not is_wide) and np.isfinite(places).all():
            return places
    ax.set_xticks(range(len(listed)), [text("None" if v is None else v) for v in listed])
    return np.arange(len(listed))


def _losses(ax: Axes, sweep: "Sweep", x: np.ndarray) -> None:
    order = x.argsort()
    x, validation, error = x[order], sweep.validation[order], sweep.standard_error[order]
    ax.plot(x, validation, "o-", color=INK, markersize=4, label="held-out (± 1 SE)")
    ax.fill_between(x, validation - error, validation + error, color=INK, alpha=0.1, linewidth=0)
    ax.plot(x, sweep.train[order], ":", color=INK, linewidth=1.2, label="training")
    ax.plot(x, sweep.bias2_plus_noise[order], color=BIAS, label="bias² + noise")
    ax.plot(x, sweep.variance[order], color=VARIANCE, label="variance")
    best = np.nanmin(validation)
    if 0 < _TALLEST * best < np.nanmax(validation):
        ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(best)), linscale=1.5)
    ax.set_ymargin(0.12)
    ax.set_ylim(bottom=min(0, sweep.variance.min()) - 0.02 * best)


def learning_curve(sweep: "Sweep", ax: Axes) -> None:
    sizes = sweep.values.astype(float)
    assert sweep._trend is not None
    ahead = np.geomspace(max(sizes.max(), sweep._trend.size), FURTHEST * sweep.n_rows, 12)
    ax.set_xscale("log")
    log_ticks(ax.xaxis, np.r_[sizes, ahead])
    estimate, low, high = np.transpose([sweep.forecast(n) for n in ahead])
    ax.fill_between(ahead, low, high, color=GOOD, alpha=0.18, linewidth=0)
    _losses(ax, sweep, sizes)
    ax.plot(ahead, estimate, "--", color=GOOD, label="forecast (90%)")
    ax.axvline(sweep.n_rows, color=NOISE, linewidth=0.8)
    top = ax.get_xaxis_transform()
    ax.text(sweep.n_rows, 0.99, " your data", transform=top, va="top", fontsize="small")
    legend(ax, loc="upper center", bbox_to_anchor=(0.5, -0.18), ncols=3, columnspacing=1)
    finish(ax, "What more data would do", "training rows", sweep.loss_name)


def diagnosed_learning_curve(result: "Diagnosis", ax: Axes) -> None:
    learning_curve(result.curve, ax)


def trade_off(sweep: "Sweep", ax: Axes) -> None:
    x = _places(ax, sweep.values)
    _losses(ax, sweep, x)
    best = sweep.validation.argmin()
    label = f"best: {text('None' if sweep.best is None else sweep.best)}"
    ax.plot(x[best], sweep.validation[best], "o", color=GOOD, markersize=9, label=label)
    finish(ax, "Bias against variance", text(sweep.over), sweep.loss_name)


def coefficient_paths(sweep: "Sweep", ax: Axes) -> None:
    x, paths = _places(ax, sweep.values), np.asarray(sweep.coefficients)
    order = x.argsort()
    largest = np.argsort(-np.abs(paths).max(axis=0), kind="stable")
    named, others = largest[:_NAMED_COEFFICIENTS], largest[_NAMED_COEFFICIENTS:]
    if len(others):
        ax.plot(x[order], paths[order][:, others], color=NOISE, linewidth=0.7, alpha=0.6)
    ax.axhline(0, color=FAINT, zorder=0)
    lines = ax.plot(x[order], paths[order][:, named])
    for line, column in zip(lines, named, strict=True):
        # The legend would leave out a name that starts with an underscore.
        line.set_label(" " + text(np.asarray(sweep.coefficient_names)[column]))
    best = x[sweep.validation.argmin()]
    ax.axvline(best, color=INK, linestyle="--", linewidth=1, label=" best held-out loss")
    legend(ax, loc="center left", bbox_to_anchor=(1, 0.5))
    finish(ax, "Coefficient paths", text(sweep.over), "coefficient", grid=None)
