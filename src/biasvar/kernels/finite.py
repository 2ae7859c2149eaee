"""The quick test that an array holds no NaN and no infinity."""

import numpy as np

from biasvar.kernels import threads
from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.parallel import Team, for_each

_BLOCK, _FEW_VALUES = 2**16, 4096


@helper
def _sum_block(block: int, values: np.ndarray, sums: Floats) -> None:
    own, total = values[block * _BLOCK : (block + 1) * _BLOCK], np.float32(0)
    for place in range(len(own)):
        total += own[place]
    sums[block] = total


@kernel
def _sum_blocks(team: Team, values: np.ndarray, sums: Floats) -> None:
    for_each(team, _sum_block, len(sums), (values, sums))


def is_surely_finite(values: np.ndarray) -> bool:
    """Return True only if all floats are finite. False may also mean that their sum overflows."""
    if values.size <= _FEW_VALUES:  # Quicker than silencing a sum's overflow.
        return bool(np.isfinite(values).all())
    is_packed = values.flags.forc and values.flags.aligned
    if values.size > 2 * _BLOCK and is_packed and values.dtype in (np.float32, np.float64):
        flat, sums = frozen(values.ravel("K"), values.dtype), np.empty(-(-values.size // _BLOCK))
        threads.run(_sum_blocks, flat, sums, seconds=values.nbytes * 5e-11)
        values = sums
    with np.errstate(all="ignore"):
        return bool(np.isfinite(values.sum()))
