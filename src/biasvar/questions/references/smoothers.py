"""Ridge regression and a Gaussian process, each tuned by its marginal likelihood.

Targets come centred and scaled, and weights with a mean of 1. Rows come shuffled.
"""

import numpy as np
from scipy import linalg, optimize

from biasvar.kernels.arrays import Floats, Ints

_PENALTIES = np.logspace(-8, 3, 45)  # Times the number of rows.
_MOST_TUNING_ROWS = 256
_MOST_CENTRES = 400
_MOST_KERNEL_ROWS = 10_000
_MOST_STEPS = 25
_LOG_RATE_SPREAD = 1.5  # The prior's SD, around each column's starting rate.


def ridge_slopes(Z: Floats, targets: Floats, weights: Floats) -> Floats:
    """Return the slopes on centred columns, at the likeliest penalty."""
    weighted = Z.T * weights
    values, vectors = np.linalg.eigh(weighted @ Z)
    moments = vectors.T @ (weighted @ targets)
    penalties = _PENALTIES[:, None] * len(Z)
    sizes, total = np.maximum(values, 0.0) + penalties, weights @ np.square(targets).sum(axis=1)
    residual = np.maximum(total - (np.square(moments).sum(axis=1) / sizes).sum(axis=1), 1e-300)
    surprise = (len(Z) - 1) * np.log(residual) + np.log(sizes / penalties).sum(axis=1)
    return vectors @ (moments / sizes[surprise.argmin(), :, None])


def _kernel(a: Floats, b: Floats) -> Floats:
    """Return exp(-|a - b|² / 2) for every pair of rows."""
    exponent = a @ b.T
    exponent -= 0.5 * np.square(a).sum(axis=1)[:, None]
    exponent -= 0.5 * np.square(b).sum(axis=1)
    # Lower values would be subnormal in later products, which is very slow.
    return np.exp(np.maximum(exponent, -30.0, out=exponent), out=exponent)


def _surprise(
    logs: Floats, start: Floats, Z: Floats, targets: Floats, weights: Floats
) -> tuple[float, Floats]:
    """Return -2 log posterior and its gradient, in the logs of the rates and of noise / signal."""
    (n, outputs), scaled, noise = targets.shape, Z * np.exp(logs[:-1]), np.exp(logs[-1]) / weights
    kernel = _kernel(scaled, scaled)
    factor = linalg.lapack.dpotrf((kernel + np.diag(noise)).T, lower=True, overwrite_a=True)[0]
    log_determinant = 2 * np.log(factor.diagonal()).sum()
    lower = linalg.lapack.dpotri(factor, lower=True, overwrite_c=True)[0]
    inverse = lower + lower.T - np.diag(lower.diagonal())
    duals = inverse @ targets
    fit = float(np.vdot(duals, targets))
    slack = outputs * (inverse - np.dot(duals * (n / fit), duals.T))
    by_noise = slack.diagonal() @ noise
    slack *= kernel
    by_rates = 2 * ((slack @ scaled) * scaled).sum(axis=0) - 2 * slack.sum(axis=0) @ scaled**2
    moved = (logs - start)[:-1] / _LOG_RATE_SPREAD
    value = outputs * (n * np.log(fit) + log_determinant) + moved @ moved
    return value, np.append(by_rates + 2 * moved / _LOG_RATE_SPREAD, by_noise)


def predict_by_kernel(
    Z: Floats, targets: Floats, weights: Floats, query: Floats, useful: Ints
) -> Floats:
    """Predict with a width for each column. The `useful` columns start out narrower."""
    rates = np.full(Z.shape[1], 0.3 if len(useful) else 1.0) / np.sqrt(Z.shape[1])
    rates[useful] = 1 / np.sqrt(len(useful) + 1)
    start, rows = np.log(np.append(rates, 0.2)), slice(_MOST_TUNING_ROWS)
    logs = start
    if targets[rows].any():
        logs = optimize.minimize(
            _surprise,
            start,
            args=(start, Z[rows], targets[rows], weights[rows]),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-8.0, 3.0)] * Z.shape[1] + [(-10.0, 5.0)],
            options={"maxfun": _MOST_STEPS, "ftol": 1e-4},
        ).x
    rates, rows = np.exp(logs[:-1]), slice(_MOST_KERNEL_ROWS)
    centres, roots = Z[:_MOST_CENTRES] * rates, np.sqrt(weights[rows, None])
    features = _kernel(Z[rows] * rates, centres)
    system = np.exp(logs[-1]) * features[:_MOST_CENTRES]
    features *= roots
    system += features.T @ features
    system[np.diag_indices_from(system)] += 1e-12 * system.trace()
    duals = np.linalg.solve(system, features.T @ (targets[rows] * roots))
    blocks = np.array_split(query * rates, 1 + len(query) // _MOST_KERNEL_ROWS)
    return np.concatenate([_kernel(block, centres) @ duals for block in blocks])
