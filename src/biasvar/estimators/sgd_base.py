"""Fitting by gradient descent: all that the SGD regressor and classifier share."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from biasvar.engine.copies import seed_of_clones
from biasvar.engine.dataset import Dataset
from biasvar.engine.descent_learner import DescentLearner, warn_unless_settled
from biasvar.engine.descents import Trainer
from biasvar.engine.learner import Learner, Scaling
from biasvar.estimators.linear import LinearModel
from biasvar.estimators.sgd_settings import (
    attempts,
    checked_settings,
    divergence_message,
    for_one_batch,
    overshrunk_message,
)
from biasvar.inputs import as_seed, check_finite
from biasvar.kernels.arrays import Floats, frozen
from biasvar.kernels.descent.epoch import STEPS, start_from
from biasvar.kernels.descent.training import (
    BOUNCING,
    DIVERGED,
    OVERSHRUNK,
    SETTLED,
    Descents,
    Records,
    Resamples,
)
from biasvar.kernels.threads import thread_limit

# The last epochs of a converged descent gain less than this share of its first and last losses.
_FLAT_SHARE = 2e-3
# A loss that stalls at this many times that of zero weights is bouncing, not converging.
_FAR_ABOVE = 2.0


class _Progress(NamedTuple):
    """What `partial_fit` continues from."""

    states: Floats
    zero_losses: Floats
    centres: Floats
    factors: Floats
    weights: Floats  # As published, so that a user's changes to them can be seen.


def _with_stored_zeros(X: Any, columns: np.ndarray) -> Any:
    """Store every entry of these columns of a CSR matrix, so that they can be centred."""
    X, n_rows = X.tocoo(), X.shape[0]
    rows = np.concatenate([X.row, np.arange(n_rows).repeat(len(columns))])
    places = rows, np.concatenate([X.col, np.tile(columns, n_rows)])
    return sparse.csr_array((np.pad(X.data, (0, len(rows) - X.nnz)), places), shape=X.shape)


def _mean_curve(curves: Floats, epochs: np.ndarray) -> list[float]:
    """Average the outputs' curves. One that stopped earlier keeps its last value."""
    if len(curves) == 1:
        return list(curves[0, : epochs[0]].tolist())
    epochs = epochs.clip(max=curves.shape[1])
    held = np.minimum(np.arange(epochs.max()), epochs[:, None] - 1)
    return list((curves[np.arange(len(curves))[:, None], held].sum(axis=0) / len(curves)).tolist())


