"""Steps on a float32 copy of a dense X, which bring a fit close to its minimum at less cost.

The rows' scores are kept in float64, and only their changes are found in float32. So rounding
shrinks with the steps, and a search along a direction reads nothing of X.
"""

import math
from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import helper, uncounted
from biasvar.kernels.logistic.blocks import binary_losses, multinomial_losses
from biasvar.kernels.logistic.likelihood import MAX_CHUNKS, Labelled, count_chunks, row_weight
from biasvar.kernels.logistic.search import Search, move_trial, objective
from biasvar.kernels.logistic.single_products import (
    GROUP,
    STRIP_ROWS,
    Singles,
    combine_singles,
    multiply_singles,
)
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.vectors import add_scaled, set_scaled

# A block's rows are read for the moves and again for the gradient, so they should stay in cache.
_BLOCK_VALUES, _MAX_BLOCK_ROWS = 2**14, 16 * STRIP_ROWS
# L-BFGS underestimates its steps by about this factor. The first try also finds the gradient.
_FIRST_LENGTH = 1.6
# A search ends once Newton's method would change the length by less than this share. The first try
# is allowed more, because another would read X again.
_FIRST_SLACK, _SLACK = 0.5, 0.1
_MAX_TRIES, _MAX_GROWTH = 24, 4.0


class Track(NamedTuple):
    """One fit's rows, in its sample's order.

    Of several scores the last stays 0, since only their differences matter.
    """

    X: Singles
    n_free: int  # Scores that can change.
    weights: Floats
    codes: Floats
    scores: Floats  # Scores × rows.
    moves: Floats  # The scores' changes along the direction.
    direction: Singles
    gradients: Singles  # For each chunk.
    sums: Floats  # For each chunk: the loss, and its two derivatives along the direction.


@helper
def new_track(X: Singles, data: Labelled, search: Search) -> Track:
    """Return a track whose scores are 0. It is empty if X is."""
    sample, n_free = search.sample, max(data.n_scores - 1, 1)
    count, n_chunks = len(sample.rows) if len(X) else 0, count_chunks(data, sample, MAX_CHUNKS)
    labels, scores = np.zeros((2, count)), np.zeros((2, data.n_scores, count))
    for i in range(count):
        row = sample.rows[i]
        labels[0, i], labels[1, i] = row_weight(data, sample, row), data.codes[row]
    n_vectors = (n_free + GROUP - 1) // GROUP * GROUP
    room, sums = (
        np.zeros((n_chunks + 1, n_vectors, X.shape[1]), np.float32),
        np.zeros((n_chunks, 3)),
    )
    return Track(X, n_free, labels[0], labels[1], scores[0], scores[1], room[0], room[1:], sums)


@uncounted
def _try_block(
    search: Search, track: Track, first: int, count: int, length: float, work: Floats
) -> tuple[float, float, float]:
    """Return a block's part of `sums`. Write its bends, and put its slopes first in `work`."""
    n_scores, rows = len(track.scores), search.sample.rows[first:]
    weights, codes = track.weights[first : first + count], track.codes[first:]
    scores, means, bends = work[:n_scores], work[n_scores], work[n_scores + 1 :]
    for k in range(n_scores):
        old, moves = track.scores[k, first:], track.moves[k, first:]
        for i in range(count):
            scores[k, i], means[i] = old[i] + length * moves[i], 0.0
    if n_scores == 1:
        loss = binary_losses(weights, codes, scores[0], bends[0])
    else:
        loss = multinomial_losses(weights, codes, scores, bends)
    for k in range(n_scores - 1):
        moves = track.moves[k, first:]
        for i in range(count):
            means[i] += bends[k, i] * moves[i]
    slope = bend = 0.0
    for k in range(n_scores):
        moves = track.moves[k, first:]
        for i in range(count):
            slope += scores[k, i] * moves[i]
            bend += weights[i] * bends[k, i] * (moves[i] - means[i]) * (moves[i] - means[i])
        for i in range(count):
            search.point.bends[np.uint64(rows[i]), k] = bends[k, i]
    return loss, slope, bend


