"""Gradient descent as textbooks write it: explicit weights, one row or batch at a time."""

import numpy as np


def losses(kind, y, raw, epsilon=0.1):
    """y is 0 or 1 for the classification losses."""
    error, margin = np.abs(raw - y), (2 * y - 1) * raw
    return {
        "squared_error": lambda: error**2 / 2,
        "huber": lambda: np.where(error < epsilon, error**2 / 2, epsilon * (error - epsilon / 2)),
        "log_loss": lambda: np.logaddexp(0, -margin),
        "hinge": lambda: np.maximum(0, 1 - margin),
    }[kind]()


def slopes(kind, y, raw, epsilon=0.1):
    return {
        "squared_error": lambda: raw - y,
        "huber": lambda: np.clip(raw - y, -epsilon, epsilon),
        "log_loss": lambda: 1 / (1 + np.exp(-raw)) - y,
        "hinge": lambda: -(2 * y - 1) * ((2 * y - 1) * raw <= 1),
    }[kind]()


def descend(X, y, *, loss, rate, adagrad, l2, batch_size, epochs, weights):
    """Return coefficients, intercept and each epoch's mean loss. `rate(t)` counts from 1."""
    X = np.column_stack([X, np.ones(len(X))])
    w, squares, t, curve = np.zeros(X.shape[1]), np.zeros(X.shape[1]), 0, []
    l2 = np.append(np.full(len(w) - 1, l2), 0.0)
    for _ in range(epochs):
        total = 0.0
        for first in range(0, len(X), batch_size):
            rows, t = slice(first, first + batch_size), t + 1
            raw = X[rows] @ w
            total += weights[rows] @ losses(loss, y[rows], raw)
            gradient = (weights[rows] * slopes(loss, y[rows], raw)) @ X[rows] / len(raw)
            squares += gradient**2
            divisor = np.sqrt(squares) / rate(t) + t * l2 if adagrad else 1 / rate(t)
            w = w - (gradient + l2 * w) / np.where(divisor > 0, divisor, np.inf)
        curve.append(total / len(X))
    return w[:-1], w[-1], curve
