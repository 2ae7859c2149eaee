"""Elastic-net fits along a list of penalties, from the moments of each set of rows."""

from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, inlined, kernel, uncounted
from biasvar.kernels.lasso.coordinate import (
    CLOSE,
    Quadratic,
    minimise,
    move_coefficient,
    new_quadratic,
)
from biasvar.kernels.parallel import Team, for_each, stopped
from biasvar.kernels.penalties import Penalty, penalty_value
from biasvar.kernels.vectors import set_scaled


class Path(NamedTuple):
    """The penalties, as in scikit-learn, and the stopping rule."""

    alphas: Floats
    l1_ratio: float
    positive: bool
    tol: float
    max_sweeps: int
    is_followed: bool  # Whether each fit after the first starts from the one before it.


class PathFits(NamedTuple):
    """The results, each as sets × penalties × targets."""

    coefs: Floats  # × columns. On entry it holds the starts.
    levels: Floats  # The intercepts, which moments leave to the caller.
    gaps: Floats
    sweeps: Ints
    endings: Ints

    def take(self, index: Any) -> "PathFits":
        """Apply a NumPy index to the leading axes of every part."""
        return PathFits(*(np.asarray(part)[index] for part in self))


@uncounted
def set_penalties(
    path: Path, place: int, weight: float, scales: Floats, l1: Floats, l2: Floats
) -> None:
    """Penalise coef × scale, for rows of this total weight."""
    strength = path.alphas[place] * weight
    for j in range(len(l1)):
        l1[j] = strength * path.l1_ratio * scales[j]
        l2[j] = strength * (1.0 - path.l1_ratio) * scales[j] * scales[j]


@uncounted
def duality_gap(
    coef: Floats, pull: Floats, l1: Floats, l2: Floats, positive: bool, squared_error: float
) -> float:
    """Bound the objective's distance from its minimum, by the better of two dual points.

    One is the residual, shrunk until it is feasible. With an L2 penalty it is feasible as it is.
    """
    shrink, size, product, unshrunk = 1.0, 0.0, 0.0, 0.0
    for j in range(len(coef)):
        slope = pull[j] - l2[j] * coef[j]
        push = slope if positive else abs(slope)
        if push * shrink > l1[j]:
            shrink = l1[j] / push
        squared_error += l2[j] * coef[j] * coef[j]
        size += l1[j] * abs(coef[j])
        product += slope * coef[j]
        excess = (pull[j] if positive else abs(pull[j])) - l1[j]
        unshrunk += penalty_value(Penalty(l1[j], l2[j]), coef[j]) - pull[j] * coef[j]
        unshrunk += 0.5 * excess * excess / l2[j] if excess > 0.0 else 0.0
    shrunk = 0.5 * squared_error * (1.0 - shrink) * (1.0 - shrink) + size - shrink * product
    return max(min(shrunk, unshrunk), 0.0)


@inlined
def first_enough(path: Path, spread: float) -> float:
    """Return the gain of a sweep below which the duality gap is first checked."""
    return 1e-2 * path.tol * path.tol * spread


@inlined
def needs_more(path: Path, ending: int, gap: float, enough: float, spread: float) -> bool:
    """Return whether to sweep on. With no penalty the gap says nothing, and rounding ends it."""
    return ending == CLOSE and gap > path.tol * spread and enough > 1e-28 * spread


@uncounted
def _restart(problem: Quadratic, products: Floats, start: Floats) -> None:
    problem.n_members[0] = 0
    for j in range(len(start)):
        problem.coef[j] = 0.0
        problem.pull[j] = products[j] if problem.gram[j, j] > 0.0 else 0.0
    for j in range(len(start)):
        move_coefficient(problem, len(start), j, start[j])


@helper
def _follow_path(
    task: int,
    team: Team,
    scatters: Floats,
    weights: Floats,
    scales: Floats,
    path: Path,
    out: PathFits,
) -> None:
    n_targets, p = out.coefs.shape[2:]
    index, target = task // n_targets, task % n_targets
    scatter, gram = scatters[index], np.empty((p, p))
    for i in range(p):
        for j in range(i + 1):
            # A scale of 0 marks a constant column.
            gram[i, j] = gram[j, i] = scatter[i, j] if scales[index, i] * scales[index, j] else 0.0
    products, spread = scatter[p + target], scatter[p + target, p + target]
    problem = new_quadratic(gram, path.positive)
    for place in range(len(path.alphas)):
        result = out.coefs[index, place, target]
        if place == 0 or not path.is_followed:
            _restart(problem, products, result)
        elif path.l1_ratio < 1.0:
            problem.n_members[0] = 0
        set_penalties(path, place, weights[index], scales[index], problem.l1, problem.l2)
        enough, used = first_enough(path, spread), 0
        while True:
            sweeps, ending = minimise(team, problem, p, enough, path.max_sweeps - used)
            used, error = used + sweeps, spread
            for j in range(p):
                error -= problem.coef[j] * (products[j] + problem.pull[j])
            gap = duality_gap(
                problem.coef, problem.pull, problem.l1, problem.l2, path.positive, error
            )
            if not needs_more(path, ending, gap, enough, spread):
                break
            enough *= 1e-2
        set_scaled(result, 1.0, problem.coef)
        out.gaps[index, place, target] = gap / weights[index]
        out.sweeps[index, place, target], out.endings[index, place, target] = used, ending
        if stopped(team):
            return


@kernel
def fit_from_moments(
    team: Team, scatters: Floats, weights: Floats, scales: Floats, path: Path, out: PathFits
) -> None:
    """Fit each target of each set's scatter of (x, y). A penalty applies to coef × scale."""
    count = len(scatters) * out.coefs.shape[2]
    for_each(team, _follow_path, count, (team, scatters, weights, scales, path, out))
