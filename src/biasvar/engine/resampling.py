"""The one resampling loop: models and a plan in, predictions out, one batch at a time."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple, NoReturn

import numpy as np

from biasvar._lazy import cached_property
from biasvar.engine.cluster import Cluster
from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import (
    Answers,
    Learner,
    Predictions,
    Response,
    response_width,
    unanswered,
)
from biasvar.engine.plans import BATCH_ROWS, Plan, batch_runs
from biasvar.engine.progress import progress, report_progress
from biasvar.engine.refit import fit_rows, refit_unsolved
from biasvar.engine.routes import Family, accepts_nan, find_families, may_have_learner
from biasvar.engine.scaled_splits import ScaledLearner
from biasvar.engine.splits import Splits
from biasvar.inputs import as_seed, check_finite, check_fits, is_dask_array
from biasvar.kernels.arrays import Bools, Ints, frozen
from biasvar.kernels.rows import flat_rows, put_rows, set_sizes, stack_sets
from biasvar.kernels.threads import single_blas_thread, thread_limit

# Even when splits are huge, a compiled learner gets enough of them at once to fill a few threads.
_MIN_BATCH_SPLITS = 4
_SEED_STEP = 0x9E3779B1
# A refit on a larger table would miss BLAS's threads.
_SMALL_CELLS = 2**18


class Outcome(NamedTuple):
    """Some models' predictions for one batch of splits."""

    members: list[int]  # Which models, as positions in the caller's list.
    first: int  # The batch's first split, as a position in the plan.
    splits: Splits
    predictions: Predictions  # Each is members × test rows (split after split) × columns.
    route: str


def _class_counts(data: Dataset, rows: Ints) -> Ints:
    rows = rows if data.weights is None else rows[data.weights[rows] > 0]
    return np.bincount(data.codes[rows], minlength=data.n_classes)


def has_every_class(data: Dataset, splits: Splits) -> Bools:
    """Return which splits train on a row of every class, with a weight above 0."""
    if splits.listed_train:
        each = (_class_counts(data, splits.train_rows(i)).all() for i in range(len(splits)))
        return np.fromiter(each, bool)
    totals = _class_counts(data, np.arange(data.n_rows))
    complete = set_sizes(splits.test) < totals.min()
    for index in np.flatnonzero(~complete).tolist():
        complete[index] = (totals > _class_counts(data, splits.test_rows(index))).all()
    return complete


@contextmanager
def _rows_counted_in(data: Dataset, models: Sequence[Any]) -> Iterator[None]:
    """Place a NaN that stops a refit in the whole of X. The refit counts only its own rows."""
    try:
        yield
    except ValueError:
        if all(map(may_have_learner, models)) and data.matrix is not None:
            check_finite("X", data.matrix, allow_nan=any(map(accepts_nan, models)))
        raise


