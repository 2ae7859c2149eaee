"""Data sets that share no rows, stacked so that a learner can take them as splits of one table."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from biasvar.engine.copies import seeded_clone, unset_seeds
from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Answers, Learner, Response, Scaling
from biasvar.engine.moments_route import LinearFits, predict_fits
from biasvar.engine.python_threads import in_threads
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Floats, Ints, frozen
from biasvar.kernels.scaler import scaler_divisors
from biasvar.kernels.threads import available_threads, single_blas_thread

# Below this many columns, one batch of moments beats a fit for each set, however short the sets.
_FEW_COLUMNS = {"LinearRegression": 0, "Ridge": 200, "Lasso": 200, "ElasticNet": 200}
_MANY_COLUMNS = 300
# A smaller fit spends most of its time in Python, where threads only wait for each other.
_THREADED_CELLS = 2**16


def _is_own(model: Any) -> bool:
    return type(model).__module__.startswith("biasvar.")


def _parts(data: Dataset) -> dict[str, Any]:
    return {field.name: getattr(data, field.name) for field in fields(Dataset)}


@dataclass(frozen=True, eq=False)
class Stack(Dataset):
    """A table on which every split trains on about `set_size` rows of its own."""

    set_size: int = 0
    # Each row's original, if the sets are copies from one table, each behind its own scaler.
    sources: Ints | None = None

    @classmethod
    def of(cls, data: Dataset, set_size: int, sources: Ints | None = None) -> "Stack":
        return cls(**_parts(data), set_size=set_size, sources=sources)

    def __reduce__(self) -> tuple[Any, ...]:
        return Stack.of, (Dataset(**_parts(self)), self.set_size, self.sources)

    @property
    def is_rescaled(self) -> bool:
        """If so, how one set's columns depend on each other says nothing of the next one's."""
        return self.sources is not None

    def distinct(self, rows: Ints) -> tuple[Ints, Floats | None]:
        """Return a set's rows and weights, with the repeats of a bootstrap merged into weights."""
        if self.sources is not None:
            _, firsts, places = np.unique(
                self.sources[rows], return_index=True, return_inverse=True
            )
            if len(firsts) < len(rows):
                return rows[firsts], frozen(np.bincount(places, self.row_weights[rows]))
        return rows, None if self.weights is None else self.weights[rows]


class SeparateFits(Learner):
    """Fits a linear regressor on each set alone, and then predicts for all the sets at once.

    Wide sets make a tall stack, whose moments or columns would cost far more than the fits.
    """

    def __init__(self, models: Sequence[Any], data: Stack, scaling: Scaling | None) -> None:
        self.models, self.data, self.scaling = models, data, scaling
        self._seed_names = unset_seeds(models[0])

    def _scale(self, X: Floats, weights: Floats) -> tuple[Floats, Floats | float]:
        """Apply any scaler in place, and return its centre and divisors."""
        total, mean = weights.sum(), np.zeros(X.shape[1])
        if self.scaling is None:
            return mean, 1.0
        mean = weights @ X / total
        centred = np.subtract(X, mean, out=X if self.scaling.centre else None)
        variance = np.einsum("i,ij,ij->j", weights, centred, centred) / total
        divisors = scaler_divisors(total, mean, variance) if self.scaling.scale else 1.0
        X /= divisors
        return mean * self.scaling.centre, divisors

    @single_blas_thread
    @np.errstate(all="ignore")
    def predict(self, splits: Splits, responses: Sequence[Response], seeds: Ints) -> Answers:
        data, (k, p) = self.data, (self.data.targets.shape[1], self.data.matrix.shape[1])
        shape = len(splits), len(self.models)
        fits = LinearFits(
            np.zeros((len(splits), p)),
            np.zeros((*shape, k, p)),
            np.zeros((*shape, k)),
            np.zeros(shape, bool),
        )

        @np.errstate(all="ignore")
        def fit_set(index: int, seed: int) -> None:
            rows, weights = data.distinct(splits.train_rows(index))
            X = data.matrix[rows]
            centre, divisors = self._scale(X, np.ones(len(X)) if weights is None else weights)
            for place, model in enumerate(self.models):
                try:
                    fitted = seeded_clone(model, seed, self._seed_names)
                    fitted.fit(X if len(self.models) == 1 else X.copy(), data.y[rows], weights)
                except ValueError:  # The refit will raise it.
                    continue
                fits.centres[index], fits.coefs[index, place] = centre, fitted.coef_ / divisors
                fits.levels[index, place], fits.solved[index, place] = fitted.intercept_, True

        # scikit-learn's checks swap the warning filters, which is not safe in threads.
        is_threaded = data.set_size * p > _THREADED_CELLS and _is_own(self.models[0])
        threads = available_threads() if is_threaded else 1
        in_threads(threads, fit_set, range(len(splits)), seeds.tolist())
        return Answers({"predict": predict_fits(data, splits, fits)}, fits.solved.T)


def _are_wide(models: Sequence[Any], data: Stack) -> bool:
    name, n, p = type(models[0]).__name__, data.set_size, data.matrix.shape[1]
    if name not in _FEW_COLUMNS:
        return False
    # On nearly square sets, `fit` has quicker ways than moments for all but ridge.
    is_lone = len(models) == 1 and _is_own(models[0]) and isinstance(data.matrix, np.ndarray)
    return p >= max(_FEW_COLUMNS[name], n) or (
        is_lone and name != "Ridge" and p >= max(_MANY_COLUMNS, n / 3)
    )


def stack_aware(
    usual: Callable[..., Learner | None],
    models: Sequence[Any],
    data: Dataset,
    scaling: Scaling | None,
) -> Learner | None:
    """Return `usual(models, data, scaling)`, unless these are linear models on wide sets."""
    model, X = models[0], data.matrix
    if not (isinstance(data, Stack) and _are_wide(models, data)):
        return usual(models, data, scaling)
    # scikit-learn's own models predict in float32 when given it.
    is_exact = X.dtype == np.float64 or _is_own(model)
    return SeparateFits(models, data, scaling) if is_exact and isinstance(X, np.ndarray) else None
