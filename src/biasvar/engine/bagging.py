"""Draws bags and fits members on them, for `fit` and for the compiled route alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from sklearn.dummy import DummyClassifier

from biasvar.engine.chunks import chunks
from biasvar.engine.dataset import Dataset, take_rows
from biasvar.engine.ensembles import EnsembleLearner, bag_sizes, count_bags
from biasvar.engine.learner import Learner, Predictions, Response, response_width, unanswered
from biasvar.engine.refit import fit_rows, respond
from biasvar.engine.resampling import has_every_class
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.rows import RowSets, positions, row_sets, rows_of, select_sets, set_sizes

# Odd, so that seeds differ between members and between ensembles.
_ENSEMBLE_STEP, _MEMBER_STEP = 0x2C1B3C6D, 0x85EBCA6B


class Bagger(NamedTuple):
    """A model to bag, and how its rows are drawn."""

    model: Any  # Every `random_state` in it is None.
    data: Dataset  # As the members see it: with no weights, if the draws follow them instead.
    weights: Floats
    bootstrap: bool
    max_samples: float | None

    @property
    def response(self) -> Response:
        """What is asked of the members."""
        has_shares = self.data.classes is not None and hasattr(self.model, "predict_proba")
        return "proba" if has_shares else "predict"

    def draw(self, sets: RowSets, seeds: Ints, members: slice) -> tuple[RowSets, Ints]:
        """Return the bags with these numbers, set after set, and a seed for each."""
        sizes, numbers = set_sizes(sets), np.arange(members.start, members.stop)
        wanted = bag_sizes(sizes, self.max_samples)
        own_seeds = (seeds[:, None] * _ENSEMBLE_STEP + numbers * _MEMBER_STEP) % 2**32
        if self.bootstrap:
            draws = count_bags(sets, self.weights, self.max_samples, seeds, members)
        else:
            draws = np.zeros((*own_seeds.shape, sizes.max()), np.int32)
            for (index, member), seed in np.ndenumerate(own_seeds):
                order = np.random.default_rng([seed, 0]).permutation(sizes[index])
                draws[index, member, order[: wanted[index]]] = 1
        padded = sets.rows.take(sets.starts[:, None, None] + np.arange(sizes.max()), mode="clip")
        rows = np.repeat(np.broadcast_to(padded, draws.shape), draws.ravel())
        lengths = np.repeat(wanted, len(numbers))
        stops = lengths.cumsum()
        return row_sets(rows, stops - lengths, stops), frozen(own_seeds.ravel(), np.int64)

    def fit_member(self, bag: Ints, seed: int, columns: Ints | None = None) -> Any:
        """Return one fitted member. A bag that holds one class alone always predicts it."""
        data, model = self.data, self.model
        if data.classes is not None and np.ptp(data.codes[bag]) == 0:
            model = DummyClassifier()
        data = data if columns is None else data.with_features(data.matrix[:, columns])
        return fit_rows(model, data, bag, seed)


def as_votes(answers: Floats, response: Response, classes: np.ndarray | None) -> Floats:
    """Return members' answers in the form that is averaged: a predicted class becomes a vote."""
    is_label = classes is not None and response == "predict"
    return (answers == np.arange(len(np.asarray(classes)))) * 1.0 if is_label else answers


class BaggingLearner(EnsembleLearner):
    """Hands every bag of every split to the member's own learner."""

    def __init__(
        self, bagger: Bagger, member: Learner, sizes: Sequence[int], seed: int | None
    ) -> None:
        super().__init__(bagger.data, bagger.weights, sizes, seed)
        self.bagger, self.member = bagger, member
        if not bagger.bootstrap:
            self.least_rows = int(bag_sizes(np.ones(1, np.int64), bagger.max_samples)[0])

    def _predict(
        self, train: RowSets, test: RowSets, responses: Sequence[Response], seeds: Ints
    ) -> Predictions:
        width, n_members = response_width("proba", self.data), int(self.sizes.max())
        means = np.empty((len(self.sizes), test.offsets[-1], width))
        bag_bytes = 8 * (3 * set_sizes(train).max() + 4 * width * set_sizes(test).max())
        for chosen in chunks(len(seeds), bag_bytes * n_members):
            own_train, own_test = select_sets(train, chosen), select_sets(test, chosen)
            lines = slice(test.offsets[chosen.start], test.offsets[chosen.stop])
            sums, sizes = np.zeros((own_test.offsets[-1], width)), set_sizes(own_test)
            for members in chunks(n_members, bag_bytes * len(sizes), 2):
                bags, bag_seeds = self.bagger.draw(own_train, seeds[chosen], members)
                count = members.stop - members.start
                tests = select_sets(own_test, np.repeat(np.arange(len(sizes)), count))
                votes = self._votes(Splits(self.data.n_rows, tests, bags), bag_seeds)
                places, step = positions(tests.offsets[:-1:count], sizes), np.repeat(sizes, sizes)
                for done in range(members.start + 1, members.stop + 1):
                    sums += votes.take(places, axis=0)
                    places += step
                    if done in self.sizes:
                        means[self.sizes == done, lines] = sums / done
        return self._responses(means, responses)

    def _votes(self, bags: Splits, seeds: Ints) -> Floats:
        """Return each member's votes. What its learner leaves unsolved is fitted for real."""
        data, response, offsets = self.data, self.bagger.response, bags.test.offsets
        answers, chosen = unanswered(1, data, bags, [response]), np.arange(len(bags))
        if data.classes is not None and self.member.needs_every_class:
            chosen = chosen[has_every_class(data, bags)]
        if len(chosen):
            own, own_seeds = bags.select(chosen), frozen(seeds[chosen], np.int64)
            answers.put(bags, chosen, self.member.predict(own, [response], own_seeds))
        (values,) = answers.predictions[response]
        for index in np.flatnonzero(~answers.solved).tolist():
            member = self.bagger.fit_member(rows_of(bags.train, index), seeds[index])
            X = take_rows(data.X, bags.test_rows(index))
            values[offsets[index] : offsets[index + 1]] = respond(member, X, response, data.classes)
        return as_votes(values, response, data.classes)
