"""A batch of splits: the unit of work that a plan yields and a learner fits."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from biasvar._lazy import cached_property
from biasvar.engine.chunks import runs
from biasvar.kernels.arrays import Ints
from biasvar.kernels.rows import (
    RowSets,
    complements,
    flat_rows,
    row_sets,
    rows_of,
    select_sets,
    set_sizes,
    stack_sets,
)


@dataclass(frozen=True, eq=False)
class Splits:
    """The training and test rows of some resamples. All rows are in range, and no set is empty."""

    n_rows: int
    test: RowSets
    # None means that each split trains on all the other rows, which then need not be stored.
    listed_train: RowSets | None = None
    # Set where the test sets are known to hold every row once, which saves finding that out.
    is_partition: bool = False

    def __len__(self) -> int:
        return len(self.test.starts)

    @cached_property
    def train(self) -> RowSets:
        """Each split's training rows, in the order that `fit` would see them, repeats included."""
        return self.listed_train or complements(self.test, self.n_rows)

    @property
    def train_sizes(self) -> Ints:
        listed = self.listed_train
        return set_sizes(listed) if listed else self.n_rows - set_sizes(self.test)

    def test_rows(self, index: int) -> Ints:
        return rows_of(self.test, index)

    def train_rows(self, index: int) -> Ints:
        """Return one split's training rows, without building those of the others."""
        if self.listed_train:
            return rows_of(self.listed_train, index)
        outside = np.ones(self.n_rows, bool)
        outside[self.test_rows(index)] = False
        return np.flatnonzero(outside)

    def partition(self) -> RowSets | None:
        """Return disjoint test sets, then any untested rows, if each split trains on the rest."""
        if self.is_partition:
            return self.test
        if self.listed_train:
            return None
        untested = np.ones(self.n_rows, bool)
        tested = flat_rows(self.test)
        untested[tested] = False
        n_untested = np.count_nonzero(untested)
        if len(tested) + n_untested > self.n_rows:
            return None
        if n_untested == 0:
            return self.test
        bounds = np.append(self.test.offsets, self.n_rows)
        return row_sets(np.append(tested, np.flatnonzero(untested)), bounds[:-1], bounds[1:])

    def select(self, chosen: slice | Ints) -> "Splits":
        train = select_sets(self.listed_train, chosen) if self.listed_train else None
        return Splits(self.n_rows, select_sets(self.test, chosen), train)

    def pieces(self, step: int) -> Iterable["Splits"]:
        """Cut the batch into runs of `step` splits."""
        return [self] if len(self) <= step else map(self.select, runs(len(self), step))

    def rebuilt(self) -> "Splits":
        """Return the same splits holding only their own rows, as another process needs them."""

        def compact(sets: RowSets) -> RowSets:
            return row_sets(flat_rows(sets), sets.offsets[:-1], sets.offsets[1:])

        train = compact(self.listed_train) if self.listed_train else None
        return Splits(self.n_rows, compact(self.test), train)

    def also_testing_on_train(self) -> "Splits":
        """Return splits that predict each test set and then that split's training set."""
        pairs = ((self.test_rows(i), rows_of(self.train, i)) for i in range(len(self)))
        return Splits(self.n_rows, stack_sets([np.concatenate(pair) for pair in pairs]), self.train)
