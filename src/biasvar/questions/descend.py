"""Where does gradient descent go on a user's own function, and why did it stop?"""

import functools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numba.extending import is_jitted

from biasvar.inputs import check_choice, check_finite, check_number
from biasvar.kernels.arrays import Floats
from biasvar.kernels.descent.path import COPIES, Field, as_number, compiled_follow, follow
from biasvar.kernels.steps import StepRule
from biasvar.kernels.threads import single_blas_thread
from biasvar.questions.curvature import Ground, newton_step, survey
from biasvar.questions.result import PlottedResult, Summary, Table, show

Stop = Ground | Literal["diverged", "max_iter"]

# A gradient this many times as long as the first (or as 1, if that is more) has run away.
_RUNAWAY = 1e12
# The same at the last step, if every step has gone further from the start than the one before.
_ESCAPE = 1e3
_CHUNK_SECONDS, _CHUNK_VALUES = 0.1, 2**15
_SHOWN_COORDINATES = 6
_MEANINGS = {
    "minimum": "The function curves upwards in every direction here, so this is a local minimum. "
    "A lower one may lie elsewhere: try other starts.",
    "saddle": "The gradient is near 0, but the function curves downwards in some direction, so "
    "this is a saddle (or a top) and no minimum. Start a little to one side of it.",
    "plateau": "The gradient is near 0, but in some direction the function is flat or still "
    "slopes gently, so curvature shows no minimum here. Try rule='adagrad' or 'newton' with a "
    "smaller tol, or another start.",
    "diverged": "The steps overshot further and further, or the function has no floor in this "
    "direction. Lower the learning rate.",
    "max_iter": "The steps ran out before the gradient vanished. If the loss is still falling, "
    "raise max_iter or the learning rate; if it is bouncing, lower the learning rate.",
}


@dataclass(frozen=True, eq=False, repr=False)
class Descent(PlottedResult):
    """The path of one descent.

    `path` holds the start and every later point that was finite, `losses` the function there, and
    `x` the last of them. `curvatures` are the Hessian's eigenvalues at `x` if the gradient
    vanished, and else None.
    """

    x: Any
    path: Floats
    losses: Floats
    stop: Stop
    curvatures: Floats | None
    rule: str
    learning_rate: float
    compiled: bool
    _function: Field

    def surface(self, points: int = 80) -> tuple[Floats, ...]:
        """Return the function around the path: (x, f) in one dimension and (x, y, f) in two.

        In two dimensions f[i, j] is at (x[j], y[i]), as `contour` wants. It is NaN where undefined.
        """
        path = self.path.reshape(len(self.path), -1)
        if path.shape[1] > 2:
            raise ValueError(f"A surface needs 1 or 2 coordinates, and x has {path.shape[1]}.")
        if self.stop == "diverged":  # Its later points would dwarf the rest.
            is_far = np.abs(self.losses) > _ESCAPE * (abs(self.losses[0]) + 1)
            path = path[: max(int(is_far.argmax()), 2) if is_far.any() else None]
        low, high = path.min(axis=0), path.max(axis=0)
        margin = 0.25 * np.maximum(high - low, (high - low).max() / 2 or 4.0)
        axes = np.linspace(low - margin, high + margin, points).T
        grid = np.stack(np.meshgrid(*axes), axis=-1)
        with np.errstate(all="ignore"):
            heights = np.apply_along_axis(self._height, -1, grid)
        return (*axes, np.where(np.isfinite(heights), heights, np.nan))

    def _height(self, point: Floats) -> float:
        try:
            return float(self._function(point)[0])
        except (ArithmeticError, ValueError):  # Outside the function's domain.
            return math.nan

    def summary(self) -> Summary:
        def place(point: Any) -> str:
            shown = list(map(show, np.ravel(point)[:_SHOWN_COORDINATES]))
            return ", ".join(shown + ["…"] * (np.size(point) > _SHOWN_COORDINATES))

        ends = [
            [name, place(self.path[i]), self.losses[i]] for name, i in (("start", 0), ("end", -1))
        ]
        stop = "local minimum" if self.stop == "minimum" else self.stop
        title = f"Descent ({self.rule}, rate {show(self.learning_rate)}): {stop}"
        parts = [Table(["", "x", "loss"], ends), _MEANINGS[self.stop]]
        return Summary(f"{title} after {len(self.path) - 1:,} steps", parts)  # type: ignore[arg-type]


def _values(function: Any, is_scalar: bool, size: int, x: Floats) -> Floats:
    """Call on a copy. Python's overflow errors become infinities, as in NumPy and Numba."""
    try:
        return np.asarray(function(x[0] if is_scalar else x.copy()), np.float64).ravel()
    except OverflowError:
        return np.full(size, np.inf)


def _bare(function: Any, wrapped: Any, start: Floats, shape: tuple[int, ...]) -> Any:
    """Return the function itself if it takes a vector and gives this shape, which saves a call."""
    return function if start.ndim and np.shape(function(start.copy())) == shape else wrapped


def _checked_field(name: str, function: Any, start: Floats, size: int) -> Field:
    if not callable(function):
        raise TypeError(f"{name} must be a function, not {type(function).__name__}.")
    field = functools.partial(_values, function, start.ndim == 0, size)
    first = field(start.ravel())
    if len(first) != size:
        raise ValueError(f"{name} must return {size} number(s) at start, not {len(first)}.")
    if not np.isfinite(first).all():
        raise ValueError(f"{name} is not finite at start.")
    return field


