"""Puts a `StandardScaler` in front of a learner that cannot fold one into its arithmetic."""

import contextlib
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from sklearn.preprocessing import StandardScaler

from biasvar.engine.chunks import chunks
from biasvar.engine.dataset import Dataset, take_rows
from biasvar.engine.learner import Answers, Learner, Response, Scaling, unanswered
from biasvar.engine.refit import refit_unsolved
from biasvar.engine.splits import Splits
from biasvar.engine.stacks import Stack
from biasvar.kernels import threads
from biasvar.kernels.arrays import Ints, frozen
from biasvar.kernels.finite import is_surely_finite
from biasvar.kernels.rows import row_sets, set_sizes, stack_sets
from biasvar.kernels.scaled_copies import scaled_copies


class ScaledLearner(Learner):
    """Gives each split its own scaled copy of its rows, and fits those copies together.

    The copies equal a pipeline's to the last bit. That matters for float32 rows, which a scaler
    rounds again, and for a value that lies on a tree's threshold.
    """

    def __init__(
        self,
        data: Dataset,
        scaling: Scaling,
        models: Sequence[Any],
        learner_for: Callable[[Dataset], Learner | None],
    ) -> None:
        self.data, self.scaling = data, scaling
        self.models, self.learner_for = models, learner_for
        # Narrower numbers also arrive as a float32 matrix, but a scaler keeps float16.
        is_plain_float32 = (
            data.weights is None
            and data.matrix.dtype == np.float32
            and np.asarray(take_rows(data.X, np.arange(1))).dtype == np.float32
            and is_surely_finite(data.matrix)
        )
        self._float32 = frozen(data.matrix, np.float32) if is_plain_float32 else None

    def _by_real_scaler(self, taken: Ints, n_train: int) -> np.ndarray:
        data, train = self.data, taken[:n_train]
        scaler = StandardScaler(with_mean=self.scaling.centre, with_std=self.scaling.scale)
        weights = None if data.weights is None else data.weights[train]
        scaler.fit(take_rows(data.X, train), sample_weight=weights)
        return np.asarray(scaler.transform(take_rows(data.X, taken)))

    def _scaled(self, splits: Splits) -> tuple[Dataset, Splits]:
        """Return each split's training rows and then its test rows, and the splits of those."""
        data, sizes = self.data, splits.train_sizes
        sides = ((splits.train_rows(i), splits.test_rows(i)) for i in range(len(splits)))
        taken = list(map(np.concatenate, sides))
        sets = stack_sets(taken)
        if self._float32 is None:
            X = np.concatenate(list(map(self._by_real_scaler, taken, sizes)))
        else:
            X = scaled_copies(self._float32, sets, sizes, **self.scaling._asdict())
        weights = None if data.weights is None else frozen(data.weights[sets.rows])
        targets = frozen(data.targets.take(sets.rows, axis=0))
        y = data.y.take(sets.rows, axis=0)
        places, middles = np.arange(len(X)), sets.starts + sizes
        test, train = row_sets(places, middles, sets.stops), row_sets(places, sets.starts, middles)
        copies = Dataset(X, y, targets, data.classes, weights)
        return Stack.of(copies, int(sizes.max()), sets.rows), Splits(len(X), test, train)

    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        answers = unanswered(len(self.models), self.data, splits, responses)
        most_rows = (splits.train_sizes + set_sizes(splits.test)).max()
        split_bytes = 16.0 * most_rows * (self.data.matrix.shape[1] + 2)
        for chosen in chunks(len(splits), split_bytes, threads.available_threads()):
            with contextlib.suppress(ValueError):  # The pipeline's refits will raise it.
                data, own = self._scaled(splits.select(chosen))
                if (learner := self.learner_for(data)) is not None:
                    part = learner.predict(own, responses, seeds[chosen])
                    if not part.solved.all():  # A real scaler would take longer than the fit.
                        list(refit_unsolved(self.models, data, own, part, seeds[chosen], 1))
                        part.solved[:] = True
                    answers.put(splits, chosen, part)
        return answers
