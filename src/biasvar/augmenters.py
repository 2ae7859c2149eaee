"""Ready-made augmenters for `Augmented`: each returns altered copies of the training rows."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import ndimage, sparse

from biasvar.inputs import check_choice, check_finite, check_fits, check_number, real_numbers
from biasvar.kernels.jitter import fill_jittered

__all__ = ["Flip", "Jitter", "MixNoise", "Rotate", "Shift"]


def _numbers(name: str, values: Any) -> np.ndarray:
    if sparse.issparse(values):
        raise TypeError(
            f"{name} is sparse, and this augmenter makes dense rows. Pass {name}.toarray()."
        )
    return real_numbers(name, values)


class Copier:
    """Makes `copies` altered copies of every row, each with its source's target."""

    copies: int

    def _altered(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return one altered copy of every row. A subclass defines this, or else `_fill`."""
        raise NotImplementedError

    def _fill(self, copies: np.ndarray, X: np.ndarray, rng: np.random.Generator) -> None:
        for copy in np.split(copies, self.copies):
            copy[:] = self._altered(X, rng)

    def check_copies(self) -> None:
        check_number("copies", self.copies, at_least=1, whole=True)

    def room_for(self, n_rows: int, n_columns: int, spare_rows: int = 0) -> np.ndarray:
        """Return an unfilled table for this many rows and their copies."""
        self.check_copies()
        size = 8.0 * n_rows * n_columns * self.copies
        check_fits(f"{self.copies:,} copies of X", size, "Make fewer copies.")
        return np.empty(((1 + self.copies) * n_rows + spare_rows, n_columns))

    def fill_copies(self, rows: np.ndarray, rng: np.random.Generator) -> None:
        """Fill a table from `room_for` with copies of the rows at its start."""
        count = len(rows) // (1 + self.copies)
        check_finite("X", rows[:count], allow_nan=True)
        if rows.size:
            self._fill(rows[count:], rows[:count], rng)

    def extended(self, X: Any, rng: np.random.Generator) -> np.ndarray:
        """Return X followed by its copies."""
        X = _numbers("X", X)
        if X.ndim != 2:
            raise ValueError(f"X must be a 2D table of rows and columns, not of shape {X.shape}.")
        rows = self.room_for(*X.shape)
        rows[: len(X)] = X
        self.fill_copies(rows, rng)
        return rows

    def __call__(self, X: Any, y: Any, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return self.extended(X, rng)[len(X) :], np.concatenate([y] * self.copies)


@dataclass(frozen=True)
class Jitter(Copier):
    """Add Gaussian noise whose SD is `scale` times each column's SD in the training rows."""

    scale: float = 0.1
    copies: int = 1

    def _fill(self, copies: np.ndarray, X: np.ndarray, rng: np.random.Generator) -> None:
        check_number("scale", self.scale, at_least=0)
        fill_jittered(copies, X, self.scale, int(rng.integers(2**63)))


@dataclass(frozen=True, eq=False)
class MixNoise(Copier):
    """Add `scale` times a random stretch of recorded noise to each row.

    `noise` is one recording or a table of them, each at least as long as a row of X.
    """

    noise: Any = field(repr=False)
    scale: float = 1.0
    copies: int = 1

    def _altered(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        check_number("scale", self.scale, at_least=0)
        noise, (n_rows, width) = np.atleast_2d(_numbers("noise", self.noise)), X.shape
        if noise.ndim != 2 or not len(noise) or noise.shape[1] < width:
            raise ValueError(
                f"noise must hold recordings of at least {width} values, as X's rows have, "
                f"but its shape is {noise.shape}."
            )
        check_finite("noise", noise)
        stretches = np.lib.stride_tricks.sliding_window_view(noise, width, axis=1)
        recording, start = rng.integers(stretches.shape[:2], size=(n_rows, 2)).T
        return X + self.scale * stretches[recording, start]


def _images(X: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the rows as images × height × width × channels."""
    if np.ndim(shape) != 1 or len(shape) not in (2, 3) or math.prod(shape) != X.shape[1]:
        raise ValueError(
            "shape must be (height, width) or (height, width, channels) with a product of "
            f"{X.shape[1]}, the number of columns in X, not {shape!r}."
        )
    return X.reshape(len(X), shape[0], shape[1], -1)


def _resampled(images: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Read each image at its own places, bilinearly. The edge pixels continue outwards."""
    count, height, width, channels = images.shape
    # Stacked into one tall picture, all images take one call. Clipping keeps each to its own part.
    rows = rows.clip(0, height - 1) + height * np.arange(count)[:, None, None]
    places = np.broadcast_arrays(rows, columns.clip(0, width - 1))
    tall = images.reshape(count * height, width, channels)
    check_finite("X", images.reshape(count, -1))
    planes = [
        ndimage.map_coordinates(tall[..., channel], places, order=1, mode="nearest")
        for channel in range(channels)
    ]
    return np.stack(planes, axis=-1).reshape(count, -1)


@dataclass(frozen=True)
class Flip(Copier):
    """Mirror images of this `shape`: left to right (`"horizontal"`) or top to bottom."""

    shape: tuple[int, ...]
    direction: str = "horizontal"
    copies = 1

    def _altered(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        check_choice("direction", self.direction, ("horizontal", "vertical"))
        axis = 2 if self.direction == "horizontal" else 1
        return np.flip(_images(X, self.shape), axis).reshape(X.shape)


@dataclass(frozen=True)
class Shift(Copier):
    """Move each image of this `shape` by a uniform draw of up to `pixels` along each axis."""

    shape: tuple[int, ...]
    pixels: float = 1.0
    copies: int = 1

    def _altered(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        check_number("pixels", self.pixels, at_least=0)
        images = _images(X, self.shape)
        rows, columns = np.ogrid[: images.shape[1], : images.shape[2]]
        down, right = rng.uniform(-self.pixels, self.pixels, (2, len(X), 1, 1))
        return _resampled(images, rows - down, columns - right)


@dataclass(frozen=True)
class Rotate(Copier):
    """Turn each image of this `shape` about its centre by a uniform draw of up to `degrees`."""

    shape: tuple[int, ...]
    degrees: float = 10.0
    copies: int = 1

    def _altered(self, X: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        check_number("degrees", self.degrees, at_least=0, at_most=180)
        images = _images(X, self.shape)
        rows, columns = np.ogrid[: images.shape[1], : images.shape[2]]
        middle_row, middle_column = rows.mean(), columns.mean()
        down, right = rows - middle_row, columns - middle_column
        angle = np.radians(rng.uniform(-self.degrees, self.degrees, (len(X), 1, 1)))
        cos, sin = np.cos(angle), np.sin(angle)
        rows, columns = cos * down + sin * right, cos * right - sin * down
        return _resampled(images, middle_row + rows, middle_column + columns)
