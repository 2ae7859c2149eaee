"""Copies of rows with Gaussian noise, drawn by Marsaglia and Tsang's ziggurat."""

import math

import numpy as np

from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.column_scales import column_moments
from biasvar.kernels.compiling import helper, inlined, kernel
from biasvar.kernels.design import Design
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.streams import draw_bits, stream
from biasvar.kernels.threads import run

# With the tail starting here, 256 layers of equal area just cover exp(−x²/2).
_LAYERS, _TAIL = 256, 3.6541528853610088
_TASK_CELLS = 8192


def _layer_widths() -> Floats:
    """Return the widths from the bottom up. The lowest is widened to stand for the tail too."""
    height = math.exp(-(_TAIL**2) / 2)
    area = _TAIL * height + math.sqrt(math.pi / 2) * math.erfc(_TAIL / math.sqrt(2))
    widths = [area / height, _TAIL]
    while len(widths) < _LAYERS:
        height += area / widths[-1]
        widths.append(math.sqrt(-2 * math.log(height)))
    return np.array([*widths, 0.0])


_WIDTHS = _layer_widths()
_HEIGHTS = np.exp(-(_WIDTHS**2) / 2)


@inlined
def _draw_uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """Return the next state and a number in (0, 1]."""
    state, bits = draw_bits(state)
    return state, (np.int64(bits >> np.uint64(11)) + 1) * 2.0**-53


@helper
def _draw_tail(state: np.uint64) -> tuple[np.uint64, float]:
    while True:
        state, first = _draw_uniform(state)
        state, second = _draw_uniform(state)
        excess = -math.log(first) / _TAIL
        if -2.0 * math.log(second) > excess * excess:
            return state, _TAIL + excess


@inlined
def _draw_normal(state: np.uint64) -> tuple[np.uint64, float]:
    while True:
        state, bits = draw_bits(state)
        layer = np.int64(bits & np.uint64(_LAYERS - 1))
        x = (np.int64(bits) >> 11) * 2.0**-52 * _WIDTHS[layer]
        if abs(x) < _WIDTHS[layer + 1]:
            return state, x
        if layer == 0:
            state, far = _draw_tail(state)
            return state, math.copysign(far, x)
        state, share = _draw_uniform(state)
        if _HEIGHTS[layer] + share * (_HEIGHTS[layer + 1] - _HEIGHTS[layer]) < math.exp(-x * x / 2):
            return state, x


@helper
def _deviations(X: Floats) -> Floats:
    """Return each column's SD, passing over NaN."""
    design = Design(X.reshape(-1), None, None, X.shape[1])
    variances = column_moments(design, np.arange(len(X)), np.empty(0))[1]
    lows, highs = np.full(X.shape[1], np.inf), np.full(X.shape[1], -np.inf)
    for i in range(len(X)):
        for j in range(X.shape[1]):
            lows[j] = X[i, j] if X[i, j] < lows[j] else lows[j]
            highs[j] = X[i, j] if X[i, j] > highs[j] else highs[j]
    # The rounding of a constant column's mean is no spread.
    return np.sqrt(variances) * (lows < highs)


@helper
def _jitter_task(
    task: int, step: int, X: Floats, deviations: Floats, scale: float, seed: int, out: Floats
) -> None:
    state, source = stream(seed, task), task * step % len(X)
    for i in range(task * step, min((task + 1) * step, len(out))):
        for j in range(X.shape[1]):
            state, noise = _draw_normal(state)
            out[i, j] = X[source, j] + scale * deviations[j] * noise
        source = source + 1 if source + 1 < len(X) else 0


@kernel
def _jitter(team: Team, X: Floats, scale: float, seed: int, out: Floats) -> None:
    step = 1 + _TASK_CELLS // X.shape[1]
    count = (len(out) + step - 1) // step
    for_each(team, _jitter_task, count, (step, X, _deviations(X), scale, seed, out))


def fill_jittered(copies: Floats, X: Floats, scale: float, seed: int) -> None:
    """Write X's rows over and over, with noise of `scale` times each column's SD. X has cells."""
    run(_jitter, frozen(X), float(scale), seed, copies, seconds=5e-9 * copies.size)
