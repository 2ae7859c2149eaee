"""Held-out scores, their standard errors and the .632+ rule, computed the slow way."""

import itertools

import numpy as np
from sklearn import clone


def held_out(model, X, y, pairs, weights=None, method="predict"):
    """Return each split's predictions, from real fits."""
    predictions = []
    for train, test in pairs:
        extra = {} if weights is None else {"sample_weight": weights[train]}
        predictions.append(getattr(clone(model).fit(X[train], y[train], **extra), method)(X[test]))
    return predictions


def jackknife_variance(score, y, predicted):
    left_out = [score(np.delete(y, i), np.delete(predicted, i)) for i in range(len(y))]
    return (len(y) - 1) * np.var(left_out)


def point_632_plus(model, X, y, pairs, loss):
    """Equations 17, 26, 31 and 32 of Efron and Tibshirani, for a loss of one row."""
    losses = [[] for _ in y]
    for (_, test), predicted in zip(pairs, held_out(model, X, y, pairs), strict=True):
        for row, value in zip(test, predicted, strict=True):
            losses[row].append(loss(y[row], value))
    out_of_bag = np.mean([np.mean(own) for own in losses if own])
    fitted = clone(model).fit(X, y).predict(X)
    training = np.mean([loss(a, b) for a, b in zip(y, fitted, strict=True)])
    chance = np.mean([loss(a, b) for a, b in itertools.product(y, fitted)])
    capped, overfit = min(out_of_bag, chance), 0.0
    if out_of_bag > training and chance > training:
        overfit = (capped - training) / (chance - training)
    plain = 0.368 * training + 0.632 * out_of_bag
    return plain + (capped - training) * 0.368 * 0.632 * overfit / (1 - 0.368 * overfit), out_of_bag


def holm(p_values):
    ordered = sorted(p_values)
    return [
        min(1.0, max((len(ordered) - i) * q for i, q in enumerate(ordered) if q <= p))
        for p in p_values
    ]


def score_of_choice(scores):
    """Choose on every possible resample of the units, and score each unit when it is left out."""
    n_units = scores.shape[1]
    seen = [[] for _ in range(n_units)]
    for drawn in itertools.product(range(n_units), repeat=n_units):
        winner = scores[:, drawn].mean(axis=1).argmax()
        for unit in set(range(n_units)) - set(drawn):
            seen[unit].append(scores[winner, unit])
    return np.mean([np.mean(own) for own in seen])
