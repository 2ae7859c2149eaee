"""Random parts of a training set, as stretches of a ring of its shuffled rows."""

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.plans import shuffled_order
from biasvar.kernels.arrays import Ints

_FEWEST_UNITS = 4


class Ring:
    """Training rows in a shuffled `order`, which can be cut without breaking up a group."""

    def __init__(self, data: Dataset, rows: Ints, order: Ints) -> None:
        self.data, self.rows = data, rows
        # A row that was drawn twice gets one place, so that its copies stay together.
        place_of_row = np.empty(data.n_rows, np.min_scalar_type(data.n_rows + len(rows)))
        if data.groups is None:
            places = np.arange(len(order))
        else:
            places = (np.diff(data.groups[order], prepend=-1) != 0).cumsum() - 1
        place_of_row[order] = places
        self.places, self.units = place_of_row[rows], int(places[-1]) + 1
        if self.units < _FEWEST_UNITS:
            raise ValueError(
                f"Measuring variance needs at least {_FEWEST_UNITS} "
                f"{'rows' if data.groups is None else 'groups'} in each training set, and one "
                f"has {self.units}."
            )

    def run(self, start: float, length: float) -> Ints:
        """Return the rows of a stretch, given as shares of the ring, in their own order."""
        first = round(start * self.units + 1e-6)
        stop = max(first + 1, round((start + length) * self.units + 1e-6))
        if stop <= self.units:
            is_inside = (self.places >= first) & (self.places < stop)
        else:
            is_inside = (self.places >= first) | (self.places < stop - self.units)
        rows = self.rows.compress(is_inside)
        if self.data.classes is not None and not self._has_two_classes(rows):
            counts = np.bincount(self.data.codes)
            raise ValueError(
                f"Class {self.data.classes.tolist()[counts.argmin()]!r}, with {counts.min()} "
                f"row(s), is too rare: a training set of {len(rows)} rows holds only one class."
            )
        return rows

    def _has_two_classes(self, rows: Ints) -> bool:
        codes = self.data.codes
        return any((codes[some] != codes[rows[0]]).any() for some in (rows[-32:], rows))


def stratified_ring(data: Dataset, rows: Ints, random: np.random.Generator) -> Ring:
    """Return a ring in which every stretch has the classes' shares."""
    return Ring(data, rows, shuffled_order(data, rows, random))


def chance_ring(data: Dataset, rows: Ints, random: np.random.Generator) -> Ring:
    """Return a ring for halves. Chance in the classes' shares is variance too, and so it is kept.

    The classes are spread evenly only if a half could otherwise lack one.
    """
    if data.classes is None or data.groups is not None:
        return stratified_ring(data, rows, random)
    order = random.permutation(rows)
    codes, sixth = data.codes[order], len(rows) / 6
    # Every run that measures variance holds one of these two stretches whole.
    cores = (codes[int(start * sixth) + 1 : int((start + 2) * sixth)] for start in (1, 4))
    n_classes = np.count_nonzero(np.bincount(codes))
    is_even = all(np.count_nonzero(np.bincount(core)) == n_classes for core in cores)
    return Ring(data, rows, order) if is_even else stratified_ring(data, rows, random)
