"""Start-up, interruption, memory and scale-out."""

import functools
import os
import signal
import subprocess
import sys
import time

import dask.array as da
import numpy as np
import pandas as pd
import pytest
from distributed import Client

import biasvar as bv
from benchmarks.cases import regression, shape_name
from tests.guests import host
from tests.test_dask import local_cluster

YARDSTICK = "import numba, sklearn.linear_model, sklearn.model_selection"
FIRST_RIDGE = f"""{YARDSTICK}
import biasvar, numpy
X = numpy.random.default_rng(0).normal(size=(100_000, 20))
biasvar.cross_val_score(sklearn.linear_model.Ridge(), X, X[:, 0] + X[:, 1] ** 2, cv=10)
"""
GROWTH = """
import os
if os.fork():  # Or the peak would start at that of the process that runs the benchmarks.
    raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
import numpy, resource, sys, time, biasvar as bv
X = numpy.random.default_rng(0).standard_normal(({n}, {p}))
y = X[:, 0] + X[:, 1] ** 2
def job(X, y):
    {job}
job(X[:20_000], y[:20_000])
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
start = time.perf_counter()
job(X, y)
print(time.perf_counter() - start)
grown = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
assert grown > 0, "An earlier peak hides this job's."
print(100 * grown * (1 if sys.platform == "darwin" else 1024) / X.nbytes)
"""


def python(*arguments, **environment):
    environment = os.environ | {name: str(value) for name, value in environment.items()}
    options = {"env": environment, "check": True, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, *arguments], **options)


def seconds(*arguments, **environment):
    start = time.perf_counter()
    python(*arguments, **environment)
    return time.perf_counter() - start


@functools.cache
def seconds_and_growth(n, p, job):
    """Return a job's time in a new process, and its peak memory beyond X in percent of X."""
    return list(map(float, python("-c", GROWTH.format(n=n, p=p, job=job)).stdout.split()))


@pytest.fixture(scope="module")
def import_seconds():
    return min(seconds("-c", YARDSTICK) for _ in range(3))


@pytest.mark.parametrize(("cache", "limit"), [("empty", 3), ("filled", 0.5)])
def test_first_ridge(figure, import_seconds, tmp_path, cache, limit):
    def measure():
        runs = [seconds("-c", FIRST_RIDGE, NUMBA_CACHE_DIR=tmp_path)]
        runs += [
            seconds("-c", FIRST_RIDGE, NUMBA_CACHE_DIR=tmp_path)
            for _ in range(2 * (cache == "filled"))
        ]
        return min(runs) / import_seconds - 1

    unit = f"× the {import_seconds:.2f} s import, added"
    figure("First ridge `cross_val_score`", f"{cache} cache", measure, unit, limit)


@pytest.mark.parametrize(("cache", "limit"), [("empty", 20), ("filled", None)])
def test_first_diagnose(figure, import_seconds, tmp_path, cache, limit):
    def measure():
        folder = {"NUMBA_CACHE_DIR": tmp_path} if cache == "empty" else {}
        runs = [seconds("-m", "biasvar", "diagnose", **folder) for _ in range(1 if folder else 2)]
        return min(runs) / import_seconds

    unit = f"× the {import_seconds:.2f} s import"
    figure("`biasvar diagnose`", f"{cache} cache", measure, unit, limit)


def test_interrupt(figure):
    def measure():
        return max(map(float, python(host.__file__, "interrupt").stderr.split()))

    figure("Wait after Ctrl-C", "SGD, forest and boosting; the longest", measure, "s", 1)


def test_interrupt_the_command(figure, tmp_path):
    path = tmp_path / "table.csv"
    X, y = regression(300_000, 10)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_csv(path, index=False, float_format="%.6g")
    command = [sys.executable, "-m", "biasvar", "compare", path, "--target", "y"]

    def wait_after(delay):
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            time.sleep(delay)
            start = time.perf_counter()
            process.send_signal(signal.SIGINT)
            process.communicate()
        assert process.returncode == 130
        return time.perf_counter() - start

    case = "the command line, while importing, reading and fitting; the longest"
    figure("Wait after Ctrl-C", case, lambda: max(map(wait_after, [0.4, 1, 2, 4])), "s", 1)


@pytest.mark.parametrize(
    ("name", "job"),
    [
        ("10-fold `cross_val_score`", "bv.cross_val_score(bv.Ridge(), X, y, cv=10)"),
        ("10-fold `evaluate`", "bv.evaluate(bv.Ridge(), X, y)"),
        ("leave-one-out `evaluate`", "bv.evaluate(bv.Ridge(), X, y, cv='loo')"),
        ("`RidgeCV`, 50 penalties", "bv.RidgeCV(numpy.geomspace(1, 1e4, 50)).fit(X, y)"),
    ],
    ids=["folds", "evaluate", "loo", "ridge_cv"],
)
def test_memory(figure, name, job):
    def measure():
        return seconds_and_growth(2_000_000, 50, job)[1]

    figure(f"Peak memory of {name}", "2,000,000×50", measure, "% of X, beyond the input", 25)


TEN_TIMES = {
    "ridge, 10-fold": (200_000, 400, "bv.cross_val_score(bv.Ridge(), X, y, cv=10)"),
    "ridge, learning curve": (1_000_000, 50, "bv.learning_curve(bv.Ridge(), X, y)"),
    "`LassoCV`": (1_000_000, 50, "bv.LassoCV().fit(X, y)"),
    "logistic, 10-fold": (
        1_000_000,
        50,
        "bv.cross_val_score(bv.LogisticRegression(), X, y > 1, cv=10)",
    ),
    "SGD, 5 epochs": (10_000_000, 20, "bv.SGDRegressor(max_iter=5, tol=None).fit(X, y)"),
    "forest, 50 trees": (200_000, 20, "bv.RandomForestRegressor(50).fit(X, y)"),
    "boosting": (1_000_000, 20, "bv.HistGradientBoostingRegressor(early_stopping=False).fit(X, y)"),
    "ROC AUC": (10_000_000, 2, "bv.metrics.roc_auc_score(y > 1, X[:, 0])"),
}


@pytest.mark.parametrize(
    ("place", "unit"), [(0, "s"), (1, "% of X, beyond the input")], ids=["time", "memory"]
)
@pytest.mark.parametrize("name", TEN_TIMES)
def test_ten_times_the_size(figure, name, place, unit):
    n, p, job = TEN_TIMES[name]
    what = f"{'Peak memory' if place else 'Time'} at ten times the size: {name}"
    figure(what, shape_name(n, p), lambda: seconds_and_growth(n, p, job)[place], unit)


@pytest.mark.parametrize("cv", [10, "loo"])
def test_dask_array_larger_than_memory(figure, cv):
    worker_bytes, p = 600_000_000, 100
    n = 4 * 2 * worker_bytes // (8 * p)
    random = da.random.default_rng(0)
    X = random.random((n, p), chunks=(40_000, p))

    with local_cluster(memory_limit=worker_bytes) as cluster, Client(cluster):
        y = (X[:, 0] + random.standard_normal(n, chunks=40_000)).compute()
        bv.evaluate(bv.Ridge(), X[:80_000], y[:80_000], cv=cv)

        def measure():
            start = time.perf_counter()
            result = bv.evaluate(bv.Ridge(), X, y, cv=cv)
            np.testing.assert_allclose(result.score, 1.0, rtol=0.005)  # The noise's variance.
            return time.perf_counter() - start

        job = f"`evaluate` of ridge on a Dask array, cv={cv}"
        figure(job, f"{n:,}×{p}, 4.8 GB on two workers of 0.6 GB", measure, "s")
