"""Holdout, k-fold or leave-one-out: which estimates a model's error best?

With a known truth, each plan can be tried on many data sets and held against the true error.
"""

import numpy as np

import biasvar as bv

study = bv.how_many_folds(
    bv.LinearRegression(),
    truth=lambda X: X[:, 0] - X[:, 1],
    sample_X=lambda rng, n: rng.standard_normal((n, 8)),
    n=60,
    noise=1.0,
    rounds=300,
)
print(study)

spread = np.sqrt(study.variance)
print(
    f"\nTwo folds train on half the rows, and overstate the error by "
    f"{study.bias[1] / study.true_score:.0%}. A holdout tests few rows, and its estimate varies "
    f"{spread[0] / spread[-1]:.1f} times as much as that of leave-one-out."
)
