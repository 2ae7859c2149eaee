"""A linear model's intercept and coefficients as the statistic."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from sklearn.utils.parallel import Parallel, delayed

from biasvar._lazy import cached_property
from biasvar.engine.dataset import Dataset, make_dataset
from biasvar.engine.moments_route import MomentsLearner, standard_scales
from biasvar.engine.refit import fit_rows
from biasvar.engine.routes import find_families
from biasvar.engine.split_moments import moments_of_sets
from biasvar.inputs import count_rows
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.rows import RowSets, rows_of, select_sets
from biasvar.kernels.threads import single_blas_thread
from biasvar.metrics.resampled import batches
from biasvar.questions.pipelines import column_names, last_step
from biasvar.questions.statistics.base import Statistic, check_count

# The moments route compares every set in a call with every other.
_MAX_SETS = 256


def _fit_terms(model: Any, data: Dataset, rows: Ints, seed: int) -> tuple[list[str], Floats]:
    """Return the terms' names, and their values as outputs × terms."""
    fitted = fit_rows(model, data, rows, seed)
    last = last_step(fitted)
    if not hasattr(last, "coef_"):
        raise ValueError(
            f"{type(last).__name__} has no coef_. To resample something else about a model, pass "
            "a function that fits it and returns that."
        )
    coef = np.atleast_2d(last.coef_)
    names = column_names(fitted, coef.shape[1])
    if not (hasattr(last, "intercept_") and getattr(last, "fit_intercept", True)):
        return names, coef
    return ["(intercept)", *names], np.column_stack([np.ravel(last.intercept_), coef])


class Coefficients(Statistic):
    """The components are each output's intercept, if it is fitted, and then its coefficients."""

    def __init__(
        self,
        model: Any,
        arrays: Sequence[Any],
        groups: Any,
        sample_weight: Any,
        n_jobs: int | None,
        seed: int,
    ) -> None:
        check_count("A model", arrays, "X", "y")
        name = f"coefficients of {type(last_step(model)).__name__}"
        super().__init__(name, count_rows(arrays[0]), groups)
        self.model, self.n_jobs, self.seed = model, n_jobs, seed
        self.data = make_dataset(
            *arrays, classify=is_classifier(model), sample_weight=sample_weight, groups=groups
        )
        self._terms, self._whole = _fit_terms(model, self.data, np.arange(self.n_rows), seed)
        outputs: Any = range(len(self._whole))
        if self.data.classes is not None and len(self.data.classes) == len(outputs):
            outputs = self.data.classes
        self.names = self._terms
        if len(outputs) > 1:
            self.names = [f"{output}: {term}" for output in outputs for term in self._terms]

    @cached_property
    def estimate(self) -> Floats:
        return self._whole.astype(np.float64).reshape(-1)

    @cached_property
    def _learner(self) -> MomentsLearner | None:
        learner = find_families([self.model], self.data)[0].learner
        return learner if isinstance(learner, MomentsLearner) else None

    @single_blas_thread
    @np.errstate(all="ignore")
    def _from_moments(self, learner: MomentsLearner, sets: RowSets) -> Floats:
        """Return sets × outputs × terms, with NaN where the model must be refitted."""
        moments = moments_of_sets(learner.data, sets)
        fits = learner.fit_moments(moments)
        coefs, intercepts = fits.coefs[:, 0], fits.levels[:, 0]
        if not learner.scaling.centre:
            intercepts = intercepts - (coefs * fits.centres[:, None]).sum(axis=2)
        if learner.scaling.scale:  # The model's own coefficients are for the scaled columns.
            coefs = coefs * standard_scales(moments, learner.n_columns)[:, None]
        if learner.fit_intercept:
            coefs = np.concatenate([intercepts[..., None], coefs], axis=2)
        return np.where(fits.solved[..., None], coefs, np.nan)

    def _can_fit(self, rows: Ints) -> bool:
        """Without one of the classes, the coefficients would mean something else."""
        weights, classes = self.data.row_weights[rows], self.data.classes
        if classes is None:
            return bool(weights.any())
        return bool(np.bincount(self.data.codes[rows], weights, len(classes)).all())

    def on_sets(self, sets: RowSets) -> Floats:
        values = np.full((len(sets.starts), *self._whole.shape), np.nan)
        if learner := self._learner:
            for batch in batches(len(values), learner.n_columns**2, _MAX_SETS):
                part = slice(batch.start, batch.stop)
                values[part] = self._from_moments(learner, select_sets(sets, part))
        pending = np.flatnonzero(np.isnan(values).any(axis=(1, 2))).tolist()
        unsolved = [index for index in pending if self._can_fit(rows_of(sets, index))]
        fit = delayed(_fit_terms)
        calls = (fit(self.model, self.data, rows_of(sets, index), self.seed) for index in unsolved)
        fits = Parallel(n_jobs=self.n_jobs)(calls) if unsolved else []
        for index, (terms, found) in zip(unsolved, fits, strict=True):
            if terms != self._terms:  # An encoder in front may meet fewer categories.
                by_name, missing = (
                    dict(zip(terms, found.T, strict=True)),
                    np.full(len(found), np.nan),
                )
                found = np.column_stack([by_name.get(term, missing) for term in self._terms])
            values[index] = found
        return values.reshape(len(values), -1)
