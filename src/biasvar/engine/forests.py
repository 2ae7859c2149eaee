"""Fits single trees and forests, for `fit` and for the compiled route alike."""

import functools
import math
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import NamedTuple

import numpy as np

from biasvar.engine.chunks import chunks, runs
from biasvar.engine.dataset import Dataset
from biasvar.engine.ensembles import EnsembleLearner, bag_sizes, count_bags
from biasvar.engine.learner import Predictions, Response
from biasvar.engine.sorted_columns import are_sorted_apart, sorted_entries, sorted_samples
from biasvar.engine.tiles import MOST_TILED_COLUMNS, TiledTable
from biasvar.engine.tree_predictions import add_predictions, as_grid
from biasvar.engine.tree_shape import Shape
from biasvar.engine.tree_store import empty_trees, node_bytes, some_trees
from biasvar.kernels import threads
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.rows import RowSets, positions, put_rows, row_sets, select_sets, set_sizes
from biasvar.kernels.trees.columns import RANK_SHIFT, Samples, fill_places
from biasvar.kernels.trees.forests import Planting, grow_trees
from biasvar.kernels.trees.grower import Trees
from biasvar.kernels.trees.lists import fits_words
from biasvar.kernels.trees.one_column import grow_steps
from biasvar.kernels.trees.terms import ENTROPY, GINI, VARIANCE

# Sorting one column of a node costs about as much as keeping this many in order.
_NODE_SORT_COST = 2
# At this many rows it costs twice that, as looking up their places misses the cache.
_CACHED_ROWS = 100_000
# Where a bag is under one row in this many, a few trees at a time get only the rows they drew.
_THIN_BAG = 64
_THIN_TREES = 4  # For each thread.
# Sets whose trees take this share of a chunk are still in cache when they predict.
_CACHED_SHARE = 0.25
# At least this many trees, with room for this many leaves, repay putting rows in order of tiles.
_TILED_TREES, _TILED_LEAVES = 8, 10_000


class ForestSettings(NamedTuple):
    """How to grow each tree. A single tree is a forest of one, with no bootstrap."""

    shape: Shape
    entropy: bool
    max_bins: int | None
    bootstrap: bool = False
    max_samples: float | None = None


class Grown(NamedTuple):
    """The same range of trees from the forests of some sets."""

    sets: slice
    numbers: slice
    trees: Trees
    gains: Floats  # Trees × columns.
    draws: np.ndarray  # Sets × trees × each set's rows.


def _drawn_rows(sets: RowSets, draws: np.ndarray) -> tuple[RowSets, np.ndarray]:
    """Return the sets and their draws without the rows that no bag drew."""
    groups, places = np.nonzero(draws.any(axis=1))
    sizes = np.bincount(groups)
    kept = np.zeros((*draws.shape[:2], sizes.max()), draws.dtype)
    kept[groups, :, positions(np.zeros_like(sizes), sizes)] = draws[groups, :, places]
    stops = sizes.cumsum()
    return row_sets(sets.rows[sets.starts[groups] + places], stops - sizes, stops), kept


def as_answers(means: Floats, classes: np.ndarray | None) -> Floats:
    """Turn mean leaf values into one column for each output or class."""
    is_complete = classes is None or means.shape[-1] == len(classes)
    return means if is_complete else np.concatenate([1.0 - means, means], axis=-1)


