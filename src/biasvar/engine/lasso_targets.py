"""The lasso on many targets, a block at a time."""

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.lasso_fits import LassoSettings
from biasvar.engine.lasso_learner import LassoLearner, TallLassoLearner, lasso_learner
from biasvar.engine.lasso_method import uses_moments
from biasvar.engine.learner import Scaling
from biasvar.engine.target_blocks import TargetBlocks
from biasvar.kernels.arrays import Floats
from biasvar.kernels.lasso.paths import PathFits

_MIN_BLOCK = 100


class LassoBlocks(TargetBlocks):
    """Blocks of targets that also serve `fit`."""

    def fit_whole(self, starts: Floats | None = None) -> PathFits:
        """See `LassoLearner.fit_whole`."""
        fits = (
            learner.fit_whole(None if starts is None else starts[:, block])
            for learner, block in zip(self.learners, self.blocks, strict=True)
        )
        return PathFits(*(np.concatenate(part, axis=2) for part in zip(*fits, strict=True)))


def learner_for_targets(
    data: Dataset, alphas: Floats, settings: LassoSettings, scaling: Scaling | None, n_fits: int
) -> LassoLearner | LassoBlocks:
    """Like `lasso_learner`, for any number of targets."""
    n_targets, step = data.targets.shape[1], max(data.matrix.shape[1], _MIN_BLOCK)
    if n_targets <= 2 * step or not uses_moments(data, alphas, settings, scaling, n_fits):
        return lasso_learner(data, alphas, settings, scaling, n_fits)
    return LassoBlocks(data, step, lambda part: TallLassoLearner(part, alphas, settings, scaling))
