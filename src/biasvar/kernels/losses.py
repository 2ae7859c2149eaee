"""Losses of a target and a raw prediction, shared by descent, Newton, boosting and the scores.

For the log and hinge losses the target is 0 or 1.
"""

from typing import NamedTuple

from biasvar.kernels.arrays import Floats
from biasvar.kernels.compiling import inlined, uncounted
from biasvar.kernels.elementary import exp_minus, log_one_plus

SQUARED, HUBER, LOG, HINGE = range(4)


class Loss(NamedTuple):
    kind: int
    epsilon: float = 0.0  # Where the Huber loss turns linear.


@inlined
def log_loss_terms(target: float, raw: float) -> tuple[float, float, float]:
    """Return the log loss, its slope and its curvature. A loop over rows of this vectorises."""
    sign = 2.0 * target - 1.0
    margin = sign * raw
    small = exp_minus(abs(raw))
    large = 1.0 / (1.0 + small)
    value = log_one_plus(small) - (0.0 if margin > 0.0 else margin)
    return value, -sign * large * (small if margin > 0.0 else 1.0), small * large * large


@inlined
def loss_value(loss: Loss, target: float, raw: float) -> float:
    """Return the loss. The squared loss is halved, so that its slope is the error."""
    if loss.kind == SQUARED:
        return 0.5 * (raw - target) ** 2
    if loss.kind == HUBER:
        size = abs(raw - target)
        return 0.5 * size**2 if size <= loss.epsilon else loss.epsilon * (size - 0.5 * loss.epsilon)
    if loss.kind == LOG:
        return log_loss_terms(target, raw)[0]
    return max(1.0 - (2.0 * target - 1.0) * raw, 0.0)


@inlined
def loss_slope(loss: Loss, target: float, raw: float) -> float:
    """Return the loss's first derivative in the raw prediction."""
    if loss.kind == SQUARED:
        return raw - target
    if loss.kind == HUBER:
        return min(max(raw - target, -loss.epsilon), loss.epsilon)
    if loss.kind == LOG:
        return log_loss_terms(target, raw)[1]
    sign = 2.0 * target - 1.0
    return -sign if sign * raw <= 1.0 else 0.0


@inlined
def loss_curvature(loss: Loss, slope: float) -> float:
    """Return the second derivative. It follows from the slope, which saves an exponential."""
    if loss.kind == SQUARED:
        return 1.0
    if loss.kind == HUBER:
        return 1.0 if abs(slope) < loss.epsilon else 0.0
    if loss.kind == LOG:
        return abs(slope) * (1.0 - abs(slope))
    return 0.0


@uncounted
def softmax_numerators(scores: Floats, count: int, tops: Floats, out: Floats) -> None:
    """For `count` rows stored as scores × rows, write the top score and each exp(score − top)."""
    for i in range(count):
        tops[i] = scores[0, i]
    for k in range(1, len(scores)):
        for i in range(count):
            tops[i] = scores[k, i] if scores[k, i] > tops[i] else tops[i]
    for k in range(len(scores)):
        for i in range(count):
            out[k, i] = exp_minus(tops[i] - scores[k, i])
