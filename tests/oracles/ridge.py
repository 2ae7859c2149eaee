"""Ridge, scaling and resampling, written naively and in 200-digit arithmetic."""

import mpmath
import numpy as np


def _exact(values):
    return np.vectorize(mpmath.mpf, otypes=[object])(np.asarray(values, float))


@mpmath.workdps(200)
def ridge(X, y, alpha=0.0, weights=None, fit_intercept=True, scale=False):
    """Return a function that predicts. A vanishing penalty stands in for the least norm."""
    X, y = _exact(X), _exact(y).reshape(len(X), -1)
    w = _exact(np.ones(len(X)) if weights is None else weights)
    mean = w @ X / w.sum()
    variances = w @ (X - mean) ** 2 / w.sum()
    squares = [v if scale and v > 1e-100 else 1 for v in variances]
    centre, level = mean * fit_intercept, w @ y / w.sum() * fit_intercept
    weighted = (X - centre).T * w
    system = weighted @ (X - centre) + np.diag(squares) * max(
        mpmath.mpf(alpha), mpmath.mpf("1e-60")
    )
    inverse = np.array(mpmath.inverse(mpmath.matrix(system.tolist())).tolist())
    coef = inverse @ (weighted @ (y - level))

    @mpmath.workdps(200)
    def predict(rows):
        return ((_exact(rows) - centre) @ coef + level).astype(float)

    predict.coef = coef.T.astype(float)
    return predict


def refit_each(pairs, X, y, weights=None, **settings):
    """Return the predictions of each split's test rows, split after split."""
    weights = np.ones(len(X)) if weights is None else weights
    fits = ((ridge(X[a], y[a], weights=weights[a], **settings), b) for a, b in pairs)
    return np.concatenate([predict(X[test]) for predict, test in fits])


def leave_one_out_pairs(n):
    return [(np.delete(np.arange(n), row), np.array([row])) for row in range(n)]
