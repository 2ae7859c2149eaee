"""On a real cluster of two worker processes, answers equal the in-memory ones."""

import os
import threading
import time

import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import biasvar as bv
from tests.test_ridge import draw

X, y = draw(600, 5)
WEIGHTS = np.random.default_rng(1).integers(0, 4, len(y)).astype(float)


def local_cluster(**options):
    """Two single-threaded workers on loopback, with no dashboard."""
    return LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        **options,
    )


@pytest.fixture(scope="module")
def client():
    with local_cluster() as cluster, Client(cluster) as client:
        yield client


def chunked(values):
    return da.from_array(values, chunks=((250, 0, 1, 349), *[2] * (values.ndim - 1)))


def assert_same_evaluation(model, features, **options):
    found = bv.evaluate(model, chunked(features), chunked(y), **options)
    expected = bv.evaluate(model, features, y, **options)
    assert found.route == expected.route
    assert_allclose(found.predictions, expected.predictions, rtol=1e-9, atol=1e-9)
    assert_allclose(found.interval, expected.interval, rtol=1e-9)


@pytest.mark.parametrize("cv", [5, "loo", 0.25])
@pytest.mark.parametrize("model", [bv.LinearRegression(), linear_model.Ridge(30.0)])
def test_evaluate_reads_dask_arrays(client, model, cv):
    assert_same_evaluation(model, X, cv=cv, sample_weight=WEIGHTS)


def test_scaler_is_fitted_inside_each_fold(client):
    assert_same_evaluation(make_pipeline(StandardScaler(), bv.Ridge(100.0)), X * [1, 2, 3, 4, 5])


@pytest.mark.parametrize("cv", [2, "loo"])
@pytest.mark.parametrize("kind", ["dependent", "nearly singular", "leverage one"])
def test_hard_tables(client, kind, cv):
    hard = X.copy()
    hard[:, 4] = {
        "dependent": 2 * X[:, 0],
        "nearly singular": X[:, 0] + 1e-5 * X[:, 4],
        "leverage one": np.arange(len(X)) == 300,
    }[kind]
    assert_same_evaluation(bv.LinearRegression(), hard, cv=cv)


@pytest.mark.parametrize("cv", [None, 3])
def test_ridge_cv_reads_dask_arrays(client, cv):
    found, expected = (
        bv.RidgeCV([0.1, 3, 1000], cv=cv).fit(data, y, WEIGHTS) for data in (chunked(X), X)
    )
    assert (found.alpha_, found.best_score_) == pytest.approx(
        (expected.alpha_, expected.best_score_)
    )
    assert_allclose(found.predict(chunked(X)), expected.predict(X), rtol=1e-9)


def test_bad_dask_input_is_named(client):
    broken = X.copy()
    broken[400, 3] = np.nan
    with pytest.raises(ValueError, match="X contains NaN at row 400, column 3"):
        bv.evaluate(bv.Ridge(), chunked(broken), y)
    with pytest.raises(ValueError, match="only LinearRegression, Ridge and RidgeCV"):
        bv.evaluate(KNeighborsRegressor(), chunked(X), y)
    with pytest.raises(ValueError, match="would load the whole Dask array"):
        bv.evaluate(linear_model.Ridge(solver="lsqr"), chunked(X), y)
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        bv.evaluate(bv.Ridge(), chunked(X)[chunked(y) > 0], y)


def _slow_chunk(chunk, folder):
    (folder / str(os.getpid())).touch()
    time.sleep(0.15)
    return chunk


def during_a_restart(client, has_begun, job):
    """Run the job, restarting one worker once it is under way."""
    worker, restarted = next(iter(client.nthreads())), []

    def restart():
        deadline = time.monotonic() + 60
        while not has_begun() and time.monotonic() < deadline:
            time.sleep(0.01)
        restarted.append(time.monotonic())
        client.restart_workers([worker])

    thread = threading.Thread(target=restart)
    thread.start()
    answer, finished = job(), time.monotonic()
    thread.join()
    client.wait_for_workers(2)
    assert restarted[0] < finished and worker not in client.nthreads()
    return answer


def test_dask_array_survives_a_restarted_worker(client, tmp_path):
    slow = da.from_array(X, chunks=(50, -1)).map_blocks(_slow_chunk, tmp_path, meta=X[:0])
    found = during_a_restart(
        client, lambda: len(list(tmp_path.iterdir())) == 2, lambda: bv.evaluate(bv.Ridge(), slow, y)
    )
    assert_allclose(found.predictions, bv.evaluate(bv.Ridge(), X, y).predictions, rtol=1e-9)


@pytest.mark.parametrize("model", [KNeighborsRegressor(), bv.RandomForestRegressor(5)])
def test_resamples_spread_over_workers_with_the_data_sent_once(client, model, monkeypatch):
    expected, sent, scatter = bv.evaluate(model, X, y, cv=40), [], client.scatter
    monkeypatch.setattr(
        client, "scatter", lambda data, **how: sent.append(data) or scatter(data, **how)
    )
    before = client.run(lambda dask_worker: dask_worker.state.executed_count)
    with joblib.parallel_config(backend="dask"):
        found = bv.evaluate(model, X, y, cv=40)
    after = client.run(lambda dask_worker: dask_worker.state.executed_count)
    assert found.route == expected.route and len(sent) == 1
    assert all(after[worker] > count for worker, count in before.items())
    assert_array_equal(found.predictions, expected.predictions)


def test_resamples_survive_a_restarted_worker(client):
    model, done = bv.RandomForestRegressor(300), []
    with joblib.parallel_config(backend="dask"), bv.progress(lambda *counts: done.append(counts)):
        found = during_a_restart(client, lambda: done, lambda: bv.evaluate(model, X, y, cv=20))
    assert_array_equal(found.predictions, bv.evaluate(model, X, y, cv=20).predictions)
