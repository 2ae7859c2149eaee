"""Bootstrap draws for forests and bagging."""

import numpy as np

from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.compiling import helper, kernel
from biasvar.kernels.parallel import Team, for_each
from biasvar.kernels.rows import RowSets
from biasvar.kernels.streams import draw_below, draw_bits, stream
from biasvar.kernels.trees.words import signed


@helper
def _draw_bag(
    task: int,
    sets: RowSets,
    weights: Floats,
    sizes: Ints,
    seeds: Ints,
    first: int,
    out: np.ndarray,
) -> None:
    group, bag = task // out.shape[1], task % out.shape[1]
    start, n_rows = sets.starts[group], sets.stops[group] - sets.starts[group]
    # Even streams belong to the trees that grow on the bags.
    state = stream(seeds[group], 2 * (first + bag) + 1)
    cumulative, total, is_even = np.empty(n_rows, np.float64), 0.0, True
    for place in range(n_rows):
        weight = weights[sets.rows[start + place]]
        is_even &= weight == weights[sets.rows[start]]
        total += weight
        cumulative[place] = total
    for _ in range(sizes[group]):
        if is_even:
            state, drawn = draw_below(state, n_rows)
            place = signed(drawn)
        else:
            state, bits = draw_bits(state)
            point, place, span = bits * 2.0**-64 * total, 0, n_rows
            while span > 1:
                half = span >> 1
                place += half * (cumulative[place + half - 1] <= point)
                span -= half
        out[group, bag, place] += 1


@kernel
def count_draws(
    team: Team,
    sets: RowSets,
    weights: Floats,
    sizes: Ints,
    seeds: Ints,
    first: int,
    out: np.ndarray,
) -> None:
    """Count in `out` (sets × bags × rows) draws with replacement, in proportion to the weights.

    A bag depends on its set's seed and its own number, which starts from `first`.
    """
    n_bags = out.shape[0] * out.shape[1]
    for_each(team, _draw_bag, n_bags, (sets, weights, sizes, seeds, first, out))
