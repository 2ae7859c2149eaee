"""What both logistic solvers share: their arguments, the line search and the signs of an end."""

from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, inlined, uncounted
from biasvar.kernels.logistic.likelihood import Labelled, Point, Sample, evaluate, row_weight
from biasvar.kernels.parallel import Team
from biasvar.kernels.penalties import Penalty, penalty_value
from biasvar.kernels.rows import RowSets, rows_of
from biasvar.kernels.vectors import add_scaled, set_scaled

# How a fit ended. AMBIGUOUS: its minimum may not be the only one, so its start could show in it.
# The names that the lasso also uses have the same values there.
CONVERGED, AMBIGUOUS, SEPARATED, UNFINISHED = range(4)

# A Newton decrement this small is rounding error.
NEGLIGIBLE = 1e-13
# The decrement measures the distance to the minimum only while no row's curvature changes by more
# than this factor. Far out on the loss's tail it is small, although the minimum is distant.
STEADY = 1.6
# Steps that change no curvature by more than this factor have nothing left to do.
STILL = 1.0 + 1e-7
_MAX_CUTS = 40
# A last step is checked if it changes a parameter by this share, and some row is this flat.
_BOLD_CHANGE, _FLAT_BEND = 0.01, 1e-8


class Fits(NamedTuple):
    """One fit for each set of rows. The last three arrays receive the results."""

    sets: RowSets
    weights: Floats  # By row number.
    class_weights: Floats  # Sets × classes.
    l1: Floats  # Sets × parameters.
    l2: Floats
    thetas: Floats  # Sets × parameters, holding the starts on entry.
    rounds: Ints
    endings: Ints


class Schedule(NamedTuple):
    """When to stop. The fields from `cheap_rounds` to `is_rough` are for smooth penalties alone."""

    tol: float
    max_rounds: int
    cheap_rounds: int  # Rounds before the first Hessian.
    cheap_steps: int  # In each of those.
    gram_stride: int  # They use one Gram matrix of every such row for all scores; 0 for a diagonal.
    steps: int  # In each later round.
    stride: int  # The first few Hessians are estimated from every such row.
    is_rough: bool  # Whether the result is only a start for other fits, and needs no proof.
    is_guarded: bool  # Whether to end as AMBIGUOUS when the start might show in the result.


class Search(NamedTuple):
    """One fit in progress."""

    sample: Sample
    total_weight: float
    l1: Floats
    l2: Floats
    theta: Floats
    point: Point  # At `theta`.
    old_bends: Floats
    direction: Floats
    trial: Floats


@helper
def new_search(data: Labelled, fits: Fits, index: int) -> Search:
    sample = Sample(rows_of(fits.sets, index), fits.weights, fits.class_weights[index])
    total, theta = 0.0, fits.thetas[index]
    for row in sample.rows:
        total += row_weight(data, sample, row)
    shape = (len(data.codes), data.n_scores)
    point = Point(np.empty(len(theta) + 1), np.empty(shape))
    steps = np.zeros((2, len(theta)))
    l1, l2 = fits.l1[index], fits.l2[index]
    return Search(sample, total, l1, l2, theta, point, np.empty(shape), steps[0], steps[1])


@inlined
def objective(search: Search, theta: Floats) -> float:
    """Return the loss at `point` plus the penalty on `theta`."""
    total = search.point.sums[len(theta)]
    for j in range(len(theta)):
        total += penalty_value(Penalty(search.l1[j], search.l2[j]), theta[j])
    return total


@inlined
def move_trial(search: Search, length: float) -> None:
    set_scaled(search.trial, 1.0, search.theta)
    add_scaled(search.trial, length, search.direction)


@helper
def line_search(team: Team, data: Labelled, search: Search, promise: float) -> float:
    """Move along `direction`, whose slope is `-promise`. Return the share taken, or 0 if none."""
    before, length = objective(search, search.theta), 1.0
    for _ in range(_MAX_CUTS):
        move_trial(search, length)
        evaluate(team, data, search.sample, search.trial, search.point)
        rise = objective(search, search.trial) - before
        # Close to the minimum, the fall is smaller than the objective's rounding error.
        if rise <= 1e-12 * (before + search.total_weight) - 1e-4 * length * promise:
            set_scaled(search.theta, 1.0, search.trial)
            return length
        parabola = 0.5 * length * promise / (rise + length * promise)
        length *= min(parabola, 0.5) if parabola > 0.1 else 0.1
    return 0.0


@uncounted
def _may_overturn_rows(search: Search) -> bool:
    """The decrement cannot see how far a step moves rows that have next to no curvature."""
    is_bold, least = False, 1.0
    for j in range(len(search.theta)):
        is_bold |= abs(search.direction[j]) > _BOLD_CHANGE * abs(search.theta[j])
    for row in search.sample.rows[: len(search.sample.rows) * is_bold]:
        for k in range(search.point.bends.shape[1]):
            least = min(least, search.point.bends[row, k])
    return least < _FLAT_BEND


@helper
def take_last_step(team: Team, data: Labelled, search: Search, promise: float) -> None:
    """Move along `direction`, with no pass over the rows unless the objective could rise."""
    if _may_overturn_rows(search):
        line_search(team, data, search, promise)
    else:
        add_scaled(search.theta, 1.0, search.direction)


@uncounted
def copy_bends(rows: Ints, source: Floats, target: Floats) -> None:
    for k in range(source.shape[1]):
        for row in rows:
            target[row, k] = source[row, k]


@uncounted
def drift(search: Search) -> float:
    """Return the largest factor by which a row's curvature differs from `old_bends`."""
    most = 1.0
    for k in range(search.old_bends.shape[1]):
        for row in search.sample.rows:
            old, new = search.old_bends[row, k] + 1e-40, search.point.bends[row, k] + 1e-40
            if max(old, new) > most * min(old, new):
                most = max(old, new) / min(old, new)
    return most
