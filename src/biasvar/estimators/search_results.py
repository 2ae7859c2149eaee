"""The `cv_results_` table of a search, in scikit-learn's layout."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from biasvar.kernels.arrays import Floats

Candidate = dict[str, Any]


def _parameter_column(name: str, candidates: Sequence[Candidate]) -> np.ma.MaskedArray:
    """Return a parameter's values, masked for the candidates that do not set it."""
    values = {place: own[name] for place, own in enumerate(candidates) if name in own}
    dtype = np.dtype(object)
    with contextlib.suppress(ValueError):  # Sequences of unequal length stay objects.
        together = np.array(list(values.values()))
        dtype = together.dtype if together.ndim == 1 and together.dtype.kind != "U" else dtype
    column = np.zeros(len(candidates), dtype)
    for place, value in values.items():
        column[place] = value
    return np.ma.MaskedArray(column, [name not in own for own in candidates])


def results_table(
    candidates: list[Candidate], names: Sequence[str], scores: Floats, seconds: float
) -> dict[str, Any]:
    """Lay out scores given as sides (test, then train) × scorers × candidates × splits.

    The fits were made together, so each has an equal share of the time.
    """
    count, n_splits = scores.shape[2:]
    table: dict[str, Any] = {"mean_fit_time": np.full(count, seconds / count / n_splits)}
    table |= {key: np.zeros(count) for key in ("std_fit_time", "mean_score_time", "std_score_time")}
    for name in dict.fromkeys(name for own in candidates for name in own):
        table[f"param_{name}"] = _parameter_column(name, candidates)
    table["params"] = candidates
    for place, name in enumerate(names):
        for side, values in zip(("test", "train"), scores[:, place], strict=False):
            table |= {f"split{split}_{side}_{name}": own for split, own in enumerate(values.T)}
            means = table[f"mean_{side}_{name}"] = values.mean(axis=1)
            table[f"std_{side}_{name}"] = values.std(axis=1)
            if side == "test":
                n_better = np.sort(-means).searchsorted(-means)
                table[f"rank_test_{name}"] = (n_better + 1).astype(np.int32)
    return table


def split_columns(table: Mapping[str, Any], name: str = "score") -> Floats:
    """Return one scorer's test scores, as candidates × splits."""
    columns: list[Floats] = []
    while (key := f"split{len(columns)}_test_{name}") in table:
        columns.append(table[key])
    return np.column_stack(columns)
