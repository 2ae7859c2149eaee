"""The `compiled` route for stochastic gradient descent."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from biasvar.engine.chunks import runs
from biasvar.engine.class_scores import class_responses, one_against_rest_probabilities
from biasvar.engine.descents import Trainer
from biasvar.engine.learner import Answers, Learner, Response, unanswered
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.descent.training import BOUNCING, DIVERGED, UNFINISHED, Stopping
from biasvar.kernels.losses import LOG
from biasvar.kernels.predictions import raw_scores
from biasvar.kernels.rows import select_sets

# Weights that may be held at once. It matters for wide sparse data under many splits.
_HELD_WEIGHTS = 2**23


def warn_unless_settled(statuses: Ints, stopping: Stopping) -> None:
    """Warn if a descent ended far from its optimum, or before its stopping rule was met."""
    if BOUNCING in statuses:
        message = (
            "Descent ended at a loss far above that of zero weights, because its steps are too "
            "long. Pass standardize=True, or use learning_rate='adagrad' or a lower rate."
        )
    elif UNFINISHED in statuses and math.isfinite(stopping.tol):
        message = (
            f"Descent was still improving after max_iter={stopping.checkpoints[-1]} epochs. Raise "
            "max_iter or the learning rate, or pass standardize=True."
        )
    else:
        return
    warnings.warn(message, ConvergenceWarning, stacklevel=4)


class DescentLearner(Learner):
    """Models that differ in `max_iter` alone are checkpoints of one run on each split."""

    def __init__(self, trainer: Trainer, max_iters: Ints, seed: int | None) -> None:
        self._trainer, self._seed = trainer, seed
        self._checkpoint_of = trainer.settings.stopping.checkpoints.searchsorted(max_iters)

    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        trainer, chosen = self._trainer, self._checkpoint_of
        checkpoints = trainer.settings.stopping.checkpoints
        if not all(map(self._can_give, responses)):
            return unanswered(len(chosen), trainer.data, splits, responses)
        seeds = seeds if self._seed is None else np.full(len(seeds), self._seed)
        per_split = trainer.n_outputs * trainer.design.width * (len(checkpoints) + 2)
        step = max(_HELD_WEIGHTS // per_split, 2)
        try:
            parts = [self._fit_and_score(splits, piece, seeds) for piece in runs(len(splits), step)]
        except ValueError:  # Such as too few rows for early stopping. `fit` will say so.
            return unanswered(len(chosen), trainer.data, splits, responses)
        raw, solved = (np.concatenate(side, axis=1)[chosen] for side in zip(*parts, strict=True))
        if trainer.data.classes is None:
            return Answers({"predict": raw}, solved)
        with np.errstate(all="ignore"):  # Descents that diverged are refitted.
            return Answers(class_responses(raw, responses, one_against_rest_probabilities), solved)

    def _can_give(self, response: Response) -> bool:
        if response == "proba":
            return self._trainer.settings.method.loss.kind == LOG
        is_binary = self._trainer.data.classes is not None and self._trainer.n_outputs == 1
        return response == "predict" or is_binary

    def _fit_and_score(self, splits: Splits, piece: slice, seeds: Ints) -> tuple[Floats, Bools]:
        """Return checkpoints × test rows × outputs, and which checkpoints × splits are solved."""
        trainer, stopping = self._trainer, self._trainer.settings.stopping
        resamples = trainer.resamples(select_sets(splits.train, piece), seeds[piece])
        records = trainer.run(resamples, trainer.descents(resamples), with_curves=False)
        shape = (len(resamples.seeds), trainer.n_outputs, len(stopping.checkpoints))
        tests, weights = select_sets(splits.test, piece), records.weights.reshape(*shape, -1)
        weights = weights.swapaxes(1, 2)
        raw = raw_scores(trainer.design, tests, weights[..., :-1], weights[..., -1])
        if shape[2] == 1:  # A sweep over max_iter stops short on purpose.
            warn_unless_settled(records.statuses, stopping)
        return raw, records.statuses.reshape(shape).max(axis=1).T < DIVERGED
