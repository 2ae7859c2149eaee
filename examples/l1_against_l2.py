"""L1 wins when few columns matter, and L2 when many matter a little."""

import numpy as np

import biasvar as bv

N_ROWS, N_COLUMNS = 100, 80
rng = np.random.default_rng(0)
X, X_new = rng.normal(size=(N_ROWS, N_COLUMNS)), rng.normal(size=(5000, N_COLUMNS))

print(f"{N_ROWS} rows and {N_COLUMNS} columns. No model can beat the noise, an error of 1.")
for n_useful in (4, N_COLUMNS):
    truth = np.zeros(N_COLUMNS)
    truth[:n_useful] = 2 / np.sqrt(n_useful)  # The same total signal, spread thick or thin.
    y, y_new = (rows @ truth + rng.normal(size=len(rows)) for rows in (X, X_new))
    models = {
        "no penalty": bv.LinearRegression(),
        "L1 (lasso)": bv.LassoCV(),
        "L2 (ridge)": bv.RidgeCV(np.geomspace(0.1, 1000, 30)),
    }
    print(f"\n{n_useful} columns matter:")
    errors = {}
    for name, model in models.items():
        errors[name] = np.mean((model.fit(X, y).predict(X_new) - y_new) ** 2)
        used = np.count_nonzero(model.coef_)
        print(f"  {name}: squared error {errors[name]:.2f} on new rows, using {used} columns")
    print(f"  Best: {min(errors, key=errors.get)}")
