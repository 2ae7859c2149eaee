"""Descent on a user's own function: the steps, and the reason given for stopping."""

import json
import math
import pickle

import numba
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import rosen, rosen_der, rosen_hess

import biasvar as bv


def bowl(x):
    return x[0] ** 2 + 4 * x[1] ** 2


def bowl_slope(x):
    return 2 * x[0], 8 * x[1]


BOWL, COMPILED_BOWL = (bowl, bowl_slope), (numba.njit(bowl), numba.njit(bowl_slope))
SADDLE = (lambda x: x[0] ** 2 - x[1] ** 2, lambda x: x * [2, -2])


@pytest.mark.parametrize("rule", ["constant", "decay", "adagrad"])
@pytest.mark.parametrize("functions", [BOWL, COMPILED_BOWL])
def test_steps_equal_their_formulas(rule, functions):
    result = bv.descend(*functions, [3, -2], rule=rule, learning_rate=0.02, max_iter=50)
    x, squares, path = np.array([3.0, -2.0]), 0, []
    for t in range(51):
        path.append(x)
        g = np.array(bowl_slope(x))
        squares = squares + g**2
        x = x - 0.02 * g / np.sqrt({"constant": 1, "decay": t + 1, "adagrad": squares}[rule])
    np.testing.assert_allclose(result.path, path, rtol=1e-12)
    np.testing.assert_allclose(result.losses, list(map(bowl, path)), rtol=1e-12)
    assert (result.stop, result.compiled) == ("max_iter", functions is COMPILED_BOWL)


@given(seed=st.integers(0, 999), size=st.integers(1, 6))
def test_newton_solves_a_quadratic_in_one_step(seed, size):
    rng = np.random.default_rng(seed)
    root, bottom = rng.standard_normal((size + 3, size)), rng.standard_normal(size)
    A = root.T @ root
    functions = (lambda x: (x - bottom) @ A @ (x - bottom) / 2, lambda x: A @ (x - bottom))
    result = bv.descend(*functions, np.zeros(size), rule="newton")
    assert (result.stop, len(result.path)) == ("minimum", 2)
    np.testing.assert_allclose(result.x, bottom, atol=1e-7)
    np.testing.assert_allclose(result.curvatures, np.linalg.eigvalsh(A), rtol=1e-6)


@pytest.mark.parametrize("hessian", [None, rosen_hess])
def test_newton_follows_a_curved_valley(hessian):
    result = bv.descend(rosen, rosen_der, [-1.2, 1], rule="newton", hessian=hessian)
    assert result.stop == "minimum"
    np.testing.assert_allclose(result.x, 1, atol=1e-5)


def test_newton_goes_downhill_from_near_a_top():
    result = bv.descend(math.cos, lambda x: -math.sin(x), 0.1, rule="newton")
    assert result.stop == "minimum" and result.losses[-1] == pytest.approx(-1)


def power(n, factor=1.0):
    return lambda x: factor * x**n, lambda x: factor * n * x ** (n - 1)


