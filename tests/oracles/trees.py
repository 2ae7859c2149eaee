"""Trees and boosting by exhaustive search."""

import numpy as np


def squared_impurity(targets, weights):
    """Weighted squared error about the mean. On one-hot targets it is the Gini impurity."""
    return np.sum(weights @ (targets - np.average(targets, axis=0, weights=weights)) ** 2)


def entropy_impurity(targets, weights):
    shares = np.average(targets, axis=0, weights=weights)
    return -weights.sum() * sum(share * np.log2(share) for share in shares if share > 0)


def every_split(X, min_leaf=1):
    """Yield the rows that go left, for every column, value and side for missing values."""
    for column in X.T:
        missing = np.isnan(column)
        for value in np.unique(column[~missing]):
            for left in (column <= value, (column <= value) | missing):
                if min_leaf <= left.sum() <= len(X) - min_leaf:
                    yield left


def split_cost(left, targets, weights, impurity):
    return sum(impurity(targets[side], weights[side]) for side in (left, ~left))


def newton_tree(X, slopes, curvatures, max_leaves, min_leaf, l2):
    """Return each row's Newton step in a tree that always makes its best split next."""

    def score(rows):
        return slopes[rows].sum() ** 2 / (curvatures[rows].sum() + l2)

    leaves = [np.arange(len(X))]
    while len(leaves) < max_leaves:
        options = [
            (score(rows[left]) + score(rows[~left]) - score(rows), place, left)
            for place, rows in enumerate(leaves)
            for left in every_split(X[rows], min_leaf)
        ]
        gain, place, left = max(options, key=lambda option: option[0], default=(0, 0, None))
        if gain <= 1e-12:
            break
        rows = leaves.pop(place)
        leaves += [rows[left], rows[~left]]
    steps = np.empty(len(X))
    for rows in leaves:
        steps[rows] = -slopes[rows].sum() / (curvatures[rows].sum() + l2)
    return steps


def boosted(X, y, weights, n_classes, rounds, rate, **tree):
    """Return raw predictions on the training rows. `n_classes` is 0 for regression."""
    targets = y[:, None] if n_classes < 3 else np.eye(n_classes)[y]
    mean = np.average(targets, axis=0, weights=weights)
    if n_classes:
        mean = np.log(mean / (1 - mean)) if n_classes == 2 else np.log(mean) - np.log(mean).mean()
    raw = np.tile(mean, (len(X), 1))
    for _ in range(rounds):
        fitted, curvatures = raw.copy(), np.ones_like(raw)
        if n_classes:
            fitted = np.exp(raw) / (np.exp(raw).sum(axis=1, keepdims=True) + (n_classes == 2))
            curvatures = fitted * (1 - fitted)
        for k in range(raw.shape[1]):
            slopes = weights * (fitted[:, k] - targets[:, k])
            raw[:, k] += rate * newton_tree(X, slopes, weights * curvatures[:, k], **tree)
    return raw
