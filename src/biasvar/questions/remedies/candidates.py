"""The models that are tried as remedies. Each takes the same X as the model that it came from."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, PolynomialFeatures, StandardScaler
from sklearn.utils import get_tags

import biasvar
from biasvar.engine.copies import variants
from biasvar.engine.dataset import numeric_matrix
from biasvar.estimators.simplicity import is_boosted
from biasvar.kernels.arrays import Ints
from biasvar.questions.front import joined, split_front
from biasvar.questions.pipelines import last_step
from biasvar.questions.references.fits import tree_sizes
from biasvar.questions.remedies.settings import TREATS, changes, estimator_parts
from biasvar.questions.trial import Trial

# A cure for variance can gain no more than the variance, so below these shares none is tried.
_LEAST_VARIANCE, _LEAST_VARIANCE_TO_BAG = 0.05, 0.1
_BAGS = 20
_MOST_COLUMNS, _MOST_CUBIC_COLUMNS = 500, 120
_MOST_CELLS = 2**27
_UNEVEN_SCALES = 3.0

# Gives the last step's penalty, by name, for a fit on these rows.
Penalty = Callable[[Ints], dict[str, float]]


class Candidate(NamedTuple):
    remedy: str
    treats: str
    change: str
    model: Any  # What follows the front, or the whole model if `keeps_front` is unset.
    keeps_front: bool = True
    # If set, `model` has the penalty for all rows, which must not be scored on any of them.
    penalty: Penalty | None = None

    def settings_for(self, train: Ints) -> dict[str, float]:
        """Return the parameters of `model` that have to come from a split's training rows."""
        found = self.penalty(train) if self.penalty else {}
        return {f"{self.model.steps[-1][0]}__{name}": value for name, value in found.items()}

    def with_settings(self, settings: dict[str, float]) -> Any:
        return variants(self.model, [settings])[0] if settings else self.model


def to_dense(X: Any) -> Any:
    return X.toarray() if sparse.issparse(X) else X


def _rounded(value: float, digits: int) -> float:
    return float(f"{value:.{digits}g}")


def _is_linear(model: Any) -> bool:
    module = type(model).__module__
    own = ("ridge", "lasso", "logistic", "sgd")
    return module.startswith(("sklearn.linear_model", *(f"biasvar.estimators.{m}" for m in own)))


