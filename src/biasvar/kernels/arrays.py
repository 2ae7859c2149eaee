"""Array types, and the one canonical view that kernels are compiled for."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

Floats: TypeAlias = NDArray[np.float64]
Ints: TypeAlias = NDArray[np.int64]
Bools: TypeAlias = NDArray[np.bool_]


def frozen(values: ArrayLike, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """Return a read-only C-ordered view, copying only if the layout or type differs.

    Numba compiles anew for every layout and writability, so kernel inputs all pass through here.
    """
    view = np.ascontiguousarray(values, dtype).view()
    view.setflags(write=False)
    return view
