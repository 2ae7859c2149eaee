"""A spare thread that reads ahead of an epoch, so that its rows are in the shared cache.

One core can wait for only so many cache lines at once, which limits an epoch on shuffled rows. The
scout changes no value, and the epoch never waits for it.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from biasvar.kernels.arrays import Ints
from biasvar.kernels.compiling import uncounted
from biasvar.kernels.descent.walk import prefetch_span
from biasvar.kernels.design import Design, row_span
from biasvar.kernels.memory import CACHE_LINE_BYTES
from biasvar.kernels.parallel import Team, stopped

# An epoch reports its progress after this many rows.
STRETCH = 512
_LINE_VALUES = CACHE_LINE_BYTES // 8
_SPANS_AHEAD = 8


@intrinsic
def _peek(typing_context: Any, word: Any) -> Any:
    """Read the first item of an array that another thread writes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data = context.make_array(word)(context, builder, args[0]).data
        return builder.load_atomic(data, "monotonic", 8)

    return types.int64(word), emit


@uncounted
def scout(team: Team, X: Design, columns: Any, order: Ints, progress: Ints) -> float:
    """Read the two stretches after the one that starts at `progress[0]`, as far as time allows.

    Return a sum of what was read, which the caller must store. Mere prefetches would be dropped.
    """
    visit, last, total = 0, len(order) - 1, 0.0
    while visit <= last and not stopped(team):
        reached = _peek(progress)
        visit = max(visit, reached + STRETCH)
        if visit <= min(reached + 3 * STRETCH, last):
            prefetch_span(X.starts, order[min(visit + _SPANS_AHEAD, last)])
            start, stop = row_span(X.starts, X.width, order[visit])
            part, place = 0.0, start
            while place < stop:
                part += X.values[np.uint64(place)]
                if columns is not None:
                    part += columns[np.uint64(place)]
                place += _LINE_VALUES
            total += part + (X.values[np.uint64(stop - 1)] if stop > start else 0.0)
            visit += 1
    return total
