"""Checks the parameters of the SGD estimators, and explains why a descent failed."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from biasvar.engine.class_weights import fixed_weights
from biasvar.engine.dataset import Dataset, check_several_classes
from biasvar.engine.descents import Settings, Trainer
from biasvar.engine.learner import Scaling
from biasvar.inputs import check_choice, check_number
from biasvar.kernels.arrays import frozen
from biasvar.kernels.descent.epoch import Method
from biasvar.kernels.descent.training import Stopping
from biasvar.kernels.losses import HINGE, HUBER, LOG, SQUARED, Loss
from biasvar.kernels.penalties import Penalty, elastic_net
from biasvar.kernels.steps import StepRule, learning_rate

_VALUE_LOSSES = {"squared_error": SQUARED, "huber": HUBER}
_CLASS_LOSSES = {"hinge": HINGE, "log_loss": LOG}
_SCHEDULES = ("constant", "invscaling", "optimal", "adaptive", "adagrad")
_FLAGS = ("fit_intercept", "shuffle", "early_stopping", "warm_start", "standardize")
_EVERY_ROW = 2**62
_RATE_CUTS = (5.0, 25.0, 125.0)

# How many times the loss of zero weights counts as bouncing, and as divergence. Only the signs of a
# classifier's scores matter, and even on scaled data its default schedule gives a loss that grows
# with the columns.
_VALUE_LOSS_GROWTH = (2.0, 10.0)
_CLASS_LOSS_GROWTH_PER_COLUMN = (20.0, 2000.0)


def _penalty(model: Any) -> Penalty:
    check_choice("penalty", model.penalty, ("l2", "l1", "elasticnet", None))
    check_number("alpha", model.alpha, at_least=0)
    if model.penalty == "elasticnet":
        check_number("l1_ratio", model.l1_ratio, at_least=0, at_most=1)
        return elastic_net(model.alpha, model.l1_ratio)
    return elastic_net(model.alpha if model.penalty else 0.0, model.penalty == "l1")


def _step_rule(model: Any) -> StepRule:
    check_choice("learning_rate", model.learning_rate, _SCHEDULES)
    check_number("eta0", model.eta0, above=0)
    check_number("power_t", model.power_t, at_least=0)
    if model.learning_rate == "optimal":
        check_number("alpha, with learning_rate='optimal',", model.alpha, above=0)
        return StepRule(1.0 / float(model.alpha), 1.0, float(model.alpha) ** -0.75)
    power = model.power_t if model.learning_rate == "invscaling" else 0.0
    return StepRule(float(model.eta0), float(power), 1.0, bool(model.learning_rate == "adagrad"))


def _stopping(model: Any, max_iters: Sequence[int], growth_limits: tuple[float, float]) -> Stopping:
    for max_iter in max_iters:
        check_number("max_iter", max_iter, at_least=1, whole=True)
    if model.tol is not None:
        check_number("tol", model.tol, at_least=0)
    check_number("n_iter_no_change", model.n_iter_no_change, at_least=1, whole=True)
    return Stopping(
        frozen(sorted(set(max_iters)), np.int64),
        -math.inf if model.tol is None else float(model.tol),
        int(model.n_iter_no_change),
        bool(model.learning_rate == "adaptive"),
        growth_limits,
    )


def checked_settings(
    model: Any, data: Dataset, max_iters: Sequence[int], scaler: Scaling | None = None
) -> Settings:
    """Return the settings that fit this model, behind a `StandardScaler` if there is one."""
    check_several_classes(data)
    losses = _VALUE_LOSSES if data.classes is None else _CLASS_LOSSES
    check_choice("loss", model.loss, losses)
    epsilon = model.epsilon if data.classes is None else 0.0
    check_number("epsilon", epsilon, at_least=0)
    check_number("validation_fraction", model.validation_fraction, above=0, below=1)
    for name in _FLAGS:
        check_choice(name, getattr(model, name), (True, False))
    if model.batch_size is not None:
        check_number("batch_size", model.batch_size, at_least=1, whole=True)
    method = Method(
        Loss(losses[model.loss], float(epsilon)),
        _penalty(model),
        _step_rule(model),
        int(model.batch_size or _EVERY_ROW),
        bool(model.fit_intercept),
    )
    growth = _VALUE_LOSS_GROWTH
    if data.classes is not None:
        bouncing, diverged = _CLASS_LOSS_GROWTH_PER_COLUMN
        growth = (bouncing * (data.matrix.shape[1] + 1), diverged * (data.matrix.shape[1] + 1))
    if model.standardize:
        scaler = Scaling(method.fit_intercept or bool(scaler and scaler.centre), True)
    return Settings(
        method,
        _stopping(model, max_iters, growth),
        bool(model.shuffle),
        float(model.validation_fraction) if model.early_stopping else None,
        scaler,
        np.ones(0) if data.classes is None else fixed_weights(model.class_weight, data.classes),
    )


def attempts(model: Any, settings: Settings, data: Dataset) -> Iterator[Settings]:
    """Yield the settings, and then safer ways to the same optimum, in case descent diverges."""
    yield settings
    if settings.method.fit_intercept and not settings.scaling:
        # Columns far from 0 need tiny steps.
        settings = settings._replace(scaling=Scaling(centre=True, scale=False))
        yield settings
    rule, length = settings.method.rule, Trainer(data, settings).squared_row_length()
    gentler = []
    if model.learning_rate == "optimal" and math.isfinite(rule.delay * length):
        # That schedule suits rows of length 1, and the user chose no rate: start further along it.
        gentler = [rule._replace(delay=rule.delay * length)]
    elif model.learning_rate == "invscaling" and learning_rate(rule, data.n_rows) * length < 1:
        # The rate suits most rows, so a few long ones are to blame, such as a scaled rare category.
        gentler = [rule._replace(rate=rule.rate / cut) for cut in _RATE_CUTS]
    for each in gentler:
        yield settings._replace(method=settings.method._replace(rule=each))


def for_one_batch(settings: Settings) -> Settings:
    """Return the settings for `partial_fit`, in which a classifier warns where `fit` would raise.

    Its slope is bounded, so a large loss is a stage that a falling rate leaves behind.
    """
    if settings.class_weights is None:
        raise ValueError(
            "class_weight='balanced' needs all the rows at once: give partial_fit a dict."
        )
    diverged = settings.stopping.growth_limits[1]
    is_classifier = settings.method.loss.kind in _CLASS_LOSSES.values()
    limits = (diverged, math.inf if is_classifier else diverged)
    return settings._replace(stopping=settings.stopping._replace(growth_limits=limits))


def overshrunk_message(model: Any, settings: Settings) -> str:
    """Explain a learning rate at which the L2 penalty alone overshoots."""
    l2 = settings.method.penalty.l2
    return (
        f"{type(model).__name__} diverged: the learning rate times the L2 penalty is over 1, so "
        f"each step overshoots zero. Lower eta0 to well under {1 / l2:.2g}, or lower alpha."
    )


def divergence_message(model: Any, settings: Settings, data: Dataset) -> str:
    """Name what made the steps too long, and what to change."""
    counted = data.row_weights > 0
    X, weights = data.matrix[counted].astype(np.float64), data.row_weights[counted]
    with np.errstate(all="ignore"):
        squares = X.multiply(X) if sparse.issparse(X) else X * X
        sizes = np.sqrt(np.asarray(squares.mean(axis=0)).ravel())
    rate = learning_rate(settings.method.rule, 0.0)
    cause, cures = "these data", []
    if sizes.max() > 3 and not model.standardize:
        cause = f"the scale of X (column {sizes.argmax()} has values of about {sizes.max():.2g})"
        cures.append("scale the features with standardize=True")
    if weights.max() > 3:
        cause += f" with sample_weight up to {weights.max():.2g}, which multiplies the step"
        cures.append("divide sample_weight by its largest value")
    if not settings.method.rule.adagrad:
        cures.append("use learning_rate='adagrad'")
    schedule = "use learning_rate='invscaling' and " if model.learning_rate == "optimal" else ""
    cures.append(f"{schedule}lower eta0 (biasvar.learning_rates finds a good one)")
    return (
        f"{type(model).__name__} diverged: a learning rate of {rate:.3g} is too large for {cause}. "
        f"To cure it, {', or '.join(cures)}."
    )
