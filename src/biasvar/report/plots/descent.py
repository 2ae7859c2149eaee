"""Where gradient descent goes, and how fast at each learning rate."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import BoundaryNorm

from biasvar.questions.result import show
from biasvar.report.plots.style import BIAS, GOOD, INK, VARIANCE, finish, legend, log_ticks, text

if TYPE_CHECKING:
    from biasvar.questions.descend import Descent
    from biasvar.questions.learning_rates import LearningRates

_VERDICT_COLOURS = {"too small": VARIANCE, "good": GOOD, "too large": BIAS, "diverging": "#c1272d"}
_CONTOURS, _MARKED_STEPS = 14, 200
# Beyond this, matplotlib's own arithmetic on the axis limits overflows.
_LARGEST_DRAWN = 1e100


def _title(result: "Descent") -> str:
    return f"Descent: {result.rule}, rate {show(result.learning_rate)}"


def _ending(result: "Descent") -> str:
    stop = "local minimum" if result.stop == "minimum" else result.stop
    return f"{stop}, after {len(result.path) - 1:,} steps"


def _drawable(values: np.ndarray) -> np.ndarray:
    return np.where(np.abs(values) < _LARGEST_DRAWN, values, np.nan)


def _trail(result: "Descent", ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Draw the steps, and keep the limits that the surface set."""
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    x, y = _drawable(x), _drawable(y)
    ax.plot(x, y, color=BIAS, linewidth=1.3)
    ax.plot(x[:_MARKED_STEPS], y[:_MARKED_STEPS], ".", color=BIAS, markersize=4)
    ax.plot(x[0], y[0], "o", color=INK, markerfacecolor="white", label="start")
    ax.plot(x[-1], y[-1], "*", color=INK, markersize=11, label=_ending(result))


def path(result: "Descent", ax: Axes) -> None:
    points = result.path.reshape(len(result.path), -1)
    *axes, heights = result.surface()
    if len(axes) == 1:
        ax.plot(axes[0], _drawable(heights), color=VARIANCE)
        _trail(result, ax, points[:, 0], result.losses)
        finish(ax, _title(result), "x", "loss", grid=None)
        return
    # Levels at quantiles show the floor of a valley as well as its walls.
    levels = np.unique(np.nanquantile(heights, np.linspace(0, 1, _CONTOURS) ** 2))
    if len(levels) > 2:
        shades = BoundaryNorm(levels, 256)
        ax.contourf(*axes, heights, levels, cmap="Blues_r", norm=shades, alpha=0.45)
        ax.contour(*axes, heights, levels, colors="white", linewidths=0.5, linestyles="solid")
    ax.set(xlim=axes[0][[0, -1]], ylim=axes[1][[0, -1]])
    _trail(result, ax, points[:, 0], points[:, 1])
    finish(ax, _title(result), "x[0]", "x[1]", grid=None)


def losses(result: "Descent", ax: Axes) -> None:
    values = _drawable(result.losses)
    ax.plot(values, color=BIAS, marker="." if len(values) < 50 else "", label=_ending(result))
    if 0 < 100 * np.nanmin(values) < np.nanmax(values):
        ax.set_yscale("log")
    ax.locator_params(axis="x", integer=True)
    finish(ax, _title(result), "step", "loss")


def rates(result: "LearningRates", ax: Axes) -> None:
    top = 3 * result.start_loss or 1.0
    dashes = ["-", "--", ":", "-."]
    for place, (rate, verdict) in enumerate(zip(result.rates, result.verdicts, strict=True)):
        # A loss that overflowed leaves through the top of the picture.
        curve = np.fmin(np.r_[result.start_loss, result.losses[place]], 100 * top)
        is_best = rate == result.best
        ax.plot(
            curve,
            "-" if is_best else dashes[result.verdicts[:place].count(verdict) % len(dashes)],
            color=_VERDICT_COLOURS[verdict],
            linewidth=3 if is_best else 1.2,
            label=f"{text(rate)}: {'best' if is_best else verdict}",
        )
    if (lowest := ax.dataLim.y0) > 0:
        ax.set(yscale="log", ylim=(0.85 * lowest, top))
        log_ticks(ax.yaxis, np.array([lowest, top]))
    else:
        ax.set_ylim(0, top)
    ax.locator_params(axis="x", integer=True)
    legend(ax, loc="center left", bbox_to_anchor=(1, 0.5))
    finish(ax, "Each learning rate", "epoch", "training loss")
