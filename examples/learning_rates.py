"""Learning rates, Adagrad and scaling, on columns of very different sizes.

One learning rate has to be small enough for the largest column, so the others barely move.
Scaling the columns, or giving each weight its own rate, removes that limit.
"""

import numpy as np

import biasvar as bv

EPOCHS = 300

rng = np.random.default_rng(0)
Z = rng.standard_normal((500, 3))
y = Z @ [1.0, -2.0, 1.5] + 0.3 * rng.standard_normal(500)
X = Z * [50, 1, 1]

plain = bv.SGDRegressor(learning_rate="constant", penalty=None)
print(bv.learning_rates(plain, X, y), end="\n\n")

least_squares = bv.LinearRegression().fit(X, y)
floor = np.mean((least_squares.predict(X) - y) ** 2) / 2
models = {
    "one rate": plain,
    "Adagrad": bv.SGDRegressor(learning_rate="adagrad", penalty=None),
    "one rate, scaled columns": bv.SGDRegressor(
        learning_rate="constant", penalty=None, standardize=True
    ),
}
print("Epochs to come within 25% of the least-squares loss, at the quickest rate:")
for name, model in models.items():
    result = bv.learning_rates(model, X, y, epochs=EPOCHS)
    is_close = result.losses < 1.25 * floor
    epoch = is_close.any(axis=0).argmax()
    rate = result.rates[is_close[:, epoch].argmax()]
    print(
        f"  {name:26}{epoch + 1:4}  (eta0={rate:g})" if is_close.any() else f"  {name}: not reached"
    )
