"""The elastic-net penalty, shared by descent, coordinate descent and Newton's method."""

from typing import NamedTuple

from biasvar.kernels.compiling import inlined


class Penalty(NamedTuple):
    """l1·|w| + l2·w²/2 on each weight."""

    l1: float = 0.0
    l2: float = 0.0


def elastic_net(strength: float, l1_ratio: float) -> Penalty:
    """Return the penalty that scikit-learn writes as `alpha` and `l1_ratio`."""
    return Penalty(float(strength * l1_ratio), float(strength * (1.0 - l1_ratio)))


@inlined
def penalty_value(penalty: Penalty, weight: float) -> float:
    """Return the penalty on one weight."""
    return penalty.l1 * abs(weight) + 0.5 * penalty.l2 * weight * weight


@inlined
def soft_threshold(value: float, threshold: float) -> float:
    """Move a value towards 0 by the threshold, and stop at exactly 0."""
    return value - min(max(value, -threshold), threshold)
