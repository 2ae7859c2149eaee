"""A user's own function as the statistic."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.extending import is_jitted
from scipy import sparse

from biasvar._lazy import cached_property
from biasvar.engine.dataset import take_rows
from biasvar.inputs import as_array, check_length
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.rows import RowSets, flat_rows, rows_of
from biasvar.kernels.threads import WATCHED_SECONDS, run
from biasvar.kernels.user_statistic import SHAPE_CHANGED, apply_statistic
from biasvar.questions.statistics.base import Statistic, refuse_weights


def _as_rows(values: Any, keep_frames: bool) -> Any:
    if sparse.issparse(values):
        return values.tocsr()
    values = values if keep_frames and hasattr(values, "shape") else as_array("The data", values)
    if not values.shape or not values.shape[0]:
        raise ValueError(f"Each array must have rows, and one has shape {values.shape}.")
    return values


class Function(Statistic):
    """It is called with a fresh copy of each array's rows, which it is free to change."""

    def __init__(
        self, function: Callable[..., Any], arrays: Sequence[Any], groups: Any, sample_weight: Any
    ) -> None:
        refuse_weights("A function", sample_weight)
        self.function = function
        self.arrays = [_as_rows(array, keep_frames=not is_jitted(function)) for array in arrays]
        name = getattr(function, "__name__", "").strip("<>").removeprefix("lambda")
        super().__init__(name or "statistic", self.arrays[0].shape[0], groups)
        for place, array in enumerate(self.arrays):
            check_length(f"Array {place}", array, self.n_rows, "array 0")
        if is_jitted(function):
            self.cells_per_row = sum(int(np.prod(array.shape[1:])) for array in self.arrays) or 1

    def _call(self, rows: Ints) -> Any:
        return self.function(*(take_rows(array, rows) for array in self.arrays))

    def _as_numbers(self, value: Any) -> Floats:
        try:
            if value is not None and not np.iscomplexobj(value):
                return np.array(value, np.float64)
        except (TypeError, ValueError):
            pass
        raise ValueError(f"The statistic must return a number or an array of them, not {value!r}.")

    @cached_property
    def estimate(self) -> Floats:
        return self._as_numbers(self._call(np.arange(self.n_rows)))

    def _runs_compiled(self, first: Any) -> bool:
        """Return whether a compiled loop can call the function, given a value that it returned."""
        options = getattr(self.function, "targetoptions", {})
        # Numba's workqueue layer aborts if one parallel loop starts inside another.
        if not is_jitted(self.function) or options.get("forceobj") or options.get("parallel"):
            return False
        is_uniform = not isinstance(first, tuple) or len(set(map(type, first))) == 1
        is_numeric = all(isinstance(a, np.ndarray) and a.dtype.kind in "fiub" for a in self.arrays)
        return is_numeric and is_uniform and np.ndim(first) <= 1

    def on_sets(self, sets: RowSets) -> Floats:
        first = self._call(rows_of(sets, 0))
        values = np.empty((len(sets.starts), *self._as_numbers(first).shape))
        if self._runs_compiled(first):
            samples = tuple(array.take(flat_rows(sets), axis=0) for array in self.arrays)
            arguments = (self.function, samples, sets.offsets, values.reshape(len(values), -1))
            run(apply_statistic, *arguments, seconds=2 * WATCHED_SECONDS)  # Its speed is unknown.
            return values
        for index in range(len(values)):
            value = self._as_numbers(self._call(rows_of(sets, index)) if index else first)
            if value.shape != values.shape[1:]:
                raise ValueError(SHAPE_CHANGED)
            values[index] = value
        return values
