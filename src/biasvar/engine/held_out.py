"""A plan's held-out predictions, gathered in one place, and the rows that they are for."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from biasvar._lazy import cached_property
from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Predictions, Response
from biasvar.engine.plans import Plan
from biasvar.engine.resampling import Resampler
from biasvar.engine.splits import Splits
from biasvar.inputs import check_fits
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.rows import RowSets, flat_rows, set_sizes


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    return np.ascontiguousarray(parts[0] if len(parts) == 1 else np.concatenate(parts))


@dataclass(frozen=True, eq=False)
class HeldOut:
    """The test rows of a plan, split after split. A row appears once for each time it is tested."""

    rows: Ints
    offsets: Ints  # Where each split starts in `rows`, and then their total.
    train_size: float  # The mean over the splits.
    n_rows: int  # In the whole data set.
    weights: Floats | None = None  # One for each entry of `rows`, as are the groups.
    groups: Ints | None = None
    is_redrawn: bool = False  # The splits are k folds, shuffled afresh several times.

    @classmethod
    def of(cls, batches: Sequence[Splits], data: Dataset) -> "HeldOut":
        """Describe the splits in `list(plan.batches())`."""
        trained = sum(int(splits.train_sizes.sum()) for splits in batches)
        return cls.of_tests([splits.test for splits in batches], trained, data)

    @classmethod
    def of_tests(cls, tests: Sequence[RowSets], trained: int, data: Dataset) -> "HeldOut":
        """Describe batches of test sets, whose training sets hold `trained` rows in all."""
        rows, offsets = _joined([flat_rows(sets) for sets in tests]), tests[0].offsets
        if len(tests) > 1:
            offsets = np.concatenate([[0], *map(set_sizes, tests)]).cumsum()
        return cls(
            frozen(rows, np.int64),
            frozen(offsets, np.int64),
            trained / (len(offsets) - 1),
            data.n_rows,
            None if data.weights is None else frozen(data.weights[rows]),
            None if data.groups is None else data.groups[rows],
        )

    @property
    def n_splits(self) -> int:
        return len(self.offsets) - 1

    @property
    def sets(self) -> RowSets:
        """Each split's test rows."""
        return RowSets(self.rows, self.offsets[:-1], self.offsets[1:], self.offsets)

    @cached_property
    def times_tested(self) -> Ints:
        """How often each row of the data is tested."""
        return np.bincount(self.rows, minlength=self.n_rows)

    @cached_property
    def n_rows_tested(self) -> int:
        tested = np.zeros(self.n_rows, bool)
        tested[self.rows] = True
        return int(np.count_nonzero(tested))

    @property
    def tests_rows_once(self) -> bool:
        """Whether no row is tested twice."""
        return self.n_rows_tested == len(self.rows)

    def split_of_each(self) -> Ints:
        return np.repeat(np.arange(self.n_splits), np.diff(self.offsets))


class Pooled(NamedTuple):
    """One model's predictions for every entry of a `HeldOut`."""

    predictions: Predictions  # Each is entries × columns.
    route: str


def pool(
    resampler: Resampler, plan: Plan, responses: Sequence[Response]
) -> tuple[HeldOut, list[Pooled]]:
    """Run a plan, and return its test rows with each model's predictions for them."""
    tests: list[RowSets] = []
    trained = 0
    pieces: list[list[Predictions]] = [[] for _ in resampler.models]
    routes: list[set[str]] = [set() for _ in resampler.models]
    for outcome in resampler.outcomes(plan, responses):
        if 0 in outcome.members:
            tests.append(outcome.splits.test)
            trained += int(outcome.splits.train_sizes.sum())
        if outcome.first == 0:
            first_bytes = sum(values.nbytes for values in outcome.predictions.values())
            check_fits(
                f"The predictions of {plan.n_splits:,} splits",
                2.0 * first_bytes * plan.n_splits / len(outcome.splits),
                "Use fewer splits.",
            )
        for place, member in enumerate(outcome.members):
            pieces[member].append({r: values[place] for r, values in outcome.predictions.items()})
            routes[member].add(outcome.route)
    pooled = [
        Pooled(
            {response: _joined([piece[response] for piece in own]) for response in responses},
            min(used - {"refit"}, default="refit"),
        )
        for own, used in zip(pieces, routes, strict=True)
    ]
    held = HeldOut.of_tests(tests, trained, resampler.data)
    if held.weights is not None and not held.weights.any():
        raise ValueError("sample_weight is zero in every held-out row, so nothing is scored.")
    return replace(held, is_redrawn=plan.kind == "folds" and len(held.rows) > held.n_rows), pooled