class BaseSGD(LinearModel):
    """The parameters are described in `SGDRegressor`."""

    _shared_parameters = ("max_iter",)

    max_iter: int
    tol: float | None
    n_iter_no_change: int
    early_stopping: bool
    warm_start: bool
    random_state: Any

    @classmethod
    def _learner(
        cls, models: Sequence[Self], data: Dataset, scaling: Scaling | None
    ) -> Learner | None:
        model, max_iters = models[0], [each.max_iter for each in models]
        if data.targets.shape[1] != 1:
            return None
        try:
            settings = checked_settings(model, data, max_iters, scaling)
            check_finite("X", data.matrix)
            seed = seed_of_clones(model.random_state)
        except ValueError:
            return None
        return DescentLearner(Trainer(data, settings), np.array(max_iters), seed)

    def fit(
        self,
        X: Any,
        y: Any,
        coef_init: Any = None,
        intercept_init: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Descend from zero weights, or from `coef_init` and `intercept_init`.

        `sample_weight` multiplies each row's loss, and so its step. Rows of weight 0 are dropped.
        Raises ValueError if descent diverges.
        """
        if self.warm_start and hasattr(self, "coef_"):
            coef_init = self.coef_ if coef_init is None else coef_init
            intercept_init = self.intercept_ if intercept_init is None else intercept_init
        data = self._training_data(X, y, sample_weight, reset=True)
        settings, seed = checked_settings(self, data, [self.max_iter]), as_seed(self.random_state)
        for attempt in attempts(self, settings, data):
            trainer = Trainer(data, attempt)
            resamples = trainer.whole(seed)
            descents = trainer.descents(resamples)
            if coef_init is not None or intercept_init is not None:
                self._start_from(coef_init, intercept_init, resamples, descents)
            records = self._run(trainer, resamples, descents)
            if DIVERGED not in records.statuses:
                break
        self._publish(trainer, resamples, descents, records)
        self.loss_curve_ = _mean_curve(records.losses, records.epochs)
        self.validation_scores_ = (
            _mean_curve(records.scores, records.epochs) if self.early_stopping else None
        )
        self.converged_ = self._has_converged(records, descents.zero_losses.mean())
        warn_unless_settled(records.statuses, settings.stopping)
        return self

    def _continue(self, data: Dataset) -> Self:
        """Run one more epoch, on these rows."""
        if self.early_stopping:
            raise ValueError("early_stopping needs all the rows at once: use fit, or turn it off.")
        settings = for_one_batch(checked_settings(self, data, [1]))
        last: _Progress | None = getattr(self, "_progress", None)
        if last and sparse.issparse(data.matrix) and last.centres.any():
            data = data.with_features(_with_stored_zeros(data.matrix, np.flatnonzero(last.centres)))
        trainer = Trainer(data, settings._replace(scaling=None) if last else settings)
        resamples = trainer.whole(as_seed(self.random_state))
        descents = trainer.descents(resamples)
        if last:
            resamples = resamples._replace(
                centres=frozen(last.centres), factors=frozen(last.factors)
            )
            descents.zero_losses[:] = last.zero_losses
            is_same_rule = last.states.shape == descents.states.shape
            if is_same_rule and np.array_equal(last.weights, self._weights()):
                descents.states[:] = last.states
            else:
                self._start_from(self.coef_, self.intercept_, resamples, descents)
                descents.states[:, STEPS] = last.states[:, STEPS]
        records = self._run(trainer, resamples, descents)
        self._publish(trainer, resamples, descents, records)
        if not last:
            self.loss_curve_, self.validation_scores_ = [], None
        self.loss_curve_.append(float(records.losses.mean()))
        self.converged_ = False
        if BOUNCING in records.statuses:
            warn_unless_settled(records.statuses, settings.stopping)
        return self

    def _training_data(self, X: Any, y: Any, sample_weight: Any, *, reset: bool) -> Dataset:
        # Descent fails at a value that is not finite, which saves a pass if it reads every row.
        skips_rows = sample_weight is not None or self.early_stopping
        return self._dataset(X, y, sample_weight, reset=reset, finite=bool(skips_rows))

    def _run(self, trainer: Trainer, resamples: Resamples, descents: Descents) -> Records:
        with thread_limit(getattr(self, "n_jobs", None)):
            return trainer.run(resamples, descents, with_curves=True)

    def _start_from(
        self, coef: Any, intercept: Any, resamples: Resamples, descents: Descents
    ) -> None:
        shape = (len(descents.states), self.n_features_in_)
        coef = np.zeros(shape) if coef is None else np.atleast_2d(frozen(coef))
        intercept = np.zeros(shape[0]) if intercept is None else frozen(intercept)
        for name, values, wanted in (("coef", coef, shape), ("intercept", intercept, shape[:1])):
            if values.shape != wanted:
                raise ValueError(
                    f"{name}_init, or the {name}_ of a warm start, has shape {values.shape}, but "
                    f"these data need {wanted}."
                )
            check_finite(f"{name}_init", values)
        if resamples.factors.size:
            intercept = intercept + (coef * resamples.centres).sum(axis=1)
            coef = coef / resamples.factors
        for state, own_coef, own_intercept in zip(descents.states, coef, intercept, strict=True):
            start_from(state, own_coef, own_intercept)

    def _publish(
        self, trainer: Trainer, resamples: Resamples, descents: Descents, records: Records
    ) -> None:
        """Set the fitted attributes, or raise if descent failed."""
        data = trainer.data
        if records.statuses.max() >= DIVERGED:
            check_finite("X", data.matrix)
            if OVERSHRUNK in records.statuses:
                raise ValueError(overshrunk_message(self, trainer.settings))
            raise ValueError(divergence_message(self, trainer.settings, data))
        weights = records.weights[:, 0]
        self.coef_, self.intercept_ = weights[:, :-1].copy(), weights[:, -1].copy()
        if data.classes is None:
            self.coef_ = self.coef_[0]
        else:
            self.classes_ = data.classes
        self.n_iter_ = int(records.epochs.max())
        self.t_ = float(descents.states[:, STEPS].max() + 1.0)
        self._progress = _Progress(
            descents.states, descents.zero_losses, resamples.centres, resamples.factors, weights
        )

    def _has_converged(self, records: Records, zero_loss: float) -> bool:
        curve, patience = self.loss_curve_, self.n_iter_no_change
        if curve[-1] > _FAR_ABOVE * zero_loss or BOUNCING in records.statuses:
            return False
        if self.tol is not None and not (records.statuses == SETTLED).all():
            return False
        if self.tol is not None and self.early_stopping:
            return True
        # `tol` is in the loss's own units, so a small loss can meet it while still falling fast.
        slack = _FLAT_SHARE * (curve[-1] + zero_loss)
        return len(curve) > patience and bool(min(curve[:-patience]) - min(curve) <= slack)

    def _weights(self) -> Floats:
        return np.column_stack([np.atleast_2d(self.coef_), self.intercept_])
