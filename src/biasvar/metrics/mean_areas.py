"""The ROC AUC of several classes, as a mean over contests between one class and its rivals."""

from collections.abc import Iterator
from itertools import permutations

import numpy as np

from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.scores.ranks import ROC_AUC
from biasvar.kernels.scores.scope import Scope
from biasvar.metrics import families


def contests(name: str, codes: Floats, n_classes: int) -> Iterator[tuple[int, Bools | None]]:
    """Yield the class that is ranked, and the rows that take part if not all of them do."""
    if n_classes == 2:
        yield 1, None
    elif name == "roc_auc_ovr":
        yield from ((label, None) for label in range(n_classes))
    else:
        for label, rival in permutations(range(n_classes), 2):
            yield label, (codes == label) | (codes == rival)


def chances_of(label: int, chances: Floats) -> Floats:
    """Return one class's probabilities. A single column is that of the second of two classes."""
    return chances[..., min(label, chances.shape[-1] - 1)]


def rank_each_class(
    scope: Scope, targets: Floats, chances: Floats, n_classes: int
) -> dict[int, Ints]:
    """Return the rankings by each class's probability. Two classes need only the second's."""
    return {
        label: families.rank_rows(scope, targets[:, 0] == label, chances_of(label, chances))
        for label in range(n_classes == 2, n_classes)
    }


def mean_area(name: str, scope: Scope, targets: Floats, rankings: dict[int, Ints]) -> Floats:
    """Return models × sets, with NaN for a set that lacks a class."""
    areas = []
    for label, takes_part in contests(name, targets[:, 0], max(rankings) + 1):
        own = scope
        if takes_part is not None:
            weights = scope.weights * takes_part if scope.weights.size else takes_part[None]
            own = scope._replace(weights=frozen(weights))
        areas.append(families.areas_under(own, rankings[label])[ROC_AUC])
    return np.mean(areas, axis=0)
