"""SGD and Adagrad epochs on plain arrays, for use from Python or from your own `@njit` code.

rule = StepRule(rate=0.1, power=0.0, delay=1.0, adagrad=True)
state = descent_state(X.shape[1], rule.adagrad)
for _ in range(5):
    loss = sgd_epoch(X, y, order, state, Loss(SQUARED, 0.0), Penalty(0.0, 1e-4), rule)
coef, intercept = descent_weights(state, X.shape[1])
"""

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.column_scales import ColumnScaler
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.descent.epoch import (
    NO_CLASS,
    Method,
    Targets,
    new_scratch,
    read_weights,
    run_epoch,
    state_size,
)
from biasvar.kernels.design import Design
from biasvar.kernels.losses import Loss
from biasvar.kernels.parallel import Team
from biasvar.kernels.penalties import Penalty
from biasvar.kernels.steps import StepRule


@kernel
def sgd_epoch(
    X: Floats, y: Floats, order: Ints, state: Floats, loss: Loss, penalty: Penalty, rule: StepRule
) -> float:
    """Take one step for each row in `order`, and return the rows' mean loss before their steps.

    X is a C-ordered float64 matrix, and y is 0 or 1 for the log and hinge losses. `state` comes
    from `descent_state` and is updated in place. A result that is not finite means divergence.
    """
    n_rows, width = X.shape
    if len(y) != n_rows or len(order) == 0:
        raise ValueError("y must have one value for each row of X, and order at least one row.")
    if len(state) != state_size(width, rule.adagrad):
        raise ValueError("state must come from descent_state(X.shape[1], rule.adagrad).")
    for row in order:
        if not 0 <= row < n_rows:
            raise ValueError("order names a row that X does not have.")
    nothing = np.empty(0)
    return run_epoch(
        Team(1, 0),
        Design(X.reshape(X.size), None, None, width),
        ColumnScaler(nothing, nothing),
        Targets(y, nothing, NO_CLASS, 1.0, 1.0),
        order,
        Method(loss, penalty, rule, 1, True),
        state,
        new_scratch(width),
    )


@helper
def descent_weights(state: Floats, n_features: int) -> tuple[Floats, float]:
    """Return the coefficients and the intercept that a state stands for."""
    is_adagrad = len(state) == state_size(n_features, True)
    if not is_adagrad and len(state) != state_size(n_features, False):
        raise ValueError("state was made for another number of features.")
    weights = np.empty(n_features + 1)
    read_weights(state, is_adagrad, weights)
    return weights[:-1], weights[-1]
