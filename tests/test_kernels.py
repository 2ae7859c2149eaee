"""`biasvar.kernels` from outside: a user's own Numba function, and a user's own Cython module."""

import subprocess
import sys
from itertools import product
from pathlib import Path

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import biasvar
from biasvar import kernels
from tests.oracles import ridge as oracle
from tests.test_ridge import draw


@numba.njit(parallel=True)
def outside_fits(Z, resamples, alpha):
    fits = np.empty((len(resamples), Z.shape[1]))
    for index in numba.prange(len(resamples)):
        moments = kernels.weighted_moments(Z, None, resamples[index])
        fits[index, :-1], fits[index, -1] = kernels.ridge_solve(moments, alpha)
    return fits


@numba.njit
def outside_leverages(X, weights):
    return kernels.ridge_leverages(X, 2.0, weights)


def test_ridge_inside_a_users_prange():
    X, y = draw(30, 3)
    resamples = np.random.default_rng(0).integers(30, size=(4, 30))
    for rows, fit in zip(
        resamples, outside_fits(np.column_stack([X, y]), resamples, 0.5), strict=True
    ):
        assert_allclose(X @ fit[:-1] + fit[-1], oracle.ridge(X[rows], y[rows], 0.5)(X)[:, 0])


def test_leverages_inside_a_users_function():
    X, weights = draw(12, 3)[0], np.arange(12.0)
    assert_allclose(
        outside_leverages(X, weights), np.diag(oracle.ridge(X, np.eye(12), 2, weights)(X))
    )


def test_bad_arguments_raise_before_memory_is_touched():
    Z = draw(10, 3)[0]
    with pytest.raises(ValueError, match="not in the table"):
        kernels.weighted_moments(Z, None, np.array([3, 10]))
    for weights in (np.ones(9), -np.ones(10)):
        with pytest.raises(ValueError, match="weights must hold"):
            kernels.weighted_moments(Z, weights)
    with pytest.raises(ValueError, match="singular"):
        kernels.ridge_solve(kernels.weighted_moments(np.hstack([Z, Z])), 0.0)
    for bad in (np.nan, np.inf, 1e170):
        with pytest.raises(ValueError, match="not finite"):
            kernels.ridge_leverages(np.array([[1.0], [2.0], [bad], [4.0]]), 1.0)


@given(
    st.lists(st.integers(-1000, 1000), min_size=1, max_size=4),
    st.integers(1, 4),
    st.sampled_from([0.0, 1e9]),
)
def test_sampling_identities(values, size, offset):
    """Over all samples of size N: E[m] = μ, Var[m] = σ²/N and E[s²] = (N-1)/N σ²."""
    population, variance = np.array(values, float)[:, None] + offset, np.var(values)
    samples = np.array(list(product(range(len(values)), repeat=size)))
    each = [kernels.weighted_moments(population, None, rows) for rows in samples]
    means = np.array([mean[0] - offset for _, mean, _ in each])
    assert means.mean() == pytest.approx(np.mean(values), abs=1e-6)
    assert means.var() == pytest.approx(variance / size, rel=1e-6)
    spreads = [scatter.item() / total for total, _, scatter in each]
    assert np.mean(spreads) == pytest.approx((size - 1) / size * variance, rel=1e-12)


@given(st.integers(1, 700), st.integers(0, 999))
def test_whole_number_weights_equal_repeated_rows(n, seed):
    Z, counts = draw(n, 3, seed)[0], np.random.default_rng(seed).integers(0, 3, n)
    counts[0] = 1
    total, mean, scatter = kernels.weighted_moments(Z, counts.astype(float))
    repeated = Z.repeat(counts, axis=0)
    assert total == pytest.approx(len(repeated))
    assert_allclose(mean, repeated.mean(axis=0), atol=1e-14)
    assert_allclose(scatter, np.cov(repeated.T, ddof=0) * len(repeated), atol=1e-10)


@pytest.mark.parametrize("width", [*range(1, 50), 70, 2001])
@pytest.mark.parametrize("order", ["C", "F"])
def test_moments_of_every_tile_shape_and_of_sparse_rows(width, order):
    rng = np.random.default_rng(width)
    is_kept = rng.random((150, width)) < rng.choice([0.03, 0.03, 0.03, 1.0], (150, 1))
    Z, weights = np.asarray(rng.normal(size=(150, width)) * is_kept, order=order), rng.random(150)
    total, mean, scatter = kernels.weighted_moments(Z, weights)
    assert_allclose(mean, weights @ Z / weights.sum(), atol=1e-14)
    assert_allclose(scatter / total, np.cov(Z.T, aweights=weights, ddof=0), atol=1e-13)


def test_a_far_shift_with_little_weight_costs_no_digits():
    Z, weights = draw(9, 1)[0], np.ones(9)
    Z[[0, 3]], weights[[0, 3]] = 1e8, 1e-30
    scatter = kernels.weighted_moments(Z, weights)[2]
    assert scatter.item() == pytest.approx(7 * np.delete(Z, [0, 3]).var(), rel=1e-12)


def run_python(*arguments, folder=None):
    done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_imports_stay_light():
    heavy = "print(sorted({'numba', 'sklearn', 'pandas', 'matplotlib'} & set(sys.modules)))"
    assert run_python("-c", f"import sys, biasvar; {heavy}").strip() == "[]"
    everything = f"import sys; from biasvar.kernels import *; {heavy}"
    assert run_python("-c", everything).strip() == "['numba']"


def test_every_public_name_exists():
    for package in (biasvar, kernels):
        assert all(getattr(package, name) is not None for name in package.__all__)


OUTSIDE_MODULE = """
from libc.stdint cimport int64_t
from biasvar.kernels.moments cimport Table, accumulate_moments

def mean_and_scatter(const double[::1] values, const int64_t[::1] rows):
    cdef Table table = Table(<const char*> &values[0], len(values), 1, 8, 8, 8, NULL, NULL, 0)
    cdef double shift, offset, scatter
    with nogil:
        accumulate_moments(&table, NULL, &rows[0], rows.shape[0], NULL, &shift, &offset, &scatter)
    return shift + offset, scatter
"""


def test_outside_cython_module_cimports_the_kernel(tmp_path):
    (tmp_path / "outside.pyx").write_text(OUTSIDE_MODULE)
    include = str(Path(biasvar.__file__).parents[1])
    build = (
        "from Cython.Build import cythonize; from setuptools import setup;"
        f"setup(ext_modules=cythonize('outside.pyx', include_path=[{include!r}]))"
    )
    (tmp_path / "setup.py").write_text(build)
    run_python("setup.py", "build_ext", "--inplace", folder=tmp_path)
    call = "from numpy import r_; import outside; print(outside.mean_and_scatter(r_[:9.], r_[2:5]))"
    assert run_python("-c", call, folder=tmp_path).strip() == "(3.0, 2.0)"
