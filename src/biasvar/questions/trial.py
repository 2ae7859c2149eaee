"""One call's data, splits and loss, and the ways in which models are tried on them."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from biasvar._lazy import cached_property
from biasvar.engine.cv_argument import make_plan
from biasvar.engine.dataset import Dataset, make_dataset
from biasvar.engine.folds import k_fold
from biasvar.engine.held_out import HeldOut, pool
from biasvar.engine.intervals import Estimate, mean_estimate
from biasvar.engine.plans import Plan, batched, listed
from biasvar.engine.resampling import Resampler
from biasvar.inputs import as_seed, check_number
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.questions.loss_terms import SplitLoss, choose_loss

Pair = tuple[Ints, Ints]

# More test rows than this add time to a comparison of fits, and no precision.
_MOST_PROBE_ROWS = 20_000
# By default, rounds of extra fits go on until they have covered about this many rows.
_ROWS_IN_ALL_ROUNDS = 10_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 20
_ENOUGH_COMPARED_ROWS, _MOST_COMPARED_SPLITS = 10_000, 10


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

    def _counted_pairs(self) -> Iterator[Pair]:
        """Yield the splits, less any rows of no weight."""
        plan, counts = self.plan, self.data.row_weights > 0
        if plan.kind in ("loo", "alo"):  # One test row is too few to compare fits on.
            plan = k_fold(self.data, min(10, self.data.n_rows), self.seed)
        for train, test in plan.pairs():
            if counts[test].any():
                yield train[counts[train]], test[counts[test]]

    @cached_property
    def probes(self) -> list[Pair]:
        """The splits inside which extra fits are made: at most one for each round."""
        random = np.random.default_rng(self.seed)
        pairs = itertools.islice(self._counted_pairs(), self.rounds)
        return [(train, some_rows(test, _MOST_PROBE_ROWS, random)) for train, test in pairs]

    @cached_property
    def pool_size(self) -> float:
        """The rows in a probe's training set, on average, counting any that have no weight."""
        mean_size = np.mean([len(train) for train, _ in self.probes])
        return float(mean_size / np.mean(self.data.row_weights > 0))

    def resampler(self, models: Sequence[Any]) -> Resampler:
        return Resampler(models, self.data, n_jobs=self.n_jobs, seed=self.seed)

    def total(self, row_values: Floats, rows: Ints) -> Floats:
        """Return the weighted sum along the last axis, which belongs to these rows."""
        return np.einsum("...i,i->...", row_values, self.data.row_weights[rows])

    def cross_validate(self, resampler: Resampler) -> Scored:
        held, pooled = pool(resampler, self.plan, [self.loss.response])
        if held.weights is not None and not held.weights.any():
            raise ValueError("sample_weight is zero in every held-out row.")
        columns = self.loss.columns(np.array([p.predictions[self.loss.response] for p in pooled]))
        losses = self.loss.of_rows(self.targets[held.rows], columns)
        return Scored(held, columns, losses, pooled[0].route)

    def shortened(self) -> "Trial":
        """Return the trial on its first splits alone: enough of them to compare models on."""
        pairs, tested = [], 0
        for train, test in itertools.islice(self._counted_pairs(), _MOST_COMPARED_SPLITS):
            pairs.append((train, test))
            tested += len(test)
            if tested >= min(_ENOUGH_COMPARED_ROWS, self.data.row_weights.astype(bool).sum()):
                break
        return replace(self, plan=listed(pairs, self.data.n_rows))

    def part_of(self, scored: Scored) -> Scored | None:
        """Return this trial's part of the longer one that it was shortened from, if it has one."""
        held = HeldOut.of(list(self.plan.batches()), self.data)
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

    def predict(self, resampler: Resampler, pairs: Iterable[Pair]) -> list[Floats]:
        """Return models × test rows × columns for each pair of training and test rows."""
        pairs, response = list(pairs), self.loss.response
        plan = Plan("listed", len(pairs), lambda: batched(pairs, self.data.n_rows))
        n_models, width = len(resampler.models), self.targets.shape[1]
        answers = [np.empty((n_models, len(test), width)) for _, test in pairs]
        for outcome in resampler.outcomes(plan, [response]):
            columns = self.loss.columns(outcome.predictions[response])
            bounds = itertools.pairwise(outcome.splits.test.offsets)
            for index, (start, stop) in enumerate(bounds, outcome.first):
                answers[index][outcome.members] = columns[:, start:stop]
        return answers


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
    if data.classes is not None and len(data.classes) < 2:
        raise ValueError(f"y holds only one class, {data.classes.tolist()[0]!r}.")
    if rounds is None:
        rounds = int(np.clip(_ROWS_IN_ALL_ROUNDS // data.n_rows, _FEWEST_ROUNDS, _MOST_ROUNDS))
    check_number("rounds", rounds, at_least=2, whole=True)
    seed, split = as_seed(random_state), choose_loss(loss, model, data.classes)
    return Trial(data, make_plan(cv, data, seed), split, rounds, seed, n_jobs)