class ForestGrower:
    """Grows forests on any sets of one data set's rows."""

    def __init__(self, settings: ForestSettings, data: Dataset, weights: Floats) -> None:
        self.data, self.X = data, frozen(data.matrix)
        # Gains hold fourth powers of the weights. Scaling by a power of two rounds nothing.
        self.weights = frozen(np.ldexp(weights, 1 - math.frexp(weights.max())[1]))
        self.criterion, self.width = VARIANCE, data.targets.shape[1]
        if data.classes is not None and (len(data.classes) != 2 or settings.entropy):
            self.criterion, self.width = ENTROPY if settings.entropy else GINI, len(data.classes)
        # The kernel sums impurities over its columns: half of Gini's, or those of all outputs.
        scale = self.width if data.classes is None else self.width / len(data.classes)
        shape = settings.shape._replace(min_gain=settings.shape.min_gain * scale)
        self.settings = settings._replace(shape=shape)

    def _sorts_in_nodes(self, samples: Samples, bag: int) -> bool:
        """Return whether keeping all columns in order would cost more than sorting those tried."""
        settings, n_features, size = self.settings, self.X.shape[1], set_sizes(samples.sets).max()
        if settings.max_bins or settings.shape.max_features >= n_features:
            return False
        levels = math.log2(2 * settings.shape.most_leaves(bag))
        misses = 1 + min(2.0, math.sqrt(size / _CACHED_ROWS))
        sorting = _NODE_SORT_COST * misses * (settings.shape.max_features + 1) * bag * levels
        # A column that is mostly its lowest value costs next to nothing to keep in order.
        lowest, middle = samples.entries[:, [0, samples.spans[0, 1] // 2]].T >> RANK_SHIFT
        keeping = n_features * size + np.count_nonzero(lowest != middle) * bag * levels
        return bool(sorting < keeping)

    def _sorted(
        self, sets: RowSets, bag: int, tiled: TiledTable | None, *, apart: bool
    ) -> tuple[Samples, np.ndarray]:
        """Return the sets' sorted columns, and their places if nodes are to sort for themselves."""
        samples = sorted_samples(self.data, self.X, self.weights, sets, apart=apart)
        samples = tiled.renumber(samples) if tiled else samples
        n_sorted = len(samples.entries) * self._sorts_in_nodes(samples, bag)
        places = np.empty((n_sorted, len(samples.X)), np.int32)
        if n_sorted:
            fill_places(samples.entries, samples.spans, places)
        return samples, places

    def _bag_and_leaves(self, sets: RowSets) -> tuple[int, int]:
        """Return the most draws, and the most leaves, of a tree on one of these sets."""
        sizes = set_sizes(sets).max(keepdims=True)
        bag = bag_sizes(sizes, self.settings.max_samples).item()
        return bag, self.settings.shape.most_leaves(min(sizes.item(), bag))

    @functools.cached_property
    def _tiled(self) -> TiledTable:
        entries = sorted_entries(self.data, self.X)
        return TiledTable(self.X, self.data.targets, self.weights, entries)

    def tiled(self, sets: RowSets, n_trees: int) -> TiledTable | None:
        """Return the table in order of tiles, if forests on these sets gain from that."""
        if n_trees < _TILED_TREES or self.X.shape[1] > MOST_TILED_COLUMNS:
            return None
        is_small = self._bag_and_leaves(sets)[1] < _TILED_LEAVES
        return None if is_small or are_sorted_apart(sets, len(self.X), n_trees) else self._tiled

    def _is_step_function(self) -> bool:
        """Return whether each tree gives every value of a lone column a leaf of its own."""
        is_full = self.settings.shape == Shape(None, None, 1, 1) and not self.settings.max_bins
        is_count = isinstance(self.settings.shape.min_samples_leaf, Integral)
        return is_full and is_count and self.X.shape[1] == 1 and not np.isnan(self.X).any()

    def grow(
        self, sets: RowSets, seeds: Ints, n_trees: int, *, only_predicts: bool = False
    ) -> Iterator[Grown]:
        """Yield each set's trees in order, a bounded number at a time, which the next overwrite.

        With `only_predicts`, the trees may be others that predict the same, and have no gains.
        """
        as_steps = only_predicts and self._is_step_function()
        settings, n_features, team = self.settings, self.X.shape[1], threads.available_threads()
        size, bins = int(set_sizes(sets).max()), int(min(settings.max_bins or 0, len(self.X)))
        if not fits_words(max(size, len(self.X)), n_features):
            raise ValueError(
                f"{max(size, len(self.X)):,} rows of {n_features:,} columns are too many for an "
                "exact tree. Use HistGradientBoosting, or fewer rows."
            )
        (bag, leaves), tiled = self._bag_and_leaves(sets), self.tiled(sets, n_trees)
        # The order of rows decides the last bits of a mean, so it may not vary with the chunks.
        is_thin, apart = bag * _THIN_BAG < size, are_sorted_apart(sets, len(self.X), n_trees)
        tree_bytes = node_bytes(leaves, self.width) + 4 * size + 8 * n_features
        set_bytes, trees = n_trees * tree_bytes + 2 * size * n_features, None
        for chosen in chunks(len(seeds), set_bytes, team if n_trees < team else 1, _CACHED_SHARE):
            own, own_seeds = select_sets(sets, chosen), frozen(seeds[chosen], np.int64)
            limits = settings.shape.limits(set_sizes(own))
            if is_thin:
                batches = runs(n_trees, _THIN_TREES * team)
            else:
                batches = chunks(n_trees, tree_bytes * len(limits), 2 * team)
                samples, places = self._sorted(own, bag, tiled, apart=apart)
            for numbers in batches:
                count, draws = numbers.stop - numbers.start, np.empty((0, 0, 0), np.int32)
                if settings.bootstrap:
                    draws = count_bags(own, self.weights, settings.max_samples, own_seeds, numbers)
                used_draws = draws
                if is_thin:
                    drawn, used_draws = _drawn_rows(own, draws)
                    samples, places = self._sorted(drawn, bag, None, apart=True)
                outputs = samples.targets if samples.targets.shape[1] > 1 else None
                chosen_trees = limits, own_seeds, numbers.start, used_draws
                planting = Planting(*chosen_trees, bins, self.criterion, places, outputs)
                trees = empty_trees(len(limits), count, leaves, self.width, trees)
                gains = np.zeros((trees.roots.size, n_features))
                seconds = 3e-9 * gains.size * set_sizes(samples.sets).max() * math.log2(2 * leaves)
                if as_steps:
                    threads.run(grow_steps, samples, planting, trees, seconds=seconds / 2)
                else:
                    threads.run(grow_trees, samples, planting, trees, gains, seconds=seconds)
                yield Grown(chosen, numbers, trees, gains, draws)


class ForestLearner(EnsembleLearner):
    """Trees and forests. A smaller forest is the first trees of the largest."""

    # A class that the training rows lack has a share of 0 in every leaf.
    needs_every_class = False

    def __init__(self, grower: ForestGrower, sizes: Sequence[int], seed: int | None) -> None:
        super().__init__(grower.data, grower.weights, sizes, seed)
        self.grower = grower

    def _predict(
        self, train: RowSets, test: RowSets, responses: Sequence[Response], seeds: Ints
    ) -> Predictions:
        sums = np.zeros((test.offsets[-1], self.grower.width))
        means = np.empty((len(self.sizes), *sums.shape))
        n_trees, places = int(self.sizes.max()), np.arange(len(sums))
        if tiled := self.grower.tiled(train, n_trees):
            test, places = tiled.reorder(test)
        for grown in self.grower.grow(train, seeds, n_trees, only_predicts=True):
            lines = slice(test.offsets[grown.sets.start], test.offsets[grown.sets.stop])
            own, first = select_sets(test, grown.sets), grown.numbers.start
            for stage in self._stages(grown.numbers):
                trees = some_trees(grown.trees, slice(stage.start - first, stage.stop - first))
                add_predictions(as_grid(self.grower.X), own, trees, sums[lines])
                for model in np.flatnonzero(self.sizes == stage.stop):
                    put_rows(means[model], places[lines], sums[lines] / stage.stop)
        return self._responses(as_answers(means, self.data.classes), responses)
