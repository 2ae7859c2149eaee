"""The terms of each loss, straight from their definitions."""

import numpy as np


def squared_terms(fits, truth):
    """Fits are rounds × points. Return bias² and variance at each point."""
    variance = fits.var(axis=0, ddof=1)
    return (fits.mean(axis=0) - truth) ** 2 - variance / len(fits), variance


def _divergence(p, q):
    return (p * np.log(p / q)).sum(axis=-1)


def log_terms(fits, truth):
    """Fits are rounds × points × classes. Return bias, variance and noise at each point."""
    centre = np.exp(np.log(fits).mean(axis=0))
    centre /= centre.sum(axis=1, keepdims=True)
    entropy = -(truth * np.log(truth)).sum(axis=1)
    return _divergence(truth, centre), _divergence(centre, fits).mean(axis=0), entropy


def zero_one_terms(labels, truth):
    """Labels are rounds × points. Return bias, net variance and noise at each point."""
    terms = []
    for given, chances in zip(labels.T, truth, strict=True):
        vote = np.bincount(given).argmax()
        terms.append(
            (
                chances.max() - chances[vote],
                chances[vote] - chances[given].mean(),
                1 - chances.max(),
            )
        )
    return np.transpose(terms)
