"""Random streams: one per (seed, index), so that results do not depend on threads.

The generator is SplitMix64. Its state is one word, which a function takes and returns, so that it
stays in a register.
"""

import numpy as np

from biasvar.kernels.arrays import Ints
from biasvar.kernels.compiling import helper, inlined

_STEP = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_LOW_HALF = np.uint64(0xFFFFFFFF)


@inlined
def _mix(word: np.uint64) -> np.uint64:
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


@inlined
def stream(seed: int, index: int) -> np.uint64:
    """Return the starting state of a seed's stream with that index."""
    return _mix(_mix(np.uint64(seed) + _STEP) + np.uint64(index) * _STEP)


@inlined
def draw_bits(state: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Return the next state and 64 random bits."""
    state = state + _STEP
    return state, _mix(state)


@inlined
def draw_below(state: np.uint64, bound: int) -> tuple[np.uint64, np.int64]:
    """Return the next state and a whole number in [0, bound), for a bound up to 2³²."""
    state, bits = draw_bits(state)
    # The top word of bits × bound. Using all 64 bits keeps the bias under 2⁻³².
    carry = ((bits & _LOW_HALF) * np.uint64(bound)) >> _HALF
    return state, np.int64(((bits >> _HALF) * np.uint64(bound) + carry) >> _HALF)


@helper
def shuffle(state: np.uint64, items: Ints) -> np.uint64:
    """Shuffle in place (Fisher-Yates), and return the next state."""
    for last in range(len(items) - 1, 0, -1):
        state, other = draw_below(state, last + 1)
        items[last], items[other] = items[other], items[last]
    return state
