"""biasvar inside another program: threads, forks, caches and the host's state, in subprocesses."""

import os
import shutil
import subprocess
import sys
import threading
import time
import weakref
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.caching import NullCache
from sklearn.base import clone, is_classifier
from threadpoolctl import threadpool_limits

import biasvar as bv
from biasvar.kernels import threads
from biasvar.kernels.compiling import helper, kernel, uncached
from biasvar.kernels.parallel import for_each
from tests.guests import host

layers = pytest.mark.parametrize("layer", ["omp", "workqueue"])
pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs a POSIX system")


def start(scenario, **environment):
    environment = {**os.environ, "NUMBA_NUM_THREADS": "2", **environment}
    environment = {name: str(value) for name, value in environment.items() if value is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, host.__file__, scenario], env=environment, **pipes)


def finish(process):
    try:
        output, errors = process.communicate(timeout=600)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return output.strip()


def play(scenario, **environment):
    return finish(start(scenario, **environment))


@layers
@pytest.mark.parametrize(
    "scenario", ["threads", "pools", "fork_beside_a_busy_thread", "beside_the_hosts_own_prange"]
)
def test_threads_and_forks(scenario, layer):
    assert play(scenario, NUMBA_THREADING_LAYER=layer) == host.ridge()


@layers
def test_interrupt_stops_long_jobs_and_leaves_the_library_working(layer):
    host.every_family()
    assert play("interrupt", NUMBA_THREADING_LAYER=layer) == host.ridge()


@pytest.mark.parametrize(("layer", "count"), [("omp", 1), ("omp", 3), ("workqueue", 5)])
def test_results_are_bit_identical_for_any_thread_count(layer, count):
    expected = host.every_family()
    counts = {"NUMBA_NUM_THREADS": count, "OPENBLAS_NUM_THREADS": count}
    assert play("every_family", NUMBA_THREADING_LAYER=layer, **counts) == expected


def test_hosts_state_and_inputs_are_unchanged():
    assert host.state() == host.every_family()


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")
def test_thread_limits_are_honoured(monkeypatch):
    sizes, call = [], threads._call
    monkeypatch.setattr(
        threads, "_call", lambda k, team, a: sizes.append(team.size) or call(k, team, a)
    )

    def largest_team(**options):
        sizes.clear()
        bv.evaluate(bv.RandomForestRegressor(4), host.X, host.y, cv=2, **options)
        return max(sizes)

    assert (largest_team(n_jobs=1), largest_team(n_jobs=2)) == (1, 2)
    assert largest_team() == numba.get_num_threads()
    numba.set_num_threads(1)
    try:
        assert largest_team(n_jobs=2) == 1
    finally:
        numba.set_num_threads(numba.config.NUMBA_NUM_THREADS)


@pytest.mark.parametrize("seconds", [0.0, 0.01, 1.0])
def test_blas_has_one_thread_inside_a_kernel_even_under_the_hosts_own_limit(seconds):
    with threadpool_limits(2, user_api="blas"):
        inside = threads.run(lambda team: host.blas_threads(), seconds=seconds)
        assert (set(inside), set(host.blas_threads())) == ({1}, {2})


def test_long_jobs_share_a_thread_that_keeps_nothing_and_then_ends():
    def job(team, values):
        return threading.current_thread()

    values = np.ones(3)
    reference, first = weakref.ref(values), threads.run(job, values, seconds=1.0)
    del values
    time.sleep(0.1)
    assert reference() is None
    assert threads.run(job, None, seconds=1.0) is first is not threading.current_thread()
    first.join(30)
    assert not first.is_alive()
    assert threads.run(job, None, seconds=1.0) is not first


@helper
def _failing_task(index, culprit):
    if index == culprit:
        raise ValueError("from a task")


@uncached
def _run_failing_tasks(team, culprit):
    for_each(team, _failing_task, 100, (culprit,))


@pytest.mark.parametrize("seconds", [0.0, 0.01, 1.0])
def test_an_error_in_a_task_reaches_the_caller(seconds):
    threads.run(_run_failing_tasks, -1, seconds=seconds)
    with pytest.raises(ValueError, match="from a task"):
        threads.run(_run_failing_tasks, 57, seconds=seconds)