class Resampler:
    """Fits some models on any number of plans over one data set.

    With a `seed`, a model's `random_state` of None becomes a seed that differs between splits and
    is the same from call to call. `n_jobs` caps threads, and is joblib's on the `refit` route.
    """

    def __init__(
        self,
        models: Sequence[Any],
        data: Dataset,
        *,
        n_jobs: int | None = None,
        seed: int | None = None,
    ) -> None:
        self.models, self.data, self.n_jobs, self.seed = list(models), data, n_jobs, seed
        with thread_limit(n_jobs):
            self.families = find_families(self.models, data)

    @cached_property
    def _cluster(self) -> Cluster | None:
        return None if is_dask_array(self.data.X) else Cluster.active(self.data, self.n_jobs)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Apply `n_jobs` to a whole job. A small one also limits BLAS once, not for each kernel."""
        matrix = self.data.matrix if all(family.learner for family in self.families) else None
        is_small = getattr(matrix, "size", math.inf) < _SMALL_CELLS
        with thread_limit(self.n_jobs), single_blas_thread if is_small else nullcontext():
            yield

    def batches(self, plan: Plan) -> Iterable[Splits]:
        """Return the plan's batches. Repeats of folds that share no work run as one, if small."""
        shares_work = any(f.learner and f.learner.route == "moments" for f in self.families)
        if shares_work or plan.kind != "folds" or plan.n_splits * self.data.n_rows > BATCH_ROWS:
            return plan.batches()
        batches = list(plan.batches())
        if len(batches) == 1:
            return batches
        tests = [splits.test_rows(index) for splits in batches for index in range(len(splits))]
        return [Splits(self.data.n_rows, stack_sets(tests))]

    def outcomes(
        self, plan: Plan, responses: Sequence[Response], *, with_train: bool = False
    ) -> Iterator[Outcome]:
        """Yield predictions for every model and split, in the plan's order for each model.

        With `with_train`, each split's test rows are followed by its training rows.
        """
        first = 0
        for splits in self.batches(plan):
            for family in self.families:
                yield from self.batch_outcomes(family, plan, first, splits, responses, with_train)
            first += len(splits)

    def batch_outcomes(
        self,
        family: Family,
        plan: Plan,
        first: int,
        splits: Splits,
        responses: Sequence[Response],
        with_train: bool,
    ) -> Iterator[Outcome]:
        """Yield one family's predictions for one batch, in pieces of bounded size."""
        learner = family.learner
        width = len(family.members) * sum(response_width(r, self.data) for r in responses)
        sizes = set_sizes(splits.test) + (splits.train_sizes if with_train else 0)
        check_fits(
            f"Predictions of {len(family.members):,} models",
            8.0 * width * sizes.max(),
            "Try fewer models at a time.",
        )
        if learner and plan.kind in ("loo", "alo") and not with_train:
            with thread_limit(self.n_jobs):
                answers = learner.leave_one_out(responses, plan.kind == "alo")
            if answers is not None:
                route = "leverage" if learner.route == "moments" else learner.route
                yield self._complete(family, plan, first, splits, answers, route)
                return
        if plan.kind == "alo" and not (learner and learner.route == "moments"):
            self._refuse_approximation(family)
        for piece in batch_runs(sizes * width, _MIN_BATCH_SPLITS if width < 8 else 1):
            part = (
                splits if piece.start == 0 and piece.stop >= len(splits) else splits.select(piece)
            )
            part = part.also_testing_on_train() if with_train else part
            answers = unanswered(len(family.members), self.data, part, responses)
            route = learner.route if learner else "refit"
            yield self._complete(family, plan, first + piece.start, part, answers, route)

    def _refuse_approximation(self, family: Family) -> NoReturn:
        model = self.models[family.members[0]]
        if family.learner is None and may_have_learner(model):
            fit_rows(model, self.data, np.arange(self.data.n_rows))  # It names any fault.
        if isinstance(family.learner, ScaledLearner):
            cause = (
                "follows a StandardScaler only on float64 rows, before one of biasvar's linear "
                "or logistic models with an intercept"
            )
        else:
            cause = f"needs one of biasvar's linear or logistic models, not {type(model).__name__}"
        raise ValueError(f"cv='alo' {cause}. Use cv='loo' or a number of folds.")

    def _complete(
        self, family: Family, plan: Plan, first: int, splits: Splits, answers: Answers, route: str
    ) -> Outcome:
        """Answer what is unsolved: by the learner where it can, and else by real fits."""
        with thread_limit(self.n_jobs):
            if family.learner and not answers.solved.all():
                answers = self._learn(family, family.learner, plan, first, splits, answers)
            if not answers.solved.all():
                route = route if answers.solved.any() else "refit"
                models = [self.models[member] for member in family.members]
                seeds = None if self.seed is None else self._seeds(first, np.arange(len(splits)))
                data = self._cluster.data if self._cluster else self.data
                refits = refit_unsolved(models, data, splits, answers, seeds, self.n_jobs)
                while True:
                    # A search that is being refitted has plans of its own.
                    with progress(None), _rows_counted_in(self.data, models):
                        split = next(refits, None)
                    if split is None:
                        break
                    report_progress(first + split + 1, plan.n_splits)
        report_progress(first + len(splits), plan.n_splits)
        return Outcome(family.members, first, splits, answers.predictions, route)

    def _learn(
        self,
        family: Family,
        learner: Learner,
        plan: Plan,
        first: int,
        splits: Splits,
        answers: Answers,
    ) -> Answers:
        pending = ~answers.solved.all(axis=0)
        if self.data.classes is not None and learner.needs_every_class:
            pending &= has_every_class(self.data, splits)
        chosen, responses = np.flatnonzero(pending), list(answers.predictions)
        costs = splits.train_sizes[chosen] * learner.lists_training_rows
        pieces = [chosen[piece] for piece in batch_runs(costs, _MIN_BATCH_SPLITS)]
        # Moments take one pass over X, which is quicker than sending X anywhere.
        cluster = self._cluster if pieces and learner.route == "compiled" else None
        pieces = cluster.blocks(pieces) if cluster else pieces
        blocks = (
            (splits if len(own) == len(splits) else splits.select(own), self._seeds(first, own))
            for own in pieces
        )
        if cluster:
            parts = cluster.learn([self.models[m] for m in family.members], blocks, responses)
        else:
            parts = (learner.predict(block, responses, seeds) for block, seeds in blocks)
        for indices, part in zip(pieces, parts, strict=True):
            if len(indices) == len(splits):
                answers = part
                continue
            answers.put(splits, indices, part)
            report_progress(first + indices[-1] + 1, plan.n_splits)
        return answers

    def _seeds(self, first: int, indices: Ints) -> Ints:
        return frozen((as_seed(self.seed) + (first + indices) * _SEED_STEP) % 2**32, np.int64)

    def out_of_fold(self, plan: Plan, responses: Sequence[Response]) -> Predictions:
        """Return models × rows × columns for a plan that tests no row twice; NaN if untested."""
        shape = (len(self.models), self.data.n_rows)
        pooled = {r: np.full((*shape, response_width(r, self.data)), np.nan) for r in responses}
        with self.running():
            for outcome in self.outcomes(plan, responses):
                rows = flat_rows(outcome.splits.test)
                for response, values in outcome.predictions.items():
                    for member, own in zip(outcome.members, values, strict=True):
                        put_rows(pooled[response][member], rows, own)
        return pooled
