"""What each threshold on a score lets through."""

from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Bools, Floats, Ints, frozen
from biasvar.kernels.scores.ranks import ENDS_TIE, IS_POSITIVE, ROW_SHIFT, sum_to_thresholds
from biasvar.kernels.table import NO_WEIGHTS


class Thresholds(NamedTuple):
    """One threshold for each distinct score, from the highest down."""

    hits: Floats  # The positive weight at or above each threshold.
    alarms: Floats  # The negative weight.
    rows: Ints  # A row that has the threshold as its score.

    @property
    def precisions(self) -> Floats:
        totals = self.hits + self.alarms
        return np.divide(self.hits, totals, out=totals, where=totals[0] > 0 or totals > 0)


class Ranked(NamedTuple):
    """Rows from the highest score down."""

    rows: Ints
    is_positive: Bools
    weights: Floats
    levels: Ints  # Each one's threshold.


def walk_thresholds(ranking: Ints, weights: Floats | None) -> Thresholds:
    """Sum one ranking. `weights` are in the rows' original order."""
    hits, alarms, rows = np.empty(len(ranking)), np.empty(len(ranking)), np.empty_like(ranking)
    weights = NO_WEIGHTS if weights is None else frozen(weights)
    count = sum_to_thresholds(ranking, weights, hits, alarms, rows)
    return Thresholds(hits[:count], alarms[:count], rows[:count])


def unpack_ranking(ranking: Ints, weights: Floats) -> Ranked:
    """Return a ranking's rows, given their weights in the original order."""
    rows, flags = ranking >> ROW_SHIFT, ranking.astype(np.uint8)
    ends_tie = flags & ENDS_TIE > 0
    return Ranked(rows, flags & IS_POSITIVE > 0, weights[rows], ends_tie.cumsum() - ends_tie)
