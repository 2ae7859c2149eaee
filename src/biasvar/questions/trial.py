"""One call's data, splits and loss, and the ways in which models are tried on them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from biasvar._lazy import cached_property
from biasvar.engine.cv_argument import make_plan
from biasvar.engine.dataset import Dataset, check_several_classes, make_dataset
from biasvar.engine.folds import k_fold
from biasvar.engine.held_out import HeldOut, pool
from biasvar.engine.intervals import Estimate, mean_estimate
from biasvar.engine.plans import Plan, listed
from biasvar.engine.resampling import Resampler
from biasvar.engine.splits import Splits
from biasvar.inputs import as_seed, check_number
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.rows import stack_sets
from biasvar.questions.fewer_splits import Pair, fewer_splits, splits_to_compare_on
from biasvar.questions.loss_terms import SplitLoss, choose_loss

# More test rows than this add time to a comparison of fits, and no precision.
_MOST_PROBE_ROWS = 20_000
# By default, rounds of extra fits go on until they have covered about this many rows.
_ROWS_IN_ALL_ROUNDS = 10_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 20


class Scored(NamedTuple):
    """What cross-validation found. Arrays are models × held-out rows, split after split."""

    held: HeldOut
    predictions: Floats
    losses: Floats
    route: str

    @property
    def train_size(self) -> int:
        return round(self.held.train_size)

    def estimate(self, model: int = 0) -> Estimate:
        return mean_estimate(self.losses[model], self.held)


@dataclass(frozen=True, eq=False)
class Trial:
    data: Dataset
    plan: Plan
    loss: SplitLoss
    rounds: int
    seed: int
    n_jobs: int | None

    @cached_property
    def targets(self) -> Floats:
        return self.loss.targets(self.data)

    @cached_property
    def _coarse_plan(self) -> Plan:
        """The plan, or ten folds for leave-one-out, whose splits are too many to go through."""
        if self.plan.kind in ("loo", "alo"):
            return k_fold(self.data, min(10, self.data.n_rows), self.seed)
        return self.plan

    @cached_property
    def probes(self) -> list[Pair]:
        """The splits inside which extra fits are made: at most one for each round."""
        random = np.random.default_rng(self.seed)
        pairs = fewer_splits(self._coarse_plan, self.data, self.rounds)
        return [(train, some_rows(test, _MOST_PROBE_ROWS, random)) for train, test in pairs]

    @cached_property
    def pool_size(self) -> float:
        """The rows in a probe's training set, on average."""
        return self.mean_size([len(train) for train, _ in self.probes])

    def mean_size(self, sizes: Sequence[int]) -> float:
        """Return the mean of some sets' sizes, as if their rows of no weight had been kept."""
        weights = self.data.weights
        return sum(sizes) / len(sizes) / (1.0 if weights is None else float(np.mean(weights > 0)))

    def resampler(self, models: Sequence[Any]) -> Resampler:
        return Resampler(models, self.data, n_jobs=self.n_jobs, seed=self.seed)

    def totals(self, row_values: Floats, rows: Ints, sizes: Sequence[int]) -> Floats:
        """Return weighted sums over runs of these sizes, along the last axis, which has `rows`."""
        if self.data.weights is not None:
            row_values = row_values * self.data.weights[rows]
        return np.add.reduceat(row_values, np.cumsum([0, *sizes[:-1]]), axis=-1)

    def cross_validate(self, resampler: Resampler) -> Scored:
        held, pooled = pool(resampler, self.plan, [self.loss.response])
        columns = self.loss.columns(np.array([p.predictions[self.loss.response] for p in pooled]))
        losses = self.loss.of_rows(self.targets.take(held.rows, axis=0), columns)
        return Scored(held, columns, losses, pooled[0].route)

    def shortened(self) -> "Trial":
        """Return the trial on just enough splits to compare models on."""
        count = splits_to_compare_on(self._coarse_plan, self.data.n_rows)
        pairs = fewer_splits(self._coarse_plan, self.data, count)
        return replace(self, plan=listed(pairs, self.data.n_rows))

    def part_of(self, scored: Scored) -> Scored | None:
        """Return this trial's part of the longer one that it was shortened from, if it has one."""
        batches = list(self.plan.batches())
        held = HeldOut.of(batches, self.data)
        if batches[0].listed_train and held.n_splits != scored.held.n_splits:
            return None  # Equal test rows would not show that the training rows are equal.
        count = len(held.rows)
        has_splits = np.array_equal(held.offsets, scored.held.offsets[: len(held.offsets)])
        if not (has_splits and np.array_equal(held.rows, scored.held.rows[:count])):
            return None
        return Scored(held, scored.predictions[:, :count], scored.losses[:, :count], scored.route)

    def of_output(self, output: int) -> "Trial":
        """Return the trial for one output of a regression."""
        targets = frozen(self.data.targets[:, [output]])
        return replace(self, data=replace(self.data, y=targets[:, 0], targets=targets))

    def predict_after(self, models: Sequence[Any], rows: Pair, features: Any) -> Floats:
        """Return `predict` for one split, with these features: training rows, then test rows."""
        n_train, every = len(rows[0]), np.concatenate(rows)
        data = self.data.with_features(np.empty((self.data.n_rows, 0))).take(every)
        inner = replace(self, data=data.with_features(features))
        pair = np.arange(n_train), np.arange(n_train, len(every))
        return inner.predict(inner.resampler(models), [pair])[0]

    def predict(self, resampler: Resampler, pairs: Sequence[Pair]) -> list[Floats]:
        """Return models × test rows × columns for each pair of training and test rows."""
        train, test = (stack_sets(side) for side in zip(*pairs, strict=True))
        plan = Plan("listed", len(pairs), lambda: [Splits(self.data.n_rows, test, train)])
        answers = np.empty((len(resampler.models), test.offsets[-1], self.targets.shape[1]))
        for outcome in resampler.outcomes(plan, [self.loss.response]):
            columns = self.loss.columns(outcome.predictions[self.loss.response])
            start = test.offsets[outcome.first]
            answers[outcome.members, start : start + columns.shape[1]] = columns
        return [answers[:, start:stop] for start, stop in pairwise(test.offsets.tolist())]


def some_rows(rows: Ints, most: int, random: np.random.Generator) -> Ints:
    """Return the rows, or an ascending sample of them if there are more than `most`."""
    return rows if len(rows) <= most else np.sort(random.choice(rows, most, replace=False))


def make_trial(
    model: Any,
    X: Any,
    y: Any,
    loss: str | None,
    cv: Any,
    rounds: int | None,
    groups: Any,
    sample_weight: Any,
    n_jobs: int | None,
    random_state: Any,
) -> Trial:
    """Check the arguments that `decompose`, `sweep` and `diagnose` share."""
    data = make_dataset(
        X, y, classify=is_classifier(model), sample_weight=sample_weight, groups=groups
    )
    check_several_classes(data)
    if rounds is None:
        rounds = int(np.clip(_ROWS_IN_ALL_ROUNDS // data.n_rows, _FEWEST_ROUNDS, _MOST_ROUNDS))
    check_number("rounds", rounds, at_least=2, whole=True)
    seed, split = as_seed(random_state), choose_loss(loss, model, data.classes)
    return Trial(data, make_plan(cv, data, seed), split, rounds, seed, n_jobs)
