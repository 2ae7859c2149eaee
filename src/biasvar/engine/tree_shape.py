"""The limits on a tree's size."""

import numbers
from typing import Any, NamedTuple

import numpy as np

from biasvar.kernels.arrays import Ints
from biasvar.kernels.trees.grower import LIMITS, UNLIMITED


class Shape(NamedTuple):
    """The limits on a tree, as its estimator's parameters give them. Floats are shares."""

    max_depth: int | None
    max_leaf_nodes: int | None
    min_samples_leaf: float
    max_features: int
    min_samples_split: float = 2
    min_weight_fraction_leaf: float = 0.0
    min_gain: float = 0.0

    def limits(self, sizes: Ints) -> np.ndarray:
        """Return the limits for training sets of these sizes."""

        def as_count(limit: float) -> Any:
            is_count = isinstance(limit, numbers.Integral)
            return min(limit, UNLIMITED) if is_count else np.ceil(limit * sizes)

        limits = np.empty(len(sizes), LIMITS)
        limits["max_depth"] = min(self.max_depth or UNLIMITED, UNLIMITED)
        limits["max_leaves"] = min(self.max_leaf_nodes or UNLIMITED, UNLIMITED)
        limits["min_leaf"] = as_count(self.min_samples_leaf)
        limits["min_split"] = np.maximum(as_count(self.min_samples_split), 2 * limits["min_leaf"])
        limits["max_features"] = min(self.max_features, UNLIMITED)
        limits["min_weight_share"] = self.min_weight_fraction_leaf
        limits["min_gain_share"] = self.min_gain
        return limits

    def most_leaves(self, size: int) -> int:
        """Return a bound on the leaves of a tree with up to this many training rows."""
        is_count = isinstance(self.min_samples_leaf, numbers.Integral)
        by_rows = int(size // self.min_samples_leaf) if is_count else size
        by_depth = 2 ** min(self.max_depth or 62, 62)
        return max(1, min(by_rows, by_depth, self.max_leaf_nodes or size))
