"""`race` times biasvar beside its peers in one run, after checking that the answers agree."""

import os
import time
import zlib

import numpy as np
import pytest

from tests.conftest import reference_data  # noqa: F401  (shared fixture)

SECONDS_PER_SIDE = 0.4
MAX_ROUNDS = 200
# Idle BLAS and OpenMP threads spin for a while, which would slow whoever runs next.
SETTLE_SECONDS = 0.15


def _timed(call):
    start = time.perf_counter()
    answer = call()
    return answer, time.perf_counter() - start


def _rounds(seconds):
    return int(np.clip(SECONDS_PER_SIDE / seconds, 2, MAX_ROUNDS))


def _best_time(call):
    """Return the answer and the best warm time. A call of several seconds is run once."""
    time.sleep(SETTLE_SECONDS)
    answer, first = _timed(call)
    repeats = 0 if first > 3 else 1 if first > 0.5 else _rounds(first)
    return answer, min([first, *(_timed(call)[1] for _ in range(repeats))])


def _one_after_another(benchmark, ours, peers, check):
    """Time each peer and then biasvar, and return the peers' best times."""
    peer_seconds = {}
    for name, calls in peers.items():
        for call in calls if isinstance(calls, list) else [calls]:
            answer, seconds = _best_time(call)
            peer_seconds[name] = min(seconds, peer_seconds.get(name, np.inf))
            check(answer)
    time.sleep(SETTLE_SECONDS)
    benchmark.pedantic(ours, rounds=_rounds(_timed(ours)[1]))
    return peer_seconds


def in_turn(benchmark, ours, peers, check):
    """Alternate the calls, for a gap that is smaller than the machine's drift.

    That is fair only if both sides use the same thread pools.
    """
    times = {name: [] for name in peers}

    def time_peers():
        for name, call in peers.items():
            answer, seconds = _timed(call)
            times[name].append(seconds)
            check(answer)

    benchmark.pedantic(ours, setup=time_peers, rounds=max(5 * _rounds(_timed(ours)[1]), 20))
    return {name: min(seconds) for name, seconds in times.items()}


def same_numbers(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-12)


@pytest.fixture
def random(request):
    """Return the generator that draws this benchmark's case, from `BIASVAR_SEED` and its name."""
    seed = int(os.environ.get("BIASVAR_SEED", "200"))
    return np.random.default_rng([seed, zlib.crc32(request.node.name.encode())])


@pytest.fixture
def race(benchmark):
    """Return `run(job, case, ours, peers, targets, agree, order)`.

    `peers` maps names to a call, or to a list of ways to make it, of which the fastest counts.
    `targets` maps some of those names to the speed-up required.
    `agree(our_answer, their_answer)` asserts equal accuracy; None is for a yardstick that does a
    different job.
    """

    def run(job, case, ours, peers, targets, agree=same_numbers, order=_one_after_another):
        answer = ours()
        peer_seconds = order(benchmark, ours, peers, lambda theirs: agree and agree(answer, theirs))
        seconds = benchmark.stats.stats.min
        ratios = {name: theirs / seconds for name, theirs in peer_seconds.items()}
        benchmark.extra_info.update(job=job, case=case, peers=peer_seconds, targets=targets)
        against = ", ".join(f"{ratio:.2f}x {name}" for name, ratio in ratios.items())
        print(f"\n{job}, {case}: {seconds * 1e3:.3g} ms; {against}")
        missed = {name: ratios[name] for name, target in targets.items() if ratios[name] < target}
        assert not missed, f"wanted {targets}, measured {missed}"

    return run


@pytest.fixture
def figure(benchmark):
    """Return `record(job, case, measure, unit, limit)` for a figure that is not a speed-up.

    `measure()` returns the figure, which must not pass `limit` if there is one.
    """

    def record(job, case, measure, unit, limit=None):
        value = benchmark.pedantic(measure, rounds=1)
        benchmark.extra_info.update(job=job, case=case, value=value, unit=unit, limit=limit)
        print(f"\n{job}, {case}: {value:.3g} {unit}")
        assert limit is None or value <= limit

    return record
