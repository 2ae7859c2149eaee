"""The cast to a plain machine integer, under a name that type checkers read as `int`."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np

# Numba's `int` leaves an unsigned value unsigned, and a literal compiles its callee anew.
signed = cast(Callable[[Any], int], np.int64)
