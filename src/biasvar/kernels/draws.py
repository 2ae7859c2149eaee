"""Bootstrap draws. A seed and a round give the same rows in every kernel here."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import inlined, kernel, uncounted
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.scores.errors import MAX_EXCESS, MAX_PASSES
from biasvar.kernels.streams import draw_bits, stream

# Up to these sizes, one word of 64 bits yields three or two rows. Every combination of them then
# has its due probability to within one part in a million.
_THREE_PER_WORD, _TWO_PER_WORD = 26_000, 2**22


@intrinsic
def _multiply_wide(typing_context: Any, left: Any, right: Any) -> Any:
    """Return the high and low words of a product."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, double = ir.IntType(64), ir.IntType(128)
        product = builder.mul(*(builder.zext(arg, double) for arg in args))
        halves = [
            builder.trunc(half, word) for half in (builder.lshr(product, double(64)), product)
        ]
        return context.make_tuple(builder, signature.return_type, halves)

    return types.UniTuple(types.uint64, 2)(types.uint64, types.uint64), emit


@inlined
def _draw_three(state: np.uint64, n_rows: int) -> tuple[np.uint64, Any, Any, Any]:
    """Return the next state and three rows: the first digits of a random fraction in base n."""
    state, bits = draw_bits(state)
    first, bits = _multiply_wide(bits, np.uint64(n_rows))
    if n_rows > _TWO_PER_WORD:
        state, bits = draw_bits(state)
    second, bits = _multiply_wide(bits, np.uint64(n_rows))
    if n_rows > _THREE_PER_WORD:
        state, bits = draw_bits(state)
    return state, first, second, _multiply_wide(bits, np.uint64(n_rows))[0]


@uncounted
def _rows_task(index: int, seed: int, first: int, rows: Ints) -> None:
    state, n_rows = stream(seed, first + index), rows.shape[1]
    drawn, rest = rows[index], n_rows % 3
    for place in range(rest):
        state, drawn[place], _, _ = _draw_three(state, n_rows)
    for place in range(rest, n_rows, 3):
        state, drawn[place], drawn[place + 1], drawn[place + 2] = _draw_three(state, n_rows)


@kernel
def draw_rows(team: Team, seed: int, first: int, rows: Ints) -> None:
    """Fill rounds × rows with row numbers drawn with replacement, from round `first` on."""
    for_each(team, _rows_task, len(rows), (seed, first, rows))


@uncounted
def _counts_task(index: int, seed: int, first: int, counts: Floats) -> None:
    state, n_rows = stream(seed, first + index), counts.shape[1]
    times = counts[index]
    for row in range(n_rows):
        times[row] = 0.0
    for _ in range(n_rows % 3):
        state, one, _, _ = _draw_three(state, n_rows)
        times[one] += 1.0
    for _ in range(n_rows // 3):
        state, one, two, three = _draw_three(state, n_rows)
        times[one] += 1.0
        times[two] += 1.0
        times[three] += 1.0


@kernel
def draw_counts(team: Team, seed: int, first: int, counts: Floats) -> None:
    """Fill rounds × rows with how often each row is drawn, from round `first` on."""
    for_each(team, _counts_task, len(counts), (seed, first, counts))


@uncounted
def _moments_task(index: int, seed: int, values: Floats, start: float, moments: Floats) -> None:
    n_rows, centre, square = len(values), start, 0.0
    for _ in range(MAX_PASSES):
        state, shift, square = stream(seed, index), 0.0, 0.0
        for _ in range(n_rows % 3):
            state, one, _, _ = _draw_three(state, n_rows)
            shift += values[one] - centre
            square += (values[one] - centre) ** 2
        # Each of the three draws has its own sums, so that none waits for another's addition.
        shift_b = shift_c = square_b = square_c = 0.0
        for _ in range(n_rows // 3):
            state, one, two, three = _draw_three(state, n_rows)
            a, b, c = values[one] - centre, values[two] - centre, values[three] - centre
            shift, shift_b, shift_c = shift + a, shift_b + b, shift_c + c
            square, square_b, square_c = square + a * a, square_b + b * b, square_c + c * c
        shift, square = shift + shift_b + shift_c, square + square_b + square_c
        centre += shift / n_rows
        if shift * (shift / n_rows) <= MAX_EXCESS * square:
            square -= shift * (shift / n_rows)
            break
    moments[index, 0], moments[index, 1] = centre, square / n_rows


@kernel
def draw_moments(team: Team, seed: int, values: Floats, mean: float, moments: Floats) -> None:
    """Fill rounds × 2 with each resample's mean and variance (divisor N), storing no rows."""
    for_each(team, _moments_task, len(moments), (seed, values, mean, moments))


@kernel
def sample_moments(samples: Floats, of_variance: bool, moments: Floats) -> None:
    """Fill in the mean, or else the variance (divisor N), of each row of `samples`."""
    size = samples.shape[1]
    for index in range(len(samples)):
        total = shift = square = 0.0
        for place in range(size):
            total += samples[index, place]
        moments[index] = mean = total / size
        if of_variance:
            for place in range(size):
                gap = samples[index, place] - mean
                shift += gap  # What rounding the mean left over.
                square += gap * gap
            moments[index] = abs(square - shift * (shift / size)) / size


@uncounted
def _median_task(index: int, values: Floats, order: Ints, counts: Floats, medians: Floats) -> None:
    times, total = counts[index], 0.0
    for row in range(len(times)):
        total += times[row]
    passed, lower = 0.0, np.nan
    for row in order:
        if 2.0 * passed < total:
            lower = values[row]
        passed += times[row]
        if 2.0 * passed > total:
            medians[index] = 0.5 * lower + 0.5 * values[row]
            return


@kernel
def counted_medians(
    team: Team, values: Floats, order: Ints, counts: Floats, medians: Floats
) -> None:
    """Fill in the median for each row of `counts`. `order` lists the values' rows, ascending."""
    for_each(team, _median_task, len(counts), (values, order, counts, medians))
