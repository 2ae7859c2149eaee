"""Problems with a known truth, and the models that are diagnosed on them.

Problems come in threes of one kind. The last of each three is held out: nothing is tuned on it.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

import biasvar as bv
from biasvar.questions.population import Population


def normal(p, correlation=0.0):
    def sample(rng, n):
        own, common = rng.standard_normal((n, p)), rng.standard_normal((n, 1))
        return np.sqrt(1 - correlation) * own + np.sqrt(correlation) * common

    return sample


def uniform(p):
    return lambda rng, n: rng.uniform(-np.sqrt(3), np.sqrt(3), (n, p))


def levels(p, count):
    return lambda rng, n: rng.integers(count, size=(n, p)).astype(float)


def lognormal(p):
    return lambda rng, n: rng.lognormal(0, 0.8, (n, p))


@functools.cache
def fixed(*shape):
    """Coefficients that are the same in every run."""
    return np.random.default_rng(shape).standard_normal(shape)


def index(X):
    slopes = fixed(X.shape[1])
    return X @ slopes / np.linalg.norm(slopes)


def friedman(X):
    a, b, c, d, e = (X[:, :5] / np.sqrt(12) + 0.5).T
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def additive(X):
    return np.sin(2 * X[:, 0]) + 0.7 * X[:, 1] ** 2 + np.abs(X[:, 2]) + 0.6 * X[:, 3]


def boxes(X):
    left = np.where(X[:, 1] > 0.5, 2.0, -1.0)
    return np.where(X[:, 0] < 0.2, left, np.where(X[:, 2] > -0.4, 1.0 + (X[:, 3] > 0), -2.0))


def cell(X, count):
    """A different value for each combination of levels."""
    return fixed(*[count] * X.shape[1])[tuple(X.astype(int).T)]


def sectors(X):
    angles = np.arctan2(X[:, 1], X[:, 0])[:, None] + 0.8 * np.hypot(X[:, 0], X[:, 1])[:, None]
    return softmax(3 * np.cos(angles - 2 * np.pi * np.arange(3) / 3), axis=1)


def four_curves(X):
    a, b, c = X[:, :3].T
    return softmax(2 * np.column_stack([a * b, a**2 - 1, np.sin(2 * c), b]), axis=1)


@dataclass(frozen=True)
class Problem:
    """`signal` is scaled to unit variance for regression. With no `noise` it is a probability."""

    name: str
    sample_X: Callable
    signal: Callable
    noise: float | None = None
    tail_freedom: int | None = None  # Student's t noise, of the same variance.

    @property
    def classify(self):
        return self.noise is None

    @functools.cached_property
    def _scale(self):
        return self.signal(self.sample_X(np.random.default_rng(0), 20_000)).std() or 1.0

    def truth(self, X):
        return self.signal(X) if self.classify else self.signal(X) / self._scale

    def draw(self, rng, n):
        if self.tail_freedom:
            X, freedom = self.sample_X(rng, n), self.tail_freedom
            noise = rng.standard_t(freedom, n) * np.sqrt(1 - 2 / freedom)
            return X, self.truth(X) + self.noise * noise
        population = Population(self.truth, self.sample_X, self.noise or 0.0, self.classify)
        data = population.labelled(rng, population.features(rng, n))
        return data.X, data.y


PROBLEMS = [
    Problem("linear", normal(10), index, 0.5),
    Problem("linear_correlated", normal(25, 0.6), index, 1.0),
    Problem("linear_wide", normal(32), index, 0.7),
    #
    Problem("sine", uniform(1), lambda X: np.sin(2.5 * X[:, 0]), 0.5),
    Problem("additive", uniform(6), additive, 0.5),
    Problem("bump", normal(3), lambda X: np.exp(-0.4 * (X**2).sum(axis=1)), 0.4),
    #
    Problem("friedman", uniform(10), friedman, 0.25),
    Problem("single_index", normal(8), lambda X: np.tanh(2 * index(X)) + 0.3 * index(X) ** 2, 0.4),
    Problem("network", normal(6), lambda X: np.tanh(X @ fixed(6, 4) + fixed(4)).sum(axis=1), 0.4),
    #
    Problem("staircase", uniform(3), lambda X: np.floor(1.5 * X[:, 0]) % 3 + (X[:, 1] > 0), 0.4),
    Problem("boxes", uniform(6), boxes, 0.6),
    Problem(
        "jumps", normal(5), lambda X: 2 * (np.abs(X[:, 0]) > 0.8) + np.sign(X[:, 1]) + X[:, 2], 0.5
    ),
    #
    Problem("product", normal(5), lambda X: X[:, 0] * X[:, 1] + X[:, 2], 0.5),
    Problem("checkerboard", uniform(4), lambda X: np.sign(X[:, 0] * X[:, 1]), 0.7),
    Problem(
        "modulated",
        uniform(6),
        lambda X: X[:, 0] * np.sin(2 * X[:, 1]) + X[:, 2] * X[:, 3] + X[:, 4],
        0.5,
    ),
    #
    Problem("sparse_linear", normal(60), lambda X: X[:, :4].sum(axis=1), 0.6),
    Problem("sparse_additive", uniform(30), additive, 0.5),
    Problem(
        "sparse_quadratic",
        normal(40),
        lambda X: X[:, 0] * (1 + X[:, 1]) + 0.7 * X[:, 2] ** 2 + X[:, 3],
        0.5,
    ),
    #
    Problem("heavy_noise", normal(8), index, 0.7, tail_freedom=3),
    Problem("heavy_columns", lognormal(5), lambda X: index(np.log(X)), 0.5),
    Problem(
        "heavy_smooth",
        normal(4),
        lambda X: np.sin(1.5 * X[:, 0]) + 0.5 * X[:, 1],
        0.6,
        tail_freedom=4,
    ),
    #
    Problem("discrete_binary", levels(6, 2), lambda X: index(X) + X[:, 0] * X[:, 1], 0.7),
    Problem("discrete_cells", levels(3, 5), lambda X: cell(X, 5) + X[:, 0], 0.5),
    Problem("discrete_mixed", levels(4, 4), lambda X: cell(X[:, :2], 4) + 0.7 * X[:, 2], 0.6),
    #
    Problem("noise_narrow", normal(5), lambda X: np.zeros(len(X)), 1.0),
    Problem("noise_coin", normal(10), lambda X: np.full(len(X), 0.5)),
    Problem("noise_wide", uniform(20), lambda X: np.zeros(len(X)), 1.0),
    #
    Problem("logistic", normal(8), lambda X: expit(3 * index(X))),
    Problem("circle", normal(4), lambda X: expit(3 * (X[:, 0] ** 2 + X[:, 1] ** 2 - 1.4))),
    Problem("saddle", normal(6), lambda X: expit(3 * X[:, 0] * X[:, 1] + 1.5 * X[:, 2])),
    #
    Problem("three_linear", normal(6), lambda X: softmax(X @ fixed(6, 3), axis=1)),
    Problem("four_curves", uniform(5), four_curves),
    Problem("three_sectors", normal(4), sectors),
    #
    Problem("rare_linear", normal(6), lambda X: expit(2.5 * index(X) - 3.3)),
    Problem("rare_corner", uniform(5), lambda X: 0.04 + 0.8 * (X[:, :2].min(axis=1) > 0.5)),
    Problem("rare_curved", normal(5), lambda X: expit(1.5 * X[:, 0] ** 2 + 1.5 * X[:, 1] - 4.5)),
]
HELD_OUT = PROBLEMS[2::3]
TUNING = [problem for problem in PROBLEMS if problem not in HELD_OUT]


def models(classify):
    """Return eight models by name. The first word of a name is the model's family."""
    if classify:
        linear, shrunk = bv.LogisticRegression(C=10.0), bv.LogisticRegression(C=0.01)
        neighbours, tree = KNeighborsClassifier, bv.DecisionTreeClassifier
        forest, boosting = bv.RandomForestClassifier, bv.HistGradientBoostingClassifier
    else:
        linear, shrunk = bv.Ridge(1e-3), bv.Ridge(200.0)
        neighbours, tree = KNeighborsRegressor, bv.DecisionTreeRegressor
        forest, boosting = bv.RandomForestRegressor, bv.HistGradientBoostingRegressor
    return {
        "linear free": linear,
        "linear shrunk": shrunk,
        "neighbours 3": neighbours(3, algorithm="brute"),
        "neighbours 20": neighbours(20, algorithm="brute"),
        "tree shallow": tree(max_depth=3),
        "tree full": tree(),
        "forest": forest(50),
        "boosting": boosting(max_iter=60, max_leaf_nodes=15, early_stopping=False),
    }
