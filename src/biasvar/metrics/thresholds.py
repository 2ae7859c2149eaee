"""What each threshold on a score lets through."""

from typing import NamedTuple

import numpy as np

from biasvar.kernels.arrays import Bools, Floats, Ints
from biasvar.kernels.scores.ranks import ENDS_TIE, IS_POSITIVE, ROW_SHIFT


class Thresholds(NamedTuple):
    """Rows from the highest score down, and one threshold for each distinct score."""

    rows: Ints
    is_positive: Bools
    weights: Floats
    ends_tie: Bools
    hits: Floats  # The positive weight at or above each threshold.
    alarms: Floats  # The negative weight.

    @property
    def levels(self) -> Ints:
        """Each ranked row's threshold."""
        return self.ends_tie.cumsum() - self.ends_tie

    @property
    def precisions(self) -> Floats:
        totals = self.hits + self.alarms
        return np.divide(self.hits, totals, out=np.zeros(len(totals)), where=totals > 0)


def walk_thresholds(ranking: Ints, weights: Floats | None) -> Thresholds:
    """Unpack one ranking. `weights` are in the rows' original order."""
    rows, flags = ranking >> ROW_SHIFT, ranking.astype(np.uint8)
    is_positive, ends_tie = flags & IS_POSITIVE > 0, flags & ENDS_TIE > 0
    ranked = np.ones(len(rows)) if weights is None else weights[rows]
    hits, alarms = ((ranked * side).cumsum()[ends_tie] for side in (is_positive, ~is_positive))
    return Thresholds(rows, is_positive, ranked, ends_tie, hits, alarms)
