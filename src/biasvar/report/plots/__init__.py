"""Which pictures each result has, and the one call that draws them."""

from collections.abc import Callable
from typing import Any

import numpy as np

from biasvar.inputs import check_choice
from biasvar.questions.result import Result

try:
    from matplotlib.axes import Axes
except ModuleNotFoundError as error:
    message = 'Pictures need matplotlib. Install it with: pip install "biasvar[plot]"'
    raise ModuleNotFoundError(message, name="matplotlib") from error

from biasvar.report.plots import curves, descent, estimates, fits, parts, scores

Pictures = dict[str, Callable[[Any, Axes], None] | None]
SIZE = (5.0, 3.5)


def _of_diagnosis(result: Any) -> Pictures:
    return {
        "parts": parts.three_parts,
        "remedies": parts.remedies if result.remedies else None,
        "learning_curve": curves.diagnosed_learning_curve,
    }


def _of_sweep(result: Any) -> Pictures:
    if result.over == "train_size":
        return {"learning_curve": curves.learning_curve}
    has_paths = result.coefficients is not None
    return {
        "trade_off": curves.trade_off,
        "coefficients": curves.coefficient_paths if has_paths else None,
    }


def _of_evaluation(result: Any) -> Pictures:
    # One score says little about a rare class, so then the confusion matrix comes first.
    return dict.fromkeys(["confusion"] if result.imbalance else []) | {
        "folds": scores.folds,
        "confusion": scores.confusion if result.confusion is not None else None,
        "precision_recall": scores.precision_recall if result._ranking is not None else None,
    }


def _of_bootstrap(result: Any) -> Pictures:
    is_one_number = np.size(result.estimate) == 1
    return (
        {"histogram": estimates.resampled} if is_one_number else {"intervals": estimates.intervals}
    )


def _of_descent(result: Any) -> Pictures:
    return {"path": descent.path if np.size(result.x) <= 2 else None, "loss": descent.losses}


# Keyed by class name, so that drawing one result does not import the code of all the others.
# The first picture is the default, and None stands for one that this result lacks the data for.
_PICTURES: dict[str, Callable[[Any], Pictures]] = {
    "Diagnosis": _of_diagnosis,
    "Sweep": _of_sweep,
    "Evaluation": _of_evaluation,
    "Bootstrap": _of_bootstrap,
    "Descent": _of_descent,
    "LearningRates": lambda _: {"losses": descent.rates},
    "SamplingDistribution": lambda _: {"histogram": estimates.sampled},
    "Decomposition": lambda _: {"parts": parts.two_parts},
    "Simulation": lambda _: {
        "fits": fits.refits,
        "parts": parts.three_parts,
        "dartboard": fits.dartboard,
    },
    "Comparison": lambda _: {"differences": scores.differences, "scores": scores.scores},
    "FoldStudy": lambda _: {"estimates": scores.fold_study, "terms": scores.fold_study_terms},
}


def _pictures(result: Result) -> dict[str, Callable[[Any, Axes], None]]:
    listed = _PICTURES.get(type(result).__name__, lambda _: {})(result)
    return {kind: picture for kind, picture in listed.items() if picture}


def kinds(result: Result) -> list[str]:
    """Return the names of the pictures that this result has, the default first."""
    return list(_pictures(result))


def draw(result: Result, ax: Axes | None = None, kind: str | None = None) -> Axes:
    """Draw one of a result's pictures, on a new pyplot figure if no axes is given."""
    pictures = _pictures(result)
    if not pictures:
        raise ValueError(f"This {type(result).__name__} has no picture.")
    kind = next(iter(pictures)) if kind is None else kind
    check_choice(f"For this {type(result).__name__}, kind", kind, list(pictures))
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=SIZE, layout="constrained").add_subplot()
    pictures[kind](result, ax)
    return ax
