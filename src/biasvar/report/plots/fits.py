"""Many fits of one model, beside the truth that they aim at."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from biasvar.engine.dataset import numeric_matrix
from biasvar.questions.result import show
from biasvar.report.plots.style import BIAS, FAINT, INK, NOISE, VARIANCE, finish, legend

if TYPE_CHECKING:
    from biasvar.questions.simulate import Simulation


def refits(result: "Simulation", ax: Axes) -> None:
    """Draw against the one feature, or with several, against the true value."""
    X = numeric_matrix(result.X_test)
    is_line = isinstance(X, np.ndarray) and X.shape[1] == 1 and result.truth.ndim == 1
    truth, mean = result.truth.ravel(), result.mean_prediction.ravel()
    x = X[:, 0] if is_line else truth
    order = x.argsort()
    fits = result.predictions.reshape(len(result.predictions), -1)[:, order]
    thin: dict[str, Any]
    thick: dict[str, Any]
    if is_line:
        thin, thick = {"linewidth": 0.7, "alpha": 0.3}, {"linewidth": 2.2}
    else:
        dots = {"linestyle": "", "marker": ".", "markeredgewidth": 0, "rasterized": True}
        thin, thick = dots | {"markersize": 3, "alpha": 0.12}, dots | {"markersize": 5}
    ax.plot(x[order], fits.T, color=VARIANCE, **thin)
    ax.plot([], [], color=VARIANCE, label=f"{len(fits)} fits", **thin | {"alpha": 0.8})
    ax.plot(x[order], mean[order], color=BIAS, label="their mean", **thick)
    ax.plot(x[order], truth[order], "--", color=INK, linewidth=1.6, label="truth")
    low, high = np.quantile(fits, [0.01, 0.99])  # A few wild fits must not flatten the rest.
    low, high = min(low, truth.min()), max(high, truth.max())
    if high > low:
        ax.set_ylim(low - 0.1 * (high - low), high + 0.1 * (high - low))
    title = f"Fits on {show(result.train_size)} fresh rows each"
    finish(ax, title, "x" if is_line else "true value", "prediction", grid=None)


def _darts(result: "Simulation") -> tuple[np.ndarray, np.ndarray]:
    """Return places in the plane for the mean fit and each fit, with the truth at the origin.

    The mean's distance from the truth, and each fit's from the mean, is its root mean square over
    the test points. A fit's direction is that of its two leading principal components.
    """
    mean = result.mean_prediction.ravel()
    centre = np.sqrt(np.mean((mean - result.truth.ravel()) ** 2) / 2) * np.ones(2)
    strays = result.predictions.reshape(len(result.predictions), -1) - mean
    components = np.linalg.eigh(strays @ strays.T).eigenvectors
    angle = np.arctan2(components[:, -2], components[:, -1])
    distance = np.sqrt(np.mean(strays**2, axis=1))
    return centre, centre + distance[:, None] * np.c_[np.cos(angle), np.sin(angle)]


def dartboard(result: "Simulation", ax: Axes) -> None:
    centre, darts = _darts(result)
    reach = 1.1 * max(np.quantile(np.hypot(*darts.T), 0.95), np.hypot(*centre)) or 1.0
    for ring in range(4, 0, -1):
        fill = "white" if ring % 2 else FAINT
        ax.add_patch(Circle((0, 0), reach * ring / 4, facecolor=fill, edgecolor=NOISE, lw=0.6))
    ax.plot(0, 0, "+", color=INK, markersize=12, markeredgewidth=2, label="truth")
    label = f"one fit each\nvariance {show(result.variance)}"
    ax.plot(*darts.T, "o", color=VARIANCE, markersize=5, alpha=0.7, mew=0, label=label)
    ax.plot([0, centre[0]], [0, centre[1]], color=BIAS, linewidth=2)
    ax.plot(*centre, "D", color=BIAS, mec="white", label=f"their mean\nbias² {show(result.bias2)}")
    ax.set(xlim=(-1.1 * reach, 2.3 * reach), ylim=(-1.1 * reach, 1.1 * reach), aspect="equal")
    legend(ax, loc="center right", labelspacing=1.2)
    finish(ax, "Each fit is a dart", grid=None)
    ax.set_axis_off()
