"""What the learners of forests, bagging and boosting share."""

import itertools
import numbers
from abc import abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np

from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Answers, Learner, Predictions, Response, unanswered
from biasvar.engine.splits import Splits
from biasvar.kernels import threads
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.rows import RowSets, select_sets, set_sizes, weighted_rows
from biasvar.kernels.trees.bags import count_draws


def bag_sizes(sizes: Ints, max_samples: float | None) -> Ints:
    """Return the draws in a bag from sets of these sizes. A float is a share."""
    if isinstance(max_samples, numbers.Integral):
        return frozen(np.full(len(sizes), max_samples), np.int64)
    return frozen(np.maximum(sizes * (max_samples or 1.0), 1), np.int64)


def count_bags(
    sets: RowSets, weights: Floats, max_samples: float | None, seeds: Ints, chosen: slice
) -> np.ndarray:
    """Return sets × bags × rows: how often each row is drawn into the bags with these numbers."""
    sizes = set_sizes(sets)
    draws = np.zeros((len(sizes), chosen.stop - chosen.start, sizes.max()), np.int32)
    arguments = (sets, weights, bag_sizes(sizes, max_samples), frozen(seeds, np.int64))
    threads.run(count_draws, *arguments, chosen.start, draws, seconds=4e-9 * draws.size)
    return draws


class EnsembleLearner(Learner):
    """Models that differ in their number of members, so that one fit serves them all."""

    least_rows = 1  # A smaller training set makes `fit` raise.

    def __init__(
        self, data: Dataset, weights: Floats, sizes: Sequence[int], seed: int | None
    ) -> None:
        self.data, self.weights, self.sizes, self.seed = data, weights, np.array(sizes), seed

    @abstractmethod
    def _predict(
        self, train: RowSets, test: RowSets, responses: Sequence[Response], seeds: Ints
    ) -> Predictions:
        """Fit and predict every set. All training rows have weight, and no set is empty."""

    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        train, test = weighted_rows(splits.train, self.weights), splits.test
        seeds = seeds if self.seed is None else np.full(len(splits), self.seed)
        answers = unanswered(len(self.sizes), self.data, splits, responses)
        chosen = np.flatnonzero(set_sizes(train) >= self.least_rows)
        if len(chosen) == 0 or (self.data.classes is None and set(responses) - {"predict"}):
            return answers
        solved = np.ones((len(self.sizes), len(chosen)), bool)
        if len(chosen) == len(splits):
            return Answers(self._predict(train, test, responses, seeds), solved)
        train, test = select_sets(train, chosen), select_sets(test, chosen)
        predictions = self._predict(train, test, responses, seeds[chosen])
        answers.put(splits, chosen, Answers(predictions, solved))
        return answers

    def _stages(self, members: slice) -> Iterator[slice]:
        """Cut a range of members wherever one of the models is complete."""
        inside = {int(size) for size in self.sizes if members.start < size < members.stop}
        bounds = [members.start, *sorted(inside), members.stop]
        return itertools.starmap(slice, itertools.pairwise(bounds))

    def _responses(self, values: Floats, responses: Sequence[Response]) -> Predictions:
        """Answer from predicted values, or from the probabilities of all classes."""
        answers: Predictions = dict.fromkeys(responses, values)
        if "score" in answers:
            answers["score"] = values[..., -1:]
        if "predict" in answers and self.data.classes is not None:
            answers["predict"] = values.argmax(axis=-1, keepdims=True).astype(np.float64)
        return answers
