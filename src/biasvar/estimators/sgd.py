"""Linear models fitted by stochastic, mini-batch or full-batch gradient descent."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.utils.metaestimators import available_if

from biasvar.estimators.base import Regressor
from biasvar.estimators.linear import LinearClassifier
from biasvar.estimators.sgd_base import BaseSGD
from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.predictions import ONE_AGAINST_REST


class SGDRegressor(Regressor, BaseSGD):
    """Minimises mean(weight × loss) + alpha × penalty by gradient descent, on dense or CSR rows.

    Parameters
    ----------
    loss : "squared_error" or "huber".
    penalty : "l2", "l1", "elasticnet" or None. The intercept is never penalised.
    alpha : The penalty's strength.
    l1_ratio : The L1 share of an "elasticnet" penalty.
    fit_intercept : Whether to learn an intercept.
    max_iter : The most epochs to run.
    tol : Stop when `n_iter_no_change` epochs in a row fail to lower the best loss by this much.
        None runs every epoch.
    shuffle : Whether each epoch visits the rows in a new order.
    epsilon : The error beyond which the Huber loss is linear.
    random_state : Seeds the shuffles and the validation rows.
    learning_rate : The rate at step t = 1, 2, ... is eta0 ("constant"), eta0 / t^power_t
        ("invscaling"), 1 / (alpha × (t + t₀)) ("optimal"), eta0 divided by 5 at each stall
        ("adaptive"), or eta0 / √Σg² over each weight's own gradients ("adagrad").
    eta0, power_t : See `learning_rate`.
    early_stopping : Whether `tol` applies to the score on rows set aside, instead of the loss.
    validation_fraction : The share of rows that early stopping sets aside.
    n_iter_no_change : See `tol`.
    warm_start : Whether `fit` starts from the last fit's weights.
    batch_size : Rows whose gradients are averaged for one step. None means all of them.
    standardize : Whether descent sees columns of mean 0 and variance 1. The penalty then applies to
        the scaled weights, and `coef_` is in the original units.

    Attributes
    ----------
    coef_, intercept_ : The weights.
    loss_curve_ : The objective in each epoch, with each row's loss taken just before its step.
    validation_scores_ : R² after each epoch with `early_stopping`, and else None.
    converged_ : Whether the loss had stopped falling, and not at a level far above its start.
    n_iter_, t_ : The epochs run by the last call, and 1 more than the steps taken in all.
    """

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        epsilon: float = 0.1,
        random_state: Any = None,
        learning_rate: str = "invscaling",
        eta0: float = 0.01,
        power_t: float = 0.25,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        warm_start: bool = False,
        batch_size: int | None = 1,
        standardize: bool = False,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.epsilon = epsilon
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.warm_start = warm_start
        self.batch_size = batch_size
        self.standardize = standardize

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Run one epoch on these rows, carrying on from the last call's weights and step count."""
        is_first = not hasattr(self, "coef_")
        return self._continue(self._training_data(X, y, sample_weight, reset=is_first))

    def predict(self, X: Any) -> Floats:
        """Return one value for each row."""
        return self._outputs(X)[:, 0]


def _has_log_loss(model: Any) -> bool:
    if model.loss != "log_loss":
        raise AttributeError(f"Probabilities need loss='log_loss', not {model.loss!r}.")
    return True


class SGDClassifier(LinearClassifier, BaseSGD):
    """A linear classifier fitted by gradient descent. Each of many classes is told from the rest.

    The parameters and attributes are those of `SGDRegressor` without `epsilon`, and these.

    Parameters
    ----------
    loss : "hinge" or "log_loss".
    class_weight : A dict from label to weight, or "balanced" to even out the row counts.
    n_jobs : The most threads that `fit` spreads the classes over. None means all.

    Attributes
    ----------
    classes_ : The sorted labels.
    validation_scores_ : Accuracy after each epoch with `early_stopping`, and else None.
    """

    def __init__(
        self,
        loss: str = "hinge",
        *,
        penalty: str | None = "l2",
        alpha: float = 1e-4,
        l1_ratio: float | None = 0.15,
        fit_intercept: bool = True,
        max_iter: int = 1000,
        tol: float | None = 1e-3,
        shuffle: bool = True,
        n_jobs: int | None = None,
        random_state: Any = None,
        learning_rate: str = "optimal",
        eta0: float = 0.01,
        power_t: float = 0.5,
        early_stopping: bool = False,
        validation_fraction: float = 0.1,
        n_iter_no_change: int = 5,
        class_weight: Any = None,
        warm_start: bool = False,
        batch_size: int | None = 1,
        standardize: bool = False,
    ) -> None:
        self.loss = loss
        self.penalty = penalty
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.fit_intercept = fit_intercept
        self.max_iter = max_iter
        self.tol = tol
        self.shuffle = shuffle
        self.n_jobs = n_jobs
        self.random_state = random_state
        self.learning_rate = learning_rate
        self.eta0 = eta0
        self.power_t = power_t
        self.early_stopping = early_stopping
        self.validation_fraction = validation_fraction
        self.n_iter_no_change = n_iter_no_change
        self.class_weight = class_weight
        self.warm_start = warm_start
        self.batch_size = batch_size
        self.standardize = standardize

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Run one epoch on these rows. The first call needs `classes`: every possible label."""
        is_first = not hasattr(self, "classes_")
        if is_first and classes is None:
            raise ValueError("classes must be passed on the first call to partial_fit.")
        known = np.unique(classes) if is_first else self.classes_
        if classes is not None and not np.array_equal(np.unique(classes), known):
            raise ValueError(f"classes differs from that of the first call, {known.tolist()}.")
        data = self._training_data(X, y, sample_weight, reset=is_first)
        codes, present = {label: code for code, label in enumerate(known.tolist())}, data.classes
        try:
            recoded = np.array([codes[label] for label in np.asarray(present).tolist()])
        except KeyError as error:
            raise ValueError(f"y holds the label {error}, which is not in classes.") from None
        targets = frozen(recoded[data.codes, None])
        return self._continue(replace(data, targets=targets, classes=known))

    @available_if(_has_log_loss)
    def predict_proba(self, X: Any) -> Floats:
        """Return each row's probability of each class."""
        return self._outputs(X, ONE_AGAINST_REST)

    @available_if(_has_log_loss)
    def predict_log_proba(self, X: Any) -> Floats:
        """Return the logarithm of `predict_proba`."""
        with np.errstate(divide="ignore"):
            return np.log(self.predict_proba(X))
