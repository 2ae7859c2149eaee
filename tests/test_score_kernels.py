"""The score kernels that users can call from their own compiled code."""

import numba
import numpy as np
import pytest
from sklearn import metrics

from biasvar.kernels import f_beta, log_loss, mean_squared_error, roc_auc

RNG = np.random.default_rng(0)
Y, CHANCES, WEIGHTS = RNG.integers(0, 2, 50), RNG.random(50).round(1), RNG.random(50)


@numba.njit
def outside(y, chances, guesses, weights):
    return (
        mean_squared_error(y, chances, weights),
        log_loss(y, chances, weights),
        f_beta(y, guesses, 2.0, weights),
        roc_auc(y, chances, weights),
    )


def test_calls_from_compiled_code_equal_scikit_learn():
    wanted = (
        metrics.mean_squared_error(Y, CHANCES, sample_weight=WEIGHTS),
        metrics.log_loss(Y, CHANCES, sample_weight=WEIGHTS),
        metrics.fbeta_score(Y, CHANCES > 0.5, beta=2, sample_weight=WEIGHTS),
        metrics.roc_auc_score(Y, CHANCES, sample_weight=WEIGHTS),
    )
    assert outside(Y, CHANCES, CHANCES > 0.5, WEIGHTS) == pytest.approx(wanted, rel=1e-12)


def test_weights_and_beta_are_optional():
    assert f_beta(Y, CHANCES > 0.5) == pytest.approx(metrics.f1_score(Y, CHANCES > 0.5))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((Y, CHANCES[1:], WEIGHTS), "same length"),
        ((Y, CHANCES, WEIGHTS[1:]), "same length"),
        ((Y[:0], CHANCES[:0], WEIGHTS[:0]), "at least 1"),
        ((Y + 1, CHANCES, WEIGHTS), "0 or 1"),
        ((Y, CHANCES + 1, WEIGHTS), "between 0 and 1"),
        ((Y, CHANCES * np.nan, WEIGHTS), "NaN"),
        ((Y, CHANCES, -WEIGHTS), "negative"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        log_loss(*arguments)
