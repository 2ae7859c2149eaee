"""A statistic bound to its data, and the ways to resample it that suit every statistic."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from biasvar._lazy import cached_property
from biasvar.engine.progress import report_progress
from biasvar.inputs import check_groups, encode_labels
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.draws import draw_rows
from biasvar.kernels.labels import sets_by_label
from biasvar.kernels.rows import (
    RowSets,
    all_rows,
    complements,
    flat_rows,
    row_sets,
    select_sets,
)
from biasvar.kernels.user_statistic import SHAPE_CHANGED
from biasvar.metrics.families import launch
from biasvar.metrics.resampled import batches


def _equal_sets(rows: Ints) -> RowSets:
    """Return each line of a table of row numbers as a set."""
    bounds = np.arange(len(rows) + 1) * rows.shape[1]
    return row_sets(rows.reshape(-1), bounds[:-1], bounds[1:])


def check_count(name: str, arrays: Sequence[Any], *wanted: str) -> None:
    if len(arrays) != len(wanted):
        raise ValueError(f"{name} takes {' and '.join(wanted)}, not {len(arrays)} array(s).")


def refuse_weights(name: str, sample_weight: Any) -> None:
    if sample_weight is not None:
        raise ValueError(
            f"{name} takes no sample_weight. Use a function that takes the weights as one of its "
            "arrays, so that they follow their rows."
        )


class Statistic(ABC):
    """The unit that is drawn or left out is a group if there are groups, and otherwise a row."""

    names: list[str] | None = None  # Of the components, if they have any.
    cells_per_row = 1  # What a row of a resample costs in memory.

    def __init__(self, name: str, n_rows: int, groups: Any) -> None:
        self.name, self.n_rows, self.groups = name, n_rows, None
        if groups is not None:
            self.groups = encode_labels("groups", check_groups(groups, n_rows, "the data"))[1]
        self.n_units = n_rows if self.groups is None else int(self.groups.max()) + 1

    @abstractmethod
    def on_sets(self, sets: RowSets) -> Floats:
        """Return the statistic of each set of rows, stacked along the first axis."""

    def on_samples(self, size: int) -> Floats:
        """Return the statistic of each run of `size` rows."""
        return self.on_sets(_equal_sets(np.arange(self.n_rows).reshape(-1, size)))

    def left_out_rows(self) -> Floats | None:
        """Return the statistic without each row, or None if that takes a pass for every row."""
        return None

    @cached_property
    def estimate(self) -> Floats:
        return self.on_sets(all_rows(self.n_rows))[0]

    def _over_batches(self, n_sets: int, make_sets: Callable[[range], RowSets]) -> Floats:
        values = np.empty((n_sets, *self.estimate.shape))
        for batch in batches(n_sets, self.n_rows * self.cells_per_row):
            found = self.on_sets(make_sets(batch))
            if found.shape[1:] != values.shape[1:]:
                raise ValueError(SHAPE_CHANGED)
            values[batch.start : batch.stop] = found
            report_progress(batch.stop, n_sets)
        return values

    def bootstrapped(self, rounds: int, seed: int) -> Floats:
        """Return the statistic of each resample. A seed draws the same ones for any statistic."""
        members = None if self.groups is None else sets_by_label(self.groups, self.n_units)

        def draw(batch: range) -> RowSets:
            units = np.empty((len(batch), self.n_units), np.int64)
            launch(draw_rows, seed, batch.start, units, steps=units.size)
            if members is None:
                return _equal_sets(units)
            drawn = select_sets(members, units.reshape(-1))
            bounds = drawn.offsets[:: self.n_units]
            return row_sets(flat_rows(drawn), bounds[:-1], bounds[1:])

        return self._over_batches(rounds, draw)

    def left_out(self, most: int | None = None, seed: int = 0) -> Floats:
        """Return the statistic without each unit.

        If that needs over `most` passes, the units are dealt at random into that many blocks.
        """
        if self.groups is None and (values := self.left_out_rows()) is not None:
            return values
        codes = np.arange(self.n_rows) if self.groups is None else self.groups
        if most is not None and self.n_units > most:
            codes = np.random.default_rng(seed).permutation(self.n_units)[codes] % most
        blocks = sets_by_label(codes, min(self.n_units, most or self.n_units))

        def others(batch: range) -> RowSets:
            return complements(select_sets(blocks, slice(batch.start, batch.stop)), self.n_rows)

        return self._over_batches(len(blocks.starts), others)
