"""Looks inside a model that may be a pipeline."""

from typing import Any

from sklearn.pipeline import Pipeline


def last_step(model: Any) -> Any:
    """Return the estimator that makes the predictions."""
    return last_step(model[-1]) if isinstance(model, Pipeline) else model


def column_names(fitted: Any, n_columns: int) -> list[str]:
    """Return the names of the columns that a fitted model's last step saw, or x0, x1, ..."""
    try:
        if isinstance(fitted, Pipeline) and len(fitted) > 1:
            names = fitted[:-1].get_feature_names_out()
        else:
            names = fitted.feature_names_in_
    except AttributeError:  # Not every step names its output.
        names = []
    is_usable = len(set(names)) == n_columns
    return list(map(str, names)) if is_usable else [f"x{column}" for column in range(n_columns)]
