"""Compiled pieces on plain arrays, for use from Python or from your own `@njit` code.

The names listed here are the stable interface; the modules beside them are not. None imports
scikit-learn, pandas or matplotlib.
"""

from biasvar._lazy import lazy_names

__getattr__, __dir__, __all__ = lazy_names(
    __name__,
    {
        "descent.epoch": ["descent_state"],
        "descent.public": ["descent_weights", "sgd_epoch"],
        "losses": ["HINGE", "HUBER", "LOG", "SQUARED", "Loss"],
        "penalties": ["Penalty"],
        "ridge.public": ["ridge_leverages", "ridge_solve", "weighted_moments"],
        "scores.public": ["f_beta", "log_loss", "mean_squared_error", "roc_auc"],
        "steps": ["StepRule"],
    },
)
