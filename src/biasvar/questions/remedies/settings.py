"""Changes to a model's own parameters, which are recognised by their usual names."""

import math
import numbers
from collections.abc import Iterator
from typing import Any, NamedTuple

from biasvar.estimators.simplicity import is_boosted

STRONGER, WEAKER = "a stronger penalty", "a weaker penalty"
SIMPLER, RICHER = "a simpler model", "a more flexible model"
TREATS = {STRONGER: "variance", WEAKER: "bias", SIMPLER: "variance", RICHER: "bias"}


class Change(NamedTuple):
    remedy: str
    parameter: str  # As `set_params` takes it.
    value: Any


def _penalty(value: float, is_inverse: bool) -> dict[str, list[Any]]:
    if value == 0 or math.isinf(value):
        return {STRONGER: [1.0, 0.1, 0.01] if is_inverse else [1.0, 10.0, 100.0]}
    up, down = (
        [float(f"{value * 10.0 ** (sign * power):.3g}") for power in (1, 2, 3)] for sign in (1, -1)
    )
    return {STRONGER: down, WEAKER: up[:2]} if is_inverse else {STRONGER: up, WEAKER: down[:2]}


def _count(value: int, factors: tuple[float, ...], least: int) -> list[int]:
    return sorted({max(round(value * factor), least) for factor in factors} - {value})


def _moves(name: str, settings: dict[str, Any], n_rows: int) -> dict[str, list[Any]]:
    """Return the values worth trying for one parameter of an estimator with these settings."""
    value, boosts = settings[name], is_boosted(settings)
    is_ensemble = boosts or "n_estimators" in settings
    if name == "max_depth" and value is None and not is_ensemble:
        return {SIMPLER: [depth for depth in (2, 3, 5, 8, 12) if 2**depth < n_rows]}
    if not isinstance(value, numbers.Real) or isinstance(value, bool) or value < 0:
        return {}
    # In boosting, alpha is a quantile.
    if name in ("C", "l2_regularization", "reg_lambda") or (name == "alpha" and not boosts):
        moves = _penalty(float(value), is_inverse=name == "C")
        return {STRONGER: moves[STRONGER][1:2]} if boosts else moves
    if name == "gamma" and not boosts:
        return {SIMPLER: [value / 10, value / 3], RICHER: [value * 3, value * 10]}
    if not isinstance(value, numbers.Integral):
        return {}
    value = int(value)
    if name == "n_neighbors":
        more = [count for count in _count(value, (2, 4, 10), 1) if count <= n_rows / 2]
        return {SIMPLER: more, RICHER: _count(value, (0.2, 0.5), 1)}
    if name in ("min_samples_leaf", "min_child_samples"):
        more = _count(value, (3,) if boosts else (5, 20), 1)
        return {SIMPLER: more, RICHER: _count(value, (0.25,), 1)}
    if name == "max_depth":
        return {SIMPLER: _count(value, (0.3, 0.6), 1), RICHER: _count(value, (2, 4), 1)}
    if name in ("max_leaf_nodes", "num_leaves"):
        return {SIMPLER: _count(value, (0.25,), 2), RICHER: _count(value, (3,), 2)}
    if name == "degree" and settings.get("kernel", "poly") in ("poly", "polynomial"):
        return {SIMPLER: _count(value, (0.3, 0.5, 0.7), 1), RICHER: [value + 1, value + 2]}
    if name in ("n_estimators", "max_iter") and boosts:
        return {SIMPLER: _count(value, (0.25, 0.5), 1), RICHER: [3 * value]}
    return {}


def estimator_parts(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield the model and the estimators in it, each with the prefix of its parameters' names."""
    parameters = model.get_params()
    nested = [
        (f"{name}__", part) for name, part in parameters.items() if hasattr(part, "get_params")
    ]
    # A search sets the parameters of what is inside it.
    searches = tuple(prefix for prefix, part in [("", model), *nested] if hasattr(part, "refit"))
    yield "", model
    yield from ((prefix, part) for prefix, part in nested if not prefix.startswith(searches))


def changes(model: Any, n_rows: int) -> Iterator[Change]:
    """Yield one-parameter changes that make the model stiffer or more flexible."""
    for prefix, part in estimator_parts(model):
        settings = part.get_params(deep=False)
        for name in settings:
            for remedy, values in _moves(name, settings, n_rows).items():
                yield from (Change(remedy, prefix + name, value) for value in values)
