"""Runs models on shared splits, for `evaluate`, `compare` and `how_many_folds`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from biasvar.engine import point632
from biasvar.engine.cv_argument import make_plan
from biasvar.engine.held_out import HeldOut, Pooled, pool
from biasvar.engine.intervals import Estimate
from biasvar.engine.learner import Response
from biasvar.engine.plans import Plan
from biasvar.engine.resampling import Resampler
from biasvar.engine.scorecard import Scorecard
from biasvar.inputs import as_seed

POINT_632 = ".632+"


class Run(NamedTuple):
    """One model's held-out predictions under one plan."""

    plan: str  # In words.
    held: HeldOut
    pooled: Pooled
    fitted: Pooled | None = None  # For .632+, the predictions of a fit to every row.

    def estimates(self, card: Scorecard) -> Sequence[Estimate]:
        predictions = self.pooled.predictions
        if self.fitted is None:
            return card.estimates(self.held, predictions)
        return point632.blended_estimates(card, self.held, predictions, self.fitted.predictions)


def describe_plan(plan: Plan, held: HeldOut) -> str:
    """Return a plan's name, as it would follow "by"."""
    if plan.kind in ("loo", "alo"):
        return "leave-one-out" if plan.kind == "loo" else "approximate leave-one-out"
    if held.n_splits == 1:
        return f"a holdout of {len(held.rows):,} rows"
    repeats, spare_rows = divmod(len(held.rows), held.n_rows)
    if spare_rows or (plan.kind != "folds" and (held.times_tested != repeats).any()):
        return f"{held.n_splits:,} splits"
    folds = f"{held.n_splits // repeats:,}-fold cross-validation"
    return folds if repeats == 1 else f"{repeats} repeats of {folds}"


def run_models(resampler: Resampler, cv: Any, responses: Sequence[Response]) -> list[Run]:
    """Return each model's run. The resampler's seed also draws the splits."""
    data, seed = resampler.data, as_seed(resampler.seed)
    if not (isinstance(cv, str) and cv == POINT_632):
        plan = make_plan(cv, data, seed)
        held, pooled = pool(resampler, plan, responses)
        name = describe_plan(plan, held)
        return [Run(name, held, own) for own in pooled]
    held, pooled = pool(resampler, point632.bootstrap_plan(data, seed), responses)
    _, fitted = pool(resampler, point632.training_plan(data), responses)
    name = f"the .632+ bootstrap with {held.n_splits} rounds"
    return [Run(name, held, *own) for own in zip(pooled, fitted, strict=True)]
