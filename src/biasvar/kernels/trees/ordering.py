"""Sorts distinct whole numbers without a branch, by counting the larger ones for each."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from biasvar.kernels.arrays import Ints
from biasvar.kernels.compiling import inlined
from biasvar.kernels.trees.words import signed, unsigned

LANES = 32


@intrinsic
def _count_ones(typing_context: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


@intrinsic
def _compare_lanes(typing_context: Any, keys: Any, size: Any, first: Any, out: Any) -> Any:
    """Count the larger keys for `LANES` of them at once, in registers."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.IntType(32), LANES)
        source, target = (context.make_array(keys)(context, builder, args[i]).data for i in (0, 3))

        def lanes_of(data: Any) -> Any:
            return builder.bitcast(builder.gep(data, [args[2]]), vector.as_pointer())

        own, counts = builder.load(lanes_of(source), align=4), cgutils.alloca_once(builder, vector)
        builder.store(vector(None), counts)
        with cgutils.for_range(builder, args[1]) as loop:
            key = builder.load(builder.gep(source, [loop.index]))
            other = builder.insert_element(vector(None), key, vector.element(0))
            is_larger = builder.icmp_signed(
                ">", builder.shuffle_vector(other, other, vector(None)), own
            )
            builder.store(
                builder.add(builder.load(counts), builder.zext(is_larger, vector)), counts
            )
        builder.store(builder.load(counts), lanes_of(target), align=4)

    return types.void(keys, types.int64, types.int64, keys), emit


@inlined
def count_larger(keys: np.ndarray, size: int, bitmap: Ints, out: np.ndarray) -> None:
    """Write how many of the first `size` keys exceed each. Both arrays are int32, with LANES spare.

    `bitmap` has two words for every 64 possible keys. Few keys are compared in pairs instead.
    """
    n_words = len(bitmap) >> 1
    if size * (size - 72) < 20 * n_words:
        for first in range(0, size, LANES):
            _compare_lanes(keys, size, first, out)
        return
    for word in range(n_words):
        bitmap[word] = 0
    for place in range(size):
        key = signed(keys[place])
        bitmap[unsigned(key >> 6)] |= 1 << (key & 63)
    left = size
    for word in range(n_words):
        left -= _count_ones(bitmap[word])
        bitmap[unsigned(n_words + word)] = left - 1
    for place in range(size):
        key = signed(keys[place])
        from_key = _count_ones(bitmap[unsigned(key >> 6)] & -1 << (key & 63))
        out[place] = bitmap[unsigned(n_words + (key >> 6))] + from_key