class Candidates:
    """Lists what is worth trying. `features` are some rows as the model's front gives them."""

    def __init__(self, model: Any, trial: Trial, features: Any, n_train: int) -> None:
        self.model, self.trial, self.n_train = model, trial, n_train
        self.steps = split_front(model)[1]
        self.rest, self.last = joined(self.steps), self.steps[-1][1]
        self.classify = trial.data.classes is not None
        self.matrix: Any = None if get_tags(model).input_tags.pairwise else numeric_matrix(features)
        self.opening: list[Any] = []
        if self.matrix is not None and sparse.issparse(self.matrix):
            is_small = self._can_hold(self.matrix.shape[1], 2 * _MOST_COLUMNS)
            self.matrix = self.matrix.toarray() if is_small else None
            self.opening = [FunctionTransformer(to_dense, accept_sparse=True)]

    def _can_hold(self, n_columns: int, most: int) -> bool:
        return n_columns <= most and n_columns * self.trial.data.n_rows <= _MOST_CELLS

    def _named(self, stem: str) -> Any:
        return getattr(biasvar, stem + ("Classifier" if self.classify else "Regressor"))

    def _chain(self, *steps: Any) -> Any:
        every = [*self.opening, *steps]
        return every[0] if len(every) == 1 else make_pipeline(*every)

    def _penalised(
        self, remedy: str, treats: str, linear: Any, penalty: Penalty, before: list[Any]
    ) -> Candidate:
        """Return a linear model on standardised columns. The model's own class weights are kept."""
        linear.set_params(**penalty(np.flatnonzero(self.trial.data.row_weights)))
        if self.classify:
            linear.set_params(class_weight=getattr(self.last, "class_weight", None))
        change, model = (
            " ".join(repr(linear).split()),
            self._chain(*before, StandardScaler(), linear),
        )
        return Candidate(remedy, treats, change, model, penalty=penalty)

    def _mean_weight(self, rows: Ints) -> float:
        weights = self.trial.data.weights
        return 1.0 if weights is None else float(weights[rows].mean())

    def _l2(self, strength: float, rows: Ints) -> dict[str, float]:
        """`strength` is the penalty for each row."""
        total = strength * self.n_train * self._mean_weight(rows)
        return {"C": _rounded(5 / total, 1)} if self.classify else {"alpha": _rounded(total, 1)}

    def _l1(self, strength: float, rows: Ints) -> dict[str, float]:
        """`strength` is in units of the correlation that a useless column has by chance."""
        if self.classify:
            total = strength * 0.4 * math.sqrt(self.n_train) * self._mean_weight(rows)
            return {"C": _rounded(1 / total, 2)}
        spread = self.trial.data.targets[rows].std(axis=0).mean()
        return {"alpha": _rounded(strength * spread / math.sqrt(self.n_train), 2)}

    def _with_l2(self, remedy: str, treats: str, strength: float, before: list[Any]) -> Candidate:
        linear = biasvar.LogisticRegression() if self.classify else biasvar.Ridge()
        return self._penalised(remedy, treats, linear, partial(self._l2, strength), before)

    def _with_l1(self, strength: float, before: list[Any]) -> Candidate:
        linear = biasvar.LogisticRegression(l1_ratio=1.0) if self.classify else biasvar.Lasso()
        penalty = partial(self._l1, strength)
        return self._penalised("an L1 penalty", "variance", linear, penalty, before)

    def _settings(self) -> Iterator[Candidate]:
        for remedy, parameter, value in changes(self.rest, self.n_train):
            model = clone(self.rest).set_params(**{parameter: value})
            change = f"{parameter.rpartition('__')[2]}={value:g}"
            yield Candidate(remedy, TREATS[remedy], change, model)

    def _penalties(self) -> Iterator[Candidate]:
        before = [step for _, step in self.steps if type(step) is PolynomialFeatures]
        for strength in (0.01, 0.1, 1.0):
            yield self._with_l2("a stronger penalty", "variance", strength, before)
        for strength in (0.3, 0.7, 1.5):
            yield self._with_l1(strength, before)

    def _polynomials(self) -> Iterator[Candidate]:
        for degree, most in ((2, _MOST_COLUMNS), (3, _MOST_CUBIC_COLUMNS)):
            width = math.comb(self.matrix.shape[1] + degree, degree)
            if not self._can_hold(width, most):
                return
            expansion = PolynomialFeatures(degree, include_bias=False)
            # Many products are nearly dependent, so a weaker penalty would need a slow solver.
            is_costly = self.classify or width > _MOST_CUBIC_COLUMNS
            for strength in (1e-3, 3e-2) if is_costly else (1e-5, 1e-3, 1e-1):
                found = self._with_l2("polynomial features", "bias", strength, [expansion])
                yield found._replace(change=f"degree {degree}, {found.change}")

    def _boosting(self) -> Iterator[Candidate]:
        sizes = tree_sizes(self.n_train)
        for rounds in (30, 100):
            model = self._named("HistGradientBoosting")(max_iter=rounds, **sizes)
            change = f"{rounds} trees of {sizes['max_leaf_nodes']} leaves"
            yield Candidate("boosting", "bias", change, self._chain(model))

    def _has_uneven_scales(self) -> bool:
        is_scaled = any(type(step) is StandardScaler for _, step in self.steps)
        if is_scaled or any(hasattr(part, "max_depth") for _, part in estimator_parts(self.last)):
            return False
        spreads = np.nan_to_num(self.matrix.std(axis=0))
        sizes = spreads[spreads > 0]
        if hasattr(self.last, "max_iter"):  # Descent also needs columns near 0, of size near 1.
            sizes = np.append(
                sizes, [1.0, np.abs(np.nan_to_num(self.matrix.mean(axis=0))).max() + 1]
            )
        return len(sizes) > 0 and bool(sizes.max() > _UNEVEN_SCALES * sizes.min())

    def _longer_training(self, fit: Callable[[Any], Any]) -> Iterator[Candidate]:
        limit = getattr(self.last, "max_iter", None)
        if not isinstance(limit, int) or limit < 1 or hasattr(self.last, "max_depth"):
            return
        fitted = last_step(fit(self.model))
        if np.any(np.array(getattr(fitted, "n_iter_", 0), float) >= limit):
            longer = clone(self.last).set_params(max_iter=10 * limit)
            model = joined([*self.steps[:-1], (self.steps[-1][0], longer)])
            yield Candidate("longer training", "bias", f"max_iter={10 * limit}", model)

    def _on_numbers(self, variance_share: float) -> Iterator[Candidate]:
        is_single = self.trial.data.targets.shape[1] == 1
        is_ensemble = hasattr(self.last, "n_estimators") or is_boosted(self.last.get_params())
        if _is_linear(self.last):
            if variance_share >= _LEAST_VARIANCE:
                yield from self._penalties()
            if not any(type(step) is PolynomialFeatures for _, step in self.steps):
                yield from self._polynomials()
        elif is_single and not is_ensemble and variance_share >= _LEAST_VARIANCE_TO_BAG:
            bagged = self._named("Bagging")(self.rest, _BAGS)
            yield Candidate("bagging", "variance", f"{_BAGS} copies", bagged)
        if is_single:
            yield from self._boosting()
        if self._has_uneven_scales():
            *before, last = (step for _, step in self.steps)
            yield Candidate(
                "scaling", "bias", "StandardScaler()", self._chain(*before, StandardScaler(), last)
            )

    def worth_trying(
        self, variance_share: float, augmenter: Any, fit: Callable[[Any], Any]
    ) -> list[Candidate]:
        """`fit(model)` returns a fitted copy, which shows whether descent ran out of steps."""
        found = [*self._settings(), *self._longer_training(fit)]
        if self.matrix is not None:
            found += self._on_numbers(variance_share)
        found = [c for c in found if c.treats == "bias" or variance_share >= _LEAST_VARIANCE]
        if augmenter is not None:
            change = getattr(augmenter, "__name__", type(augmenter).__name__)
            model = biasvar.Augmented(self.model, augmenter)
            found.append(Candidate("augmentation", "variance", change, model, keeps_front=False))
        return found
