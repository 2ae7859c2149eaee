"""Puts a `StandardScaler` in front of a learner that cannot fold one into its arithmetic."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.preprocessing import StandardScaler

from biasvar.engine.chunks import chunks
from biasvar.engine.dataset import Dataset, take_rows
from biasvar.engine.learner import Answers, Learner, Response, Scaling
from biasvar.engine.refit import unanswered
from biasvar.engine.splits import Splits
from biasvar.kernels import threads
from biasvar.kernels.arrays import Ints, frozen
from biasvar.kernels.rows import row_sets, set_sizes
from biasvar.kernels.scaler import scaler_divisors


class ScaledLearner(Learner):
    """Gives each split its own scaled copy of its rows, and fits those copies together.

    Rounding decides the side of a value that lies on a tree's threshold, so the copies equal a
    pipeline's to the last bit.
    """

    def __init__(
        self,
        data: Dataset,
        scaling: Scaling,
        n_models: int,
        learner_for: Callable[[Dataset], Learner | None],
    ) -> None:
        self.data, self.scaling = data, scaling
        self.n_models, self.learner_for = n_models, learner_for
        # Narrower numbers also arrive as a float32 matrix, but a scaler keeps float16.
        self._is_plain_float32 = (
            data.weights is None
            and data.matrix.dtype == np.float32
            and np.asarray(take_rows(data.X, np.arange(1))).dtype == np.float32
            and bool(np.isfinite(data.matrix).all())
        )

    def _scale(self, train: Ints, taken: Ints) -> np.ndarray:
        """Return the `taken` rows, which start with the training rows, scaled as those are."""
        data, (centre, scale) = self.data, self.scaling
        if self._is_plain_float32:
            # Rounding to float32 hides the order in which the mean and variance were summed.
            rows = data.matrix[taken]
            centred = rows[: len(train)].astype(np.float64)
            mean = centred.mean(axis=0)
            centred -= mean
            variance = np.einsum("ij,ij->j", centred, centred) / len(train)
            if centre:
                rows -= mean.astype(np.float32)
            if scale:
                rows /= scaler_divisors(len(train), mean, variance).astype(np.float32)
            return rows
        scaler = StandardScaler(with_mean=centre, with_std=scale)
        weights = None if data.weights is None else data.weights[train]
        scaler.fit(take_rows(data.X, train), sample_weight=weights)
        return np.asarray(scaler.transform(take_rows(data.X, taken)))

    def _scaled(self, splits: Splits) -> tuple[Dataset, Splits]:
        """Return each split's training rows and then its test rows, and the splits of those."""
        data, parts, taken = self.data, [], []
        for index in range(len(splits)):
            train = splits.train_rows(index)
            taken.append(np.concatenate([train, splits.test_rows(index)]))
            parts.append(self._scale(train, taken[-1]))
        rows, bounds = np.concatenate(taken), np.cumsum([0, *map(len, taken)])
        weights = None if data.weights is None else frozen(data.weights[rows])
        X, targets = np.concatenate(parts), frozen(data.targets[rows])
        places, middles = np.arange(len(rows)), bounds[:-1] + splits.train_sizes
        sides = row_sets(places, middles, bounds[1:]), row_sets(places, bounds[:-1], middles)
        return Dataset(X, data.y[rows], targets, data.classes, weights), Splits(len(rows), *sides)

    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        answers = unanswered(self.n_models, self.data, splits, responses)
        most_rows = (splits.train_sizes + set_sizes(splits.test)).max()
        split_bytes = 16.0 * most_rows * (self.data.matrix.shape[1] + 2)
        for chosen in chunks(len(splits), split_bytes, threads.available_threads()):
            try:
                data, own = self._scaled(splits.select(chosen))
            except ValueError:  # The refits will raise it, or score it as an error.
                continue
            if (learner := self.learner_for(data)) is None:
                continue
            learnt = learner.predict(own, responses, seeds[chosen])
            lines = slice(splits.test.offsets[chosen.start], splits.test.offsets[chosen.stop])
            answers.solved[:, chosen] = learnt.solved
            for response in responses:
                answers.predictions[response][:, lines] = learnt.predictions[response]
        return answers