def _trace(
    advance: Callable[..., int],
    rule: StepRule,
    limits: tuple[float, float],
    start: Floats,
    first_loss: float,
    max_iter: int,
) -> tuple[Floats, Floats]:
    """Return the path and its losses. It goes in chunks, between which Ctrl-C gets through."""
    paths, curves = [start[None]], [np.array([first_loss])]
    stiffnesses, done, chunk = np.zeros(len(start) * rule.adagrad), 0, 8
    while done < max_iter:
        room = min(chunk, max_iter - done)
        points, losses = np.empty((COPIES, room + 1, len(start))), np.full(room + 1, np.inf)
        points[:, 0], losses[0] = paths[-1][-1], curves[-1][-1]
        began = time.perf_counter()
        try:
            taken = advance(rule, done, limits, stiffnesses, points, losses)
        except OverflowError:  # The path then ends with an infinite loss.
            taken, max_iter = int(np.isfinite(losses).argmin()), 0
        paths.append(points[0, 1 : taken + 1].copy())
        curves.append(losses[1 : taken + 1])
        if taken < room:
            break
        done += taken
        if time.perf_counter() - began < _CHUNK_SECONDS and points.size < _CHUNK_VALUES:
            chunk *= 4
    return np.concatenate(paths), np.concatenate(curves)


def _is_escaping(path: Floats, losses: Floats, gradient_growth: float) -> bool:
    """Return whether a descent that ran out of steps was on its way to infinity."""
    distances = np.abs(path[-10:] - path[0]).max(axis=1)
    is_climbing = len(losses) > 2 and losses[-1] > losses[-2] > losses[:-2].max()
    return bool(is_climbing or (gradient_growth > _ESCAPE and (np.diff(distances) > 0).all()))


def descend(
    function: Callable[[Any], Any],
    gradient: Callable[[Any], Any],
    start: Any,
    *,
    rule: str = "constant",
    learning_rate: float | None = None,
    max_iter: int = 1000,
    tol: float = 1e-6,
    hessian: Callable[[Any], Any] | None = None,
) -> Descent:
    """Follow the gradient downhill, and say where that ends and why.

    Parameters
    ----------
    function, gradient : Each takes a point. If both are Numba functions, the loop is compiled.
    start : A number or a vector.
    rule : With learning rate η and gradient g, step t = 0, 1, ... is η·g ("constant"),
        η·g / √(t + 1) ("decay"), η·g / √Σg² for each coordinate ("adagrad"), or η·g / |curvature|
        in each principal direction ("newton").
    learning_rate : η. None means 1 for "newton", and else 0.1.
    max_iter : The most steps to take.
    tol : Stop when the gradient is no longer than this.
    hessian : Returns the matrix of second derivatives. None takes differences of the gradient.
    """
    check_choice("rule", rule, ("constant", "decay", "adagrad", "newton"))
    rate = (1.0 if rule == "newton" else 0.1) if learning_rate is None else learning_rate
    check_number("learning_rate", rate, above=0)
    check_number("max_iter", max_iter, at_least=0, whole=True)
    check_number("tol", tol, at_least=0)
    start = np.array(start, np.float64)
    if start.ndim > 1 or start.size == 0:
        raise ValueError(f"start must be a number or a vector, not of shape {start.shape}.")
    check_finite("start", start.ravel())

    with np.errstate(all="ignore"), single_blas_thread:
        x, size = start.ravel(), start.size
        height = _checked_field("function", function, start, 1)
        slope = _checked_field("gradient", gradient, start, size)
        bend = None if hessian is None else _checked_field("hessian", hessian, start, size**2)
        compiled = is_jitted(function) and is_jitted(gradient) and rule != "newton"
        if compiled:
            advance = compiled_follow(function, gradient, start.ndim == 0)
        else:
            newton = functools.partial(newton_step, slope, bend) if rule == "newton" else None
            loss = _bare(function, as_number(height), start, ())
            advance = functools.partial(
                follow, loss, _bare(gradient, slope, start, x.shape), newton
            )
        steps = StepRule(float(rate), 0.5 if rule == "decay" else 0.0, 1.0, rule == "adagrad")
        first_length = float(np.linalg.norm(slope(x)))
        limits = (float(tol), _RUNAWAY * max(first_length, 1.0))
        path, losses = _trace(advance, steps, limits, x, height(x)[0], int(max_iter))

        finite = np.isfinite(losses) & np.isfinite(path).all(axis=1)
        if not finite.all():
            path, losses = path[finite], losses[finite]
        length = np.linalg.norm(slope(path[-1]))
        stop: Stop = "max_iter"
        curvatures = None
        if not (finite.all() and length < limits[1]):
            stop = "diverged"
        elif length <= tol:
            stop, curvatures = survey(slope, bend, path[-1])
        elif _is_escaping(path, losses, length / first_length):
            stop = "diverged"
        elif len(path) > 1 and np.allclose(path[-1], path[-2], rtol=1e-14, atol=0):
            # On a steep function, the nearest float to a minimum may have a gradient above tol.
            ground, found = survey(slope, bend, path[-1])
            if ground != "plateau" and length <= 1e-12 * np.abs(found).max() * abs(path[-1]).max():
                stop, curvatures = ground, found
    path = path.reshape(len(path), *start.shape)
    end = path[-1] if start.ndim else float(path[-1])
    return Descent(end, path, losses, stop, curvatures, rule, float(rate), compiled, height)
