"""A program that embeds biasvar. `python host.py NAME` plays one scenario, and prints a digest."""

import hashlib
import multiprocessing
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import joblib
import numba
import numpy as np
from numba.core import event
from threadpoolctl import threadpool_info

import biasvar as bv
from biasvar.kernels.beside import count_busy_threads

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(6000, 12))
y = np.sin(X[:, 0]) + X[:, 1] + RANDOM.normal(size=len(X))
LABELS = y > 0


def digest(*arrays):
    return hashlib.sha256(b"".join(np.asarray(a, float).tobytes() for a in arrays)).hexdigest()


def ridge(_=None):
    """A job that is large enough to use every thread."""
    return digest(bv.cross_val_score(bv.Ridge(), np.tile(X, (4, 1)), np.tile(y, 4)))


def every_family():
    regressors = [
        bv.Ridge(),
        bv.Lasso(0.01),
        bv.SGDRegressor(random_state=0),
        bv.RandomForestRegressor(6, random_state=0),
        bv.HistGradientBoostingRegressor(max_iter=5),
    ]
    jobs = [*((model, y) for model in regressors), (bv.LogisticRegression(), LABELS)]
    return digest(
        *(bv.evaluate(model, X, target, cv=3).interval for model, target in jobs),
        *(model.fit(X, target).predict(X) for model, target in jobs),
        bv.RidgeCV().fit(X, y).best_score_,
        bv.Ridge().fit(X.reshape(200, -1), y[:200]).coef_,
        bv.bootstrap("variance", y, rounds=200).interval,
        bv.metrics.mean_squared_error(np.tile(y, 100), np.tile(X[:, 1], 100)),
    )


def blas_threads():
    return [info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"]


def same(answers):
    (answer,) = set(answers)
    return answer


def threads():
    answer, before = ridge(), blas_threads()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(ridge, range(64)))
    assert blas_threads() == before
    return same([answer, *answers])


def pools():
    answers = [ridge()]
    assert numba.threading_layer() == os.environ["NUMBA_THREADING_LAYER"]
    for method in ("fork", "spawn"):
        with multiprocessing.get_context(method).Pool(2) as pool:
            answers += pool.map(ridge, range(4))
    answers += joblib.Parallel(2)(joblib.delayed(ridge)() for _ in range(4))
    return same([*answers, ridge()])


def fork_beside_a_busy_thread():
    answers, done = [ridge()], threading.Event()

    def keep_busy():
        while not done.is_set():
            ridge()

    busy = threading.Thread(target=keep_busy)
    busy.start()
    try:
        for _ in range(10):
            with multiprocessing.get_context("fork").Pool(1) as pool:
                answers.append(pool.apply_async(ridge).get(timeout=30))
    finally:
        done.set()
        busy.join()
    return same(answers)


def beside_the_hosts_own_prange():
    @numba.njit(parallel=True, nogil=True)
    def total(values):
        result = 0.0
        for i in numba.prange(len(values)):
            result += np.sin(values[i])
        return result

    answers, values = [ridge()], np.ones(10**6)
    total(values)
    with ThreadPoolExecutor(1) as pool:
        busy = pool.submit(lambda: [total(values) for _ in range(50)])
        while not busy.done():
            answers.append(ridge())
    return same(answers)


def state():
    """Nothing of the host's changes, in the questions any more than in the fits."""

    def everything():
        answer = every_family()
        bv.diagnose(bv.DecisionTreeRegressor(), X[:200], y[:200])
        return answer

    def snapshot():
        random = np.random.get_state()
        return digest(X, y, *random[1:]), list(warnings.filters), blas_threads(), X.flags.writeable

    everything()  # Importing scikit-learn and SciPy adds their own warning filters.
    before = snapshot()
    answer = everything()
    assert snapshot() == before
    return answer


def compiled_count():
    with event.install_recorder("numba:compile") as recorder:
        answer = ridge()
    return f"{answer} {len(recorder.buffer)}"


def interrupt():
    """Stop jobs that would take hours, and print how many seconds each then needed to end."""
    big = np.tile(X, (20, 1)), np.tile(y, 20)
    endless = [
        bv.SGDRegressor(max_iter=10**6, tol=None),
        bv.RandomForestRegressor(10**4),
        bv.HistGradientBoostingRegressor(max_iter=10**5, early_stopping=False),
    ]
    every_family()
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for model in endless:
        signal.setitimer(signal.ITIMER_REAL, 1.0)
        start = time.monotonic()
        try:
            bv.evaluate(model, *big)
        except KeyboardInterrupt:
            while count_busy_threads() > 1:
                time.sleep(1e-3)
            print(time.monotonic() - start - 1.0, file=sys.stderr)
        else:
            raise AssertionError("The job was not interrupted.")
    return ridge()


if __name__ == "__main__":
    print(globals()[sys.argv[1]]())