def test_no_other_kernel_can_replace_a_kernels_own_copy_of_a_function():
    compiled = kernel(lambda values: np.sort(values))
    compiled._cache = NullCache()
    assert compiled(np.array([2.0, 1.0])).tolist() == [1.0, 2.0]
    code = compiled.inspect_llvm(compiled.signatures[0])
    assert "define internal" in code and "define linkonce_odr" not in code


@pytest.mark.parametrize("model", [bv.Ridge(), bv.DecisionTreeRegressor(), bv.RidgeCV()])
def test_progress_counts_up_to_the_total(model):
    reports = []
    with bv.progress(lambda done, total: reports.append((done, total))):
        bv.evaluate(model, host.X, host.y, cv=4)
    assert reports == sorted(reports) and reports[-1] == (4, 4)


@pytest.mark.parametrize(
    ("model", "other_settings"),
    [
        (bv.Ridge(), {"alpha": 3, "fit_intercept": False}),
        (bv.Lasso(0.1), {"alpha": 1, "tol": 1e-6}),
        (bv.LogisticRegression(), {"C": 2, "fit_intercept": False}),
        (bv.SGDRegressor(), {"loss": "huber", "penalty": "l1", "learning_rate": "adagrad"}),
        (bv.RandomForestRegressor(2), {"max_depth": 3, "max_features": 0.5}),
        (bv.HistGradientBoostingRegressor(max_iter=2), {"learning_rate": 1, "max_depth": 2}),
    ],
    ids=lambda value: type(value).__name__,
)
def test_new_types_layouts_and_settings_need_no_new_kernel(model, other_settings):
    def kernel_count():
        modules = [m for name, m in list(sys.modules.items()) if name.startswith("biasvar.")]
        kernels = {k for m in modules for k in vars(m).values() if numba.extending.is_jitted(k)}
        return sum(len(kernel.signatures) for kernel in kernels)

    X, y = host.X, host.LABELS if is_classifier(model) else host.y
    bv.evaluate(model, X, y, cv=2)
    before = kernel_count()
    for variant in (X.astype(np.float32), np.asfortranarray(X), X[:, ::2], X.astype(int)):
        bv.evaluate(model, variant, y, cv=2)
    bv.evaluate(clone(model).set_params(**other_settings), X, y, cv=2, sample_weight=host.y**2)
    assert 0 < before == kernel_count()


@pytest.fixture
def installed(tmp_path):
    """Copy the package, with an empty cache. Return its kernels, and the way to run it."""
    package = tmp_path / "site" / "biasvar"
    shutil.copytree(Path(bv.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # Nothing can be made under a file, even by root, which ignores permissions.
    (tmp_path / "nowhere").touch()
    environment = {"PYTHONPATH": package.parent, "HOME": tmp_path / "nowhere"}
    return package / "kernels", environment | {"XDG_CACHE_HOME": None, "NUMBA_CACHE_DIR": None}


def compiles(environment):
    answer, count = play("compiled_count", **environment).split()
    assert answer == host.ridge()
    return int(count) > 0


def test_read_only_install_with_no_home(installed):
    kernels, environment = installed
    (kernels / "__pycache__").touch()
    assert compiles(environment)
    assert not list(kernels.parents[2].rglob("*.kernel"))


def test_cache_is_filled_by_racing_processes_and_survives_damage_and_upgrades(installed):
    kernels, environment = installed
    racers = [start("ridge", **environment) for _ in range(3)]
    assert {finish(racer) for racer in racers} == {host.ridge()}
    assert not compiles(environment)

    entries = sorted(kernels.glob("__pycache__/*.kernel"))
    entries[0].write_bytes(entries[0].read_bytes()[:100])
    entries[1].write_bytes(b"")
    flipped = bytearray(entries[2].read_bytes())
    flipped[len(flipped) // 2] ^= 0xFF
    entries[2].write_bytes(flipped)
    assert compiles(environment)

    # A helper changes in another file than its kernel's: BLAS now reads the wrong triangle.
    native = kernels / "native.py"
    native.write_text(
        native.read_text().replace("kind.literal_value)", 'kind.literal_value.replace("U", "L"))')
    )
    assert play("ridge", **environment) != host.ridge()
    assert len(list(kernels.glob("__pycache__/ridge.cholesky.*.kernel"))) == 1
