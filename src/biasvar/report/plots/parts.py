"""The error's parts, and what would shrink it."""

from typing import TYPE_CHECKING

from matplotlib.axes import Axes

from biasvar.questions.result import show
from biasvar.report.plots.style import (
    BIAS,
    GOOD,
    INK,
    NOISE,
    VARIANCE,
    finish,
    interval_rows,
    name_rows,
)

if TYPE_CHECKING:
    from biasvar.questions.decompose import Decomposition
    from biasvar.questions.diagnose import Diagnosis
    from biasvar.questions.simulate import Simulation


def _steps(ax: Axes, parts: dict[str, tuple[float, str]], loss: float, loss_name: str) -> None:
    """Start each part where the last one ended, so that a negative one can be shown too."""
    start = 0.0
    for row, (size, colour) in enumerate(parts.values()):
        ax.barh(row, size, left=start, color=colour, height=0.62)
        share = f" ({round(100 * size / loss)}%)" if loss else ""
        end, start = max(start, start + size), start + size
        ax.annotate(
            show(size) + share, (end, row), (5, 0), textcoords="offset points", va="center"
        ).set_fontsize("small")
    total = ax.barh(len(parts), loss, color=INK, height=0.62)
    ax.bar_label(total, [show(loss)], padding=5, fontsize="small")
    name_rows(ax, [*parts, "total"])
    ax.set_xlim(right=ax.dataLim.x1 * 1.4 or 1)
    ax.locator_params(axis="x", nbins=6)
    finish(ax, "Where the error comes from", loss_name, grid="x")


def two_parts(result: "Decomposition", ax: Axes) -> None:
    parts = {
        "variance": (result.variance, VARIANCE),
        "bias² + noise": (result.bias2_plus_noise, BIAS),
    }
    _steps(ax, parts, result.loss, result.loss_name)


def three_parts(result: "Simulation | Diagnosis", ax: Axes) -> None:
    parts = {
        "bias²": (result.bias2, BIAS),
        "variance": (result.variance, VARIANCE),
        "noise": (result.noise, NOISE),
    }
    _steps(ax, parts, result.loss, result.loss_name)


def remedies(result: "Diagnosis", ax: Axes) -> None:
    found = result.remedies
    ax.axvline(0, color=INK, linewidth=0.8)
    interval_rows(
        ax,
        (remedy.name for remedy in found),
        (remedy.gain for remedy in found),
        (remedy.interval for remedy in found),
        [GOOD if remedy.helps else NOISE for remedy in found],
    )
    # A remedy that does great harm must not squeeze the useful ones out of sight.
    ax.set_xlim(left=max(ax.get_xlim()[0], -max(0.5 * result.loss, ax.get_xlim()[1])))
    left = ax.get_xlim()[0]
    for row, remedy in enumerate(found):
        if remedy.gain < left:
            ax.text(left, row - 0.12, f" ← {show(remedy.gain)}", fontsize="small", va="bottom")
    title = "What would help" if any(r.helps for r in found) else "No remedy clearly helps"
    finish(ax, title, f"fall in held-out {result.loss_name}", grid="x")
