"""The `compiled` route for logistic regression."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from biasvar.engine.approximate import logistic_left_out
from biasvar.engine.class_scores import class_responses
from biasvar.engine.learner import Answers, Learner, Response, unanswered
from biasvar.engine.logistic_fits import LogisticSolver, Training
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.logistic.search import AMBIGUOUS, CONVERGED
from biasvar.kernels.predictions import raw_scores
from biasvar.kernels.rows import repeat_set, select_sets

# Parameters that may be held at once. It matters for wide sparse data under many splits.
_HELD_VALUES = 2**22
# A looser tolerance leaves enough of the start in a fit to matter.
_MAX_WARM_TOL = 1e-3
_MIN_WARM_ITER = 50
_MAX_ROUGH_TOL = 0.01
# A pilot fit takes one row in this many, if that leaves this many for each parameter.
_PILOT_STRIDE, _PILOT_ROWS = 12, 50


def _select(training: Training, chosen: Ints) -> Training:
    sets, class_weights, scales = training
    return Training(select_sets(sets, chosen), frozen(class_weights[chosen]), scales[chosen])


class LogisticLearner(Learner):
    """Starts each split from the fit on all rows, or else from its own fit at the last `C`.

    A fit keeps such a start only if it provably converges to the one minimum of its own rows.
    """

    def __init__(self, solver: LogisticSolver, Cs: Floats) -> None:
        self._solver, self._Cs = solver, Cs
        settings = solver.settings
        self._may_warm = settings.tol <= _MAX_WARM_TOL and settings.max_iter >= _MIN_WARM_ITER
        self._is_tall = solver.data.n_rows // _PILOT_STRIDE >= _PILOT_ROWS * solver.size
        self._full_fits: dict[tuple[float, bool], Floats | None] = {}

    def _pilot(self, C: float) -> Floats | None:
        """Return a rough fit on a small share of the rows, which saves passes over them all."""
        rows = np.arange(0, self._solver.data.n_rows, _PILOT_STRIDE)
        training = self._solver.training(repeat_set(rows, 1))
        thetas, solved = self._fit(training, C * _PILOT_STRIDE, None, rough_tol=_MAX_ROUGH_TOL)
        return thetas if solved[0] else None

    def _full_fit(self, C: float, rough_tol: float = 0.0) -> Floats | None:
        """Return the parameters on all rows, or None if that fit did not converge."""
        key = (C, rough_tol > 0)
        if key not in self._full_fits:
            training = self._solver.training(self._solver.all_rows)
            known = [theta for theta in self._full_fits.values() if theta is not None]
            starts = known[-1][None] if known else None
            n_pilot = self._solver.data.n_rows // _PILOT_STRIDE
            if starts is None and rough_tol and self._is_tall:
                starts = self._pilot(C)
                # The tolerance is relative to the start, which is now within the pilot's noise.
                rough_tol = min(2.0 * rough_tol * math.sqrt(n_pilot / self._solver.size), 0.3)
            thetas, solved = self._fit(training, C, starts, rough_tol=rough_tol)
            self._full_fits[key] = thetas[0] if solved[0] else None
        return self._full_fits[key]

    def _fit(
        self, training: Training, C: float, starts: Floats | None, **options: Any
    ) -> tuple[Floats, Bools]:
        """Fit from these starts, and afresh wherever they did not lead to a clear end."""
        solver = self._solver
        if starts is None or not self._may_warm:
            thetas, _, endings = solver.fit(training, C, solver.cold_starts(training), **options)
            return thetas, endings == CONVERGED
        thetas, _, endings = solver.fit(training, C, starts, is_warm=True, **options)
        solved, again = endings == CONVERGED, np.flatnonzero(endings == AMBIGUOUS)
        if len(again):
            thetas[again], solved[again] = self._fit(_select(training, again), C, None)
        return thetas, solved

    def _fit_all(self, splits: Splits) -> tuple[Floats, Bools]:
        """Return splits × models × scores × parameters, and which models × splits are solved."""
        solver, count = self._solver, len(splits)
        training, n_rows = solver.training(splits.train), int(splits.train.offsets[-1]) / count
        thetas = np.zeros((count, len(self._Cs), *solver.shape))
        solved = np.zeros((len(self._Cs), count), bool)
        if not training.class_weights.all():
            return thetas, solved
        # The full fit is a good start for sets that hold most rows, and must be worth its cost.
        is_near = self._may_warm and n_rows >= 0.6 * splits.n_rows
        is_near &= count > 2 or bool(self._full_fits)
        parts = None if solver.settings.class_weights is None else splits.partition()
        # The full fit need be no closer to its minimum than the splits' minima are.
        missing = max(splits.n_rows - n_rows, 1.0)
        rough_tol = min(math.sqrt(solver.size * missing) / splits.n_rows, _MAX_ROUGH_TOL)
        previous = None
        for model in self._Cs.argsort():
            C = float(self._Cs[model])
            full = self._full_fit(C, rough_tol) if is_near and solver.is_newton(C, n_rows) else None
            if full is None:
                fits = self._fit(training, C, previous)
            else:
                fits = self._fit(training, C, full[None].repeat(count, axis=0), parts=parts)
            thetas[:, model], solved[model] = fits
            previous = thetas[:, model] if solved[model].all() else None
        return thetas, solved

    def _scores(self, splits: Splits) -> tuple[Floats, Bools]:
        thetas, solved = self._fit_all(splits)
        X = self._solver.labelled.X
        return raw_scores(X, splits.test, thetas[..., :-1], thetas[..., -1]), solved

    def _can_give(self, responses: Sequence[Response]) -> bool:
        return "score" not in responses or self._solver.n_scores == 1

    @np.errstate(all="ignore")
    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        if not self._can_give(responses):
            return unanswered(len(self._Cs), self._solver.data, splits, responses)
        size, is_newton = self._solver.size, self._solver.is_newton(1.0, splits.n_rows)
        step = max(_HELD_VALUES // (size * (len(self._Cs) + 4 + size * is_newton)), 10)
        parts = list(map(self._scores, splits.pieces(step)))
        raw, solved = (np.concatenate(side, axis=1) for side in zip(*parts, strict=True))
        return Answers(class_responses(raw, responses), solved)

    @np.errstate(all="ignore")
    def leave_one_out(self, responses: Sequence[Response], approximate: bool) -> Answers | None:
        if not approximate:
            return None
        solver, shape = self._solver, (len(self._Cs), self._solver.data.n_rows)
        raw, solved = np.zeros((*shape, solver.n_scores)), np.zeros(shape, bool)
        # Balanced weights move with the left-out row as much as one Newton step does.
        is_possible = self._can_give(responses) and solver.settings.class_weights is not None
        for model in self._Cs.argsort() if is_possible else ():
            C = float(self._Cs[model])
            is_smooth = solver.settings.l1_ratio == 0.0 and math.isfinite(C)
            # The step that finishes a rough fit squares its error.
            slacks = [math.sqrt(solver.settings.tol)] * (
                is_smooth and self._is_tall and self._may_warm
            )
            for slack in (*slacks, 0.0):
                if not solved[model].any() and (theta := self._full_fit(C, slack / 3)) is not None:
                    raw[model], solved[model] = logistic_left_out(solver, C, theta, slack)
        return Answers(class_responses(raw, responses), solved)
