"""Held-out scores of one model or several, and how plans compare at estimating them."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from biasvar.questions.result import percent, show
from biasvar.report.plots.style import (
    BIAS,
    GOOD,
    INK,
    NOISE,
    VARIANCE,
    finish,
    interval_rows,
    name_rows,
    text,
)

if TYPE_CHECKING:
    from biasvar.questions.compare import Comparison
    from biasvar.questions.evaluate import Evaluation
    from biasvar.questions.how_many_folds import FoldStudy

_WRITTEN_CLASSES, _NAMED_CLASSES, _MANY_SPLITS = 12, 30, 50


def folds(result: "Evaluation", ax: Axes) -> None:
    scores = result.fold_scores
    band: Any
    line: Any
    if len(scores) > _MANY_SPLITS:
        ax.hist(scores[np.isfinite(scores)], bins=30, color=NOISE)
        band, line, labels = ax.axvspan, ax.axvline, (result.metric, "splits")
    else:
        ax.plot(np.arange(1, len(scores) + 1), scores, "o", color=INK, markersize=5)
        ax.locator_params(axis="x", integer=True, min_n_ticks=1)
        ax.margins(y=0.3)
        band, line, labels = ax.axhspan, ax.axhline, ("split", result.metric)
    if np.isfinite(result.interval).all():
        label = f"{percent(result.confidence)} interval"
        band(*result.interval, color=VARIANCE, alpha=0.15, linewidth=0, label=label)
    line(result.score, color=VARIANCE, label=f"all held-out rows: {show(result.score)}")
    finish(ax, "The score in each split", *labels)


def confusion(result: "Evaluation", ax: Axes) -> None:
    """Shade by the share of each actual class, so that a rare class shows as well as the rest."""
    counts, labels = np.asarray(result.confusion), list(map(text, np.asarray(result.classes)))
    totals = counts.sum(axis=1, keepdims=True)
    shares = counts / np.where(totals > 0, totals, 1)
    ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
    if len(labels) <= _WRITTEN_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            share = shares[row, column]
            cell = show(count) + f"\n{share:.1%}" * (len(labels) <= 5)
            colour = "white" if share > 0.6 else INK if count else NOISE
            ax.text(column, row, cell, ha="center", va="center", color=colour, fontsize="small")
    if len(labels) <= _NAMED_CLASSES:
        is_crowded = len(labels) * max(map(len, labels)) > 48
        slant: Any = {"rotation": 35, "ha": "right"} if is_crowded else {}
        ax.set_xticks(range(len(labels)), labels, **slant)
        ax.set_yticks(range(len(labels)), labels)
    finish(ax, "Held-out predictions of each class", "predicted", "actual", grid=None)


def precision_recall(result: "Evaluation", ax: Axes) -> None:
    label, precision, recall, _ = result.precision_recall
    ax.step(recall, precision, where="post", color=VARIANCE, label="every threshold")
    ax.axhline(precision[0], color=NOISE, linestyle="--", label="guessing")
    if (rare := result.imbalance) is not None and rare.minority == label:
        ax.plot(rare.recall, rare.precision, "o", color=BIAS, label="the model's own labels")
    ax.set(xlim=(-0.02, 1.02), ylim=(0, 1.04))
    finish(ax, f"Finding the class {text(label)}", "recall", "precision", grid="both")


def scores(result: "Comparison", ax: Axes) -> None:
    for row, own in enumerate(result.fold_scores.values()):
        if len(own) <= _MANY_SPLITS:
            ax.plot(own, np.full(len(own), row + 0.18), "|", color=NOISE, markersize=6)
    colours = [GOOD if name == result.best else INK for name in result.scores]
    interval_rows(ax, result.scores, result.scores.values(), result.intervals.values(), colours)
    label = f"{result.metric}: {percent(result.confidence)} interval and each split"
    finish(ax, "Held-out scores, best first", label, grid="x")


def differences(result: "Comparison", ax: Axes) -> None:
    pairs = [pair for pair in result.differences if pair.a == result.best]
    ax.axvline(0, color=INK, linewidth=0.8)
    interval_rows(
        ax,
        (pair.b for pair in pairs),
        (-pair.value for pair in pairs),
        ((-pair.interval[1], -pair.interval[0]) for pair in pairs),
        [BIAS if pair.p_value < 1 - result.confidence else NOISE for pair in pairs],
    )
    label = f"difference in {result.metric} (grey: could be chance)"
    finish(ax, f"Each model against {text(result.best)}", label, grid="x")


def fold_study(result: "FoldStudy", ax: Axes) -> None:
    for row, estimates in enumerate(result.estimates):
        # Spread by the golden ratio, so that the dots neither pile up nor need a random draw.
        offsets = np.arange(len(estimates)) * 0.618034 % 1 - 0.5
        ax.plot(estimates, row + 0.5 * offsets, ".", color=VARIANCE, alpha=0.25, mew=0, ms=5)
    means, spreads = result.true_score + result.bias, np.sqrt(result.variance)
    colours = [GOOD if plan == result.best else INK for plan in result.plans]
    interval_rows(
        ax, result.plans, means, zip(means - spreads, means + spreads, strict=True), colours
    )
    ax.axvline(result.true_score, color=BIAS, label=f"true {result.metric}")
    low, high = np.nanquantile(result.estimates, [0.002, 0.99])
    if high > low:
        ax.set_xlim(low - 0.05 * (high - low), high + 0.05 * (high - low))
    label = f"estimated {result.metric}, with its mean ± SD"
    finish(ax, "How each plan's estimate strays", label, grid="x")


def fold_study_terms(result: "FoldStudy", ax: Axes) -> None:
    rows, bias2 = range(len(result.plans)), result.bias**2
    ax.barh(rows, bias2, color=BIAS, height=0.62, label="bias²")
    ax.barh(rows, result.variance, left=bias2, color=VARIANCE, height=0.62, label="variance")
    name_rows(ax, result.plans)
    ax.locator_params(axis="x", nbins=5)
    label = f"mean squared error of the estimated {result.metric}"
    finish(ax, "The error of each plan's estimate", label, grid="x")
