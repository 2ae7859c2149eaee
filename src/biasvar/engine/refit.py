"""The `refit` route: clone and fit through joblib. Every other route must equal it."""

import inspect
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sklearn
from scipy import sparse
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.parallel import Parallel, delayed

from biasvar.engine.copies import seeded_clone, unset_seeds
from biasvar.engine.dataset import Dataset, take_rows
from biasvar.engine.learner import Answers, Predictions, Response
from biasvar.engine.splits import Splits
from biasvar.inputs import is_dask_array
from biasvar.kernels.arrays import Floats, Ints

# These predict their likeliest class, and would repeat much of a refit's work to say so.
_VOTERS = {
    "BaggingClassifier",
    "ExtraTreesClassifier",
    "KNeighborsClassifier",
    "RandomForestClassifier",
}


def weight_keywords(model: Any, required: bool = True) -> list[str]:
    """Return the `fit` keywords that give weights to a model, or to each step that takes them."""
    if sklearn.get_config()["enable_metadata_routing"]:
        return ["sample_weight"]
    if isinstance(model, GridSearchCV | RandomizedSearchCV):
        return weight_keywords(model.estimator, required)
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


def _group_splitters(model: Any, prefix: str = "") -> dict[str, Any]:
    """Return the splitters inside a model, such as a search, that need groups, by parameter."""
    if type(model) is Pipeline:
        each = (_group_splitters(step, f"{prefix}{name}__") for name, step in model.steps)
        return {name: cv for splitters in each for name, cv in splitters.items()}
    routing = getattr(getattr(model, "cv", None), "get_metadata_routing", None)
    return {f"{prefix}cv": model.cv} if routing and routing().consumes("split", ["groups"]) else {}


class _Refitter:
    """Fits copies of one model, which it inspects once, as that takes a tenth of a small fit."""

    def __init__(self, model: Any) -> None:
        self.model, self.seed_names = model, unset_seeds(model)
        self.is_pairwise = get_tags(model).input_tags.pairwise

    def features(self, data: Dataset, rows: Ints, train: Ints) -> Any:
        X, name = take_rows(data.X, rows), type(self.model).__name__
        if is_dask_array(X) and not getattr(self.model, "_accepts_dask", False):
            raise ValueError(
                f"On these data {name} has to be refitted, which would load the whole Dask array. "
                "Use biasvar's LinearRegression or Ridge alone, or pass X.compute()."
            )
        if not self.is_pairwise:
            return X
        # A precomputed kernel or distance matrix has a column for each training row.
        square = X if sparse.issparse(X) else np.asarray(X)
        if square.shape[1:] != (data.n_rows,):
            raise ValueError(
                f"{name} takes a precomputed matrix, so X must have a column for each of its "
                f"{data.n_rows} rows."
            )
        return square[:, train]

    def fit(self, data: Dataset, rows: Ints, seed: int | None) -> Any:
        model = seeded_clone(self.model, seed, self.seed_names)
        keywords: dict[str, Any] = {}
        if data.weights is not None:
            keywords = dict.fromkeys(weight_keywords(model), data.weights[rows])
        X, y = self.features(data, rows, rows), data.y[rows]
        if data.group_labels is not None:
            # Many such models take no groups in `fit`, but all take a list of splits.
            for name, cv in _group_splitters(model).items():
                model.set_params(**{name: list(cv.split(X, y, data.group_labels[rows]))})
        model.fit(X, y, **keywords)
        return model


def fit_rows(model: Any, data: Dataset, rows: Ints, seed: int | None = None) -> Any:
    """Return a copy of the model, fitted on these rows with their weights."""
    return _Refitter(model).fit(data, rows, seed)


def _positions(labels: np.ndarray, classes: np.ndarray) -> Ints:
    places = np.searchsorted(classes, labels)
    is_unknown = classes.take(places, mode="clip") != labels
    if is_unknown.any():
        label = labels[is_unknown].tolist()[0]
        raise ValueError(f"The model gives the label {label!r}, which y does not hold.")
    return places


def respond(fitted: Any, X: Any, response: Response, classes: np.ndarray | None) -> Floats:
    """Return a fitted model's response as rows × columns, in terms of the data's class list."""
    if response == "predict":
        values = np.asarray(fitted.predict(X))
        values = values if classes is None else _positions(values, classes)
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
    own = _positions(np.asarray(fitted.classes_), classes)
    probabilities[:, own] = seen[:, : len(own)]
    return probabilities if response == "proba" else probabilities[:, -1:]


def _predicts_likeliest(fitted: Any) -> bool:
    kind = type(fitted[-1] if type(fitted) is Pipeline else fitted)
    return kind.__name__ in _VOTERS and kind.__module__.startswith("sklearn.")


def _fit_and_predict(
    refitter: _Refitter,
    data: Dataset,
    rows: tuple[Ints, Ints],
    responses: Sequence[Response],
    seed: int | None,
) -> Predictions:
    train, test = rows
    fitted, X = refitter.fit(data, train, seed), refitter.features(data, test, train)
    found: Predictions = {}
    for response in sorted(responses, key=lambda name: name == "predict"):
        if response == "predict" and "proba" in found and _predicts_likeliest(fitted):
            found[response] = found["proba"].argmax(axis=1, keepdims=True).astype(np.float64)
        else:
            found[response] = respond(fitted, X, response, data.classes)
    return found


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
    jobs, refitters = np.argwhere(~answers.solved.T), list(map(_Refitter, models))
    calls = (
        delayed(_fit_and_predict)(
            refitters[model],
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
