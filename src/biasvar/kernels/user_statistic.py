"""Runs a user's own Numba function on many samples, with no Python in between."""

from typing import Any

from numba import types
from numba.extending import overload

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, uncached
from biasvar.kernels.parallel import Team, for_each

SHAPE_CHANGED = "The statistic must return the same shape for every sample."


def _slices(arrays: Any, start: Any, stop: Any) -> Any:
    return tuple(array[start:stop] for array in arrays)


@overload(_slices)
def _compiled_slices(arrays: Any, start: Any, stop: Any) -> Any:
    def none(arrays: Any, start: Any, stop: Any) -> Any:
        return ()

    def first_and_rest(arrays: Any, start: Any, stop: Any) -> Any:
        return (arrays[0][start:stop],) + _slices(arrays[1:], start, stop)  # noqa: RUF005

    return first_and_rest if len(arrays) else none


def _store(value: Any, out: Any) -> None:
    out[:] = value


@overload(_store)
def _compiled_store(value: Any, out: Any) -> Any:
    def number(value: Any, out: Any) -> None:
        out[0] = value

    def vector(value: Any, out: Any) -> None:
        if len(value) != len(out):
            raise ValueError(SHAPE_CHANGED)
        for place in range(len(out)):
            out[place] = value[place]

    return number if isinstance(value, types.Number | types.Boolean) else vector


@helper
def _task(index: int, arrays: Any, offsets: Ints, statistic: Any, values: Floats) -> None:
    _store(statistic(*_slices(arrays, offsets[index], offsets[index + 1])), values[index])


@uncached
def apply_statistic(team: Team, statistic: Any, arrays: Any, offsets: Ints, values: Floats) -> None:
    """Fill samples × components. Each of `arrays` holds the samples one after another."""
    # Numba warns about a tuple that begins with a function.
    for_each(team, _task, len(values), (arrays, offsets, statistic, values))
