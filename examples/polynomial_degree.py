"""Polynomial degree against bias and variance: first with the truth known, then from one sample."""

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures

import biasvar as bv

DEGREES, ROWS, NOISE = [1, 2, 3, 5, 7, 9], 100, 0.3


def truth(X):
    return np.sin(np.pi * X[:, 0])


def sample_X(rng, n):
    return rng.uniform(-1, 1, (n, 1))


def polynomial(degree):
    return make_pipeline(PolynomialFeatures(degree, include_bias=False), bv.LinearRegression())


print(f"A sine with noise of SD {NOISE}, fitted on {ROWS} rows, 500 times over")
print("degree    loss   bias²  variance")
losses = {}
for degree in DEGREES:
    found = bv.simulate(polynomial(degree), truth, sample_X, n=ROWS, noise=NOISE, rounds=500)
    losses[degree] = found.loss
    print(f"{degree:6}  {found.loss:6.4f}  {found.bias2:6.4f}  {found.variance:8.4f}")
best = min(losses, key=losses.get)
print(f"Low degrees lose to bias and high ones to variance. The best degree is {best}.\n")

rng = np.random.default_rng(0)
X = sample_X(rng, ROWS * 5 // 4)  # Five folds then train on ROWS rows each.
y = truth(X) + NOISE * rng.standard_normal(len(X))
print(bv.sweep(polynomial(1), X, y, over="degree", values=DEGREES))
print(f"\nA straight line, diagnosed from that one sample:\n{bv.diagnose(polynomial(1), X, y)}")
