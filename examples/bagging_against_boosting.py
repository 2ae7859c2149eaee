"""Bagging lowers variance and leaves bias alone. Boosting lowers bias, and pays in variance."""

import numpy as np

import biasvar as bv


def truth(X):
    return np.sin(2 * np.pi * X[:, 0]) + 2 * X[:, 1]


def sample_X(rng, n):
    return rng.random((n, 4))


def measure(title, models):
    print(f"{title:>16}   bias²  variance")
    results = []
    for size, model in models.items():
        result = bv.simulate(model, truth, sample_X, n=150, noise=0.5, rounds=200, X_test=300)
        print(f"{size:>16}  {result.bias2:6.3f}  {result.variance:8.3f}")
        results.append(result)
    print()
    return results[0], results[-1]


one_tree, bagged = measure(
    "bagged trees", {size: bv.BaggingRegressor(n_estimators=size) for size in (1, 2, 5, 25)}
)
one_stump, boosted = measure(
    "boosted stumps",
    {
        rounds: bv.HistGradientBoostingRegressor(max_depth=1, max_iter=rounds, min_samples_leaf=5)
        for rounds in (1, 10, 30, 200)
    },
)
for name, first, last in [("Bagging", one_tree, bagged), ("Boosting", one_stump, boosted)]:
    print(
        f"{name} multiplied bias² by {last.bias2 / first.bias2:.2f} "
        f"and variance by {last.variance / first.variance:.2f}."
    )
