"""The draws of NumPy's `RandomState` (MT19937), compiled, for matching other libraries' resamples.

Both draws reject masked words that are too large. They do so without a branch, which the
processor could not predict.
"""

from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from biasvar.kernels.arrays import Ints
from biasvar.kernels.compiling import helper, inlined, kernel

_WORDS, _LAG = 624, 397

# The generator's words, and then the place of the next one to use.
Twister: TypeAlias = NDArray[np.uint32]


@kernel
def _seed(state: Twister, word: int) -> None:
    for place in range(_WORDS):
        state[place] = word
        word = (1812433253 * (word ^ (word >> 30)) + place + 1) & 0xFFFFFFFF
    state[_WORDS] = _WORDS


def twister(seed: int) -> Twister:
    """Return the state of `RandomState(seed)`, for a seed below 2³²."""
    state = np.empty(_WORDS + 1, np.uint32)
    _seed(state, int(seed))
    return state


@inlined
def _twisted(word: int, following: int, lagged: int) -> int:
    joined = (word & 0x80000000) | (following & 0x7FFFFFFF)
    return lagged ^ (joined >> 1) ^ (-(joined & 1) & 0x9908B0DF)


@helper
def _renew(state: Twister) -> None:
    for i in range(_WORDS - _LAG):
        state[i] = _twisted(state[i], state[i + 1], state[i + _LAG])
    for i in range(_WORDS - _LAG, _WORDS - 1):
        state[i] = _twisted(state[i], state[i + 1], state[i + _LAG - _WORDS])
    state[_WORDS - 1] = _twisted(state[_WORDS - 1], state[0], state[_LAG - 1])


@inlined
def _tempered(word: np.int64) -> np.int64:
    word ^= word >> 11
    word ^= (word << 7) & 0x9D2C5680
    word ^= (word << 15) & 0xEFC60000
    return word ^ (word >> 18)


def _mask(bound: int) -> int:
    return 2 ** (bound - 1).bit_length() - 1


@kernel
def _fill(state: Twister, bound: int, mask: int, out: Ints) -> None:
    filled, place = 0, np.int64(state[_WORDS])
    while filled < len(out):
        if place == _WORDS:
            _renew(state)
            place = np.int64(0)
        out[filled] = draw = _tempered(np.int64(state[place])) & mask
        filled += int(draw < bound)
        place += 1
    state[_WORDS] = place


def draw_integers(state: Twister, bound: int, count: int) -> Ints:
    """Return what `RandomState.randint(bound, size=count)` does, for a bound up to 2³²."""
    if bound == 1:
        return np.zeros(count, np.int64)
    out = np.empty(count, np.int64)
    _fill(state, bound, _mask(bound), out)
    return out


@kernel
def _shuffle(state: Twister, mask: int, items: Ints) -> None:
    last, place = len(items) - 1, np.int64(state[_WORDS])
    while last > 0:
        if place == _WORDS:
            _renew(state)
            place = np.int64(0)
        draw = _tempered(np.int64(state[place])) & mask
        other = np.uint64(draw if draw <= last else last)  # A rejected draw swaps nothing.
        items[np.uint64(last)], items[other] = items[other], items[np.uint64(last)]
        last -= int(draw <= last)
        if last <= mask >> 1:
            mask >>= 1
        place += 1
    state[_WORDS] = place


def shuffled(state: Twister, items: Ints) -> Ints:
    """Return what `RandomState.permutation(items)` does, for up to 2³² items."""
    items = np.array(items, np.int64)
    _shuffle(state, _mask(len(items)), items)
    return items
