"""Holds the interval of the "more data" remedy against the true gain from twice the rows."""

from pathlib import Path

import numpy as np

import biasvar as bv
from benchmarks.verdicts.problems import models
from benchmarks.verdicts.study import saved
from benchmarks.verdicts.truth import Judge, fitted, generator

# For each size: data sets that are diagnosed, and pairs of fits that give the truth.
SIZES = {100: (3, 24), 300: (3, 12), 1000: (1, 6)}


def _true_gains(problem, n):
    judge, gains = Judge(problem), {}
    for name, model in models(problem.classify).items():
        rng, losses = generator(problem.name, n, "gain"), []
        for _ in range(SIZES[n][1] * (4 if name.startswith(("linear", "tree")) else 1)):
            X, y = problem.draw(rng, 2 * n)
            losses.append([judge.loss(fitted(model, X[:m], y[:m], rng)) for m in (n, 2 * n)])
        gains[name] = -np.diff(losses).mean()
    return gains


def _trends(problem, n):
    for repeat in range(SIZES[n][0]):
        X, y = problem.draw(generator(problem.name, n, repeat, "more"), n)
        for name, model in models(problem.classify).items():
            yield name, bv.sweep(model, X, y, values=[1.0], random_state=repeat)._trend


def _piece(problem, n):
    gains = _true_gains(problem, n)
    return [(gains[name], *trend.gain_from_doubling()[1]) for name, trend in _trends(problem, n)]


def coverage(problem, n, folder):
    """Return whether each interval holds the true gain."""
    path = Path(folder, "found", f"doubling.{problem.name}.{n}.json")
    return [low <= gain <= high for gain, low, high in saved(path, lambda: _piece(problem, n))]
