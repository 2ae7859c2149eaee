"""scikit-learn's validation functions, with the same signatures, splits and numbers.

A call that has no faster route is handed to scikit-learn itself, as is one that fails.
"""

import functools
import inspect
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from sklearn import model_selection
from sklearn.utils import check_random_state

from biasvar.engine.copies import variants
from biasvar.engine.learner import Response
from biasvar.engine.plans import Plan, batched, nested_subsets
from biasvar.engine.sklearn_calls import FastCall, fast_call, leave_errors_to_sklearn, reusable_cv
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Floats, Ints
from biasvar.kernels.rows import flat_rows

_RESPONSES: dict[str, Response] = {"predict": "predict", "predict_proba": "proba"}


class _Options(dict[str, Any]):
    """A drop-in's keywords, and the fast call that has been made of them, if any."""

    fast: FastCall | None = None


def _drop_in(shortcut: Callable[..., Any]) -> Callable[..., Any]:
    """Give a shortcut the signature of its scikit-learn namesake, which runs if it returns None."""
    original = getattr(model_selection, shortcut.__name__)

    @functools.wraps(shortcut)
    def call(estimator: Any, X: Any, y: Any = None, **keywords: Any) -> Any:
        options = _Options(keywords, cv=reusable_cv(keywords.get("cv")))
        if not options.get("verbose") and options.keys() <= known:
            with leave_errors_to_sklearn:
                if (answer := shortcut(estimator, X, y, options)) is not None:
                    return answer
        if options.fast:
            options["cv"] = options.fast.unspent(options["cv"])
        return original(estimator, X, y, **options)

    call.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
    known = set(inspect.signature(original).parameters)
    return call


def _fast(models: list[Any], X: Any, y: Any, options: _Options) -> FastCall | None:
    shared = {name: options.get(name) for name in ("groups", "cv", "scoring", "params", "n_jobs")}
    options.fast = fast_call(models, X, y, **shared)
    return options.fast


def _has_one_scorer(options: _Options) -> bool:
    return isinstance(options.get("scoring"), str | None)


@_drop_in
def cross_val_score(estimator: Any, X: Any, y: Any, options: _Options) -> Floats | None:
    """Return each split's score, as `sklearn.model_selection.cross_val_score` does."""
    call = _fast([estimator], X, y, options) if _has_one_scorer(options) else None
    scores = call.scores() if call else None
    return None if scores is None else scores[0, 0, 0]


@_drop_in
def cross_validate(estimator: Any, X: Any, y: Any, options: _Options) -> dict[str, Any] | None:
    """Return scores and timings, as `sklearn.model_selection.cross_validate` does.

    Fast routes fit and score all splits together: `fit_time` is an equal share of that, and
    `score_time` is 0.
    """
    start = time.perf_counter()
    call = None if options.get("return_estimator") else _fast([estimator], X, y, options)
    scores = call.scores(with_train=bool(options.get("return_train_score"))) if call else None
    if call is None or scores is None:
        return None
    count = call.plan.n_splits
    share = (time.perf_counter() - start) / count
    result: dict[str, Any] = {"fit_time": np.full(count, share), "score_time": np.zeros(count)}
    if options.get("return_indices"):
        result["indices"] = dict(
            zip(("train", "test"), zip(*call.plan.pairs(), strict=True), strict=True)
        )
    for place, name in enumerate(call.scorings):
        for side, values in zip(("test", "train"), scores, strict=False):
            result[f"{side}_{name}"] = values[place, 0]
    return result


def _is_partition(plan: Plan, n_rows: int) -> bool:
    """Return whether the plan tests every row once."""
    if (first := next(iter(plan.batches()))).is_partition:
        return len(first) == plan.n_splits
    tested = np.concatenate([flat_rows(splits.test) for splits in plan.batches()])
    return len(tested) == n_rows and bool(np.bincount(tested, minlength=n_rows).all())


@_drop_in
def cross_val_predict(estimator: Any, X: Any, y: Any, options: _Options) -> np.ndarray | None:
    """Return out-of-fold predictions, as `sklearn.model_selection.cross_val_predict` does."""
    method = options.get("method", "predict")
    call = _fast([estimator], X, y, options) if hasattr(estimator, method) else None
    if call is None:
        return None
    data = call.resampler.data
    is_binary = data.n_classes == 2
    response = "score" if is_binary and method == "decision_function" else _RESPONSES.get(method)
    # Models differ in the shape that they predict for a one-column y.
    if response is None or np.ndim(y) != data.y.ndim or not _is_partition(call.plan, data.n_rows):
        return None
    values = call.resampler.out_of_fold(call.plan, [response])[response][0]
    if response == "predict" and data.classes is not None:
        return data.classes[values[:, 0].astype(np.int64)]
    return values if response == "proba" or data.y.ndim == 2 else values[:, 0]


def _absolute_sizes(train_sizes: Any, most: int) -> Ints | None:
    """Return the training sizes as counts, or None where scikit-learn would warn or refuse."""
    sizes = np.asarray(train_sizes)
    limit = 1 if sizes.dtype.kind == "f" else most
    if sizes.ndim != 1 or not (sizes.min() > 0 and sizes.max() <= limit):
        return None
    counts = np.unique((sizes * most).astype(int).clip(1) if sizes.dtype.kind == "f" else sizes)
    return counts if len(counts) == len(sizes) else None


@_drop_in
def learning_curve(estimator: Any, X: Any, y: Any, options: _Options) -> tuple[Any, ...] | None:
    """Return sizes and their scores, as `sklearn.model_selection.learning_curve` does."""
    needs_fits = options.get("exploit_incremental_learning") or options.get("return_times")
    call = (
        _fast([estimator], X, y, options) if _has_one_scorer(options) and not needs_fits else None
    )
    if call is None:
        return None
    folds, n_rows = call.plan, call.resampler.data.n_rows
    most = int(next(iter(folds.batches())).train_sizes[0])
    sizes = _absolute_sizes(options.get("train_sizes", np.linspace(0.1, 1.0, 5)), most)
    if sizes is None:
        return None

    def shuffled() -> Iterator[Splits]:
        random = check_random_state(options.get("random_state"))
        return batched(((random.permutation(train), test) for train, test in folds.pairs()), n_rows)

    ordered = Plan("listed", folds.n_splits, shuffled) if options.get("shuffle") else folds
    plan = nested_subsets(ordered, sizes)
    scores = call._replace(plan=plan).scores(with_train=True)
    if scores is None:
        return None
    test, train = scores.reshape(2, -1, len(sizes)).swapaxes(1, 2)
    return sizes, train, test


@_drop_in
def validation_curve(estimator: Any, X: Any, y: Any, options: _Options) -> tuple[Any, ...] | None:
    """Return scores along a parameter, as `sklearn.model_selection.validation_curve` does."""
    if not (_has_one_scorer(options) and {"param_name", "param_range"} <= options.keys()):
        return None
    name, values = options["param_name"], options["param_range"]
    models = variants(estimator, [{name: value} for value in values])
    call = _fast(models, X, y, options) if models else None
    scores = call.scores(with_train=True) if call else None
    return None if scores is None else (scores[1, 0], scores[0, 0])
