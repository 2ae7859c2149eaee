"""The draws of NumPy's `RandomState.randint`, compiled, for matching other libraries."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from biasvar.kernels.arrays import Ints
from biasvar.kernels.compiling import inlined, kernel

_WORDS, _LAG = 624, 397


@inlined
def _twisted(word: int, following: int, lagged: int) -> int:
    joined = (word & 0x80000000) | (following & 0x7FFFFFFF)
    return lagged ^ (joined >> 1) ^ (-(joined & 1) & 0x9908B0DF)


@kernel
def _fill(state: NDArray[np.uint32], place: int, bound: int, mask: int, out: Ints) -> int:
    """Run MT19937, keeping masked words that are below the bound. Return the next place."""
    filled = 0
    while filled < len(out):
        if place == _WORDS:
            for i in range(_WORDS - _LAG):
                state[i] = _twisted(state[i], state[i + 1], state[i + _LAG])
            for i in range(_WORDS - _LAG, _WORDS - 1):
                state[i] = _twisted(state[i], state[i + 1], state[i + _LAG - _WORDS])
            state[_WORDS - 1] = _twisted(state[_WORDS - 1], state[0], state[_LAG - 1])
            place = 0
        word = np.int64(state[place])
        word ^= word >> 11
        word ^= (word << 7) & 0x9D2C5680
        word ^= (word << 15) & 0xEFC60000
        # Writing every draw, and counting only the kept ones, avoids an unpredictable branch.
        out[filled] = draw = (word ^ (word >> 18)) & mask
        filled += int(draw < bound)
        place += 1
    return place


def draw_integers(random: np.random.RandomState, bound: int, count: int) -> Ints:
    """Return `random.randint(bound, size=count)` and advance it alike, for a bound up to 2³²."""
    if bound == 1:
        return np.zeros(count, np.int64)
    legacy: Any = random.get_state()
    name, state, place, has_gaussian, gaussian = legacy
    out = np.empty(count, np.int64)
    place = _fill(state, place, bound, 2 ** (bound - 1).bit_length() - 1, out)
    random.set_state((name, state, place, has_gaussian, gaussian))
    return out
