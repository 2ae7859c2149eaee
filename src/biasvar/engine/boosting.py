"""Fits boosted trees, for `fit` and for the compiled route alike."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from biasvar.engine.chunks import chunks
from biasvar.engine.class_scores import class_responses
from biasvar.engine.dataset import Dataset
from biasvar.engine.ensembles import EnsembleLearner
from biasvar.engine.learner import Predictions, Response
from biasvar.engine.sorted_columns import are_sorted_apart, sorted_samples
from biasvar.engine.tree_predictions import add_predictions, as_grid
from biasvar.engine.tree_shape import Shape
from biasvar.engine.tree_store import empty_trees, node_bytes, some_trees
from biasvar.inputs import check_fits
from biasvar.kernels import threads
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.losses import HUBER, LOG, Loss
from biasvar.kernels.rows import RowSets, flat_rows, rows_of, select_sets, set_sizes, stack_sets
from biasvar.kernels.trees.bins import Bins, fill_bins
from biasvar.kernels.trees.boosting import SHARED_CELLS, Schedule, Watch, boost
from biasvar.kernels.trees.bundles import MAX_CELLS, Bundles, fill_bundles
from biasvar.kernels.trees.grower import Trees

# With early_stopping="auto", larger training sets stop early.
AUTO_STOPPING_ROWS = 10_000
_LEAST_SHARE = 1e-15
# It stops Newton steps from exploding where the log loss is flat.
_MIN_CURVATURE = 1e-3


class BoostingSettings(NamedTuple):
    shape: Shape
    loss: Loss
    learning_rate: float
    l2: float
    max_bins: int
    early_stopping: bool | str
    validation_fraction: float | None
    patience: int
    tolerance: float


class Boosted(NamedTuple):
    """The models of some sets."""

    sets: slice
    baselines: Floats  # Sets × outputs.
    trees: Trees
    losses: Floats  # Sets × (rounds + 1), on the watched rows; NaN where not measured.


def _shifts(n_sets: int, stages: int, *, is_large: bool, may_stop: bool) -> list[Ints]:
    """Return lists of jobs for `boost`, to be run in turn, that keep every thread busy."""
    team = threads.available_threads()
    whole = np.array([(group, 0, stages) for group in range(n_sets)])
    spare = n_sets % team
    if spare and n_sets > team and not may_stop:
        # The last few sets take turns: each is cut into as many ranges as there are threads.
        first = n_sets - spare - team
        pieces = [
            (group, piece * stages // team, (piece + 1) * stages // team)
            for piece in range(team)
            for group in range(first, n_sets)
        ]
        return [whole[:first], *np.array(pieces).reshape(-1, team, 3)]
    # A job that runs alone gets the whole team.
    first = n_sets - spare * is_large
    return [whole[:first], *whole[first:, None]]


class Booster:
    """Boosts on any sets of one data set's rows."""

    def __init__(self, settings: BoostingSettings, data: Dataset, weights: Floats) -> None:
        self.settings, self.data, self.weights = settings, data, weights
        self.X = frozen(data.matrix)
        n_classes = data.n_classes
        self.width = n_classes if n_classes > 2 else 1

    def _hold_out(self, rows: Ints, seed: int) -> tuple[Ints, Ints]:
        """Return the rows to train on and those to watch. Every class keeps a training row."""
        wanted, share = self.settings.early_stopping, self.settings.validation_fraction
        if not wanted or (wanted == "auto" and len(rows) <= AUTO_STOPPING_ROWS):
            return rows, rows[:0]
        if share is None:
            return rows, rows
        if share >= len(rows):
            raise ValueError(
                f"validation_fraction would leave none of {len(rows)} rows to train on."
            )
        share = share / len(rows) if share >= 1 else share
        order, is_held = (
            np.random.default_rng(seed).permutation(len(rows)),
            np.zeros(len(rows), bool),
        )
        strata = [order]
        if self.data.classes is not None:
            codes = self.data.codes[rows[order]]
            strata = [order[codes == code] for code in range(len(self.data.classes))]
        for stratum in strata:
            is_held[stratum[: min(math.ceil(share * len(stratum) - 1e-9), len(stratum) - 1)]] = True
        return rows[~is_held], rows[is_held]

    def _baselines(self, sets: RowSets) -> Floats:
        """Return the best constant raw prediction for each set."""
        rows, starts = flat_rows(sets), sets.offsets[:-1]
        weights, targets = self.weights[rows], self.data.targets[rows, 0]
        totals = np.add.reduceat(weights, starts)[:, None]
        if self.settings.loss.kind == HUBER:  # The median is near enough, and as robust.
            parts = zip(np.split(targets, starts[1:]), np.split(weights, starts[1:]), strict=True)
            return np.array(
                [np.quantile(y, [0.5], weights=w, method="inverted_cdf") for y, w in parts]
            )
        if self.data.classes is None:
            return np.add.reduceat(weights * targets, starts)[:, None] / totals
        codes = range(max(self.width, 2))
        shares = np.column_stack([np.add.reduceat(weights * (targets == k), starts) for k in codes])
        logs = np.log(np.maximum(shares / totals, _LEAST_SHARE))
        return np.diff(logs) if self.width == 1 else logs - logs.mean(axis=1, keepdims=True)

    def _binned(self, sets: RowSets) -> tuple[Bins, Bundles]:
        """Return each set's training rows as bins, column by column and in bundles."""
        apart, max_bins = are_sorted_apart(sets, len(self.X)), int(self.settings.max_bins)
        samples = sorted_samples(self.data, self.X, self.weights, sets, apart=apart)
        offsets, count, n_features = sets.offsets, len(sets.starts), self.X.shape[1]
        bins = Bins(
            np.empty((n_features, offsets[-1]), np.uint8),
            np.empty((count, n_features, max_bins)),
            np.empty((count, n_features), np.int64),
        )
        threads.run(fill_bins, samples, max_bins, bins, seconds=1e-8 * bins.codes.size)
        bundles = Bundles(
            np.empty(bins.codes.size, np.uint8),
            np.empty(count, np.int64),
            np.empty((count, n_features), np.int64),
            np.empty((count, n_features), np.int64),
            np.empty((count, n_features), np.int64),
            np.empty((count, n_features, MAX_CELLS), np.uint8),
        )
        threads.run(fill_bundles, offsets, bins, bundles, seconds=2e-9 * bins.codes.size)
        return bins, bundles

    def boost(self, sets: RowSets, seeds: Ints, rounds: int) -> Iterator[Boosted]:
        """Yield each set's model, a bounded number at a time."""
        settings, size, n_features = self.settings, int(set_sizes(sets).max()), self.X.shape[1]
        leaves, max_bins = settings.shape.most_leaves(size), int(settings.max_bins)
        # With no limit on leaves the smaller child is split first, so few wait at any time.
        histograms = 1 + (leaves if settings.shape.max_leaf_nodes else min(leaves, 64))
        check_fits(
            f"Histograms of {n_features:,} columns for {histograms:,} leaves",
            16.0 * histograms * n_features * min(max_bins, size),
            "Lower max_leaf_nodes or max_bins.",
        )
        set_bytes = self.width * (rounds * node_bytes(leaves, 1) + 8 * size)
        set_bytes += n_features * (2 * size + 9 * MAX_CELLS)
        for chosen in chunks(len(seeds), set_bytes, threads.available_threads()):
            own, own_seeds = select_sets(sets, chosen), frozen(seeds[chosen], np.int64)
            train, held = self._hold_out_all(own, own_seeds)
            count, cells = len(own_seeds), int(train.offsets[-1]) * n_features
            bins, bundles = self._binned(train)
            baselines = self._baselines(train)
            schedule = Schedule(
                self.data.targets,
                self.weights,
                settings.loss,
                float(settings.learning_rate),
                float(settings.l2),
                _MIN_CURVATURE * (settings.loss.kind == LOG),
                int(settings.patience),
                float(settings.tolerance),
                leaves,
                histograms,
                settings.shape.limits(set_sizes(train)),
                own_seeds,
                np.repeat(baselines.T, set_sizes(train), axis=1),
            )
            losses = np.full((count, rounds + 1), np.nan)
            held_raw = np.repeat(baselines.T, set_sizes(held), axis=1)
            watch = Watch(as_grid(self.X), held, held_raw, losses)
            trees = empty_trees(count, rounds * self.width, leaves, 1)
            seconds = 2e-9 * rounds * self.width * (cells + leaves * bins.n_bins.sum())
            arguments = (train, bins, bundles, schedule, watch, trees)
            is_large, may_stop = cells > SHARED_CELLS * count, held_raw.size > 0
            for jobs in _shifts(count, rounds + 1, is_large=is_large, may_stop=may_stop):
                if len(jobs):
                    share = len(jobs) / count
                    threads.run(boost, frozen(jobs, np.int64), *arguments, seconds=share * seconds)
            yield Boosted(chosen, baselines, trees, losses)

    def _hold_out_all(self, sets: RowSets, seeds: Ints) -> tuple[RowSets, RowSets]:
        pairs = [self._hold_out(rows_of(sets, index), seed) for index, seed in enumerate(seeds)]
        return stack_sets([train for train, _ in pairs]), stack_sets([held for _, held in pairs])


