"""When one class is rare, accuracy hides how often that class is missed."""

import numpy as np
from scipy.special import expit

import biasvar as bv

rng = np.random.default_rng(0)
X = rng.standard_normal((5000, 4))
y = np.where(rng.random(5000) < expit(1.6 * X[:, 0] + X[:, 1] - 4.5), "fraud", "honest")

result = bv.evaluate(
    bv.LogisticRegression(), X, y, metric=["accuracy", "recall", "precision"], pos_label="fraud"
)
print(result)

curve = result.precision_recall
print("\nA lower threshold catches more fraud, and raises more false alarms:")
for threshold in (0.5, 0.2, 0.1, 0.03):
    place = curve.thresholds.searchsorted(threshold)
    print(
        f"  at {threshold:.2f}: recall {curve.recall[place]:.2f}, "
        f"precision {curve.precision[place]:.2f}"
    )
