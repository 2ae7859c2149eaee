"""The `refit` route: clone and fit through joblib. Every other route must equal it."""

import copy
import inspect
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from biasvar.engine.dataset import Dataset, take_rows
from biasvar.engine.learner import Answers, Predictions, Response, response_width
from biasvar.engine.splits import Splits
from biasvar.inputs import is_dask_array
from biasvar.kernels.arrays import Floats, Ints


def weight_keywords(model: Any, required: bool = True) -> list[str]:
    """Return the `fit` keywords that give weights to a model, or to each step that takes them."""
    if sklearn.get_config()["enable_metadata_routing"]:
        return ["sample_weight"]
    if isinstance(model, Pipeline):
        steps = [(name, step) for name, step in model.steps if hasattr(step, "fit")]
        return [
            f"{name}__{keyword}"
            for name, step in steps
            for keyword in weight_keywords(step, required and step is steps[-1][1])
        ]
    parameters = inspect.signature(model.fit).parameters
    takes_anything = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    if "sample_weight" in parameters or (required and takes_anything):
        return ["sample_weight"]
    if required:
        raise ValueError(f"sample_weight was given, but {type(model).__name__} takes no weights.")
    return []


def seeded_clone(model: Any, seed: int | None) -> Any:
    """Return an unfitted copy, in which each `random_state` that was None is the seed."""
    model = sklearn.clone(model)
    if seed is not None:
        unset = (name for name, value in model.get_params().items() if value is None)
        seeds = {name: int(seed) for name in unset if name.split("__")[-1] == "random_state"}
        model.set_params(**seeds)
    return model


def variants(model: Any, settings: Iterable[Mapping[str, Any]]) -> list[Any]:
    """Return an unfitted copy of the model for each set of parameters.

    Copies of a pipeline share the steps that no parameter changes, so fit at most one in place.
    """
    base = sklearn.clone(model)
    return [_variant(base, sklearn.clone(dict(own), safe=False)) for own in settings]


def _variant(model: Any, parameters: dict[str, Any]) -> Any:
    # Cloning and setting a whole pipeline takes as long as a small model's folds.
    if type(model) is Pipeline and parameters:
        *front, (name, last) = model.steps
        if all(key.startswith(f"{name}__") for key in parameters):
            own = {key.partition("__")[2]: value for key, value in parameters.items()}
            pipeline = copy.copy(model)
            pipeline.steps = [*front, (name, _variant(last, own))]
            return pipeline
    return sklearn.clone(model).set_params(**parameters)


def _features(model: Any, data: Dataset, rows: Ints, train: Ints) -> Any:
    X = take_rows(data.X, rows)
    if is_dask_array(X) and not getattr(model, "_accepts_dask", False):
        raise ValueError(
            f"On these data {type(model).__name__} has to be refitted, which would load the whole "
            "Dask array. Use biasvar's LinearRegression or Ridge alone, or pass X.compute()."
        )
    # A precomputed kernel or distance matrix has a column for each training row.
    if not get_tags(model).input_tags.pairwise:
        return X
    square = X if sparse.issparse(X) else np.asarray(X)
    if square.shape[1:] != (data.n_rows,):
        raise ValueError(
            f"{type(model).__name__} takes a precomputed matrix, so X must have a column for each "
            f"of its {data.n_rows} rows."
        )
    return square[:, train]


def _splits_by_group(model: Any) -> bool:
    """Return whether the model, such as a search, has a splitter of its own that needs groups."""
    routing = getattr(getattr(model, "cv", None), "get_metadata_routing", None)
    return routing is not None and bool(routing().consumes("split", ["groups"]))


def fit_rows(model: Any, data: Dataset, rows: Ints, seed: int | None = None) -> Any:
    """Return a copy of the model, fitted on these rows with their weights."""
    model = seeded_clone(model, seed)
    keywords: dict[str, Any] = {}
    if data.weights is not None:
        keywords = dict.fromkeys(weight_keywords(model), data.weights[rows])
    if data.group_labels is not None and _splits_by_group(model):
        keywords["groups"] = data.group_labels[rows]
    model.fit(_features(model, data, rows, rows), data.y[rows], **keywords)
    return model


def respond(fitted: Any, X: Any, response: Response, classes: np.ndarray | None) -> Floats:
    """Return a fitted model's response as rows × columns, in terms of the data's class list."""
    if response == "predict":
        values = np.asarray(fitted.predict(X))
        values = values if classes is None else np.searchsorted(classes, values)
        return np.asarray(values, np.float64).reshape(len(values), -1)
    if classes is None:
        raise ValueError(f"This needs a classifier, and {type(fitted).__name__} is not one.")
    if response == "score" and hasattr(fitted, "decision_function"):
        return np.asarray(fitted.decision_function(X)).reshape(-1, 1)
    if not hasattr(fitted, "predict_proba"):
        raise ValueError(
            f"This needs class probabilities, and {type(fitted).__name__} has no predict_proba. "
            "Use a metric or loss on labels, such as 'accuracy' or 'zero_one'."
        )
    seen = np.asarray(fitted.predict_proba(X))
    probabilities = np.zeros((len(seen), len(classes)))
    probabilities[:, np.searchsorted(classes, fitted.classes_)] = seen[:, : len(fitted.classes_)]
    return probabilities if response == "proba" else probabilities[:, -1:]


def _fit_and_predict(
    model: Any,
    data: Dataset,
    rows: tuple[Ints, Ints],
    responses: Sequence[Response],
    seed: int | None,
) -> Predictions:
    train, test = rows
    fitted = fit_rows(model, data, train, seed)
    X = _features(model, data, test, train)
    return {response: respond(fitted, X, response, data.classes) for response in responses}


def unanswered(
    n_models: int, data: Dataset, splits: Splits, responses: Sequence[Response]
) -> Answers:
    """Return room for the answers to a batch, with nothing solved."""
    shape = (n_models, splits.test.offsets[-1])
    predictions = {r: np.empty((*shape, response_width(r, data))) for r in responses}
    return Answers(predictions, np.zeros((n_models, len(splits)), bool))


def refit_unsolved(
    models: Sequence[Any],
    data: Dataset,
    splits: Splits,
    answers: Answers,
    seeds: Ints | None,
    n_jobs: int | None,
) -> Iterator[int]:
    """Fill in every unsolved answer by a real fit, yielding each split's index as it is done.

    `data` may be a Dask future of the data.
    """
    jobs = np.argwhere(~answers.solved.T)
    calls = (
        delayed(_fit_and_predict)(
            models[model],
            data,
            (splits.train_rows(split), splits.test_rows(split)),
            list(answers.predictions),
            None if seeds is None else seeds[split],
        )
        for split, model in jobs
    )
    offsets = splits.test.offsets
    results = Parallel(n_jobs=n_jobs, return_as="generator")(calls)
    for (split, model), predictions in zip(jobs, results, strict=True):
        for response, values in predictions.items():
            answers.predictions[response][model, offsets[split] : offsets[split + 1]] = values
        yield split
