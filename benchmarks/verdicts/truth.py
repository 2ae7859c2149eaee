"""The true parts of a model's loss, by plain refits on fresh data."""

import zlib
from typing import NamedTuple

import numpy as np
from sklearn.base import clone

_TEST_ROWS = 2000


class Truth(NamedTuple):
    bias2: float
    variance: float
    noise: float

    @property
    def loss(self):
        return sum(self)


def generator(*labels):
    """Return a random stream that depends on these labels alone."""
    return np.random.default_rng(zlib.crc32(repr(labels).encode()))


def fitted(model, X, y, rng):
    model = clone(model)
    seeds = [name for name in model.get_params() if name.endswith("random_state")]
    return model.set_params(**dict.fromkeys(seeds, int(rng.integers(2**31)))).fit(X, y)


class Judge:
    """Fresh points of one problem, at which predictions are compared with the truth."""

    def __init__(self, problem):
        self.problem = problem
        self.X = problem.sample_X(generator(problem.name, "test"), _TEST_ROWS)
        self.expected = problem.truth(self.X).reshape(_TEST_ROWS, -1)
        spread = (self.expected * (1 - self.expected)).sum(axis=1).mean()
        self.noise = float(spread) if problem.classify else problem.noise**2

    def errors(self, model):
        """Return a fitted model's distance from the truth; of two classes, for the second."""
        if not self.problem.classify:
            return model.predict(self.X)[:, None] - self.expected
        return model.predict_proba(self.X)[:, -self.expected.shape[1] :] - self.expected

    def loss(self, model):
        return self.noise + float(np.square(self.errors(model)).sum() / _TEST_ROWS)

    def truth(self, model, n, rounds):
        rng = generator(self.problem.name, n)
        fits = (fitted(model, *self.problem.draw(rng, n), rng) for _ in range(rounds))
        errors = np.array([self.errors(fit) for fit in fits])
        variance = errors.var(axis=0, ddof=1).sum() / _TEST_ROWS
        bias2 = np.square(errors.mean(axis=0)).sum() / _TEST_ROWS - variance / rounds
        return Truth(float(bias2), float(variance), self.noise)


def rounds_for(name, n, *, ahead):
    """Return how many fits pin the truth down. A linear fit varies in few directions."""
    rounds = max(2, round((150 if ahead else 400) / np.sqrt(n)))
    return 6 * rounds if name.startswith("linear") else rounds
