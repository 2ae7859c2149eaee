"""Unfitted copies of a user's model, which is itself never changed."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import sklearn
from sklearn.pipeline import Pipeline

from biasvar.inputs import as_seed


def random_states(model: Any) -> dict[str, Any]:
    """Return each `random_state` in the model or its parts, by name."""
    parameters = model.get_params().items()
    return {name: value for name, value in parameters if name.split("__")[-1] == "random_state"}


def unset_seeds(model: Any) -> list[str]:
    """Return the name of each `random_state` that is None."""
    return [name for name, state in random_states(model).items() if state is None]


def seed_of_clones(random_state: Any) -> int | None:
    """Return the seed that all clones share, as each gets its own copy of a generator."""
    return None if random_state is None else as_seed(copy.deepcopy(random_state))


def seeded_clone(model: Any, seed: int | None, names: Sequence[str] | None = None) -> Any:
    """Return an unfitted copy, in which each `random_state` that was None is the seed.

    `names` are those parameters, if they are already known.
    """
    model = sklearn.clone(model)
    if seed is not None:
        model.set_params(**dict.fromkeys(unset_seeds(model) if names is None else names, int(seed)))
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