@helper
def _try_chunk(
    chunk: int, search: Search, track: Track, length: float, is_new: bool, with_gradient: bool
) -> None:
    X, rows, n_free, gradient = track.X, search.sample.rows, track.n_free, track.gradients[chunk]
    strips = _BLOCK_VALUES * n_free // X.shape[1] // STRIP_ROWS + 1
    step = min(strips * STRIP_ROWS, _MAX_BLOCK_ROWS) if with_gradient else _MAX_BLOCK_ROWS
    work = np.empty((2 * len(track.scores) + 4, step))
    slopes = np.zeros((step, len(gradient)), np.float32)
    for k in range(n_free if with_gradient else 0):
        for j in range(X.shape[1]):
            gradient[k, j] = 0.0
    loss = slope = bend = 0.0
    last = (chunk + 1) * len(rows) // len(track.sums)
    for first in range(chunk * len(rows) // len(track.sums), last, step):
        count = min(step, last - first)
        if is_new:
            multiply_singles(X, rows[first:], count, track.direction, n_free, work)
            for k in range(n_free):
                set_scaled(track.moves[k, first : first + count], 1.0, work[k])
        terms = _try_block(search, track, first, count, length, work)
        loss, slope, bend = loss + terms[0], slope + terms[1], bend + terms[2]
        if with_gradient:
            for k in range(n_free):
                for i in range(count):
                    slopes[i, k] = work[k, i]
            combine_singles(X, rows[first:], count, slopes, n_free, gradient)
    track.sums[chunk, 0], track.sums[chunk, 1], track.sums[chunk, 2] = loss, slope, bend


@helper
def _try(
    team: Team, search: Search, track: Track, length: float, is_new: bool, with_gradient: bool
) -> tuple[float, float]:
    """Write the loss and the bends at this length. Return the loss's two derivatives there."""
    for_each(team, _try_chunk, len(track.sums), (search, track, length, is_new, with_gradient))
    loss = slope = bend = 0.0
    for chunk in range(len(track.sums)):
        sums = track.sums[chunk]
        loss, slope, bend = loss + sums[0], slope + sums[1], bend + sums[2]
    search.point.sums[len(search.theta)] = loss
    return slope, bend


@uncounted
def _aim(track: Track, direction: Floats) -> None:
    width, has_several = len(direction) // len(track.scores), len(track.scores) > 1
    last = direction[len(direction) - width :]
    for k in range(track.n_free):
        own = direction[k * width :]
        for j in range(width):
            track.direction[k, j] = own[j] - last[j] if has_several else own[j]


@uncounted
def _commit(search: Search, track: Track, length: float) -> bool:
    """Move the scores to the last try, and write its gradient. Return whether that is finite."""
    size, has_several = len(search.theta), len(track.scores) > 1
    gradient, width, check = search.point.sums[:size], size // len(track.scores), 0.0
    for j in range(size):
        gradient[j] = 0.0
    for k in range(track.n_free):
        add_scaled(track.scores[k], length, track.moves[k])
        own = gradient[k * width : (k + 1) * width]
        for chunk in range(len(track.sums)):
            for j in range(width):
                own[j] += track.gradients[chunk, k, j]
        for j in range(width):
            check += own[j]
        if has_several:
            add_scaled(gradient[size - width :], -1.0, own)
    return math.isfinite(check)


@helper
def start_track(team: Team, search: Search, track: Track) -> bool:
    """Evaluate the likelihood at the start. Return whether float32 could hold its terms."""
    _aim(track, search.theta)
    _try(team, search, track, 1.0, True, True)
    return _commit(search, track, 1.0)


@helper
def search_track(team: Team, search: Search, track: Track) -> float:
    """Move to the least objective along `direction`. Return the length, or 0 if rounding hid it."""
    before, length, low, high = objective(search, search.theta), _FIRST_LENGTH, 0.0, math.inf
    _aim(track, search.direction)
    for number in range(_MAX_TRIES):
        slope, bend = _try(team, search, track, length, number == 0, number == 0)
        move_trial(search, length)
        for j in range(len(search.theta)):
            slope += search.l2[j] * search.trial[j] * search.direction[j]
            bend += search.l2[j] * search.direction[j] * search.direction[j]
        is_near = abs(slope) <= (_SLACK if number else _FIRST_SLACK) * length * bend
        if is_near and objective(search, search.trial) <= before:
            if number:
                _try(team, search, track, length, False, True)
            if not _commit(search, track, length):
                break
            set_scaled(search.theta, 1.0, search.trial)
            return length
        low, high = (length, high) if slope < 0.0 else (low, length)
        length = min(max(length - slope / bend, length / _MAX_GROWTH), length * _MAX_GROWTH)
        if not low < length < high:
            length = 0.5 * (low + high)
    return 0.0
