"""Bootstrap draws. A seed and a round give the same rows in every kernel here."""

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import kernel, uncounted
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.scores.errors import MAX_EXCESS, MAX_PASSES
from biasvar.kernels.streams import draw_below, stream


@uncounted
def _rows_task(index: int, seed: int, first: int, rows: Ints) -> None:
    state, n_rows = stream(seed, first + index), rows.shape[1]
    drawn = rows[index]
    for place in range(n_rows):
        state, drawn[place] = draw_below(state, n_rows)


@kernel
def draw_rows(team: Team, seed: int, first: int, rows: Ints) -> None:
    """Fill rounds × rows with row numbers drawn with replacement, from round `first` on."""
    for_each(team, _rows_task, len(rows), (seed, first, rows))


@uncounted
def _counts_task(index: int, seed: int, first: int, counts: Floats) -> None:
    state, n_rows = stream(seed, first + index), counts.shape[1]
    times = counts[index]
    for row in range(n_rows):
        times[row] = 0.0
    for _ in range(n_rows):
        state, row = draw_below(state, n_rows)
        times[np.uint64(row)] += 1.0


@kernel
def draw_counts(team: Team, seed: int, first: int, counts: Floats) -> None:
    """Fill rounds × rows with how often each row is drawn, from round `first` on."""
    for_each(team, _counts_task, len(counts), (seed, first, counts))


@uncounted
def _moments_task(index: int, seed: int, values: Floats, start: float, moments: Floats) -> None:
    n_rows, centre, square = len(values), start, 0.0
    for _ in range(MAX_PASSES):
        state, shift, square = stream(seed, index), 0.0, 0.0
        for _ in range(n_rows):
            state, row = draw_below(state, n_rows)
            gap = values[np.uint64(row)] - centre
            shift += gap
            square += gap * gap
        centre += shift / n_rows
        if shift * (shift / n_rows) <= MAX_EXCESS * square:
            square -= shift * (shift / n_rows)
            break
    moments[index, 0], moments[index, 1] = centre, square / n_rows


@kernel
def draw_moments(team: Team, seed: int, values: Floats, mean: float, moments: Floats) -> None:
    """Fill rounds × 2 with each resample's mean and variance (divisor N), storing no rows."""
    for_each(team, _moments_task, len(moments), (seed, values, mean, moments))


@uncounted
def _median_task(index: int, values: Floats, order: Ints, counts: Floats, medians: Floats) -> None:
    times, total = counts[index], 0.0
    for row in range(len(times)):
        total += times[row]
    passed, lower = 0.0, np.nan
    for row in order:
        if 2.0 * passed < total:
            lower = values[row]
        passed += times[row]
        if 2.0 * passed > total:
            medians[index] = 0.5 * lower + 0.5 * values[row]
            return


@kernel
def counted_medians(
    team: Team, values: Floats, order: Ints, counts: Floats, medians: Floats
) -> None:
    """Fill in the median for each row of `counts`. `order` lists the values' rows, ascending."""
    for_each(team, _median_task, len(counts), (values, order, counts, medians))