class BoostingLearner(EnsembleLearner):
    """Boosted trees. A model of fewer rounds is the first rounds of the longest."""

    def __init__(self, booster: Booster, sizes: Sequence[int], seed: int | None) -> None:
        super().__init__(booster.data, booster.weights, sizes, seed)
        self.booster = booster
        if booster.settings.early_stopping:
            self.least_rows = int(booster.settings.validation_fraction or 0) + 1

    def _predict(
        self, train: RowSets, test: RowSets, responses: Sequence[Response], seeds: Ints
    ) -> Predictions:
        width, rounds = self.booster.width, int(self.sizes.max())
        raw = np.empty((len(self.sizes), test.offsets[-1], width))
        for boosted in self.booster.boost(train, seeds, rounds):
            lines = slice(test.offsets[boosted.sets.start], test.offsets[boosted.sets.stop])
            own = select_sets(test, boosted.sets)
            sums = np.repeat(boosted.baselines, set_sizes(own), axis=0)
            for stage in self._stages(slice(0, rounds)):
                trees = some_trees(boosted.trees, slice(stage.start * width, stage.stop * width))
                add_predictions(as_grid(self.booster.X), own, trees, sums)
                raw[self.sizes == stage.stop, lines] = sums
        if self.data.classes is None:
            return self._responses(raw, responses)
        return class_responses(raw, responses)
