"""Puts a `StandardScaler` in front of a learner that cannot fold one into its arithmetic."""

from collections.abc import Callable, Sequence

import numpy as np
from sklearn.preprocessing import StandardScaler

from biasvar.engine.dataset import Dataset, take_rows
from biasvar.engine.learner import Answers, Learner, Response, Scaling
from biasvar.engine.refit import unanswered
from biasvar.engine.splits import Splits
from biasvar.engine.tree_rows import chunks
from biasvar.kernels import threads
from biasvar.kernels.arrays import Ints, frozen
from biasvar.kernels.rows import row_sets, set_sizes


class ScaledLearner(Learner):
    """Gives each split its own scaled copy of its rows, and fits those copies together.

    Scaling keeps a column's order, but its rounding decides the side of a value that lies on a
    threshold. So the scaler is the real one, and sees the rows as a pipeline would.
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

    def _scaled(self, splits: Splits) -> tuple[Dataset, Splits]:
        """Return each split's training rows and then its test rows, and the splits of those."""
        data, parts, taken = self.data, [], []
        for index in range(len(splits)):
            train = splits.train_rows(index)
            scaler = StandardScaler(with_mean=self.scaling.centre, with_std=self.scaling.scale)
            weights = None if data.weights is None else data.weights[train]
            scaler.fit(take_rows(data.X, train), sample_weight=weights)
            taken.append(np.concatenate([train, splits.test_rows(index)]))
            parts.append(np.asarray(scaler.transform(take_rows(data.X, taken[-1]))))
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
