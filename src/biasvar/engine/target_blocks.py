"""Many targets a block at a time, since moments grow with their number squared."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from biasvar.engine.chunks import runs
from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Answers, Learner, Response
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Ints, frozen


def _joined(parts: Sequence[Answers]) -> Answers:
    values = np.concatenate([part.predictions["predict"] for part in parts], axis=2)
    return Answers({"predict": values}, np.all([part.solved for part in parts], axis=0))


class TargetBlocks(Learner):
    """One learner on moments for every `step` targets."""

    route = "moments"
    lists_training_rows = False

    def __init__(
        self,
        data: Dataset,
        step: int,
        learner_for: Callable[[Dataset], Any],
        *,
        leaves_out: bool = True,
    ) -> None:
        self.blocks, self._leaves_out = list(runs(data.targets.shape[1], step)), leaves_out
        parts = (frozen(data.targets[:, block]) for block in self.blocks)
        self.learners = [learner_for(replace(data, X=data.matrix, y=y, targets=y)) for y in parts]

    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        return _joined([learner.predict(splits, responses, seeds) for learner in self.learners])

    def leave_one_out(self, responses: Sequence[Response], approximate: bool) -> Answers | None:
        if not self._leaves_out:
            return None
        parts = [learner.leave_one_out(responses, approximate) for learner in self.learners]
        return _joined(parts) if all(parts) else None
