"""From a classifier's scores to its answers. The last axis has one score, or one for each class."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import log_expit, softmax

from biasvar.engine.learner import Predictions, Response
from biasvar.kernels.arrays import Floats, Ints


def class_codes(raw: Floats) -> Ints:
    """Return the winning class."""
    return (raw[..., 0] > 0).astype(np.int64) if raw.shape[-1] == 1 else raw.argmax(axis=-1)


def probabilities(raw: Floats) -> Floats:
    """Return each class's probability, from log odds or multinomial scores."""
    if raw.shape[-1] > 1:
        return softmax(raw, axis=-1)
    odds = np.exp(np.clip(raw, -700.0, 700.0))
    first = 1.0 / (1.0 + odds)
    return np.concatenate([first, odds * first], axis=-1)


def one_against_rest_probabilities(raw: Floats) -> Floats:
    """Return probabilities that sum to 1, from each class's own log odds."""
    return probabilities(raw if raw.shape[-1] == 1 else log_expit(raw))


def class_responses(
    raw: Floats, responses: Sequence[Response], chances: Callable[[Floats], Floats] = probabilities
) -> Predictions:
    """Return each response in the form that the engine wants."""
    makers: dict[Response, Callable[[Floats], Floats]] = {
        "proba": chances,
        "score": np.asarray,
        "predict": lambda raw: class_codes(raw)[..., None].astype(np.float64),
    }
    return {response: makers[response](raw) for response in responses}