BELL = (lambda x: -np.exp(-(x**2)), lambda x: 2 * x * np.exp(-(x**2)))
STOPS = {
    "bowl": (BOWL, [3, -2], {}, "minimum"),
    "bowl, one coordinate idle": (BOWL, [3, 0], {"rule": "adagrad", "learning_rate": 1}, "minimum"),
    "bottom of a faint bowl": (power(2, 1e-12), 0.0, {}, "minimum"),
    "quartic": (power(4), 1.0, {"rule": "newton"}, "minimum"),
    "steep bowl": (
        (lambda x: 1e14 * (x**3 / 3 - 2 * x), lambda x: 1e14 * (x * x - 2)),
        1.0,
        {"rule": "newton", "max_iter": 20},
        "minimum",
    ),
    "saddle": (SADDLE, [1, 0], {}, "saddle"),
    "tilted saddle": ((lambda x: x[0] * x[1], lambda x: x[::-1]), [1, 1], {}, "saddle"),
    "top": (power(2, -1), 0.0, {}, "saddle"),
    "side of a faint bowl": (power(2, 1e-12), 5.0, {}, "plateau"),
    "tail that curves up": ((lambda x: np.exp(-x), lambda x: -np.exp(-x)), 30.0, {}, "plateau"),
    "tail that curves down": (BELL, 5.0, {}, "plateau"),
    "inflection": (power(3), 1.0, {"rule": "newton"}, "plateau"),
    "level": ((lambda x: 1.0, lambda x: 0 * x), [1, 2], {}, "plateau"),
    "trough": ((lambda x: x.sum() ** 2, lambda x: [2 * x.sum()] * 2), [1, 2], {}, "plateau"),
    "overshoot": (BOWL, [3, -2], {"learning_rate": 1.0}, "diverged"),
    "compiled overshoot": (COMPILED_BOWL, [3, -2], {"learning_rate": 1.0}, "diverged"),
    "slow overshoot": (power(2), 1.0, {"learning_rate": 1.01, "max_iter": 20}, "diverged"),
    "overflow error": ((math.cosh, math.sinh), 10.0, {"learning_rate": 1.0}, "diverged"),
    "no floor": (SADDLE, [1, 0.1], {"max_iter": 100}, "diverged"),
    "bouncing": (power(2), 1.0, {"learning_rate": 1.0}, "max_iter"),
    "crawling": (BOWL, [3, -2], {"learning_rate": 1e-30}, "max_iter"),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", STOPS)
def test_the_reason_for_stopping(name):
    functions, start, options, stop = STOPS[name]
    result = bv.descend(*functions, start, **options)
    assert result.stop == stop
    assert np.isfinite(result.path).all() and np.isfinite(result.losses).all()
    assert json.loads(json.dumps(result.to_dict()))["stop"] == stop


def test_a_minimum_is_called_local():
    wells = (
        numba.njit(lambda x: x**4 - 2 * x**2 + x / 2),
        numba.njit(lambda x: 4 * x**3 - 4 * x + 0.5),
    )
    higher, lower = (bv.descend(*wells, start, learning_rate=0.05) for start in (1.5, -1.5))
    assert higher.compiled and higher.losses[-1] > lower.losses[-1] + 0.5
    assert "local minimum" in repr(higher) and isinstance(higher.x, float)


def test_the_surface_covers_the_path():
    result = bv.descend(*BOWL, [3, -2])
    x, y, heights = result.surface(5)
    assert x[0] < 0 < 3 < x[-1] and y[0] < -2 < 0 < y[-1]
    assert heights[1, 3] == bowl([x[3], y[1]])
    assert np.ptp(bv.descend(*BOWL, [3, -2], learning_rate=1).surface()[1]) < 100
    _, heights = bv.descend(lambda x: x - math.log(x), lambda x: 1 - 1 / x, 0.1).surface()
    assert np.isnan(heights[0]) and np.isfinite(heights[-1])


def test_a_function_that_changes_its_argument_harms_nothing():
    def doubled_in_place(x):
        x *= 2
        return x

    start = np.ones(2)
    assert bv.descend(lambda x: x @ x, doubled_in_place, start).stop == "minimum"
    assert start.tolist() == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((*BOWL, [1, np.nan]), {}, "start contains NaN"),
        ((*BOWL, [[1, 2]]), {}, "start must be"),
        ((*BOWL, [1, 2, 3]), {}, "gradient must return 3"),
        ((np.log, np.reciprocal, -1.0), {}, "function is not finite"),
        ((*BOWL, [1, 2]), {"rule": "adam"}, "rule must be"),
        ((*BOWL, [1, 2]), {"learning_rate": 0}, "learning_rate must be"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(ValueError, match=message):
        bv.descend(*arguments, **options)


@pytest.mark.parametrize("overflows", ["function", "gradient"])
def test_an_overflow_error_on_a_vector_is_divergence(overflows):
    def function(x):
        return -math.exp(x[0]) if overflows == "function" else -x[0]

    result = bv.descend(function, lambda x: [-math.exp(x[0])], [7.0], learning_rate=1)
    assert result.stop == "diverged"
    assert np.isfinite(result.losses).all()


def test_a_result_can_be_pickled():
    result = bv.descend(np.cosh, np.sinh, 1.0)
    assert pickle.loads(pickle.dumps(result)).surface()[1].min() == result.surface()[1].min()
