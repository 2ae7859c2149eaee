"""One call's data, splits and loss, and the two ways in which models are tried on them."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from biasvar.engine.dataset import Dataset, make_dataset
from biasvar.engine.plans import Plan, batched, k_fold, make_plan
from biasvar.engine.resampling import Resampler
from biasvar.inputs import as_seed, check_number
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.rows import flat_rows
from biasvar.questions.loss_terms import SplitLoss, choose_loss

Pair = tuple[Ints, Ints]

# More test rows than this add time to a comparison of fits, and no precision.
_MOST_PROBE_ROWS = 20_000
# By default, rounds of extra fits go on until they have covered about this many rows.
_ROWS_IN_ALL_ROUNDS = 25_000
_FEWEST_ROUNDS, _MOST_ROUNDS = 3, 20


class HeldOut(NamedTuple):
    """What cross-validation found. The first axis of each array is the model."""

    loss: Floats
    standard_error: Floats
    predictions: Floats  # From the last split that tested each row; 0 if none did.
    row_weights: Floats  # Each row's weight, times the number of splits that tested it.
    train_size: int
    route: str


def standard_error(row_values: Floats, weights: Floats, groups: Ints | None) -> float:
    """Return the standard error of a weighted mean over rows, taking each group as one draw."""
    terms = weights * (row_values - np.average(row_values, weights=weights)) / weights.sum()
    return float(np.linalg.norm(terms if groups is None else np.bincount(groups, terms)))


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
    def probes(self) -> list[Pair]:
        """The splits inside which extra fits are made: at most one for each round."""
        plan, weights = self.plan, self.data.row_weights
        if plan.kind in ("loo", "alo"):  # One test row is too few to compare fits on.
            plan = k_fold(self.data, min(10, self.data.n_rows), self.seed)
        random = np.random.default_rng(self.seed)
        counted = ((a[weights[a] > 0], b[weights[b] > 0]) for a, b in plan.pairs())
        pairs = itertools.islice((pair for pair in counted if len(pair[1])), self.rounds)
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

    def cross_validate(self, resampler: Resampler) -> HeldOut:
        """Return each model's loss, pooled over the held-out rows."""
        n_models, n_rows, response = len(resampler.models), self.data.n_rows, self.loss.response
        predictions = np.zeros((n_models, *self.targets.shape))
        row_losses, times_tested = np.zeros((n_models, n_rows)), np.zeros(n_rows)
        rows_trained, route = 0, ""
        for outcome in resampler.outcomes(self.plan, [response]):
            rows = flat_rows(outcome.splits.test)
            columns = self.loss.columns(outcome.predictions[response])
            for member, own in zip(outcome.members, columns, strict=True):
                predictions[member, rows] = own
                np.add.at(row_losses[member], rows, self.loss.of_rows(self.targets[rows], own))
            if 0 in outcome.members:
                np.add.at(times_tested, rows, 1.0)
                rows_trained, route = rows_trained + outcome.splits.train_sizes.sum(), outcome.route
        weights = self.data.row_weights * times_tested
        if not weights.any():
            raise ValueError("sample_weight is zero in every held-out row.")
        row_losses = np.where(weights > 0, row_losses, 0.0) / np.maximum(times_tested, 1)
        errors = np.array([standard_error(own, weights, self.data.groups) for own in row_losses])
        loss = np.average(row_losses, axis=1, weights=weights)
        size = round(rows_trained / self.plan.n_splits)
        return HeldOut(loss, errors, predictions, weights, size, route)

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
