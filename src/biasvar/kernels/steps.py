"""Step rules, shared by stochastic gradient descent and by descent on a user's own function."""

import math
from typing import Any, NamedTuple

from biasvar.kernels.compiling import inlined

# Stands for 0, so that a weight with no gradient yet can be divided by its stiffness.
LEAST_STIFFNESS = 1e-300


class StepRule(NamedTuple):
    """After t steps, the learning rate is rate / (t + delay)^power. Power 0 keeps it constant.

    With `adagrad`, each weight has its own learning rate instead: rate / √Σg², over its gradients.
    """

    rate: float
    power: float = 0.0
    delay: float = 1.0
    adagrad: bool = False


@inlined
def learning_rate(rule: StepRule, steps: float) -> float:
    """Return the scheduled learning rate after this many steps."""
    time = steps + rule.delay
    # A general power takes as long as the rest of a step on 50 columns.
    if rule.power == 0.0:
        return rule.rate
    if rule.power == 0.25:
        return rule.rate / math.sqrt(math.sqrt(time))
    if rule.power == 0.5:
        return rule.rate / math.sqrt(time)
    if rule.power == 1.0:
        return rule.rate / time
    return rule.rate / math.pow(time, rule.power)


@inlined
def adagrad_stiffness(stiffness: float, gradient_over_rate: float) -> float:
    """Add one gradient to √Σg² / rate, the reciprocal of a weight's learning rate."""
    return math.sqrt(stiffness * stiffness + gradient_over_rate * gradient_over_rate)


@inlined
def over_stiffness(value: Any, stiffness: Any, extra: float) -> Any:
    """Return value / (stiffness + extra), and 0 for a weight that has never had a gradient."""
    return value / (stiffness + max(extra, LEAST_STIFFNESS))
