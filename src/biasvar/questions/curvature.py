"""What the second derivatives of a user's function say: Newton's step, and the kind of a stop."""

from typing import Any, Literal

import numpy as np

from biasvar.inputs import check_fits
from biasvar.kernels.arrays import Floats
from biasvar.kernels.descent.path import Field

Ground = Literal["minimum", "saddle", "plateau"]

# The cube root of the rounding unit, which balances a central difference's two errors.
_NUDGE = 6e-6
# A curvature this much smaller than the largest is lost in the differences' rounding.
_FLAT_SHARE = 1e-9
# The turn of the slope is looked for this many times as far away as the curvature puts it.
_OVERREACH = 10.0


def _reach(x: Floats, direction: Floats) -> float:
    """Return the size of x in a direction, or 1 if that is more: the unit for distances."""
    return max(float(np.abs(x) @ np.abs(direction)), 1.0)


def principal_curvatures(
    gradient: Field, hessian: Field | None, x: Floats
) -> tuple[Floats, Floats]:
    """Return the Hessian's eigenvalues, ascending, and its eigenvectors as rows.

    All are NaN if the Hessian is not finite. Without `hessian`, differences of the gradient serve.
    """
    size = len(x)
    check_fits(f"The curvature in {size:,} dimensions", 32.0 * size**2, "Use fewer coordinates.")
    if hessian is None:
        nudges = np.diag(_NUDGE * np.maximum(np.abs(x), 1.0))
        matrix = np.array([(gradient(x + d) - gradient(x - d)) / (2 * d.max()) for d in nudges])
    else:
        matrix = hessian(x).reshape(size, size)
    if not np.isfinite(matrix).all():
        return np.full(size, np.nan), np.full((size, size), np.nan)
    values, vectors = np.linalg.eigh((matrix + matrix.T) / 2)
    return values, vectors.T


def newton_step(gradient: Field, hessian: Field | None, x: Floats, slope: Floats) -> Floats:
    """Return slope / |curvature| in each principal direction.

    The signed curvature would lead uphill wherever it is negative.
    """
    curvatures, directions = principal_curvatures(gradient, hessian, x)
    sizes = np.abs(curvatures)
    # A flat direction has no best step, so it takes the most cautious of the others.
    sizes[sizes <= 1e-15 * sizes.max()] = sizes.max() or 1.0
    return directions.T @ (directions @ slope / sizes)


def _turn(gradient: Field, x: Floats, slope: float, curvature: float, direction: Floats) -> int:
    """Return 1 if the function has a bottom nearby in this direction, -1 a top, and 0 neither."""

    def slopes_at(distance: float) -> tuple[Any, ...]:
        return tuple(gradient(x + side * distance * direction) @ direction for side in (-1, 1))

    reach = _reach(x, direction)
    # Curvature that is only an artefact of the differences changes with their width.
    behind, ahead = slopes_at(2 * _NUDGE * reach)
    if not 0.5 < (ahead - behind) / (4 * _NUDGE * reach * curvature) < 1.5:
        return 0
    # A tail such as exp(-x) curves upwards for ever, and its slope never turns.
    distance = max(_OVERREACH * abs(slope / curvature), _NUDGE * reach)
    behind, ahead = slopes_at(min(distance, reach))
    return int(behind < 0 < ahead) - int(behind > 0 > ahead)


def survey(gradient: Field, hessian: Field | None, x: Floats) -> tuple[Ground, Floats]:
    """Say what kind of place x is, where the gradient is near 0, and return its curvatures."""
    curvatures, directions = principal_curvatures(gradient, hessian, x)
    floor = _FLAT_SHARE * np.abs(curvatures).max()
    turns = [
        _turn(gradient, x, slope, curvature, direction) if abs(curvature) > floor else 0
        for slope, curvature, direction in zip(
            directions @ gradient(x), curvatures, directions, strict=True
        )
    ]
    kinds: dict[int, Ground] = {-1: "saddle", 0: "plateau", 1: "minimum"}
    return kinds[min(turns)], curvatures
