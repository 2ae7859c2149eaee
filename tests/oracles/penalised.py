"""Optimality conditions of penalised models, and refits in a plain loop."""

import numpy as np
from scipy import sparse
from scipy.special import softmax
from sklearn.base import clone, is_classifier
from sklearn.pipeline import Pipeline


def dense(X):
    return X.toarray() if sparse.issparse(X) else np.asarray(X, float)


def _violations(slope, coef, l1, l2, positive=False):
    """How far each coordinate is from a zero subgradient."""
    slope = slope + l2 * coef
    at_zero = np.maximum((-slope if positive else np.abs(slope)) - l1, 0)
    return np.where(coef == 0, at_zero, np.abs(slope + l1 * np.sign(coef)))


def _worst(X, slopes, weights, coef, l1, l2, model):
    """The largest violation, per unit of weight and of each column's size."""
    sizes = np.sqrt(np.average(X**2, axis=0, weights=weights)) + 1e-300
    gradient = (slopes * weights[:, None]).T @ X
    columns = _violations(gradient, coef, l1, l2, getattr(model, "positive", False)) / sizes
    intercept = np.abs(weights @ slopes).max() * model.fit_intercept
    return max(columns.max(), intercept) / weights.sum()


def lasso_violation(model, X, y, weights=None):
    X, weights = dense(X), np.ones(len(y)) if weights is None else weights
    strength = model.alpha * weights.sum()
    slopes = (X @ model.coef_ + model.intercept_ - y)[:, None]
    l1, l2 = strength * model.l1_ratio, strength * (1 - model.l1_ratio)
    return _worst(X, slopes, weights, model.coef_, l1, l2, model)


def lasso_objective(model, X, y, alpha, l1_ratio=1.0):
    penalty = l1_ratio * np.abs(model.coef_).sum() + (1 - l1_ratio) * np.sum(model.coef_**2) / 2
    return np.mean((X @ model.coef_ + model.intercept_ - y) ** 2) / 2 + alpha * penalty


def _chances(X, coef, intercept):
    raw = X @ coef.T + intercept
    return softmax(np.c_[np.zeros(len(raw)), raw] if len(coef) == 1 else raw, axis=1)


def logistic_violation(model, X, y, weights=None):
    X, weights = dense(X), np.ones(len(y)) if weights is None else weights
    slopes = _chances(X, model.coef_, model.intercept_) - (y[:, None] == model.classes_)
    l1, l2 = model.l1_ratio / model.C, (1 - model.l1_ratio) / model.C
    return _worst(X, slopes[:, -len(model.coef_) :], weights, model.coef_, l1, l2, model)


def log_loss_sum(X, codes, weights, coef, intercept):
    return -weights @ np.log(_chances(X, coef, intercept)[np.arange(len(codes)), codes])


def logistic_objective(model, X, y):
    codes, coef, ratio = np.searchsorted(model.classes_, y), model.coef_, model.l1_ratio
    penalty = ratio * np.abs(coef).sum() + (1 - ratio) * np.sum(coef**2) / 2
    loss = log_loss_sum(X, codes, np.ones(len(y)), coef, model.intercept_)
    return (loss + penalty / model.C) / len(y)


def refitted(model, X, y, pairs, weights=None):
    """Test-row predictions or probabilities, split after split, of a fresh fit on each."""
    steps = [f"{name}__" for name, _ in model.steps] if isinstance(model, Pipeline) else [""]
    parts = []
    for train, test in pairs:
        keywords = {} if weights is None else {f"{s}sample_weight": weights[train] for s in steps}
        fitted = clone(model).fit(X[train], y[train], **keywords)
        values = fitted.predict_proba(X[test]) if is_classifier(model) else fitted.predict(X[test])
        parts.append(values.reshape(len(test), -1))
    return np.concatenate(parts)
