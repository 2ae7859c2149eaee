"""Colours and small drawing steps that the pictures share. No global setting is touched."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import (
    EngFormatter,
    FuncFormatter,
    LogLocator,
    NullFormatter,
    ScalarFormatter,
)

from biasvar.questions.result import show

# A part of the error has the same colour in every picture. All suit colour-blind readers.
BIAS, VARIANCE, NOISE = "#d9730d", "#1f77b4", "#9aa3ad"
INK, GOOD, FAINT = "#1f2933", "#12875a", "#e4e7eb"
_LONGEST_NAME = 42


def text(value: Any) -> str:
    """Return a user's name for something, shortened, in a form that is never read as a formula."""
    shown = show(value)
    shown = shown if len(shown) <= _LONGEST_NAME else shown[: _LONGEST_NAME - 1] + "…"
    return shown.replace("$", r"\$")


def log_ticks(axis: Any, values: np.ndarray) -> None:
    """Label a logarithmic axis that spans few powers of ten with plain numbers."""
    if values.max() <= 300 * values.min():
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if values.max() < 1e3 else (1, 3)))
        axis.set_minor_formatter(NullFormatter())
        axis.set_major_formatter(FuncFormatter(lambda value, _: show(value)))


def finish(ax: Axes, title: str, x: str = "", y: str = "", grid: Any = "y") -> None:
    """Label the axes, and add a legend if anything asks for one."""
    ax.set_title(title, loc="left", fontweight="bold", fontsize="medium", color=INK)
    ax.set(xlabel=x, ylabel=y, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(NOISE)
    ax.tick_params(which="both", color=NOISE, labelsize="small")
    for axis in (ax.xaxis, ax.yaxis):
        # 1.5M reads better than 1.5 with a "1e6" in the corner.
        is_default = type(axis.get_major_formatter()) is ScalarFormatter
        if is_default and np.ptp(axis.get_view_interval()) > 1e5:
            axis.set_major_formatter(EngFormatter(sep=""))
    if grid:
        ax.grid(axis=grid, color=FAINT)
    if ax.get_legend() is None and ax.get_legend_handles_labels()[0]:
        legend(ax)


def legend(ax: Axes, **placement: Any) -> None:
    ax.legend(fontsize="small", edgecolor="none", framealpha=0.85, **placement)


def name_rows(ax: Axes, names: Iterable[Any]) -> None:
    """Give each name a row of the picture, from the top down."""
    labels = list(map(text, names))
    ax.set_yticks(range(len(labels)), labels)
    ax.set_ylim(len(labels) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)


def interval_rows(
    ax: Axes,
    names: Iterable[Any],
    values: Iterable[float],
    intervals: Iterable[tuple[float, float]],
    colours: Sequence[str],
) -> None:
    """Draw one estimate with its interval on each row."""
    for row, (value, interval, colour) in enumerate(zip(values, intervals, colours, strict=True)):
        ax.plot(interval, [row, row], color=colour, linewidth=2.5, solid_capstyle="round")
        ax.plot(value, row, "o", color=colour, markersize=8, markeredgecolor="white")
    name_rows(ax, names)
    ax.locator_params(axis="x", nbins=6)
