"""The lasso on many targets, a block at a time, since moments grow with their number squared."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.lasso_fits import LassoSettings
from biasvar.engine.lasso_learner import LassoLearner, TallLassoLearner, lasso_learner, uses_moments
from biasvar.engine.learner import Answers, Learner, Response, Scaling
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.lasso.paths import PathFits

_MIN_BLOCK = 100


def _joined(parts: Sequence[Answers]) -> Answers:
    values = np.concatenate([part.predictions["predict"] for part in parts], axis=2)
    return Answers({"predict": values}, np.all([part.solved for part in parts], axis=0))


class TargetBlocks(Learner):
    """One learner on moments for each block of targets."""

    route = TallLassoLearner.route
    lists_training_rows = TallLassoLearner.lists_training_rows

    def __init__(self, learners: Sequence[LassoLearner], blocks: Sequence[slice]) -> None:
        self._learners, self._blocks = learners, blocks

    def fit_whole(self, starts: Floats | None = None) -> PathFits:
        """See `LassoLearner.fit_whole`."""
        fits = (
            learner.fit_whole(None if starts is None else starts[:, block])
            for learner, block in zip(self._learners, self._blocks, strict=True)
        )
        return PathFits(*(np.concatenate(part, axis=2) for part in zip(*fits, strict=True)))

    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        return _joined([learner.predict(splits, responses, seeds) for learner in self._learners])

    def leave_one_out(self, responses: Sequence[Response], approximate: bool) -> Answers | None:
        parts = [learner.leave_one_out(responses, approximate) for learner in self._learners]
        return _joined([part for part in parts if part]) if all(parts) else None


def learner_for_targets(
    data: Dataset, alphas: Floats, settings: LassoSettings, scaling: Scaling | None, n_fits: int
) -> LassoLearner | TargetBlocks:
    """Like `lasso_learner`, for any number of targets."""
    n_targets, step = data.targets.shape[1], max(data.matrix.shape[1], _MIN_BLOCK)
    if n_targets <= 2 * step or not uses_moments(data, settings, scaling, n_fits):
        return lasso_learner(data, alphas, settings, scaling, n_fits)
    blocks = [slice(first, first + step) for first in range(0, n_targets, step)]
    parts = (replace(data, X=data.matrix, targets=frozen(data.targets[:, own])) for own in blocks)
    return TargetBlocks(
        [TallLassoLearner(part, alphas, settings, scaling) for part in parts], blocks
    )
